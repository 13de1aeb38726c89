"""Measure a history as a provider would, and refuse what real providers refuse."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from actors.domain.conversation.cleaning import is_blank, says_something
from actors.domain.conversation.messages import (
    AssistantMessage,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResultMessage,
)
from actors.domain.requests import Messages
from agentloop.testing.cache import Prefix

# A longer text with no space in it is taken for base64.
LONGEST_WORD = 1000


class Rules(NamedTuple):
    """What real servers differ on. The defaults are the strictest, so what passes them suits every one."""

    refuses_empty: bool = True
    # A call's id may not be one of an earlier reply either.
    ids_stay_taken: bool = True
    # No message may stand between a call and its result.
    results_follow_at_once: bool = True
    # False where a result's call may be in a part of the history that the client did not send.
    sees_every_call: bool = True


STRICTEST = Rules()


# Not the codecs' own function, since a run that needs no HTTP should not pay for importing them.
_compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def arguments_text(call: ToolCall) -> str:
    return _compact_json(call.arguments) if call.arguments else "{}"


def _readable(value: object) -> int:
    """The characters in a block that only its format knows. Encoded media cost far less than their length."""
    if isinstance(value, str):
        return 0 if len(value) > LONGEST_WORD and " " not in value else len(value)
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    return sum(map(_readable, inner))


class History:
    """Reads each message once, so that a long conversation costs no more a turn than a short one."""

    def __init__(self, rules: Rules = STRICTEST) -> None:
        self.characters = 0
        self.user_texts: list[str] = []
        self._rules = rules
        self._read = Messages([])
        self._sizes: list[int] = []
        self._prefixes: list[Prefix] = []
        self._call_ids: set[str] = set()
        self._open_calls: set[str] = set()
        self._flaw: str | None = None

    def updated(self, messages: Messages) -> "History":
        history = self if messages.continues(self._read) else History(self._rules)
        for position in range(len(history._read), len(messages)):
            history._measure(message := messages[position])
            if flaw := history._judge(message):
                history._flaw = history._flaw or f"messages.{position}: {flaw}"
        history._read = messages
        return history

    @property
    def flaw(self) -> str | None:
        if not self._read and self._rules.refuses_empty:
            return "messages: at least one message is required"
        if self._open_calls and not self._flaw:
            return f"messages: the tool call {min(self._open_calls)!r} has no result"
        return self._flaw

    def prefixes(self) -> list[Prefix]:
        prefixes = self._prefixes
        for position in range(len(prefixes), len(self._read)):
            message, before = self._read[position], prefixes[-1].fingerprint if prefixes else 0
            sent = message.role, repr(message.content), getattr(message, "tool_call_id", None)
            prefixes.append(Prefix(hash((before, sent)), self._sizes[position]))
        return prefixes

    def _measure(self, message: Message) -> None:
        for block in message.content:
            if type(block) is Text:
                self.characters += len(block.text)
            elif type(block) is ToolCall:
                self.characters += len(arguments_text(block))
            elif type(block) is Opaque:
                self.characters += _readable(block.data)
        self._sizes.append(self.characters)
        if message.role == "user":
            self.user_texts.append(message.text)

    def _judge(self, message: Message) -> str | None:
        rules, content = self._rules, message.content
        if rules.refuses_empty and (
            not content or any(type(b) is Text and is_blank(b.text) for b in content)
        ):
            return "content must not be empty"
        if type(message) is ToolResultMessage:
            if message.tool_call_id not in self._open_calls and rules.sees_every_call:
                return f"the tool result {message.tool_call_id!r} has no call"
            self._open_calls.discard(message.tool_call_id)
            return None
        if self._open_calls and rules.results_follow_at_once:
            return f"the tool call {min(self._open_calls)!r} must be followed by its result"
        if type(message) is not AssistantMessage:
            return None
        if message.failed or (
            rules.refuses_empty and not (says_something(content) or Opaque in map(type, content))
        ):
            return "an assistant message must be a finished reply"
        for call in message.tool_calls:
            taken = self._call_ids if rules.ids_stay_taken else self._open_calls
            if is_blank(call.id) or call.id in taken:
                return f"the tool call id {call.id!r} must be unique"
            self._call_ids.add(call.id)
            self._open_calls.add(call.id)
        return None
