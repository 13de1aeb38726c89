"""Measure a history as a provider would, and refuse what real providers refuse."""

import msgspec

from actors.domain.conversation.cleaning import is_blank, says_something
from actors.domain.conversation.messages import AssistantMessage, Message, Text, ToolCall, ToolResultMessage
from actors.domain.requests import Messages


def arguments_json(call: ToolCall) -> str:
    return msgspec.json.encode(call.arguments).decode()


class History:
    """Reads each message once, so that a long conversation costs no more a turn than a short one."""

    def __init__(self) -> None:
        self.characters = 0
        self.user_texts: list[str] = []
        self._read = Messages([])
        self._call_ids: set[str] = set()
        self._open_calls: set[str] = set()
        self._flaw: str | None = None

    def updated(self, messages: Messages) -> "History":
        history = self if messages.continues(self._read) else History()
        for position in range(len(history._read), len(messages)):
            if flaw := history._add(messages[position]):
                history._flaw = history._flaw or f"messages.{position}: {flaw}"
        history._read = messages
        return history

    @property
    def flaw(self) -> str | None:
        if not self._read:
            return "messages: at least one message is required"
        if self._open_calls and not self._flaw:
            return f"messages: the tool call {min(self._open_calls)!r} has no result"
        return self._flaw

    def _add(self, message: Message) -> str | None:
        texts = [block.text for block in message.content if type(block) is Text]
        self.characters += sum(map(len, texts))
        if not message.content or any(map(is_blank, texts)):
            return "content must not be empty"
        if type(message) is ToolResultMessage:
            if message.tool_call_id not in self._open_calls:
                return f"the tool result {message.tool_call_id!r} has no call"
            self._open_calls.remove(message.tool_call_id)
            return None
        if self._open_calls:
            return f"the tool call {min(self._open_calls)!r} must be followed by its result"
        if type(message) is not AssistantMessage:
            self.user_texts.append("".join(texts))
            return None
        if message.failed or not says_something(message.content):
            return "an assistant message must be a finished reply"
        for call in message.tool_calls:
            self.characters += len(arguments_json(call))
            if is_blank(call.id) or call.id in self._call_ids:
                return f"the tool call id {call.id!r} must be unique"
            self._call_ids.add(call.id)
            self._open_calls.add(call.id)
        return None
