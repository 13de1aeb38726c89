"""The messages that a model is sent, kept up to date as entries arrive.

A record from elsewhere may hold what providers refuse. Here it is mended in the model's view only: each
call gets exactly one result, in the order of the calls, and stray results, empty messages and whatever only
another model understands are left out.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from attrs import evolve

from actors.domain.answers import is_complaint
from actors.domain.compaction.sizing import weigh
from actors.domain.conversation.calls import ALL_STARTED, CallStatus
from actors.domain.conversation.cleaning import (
    NO_OUTPUT,
    clean_content,
    is_blank,
    is_sendable,
    with_unique_ids,
)
from actors.domain.conversation.entries import Entry
from actors.domain.conversation.messages import (
    AssistantMessage,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
    error_result,
)
from actors.domain.conversation.projection import project
from actors.domain.conversation.summary import Summary
from actors.domain.requests import Messages

_DATE = re.compile(r"[-@_:]\d{2,4}(?:-?\d\d){1,2}")
# A provider's name and a model's.
Reader = tuple[str, str]


class Item(NamedTuple):
    # None for a message that exists only in the model's view.
    entry_id: str | None
    message: Message
    weight: int
    summary: Summary | None = None


def wrote(reader: Reader, reply: AssistantMessage) -> bool:
    """A server may report the model that was asked for under a dated name."""
    provider, model = reader
    if reply.provider != provider or not reply.model.startswith(model):
        return False
    return reply.model == model or _DATE.fullmatch(reply.model, len(model)) is not None


def _for_another_model(reply: AssistantMessage) -> AssistantMessage:
    content = tuple(
        evolve(block, extra=None) if block.extra else block
        for block in reply.content
        if not isinstance(block, Thinking | Opaque)
    )
    return evolve(reply, content=content, extra=None) if reply.extra or content != reply.content else reply


def is_answer(message: Message) -> bool:
    return type(message) is AssistantMessage and message.stop_reason != "pause" and not message.tool_calls


class Context:
    __slots__ = (
        "_early_results",
        "_items",
        "_messages",
        "_reader",
        "_sent_calls",
        "call_ids",
        "edited_ids",
        "measured",
        "open_calls",
        "settled",
        "weight",
    )

    def __init__(self, span: Sequence[Entry], reader: Reader | None = None) -> None:
        """`reader` is who will be sent this. Without one, every block is kept."""
        self.weight = 0
        self.call_ids: set[str] = set()
        # Calls that wait for a result, by the id that the record gives them.
        self.open_calls: dict[str, ToolCall] = {}
        # Entries that the model sees only a part of, or a summary of.
        self.edited_ids: set[str] = set()
        # The newest reply whose usage still describes this context, and the weight before it.
        self.measured: tuple[AssistantMessage, int] | None = None
        # The number of messages up to the last of those. The next masks will come after them.
        self.settled = 0
        self._reader = reader
        self._messages: list[Message] = []
        self._items: list[Item] = []
        # The ids of the calls whose results have not been placed, last first, and results that came before their turn.
        self._sent_calls: list[str] = []
        self._early_results: dict[str, tuple[str | None, Message]] = {}
        for shown in project(span) if span else ():
            if (message := shown.message) is None:
                continue
            if shown.edited or shown.summary:
                self.edited_ids.add(shown.entry_id)
            if type(message) is AssistantMessage and not shown.outdated and message.measured.prompt_tokens:
                self.measured = (message, self.weight)
            if (content := clean_content(message.content)) != message.content:
                message = evolve(message, content=content)
            if shown.summary:
                self._push(shown.entry_id, message, shown.summary)
            else:
                self.add(shown.entry_id, message)
            if shown.entry_id in self.edited_ids:
                self.settled = len(self._items)

    def add(self, entry_id: str, message: Message) -> None:
        if type(message) is ToolResultMessage:
            if (call := self.open_calls.pop(message.tool_call_id, None)) is not None:
                if call.id != message.tool_call_id or not message.content:
                    message = evolve(message, tool_call_id=call.id, content=message.content or NO_OUTPUT)
                self._place(call.id, entry_id, message)
        elif type(message) is AssistantMessage:
            if self._reader and not wrote(self._reader, message):
                message = _for_another_model(message)
            if is_sendable(message):
                if self.open_calls:
                    self.close_calls()
                self._push(entry_id, self._open(message))
        elif type(message) is UserMessage and message.content:
            self.close_calls()
            self._push(entry_id, message)

    def close_calls(self, status: CallStatus = ALL_STARTED) -> None:
        while self.open_calls:
            recorded_id, call = self.open_calls.popitem()
            self._place(call.id, None, error_result(call, status.in_place_of_result(recorded_id)))

    def snapshot(self) -> Messages:
        return Messages(self._messages)

    def so_far(self) -> list[Message]:
        """With the results that wait for an earlier call's."""
        return [*self._messages, *(result for _, result in self._early_results.values())]

    def items(self) -> tuple[Item, ...]:
        return tuple(self._items)

    def unanswered(self) -> list[Item]:
        """The user's messages since the last answer, oldest first. Some may be held by the summary alone."""
        found: list[Item] = []
        for item in reversed(self._items):
            if is_answer(item.message) and not (found and is_complaint(found[-1].message.text)):
                break
            if item.summary:
                held = [UserMessage((Text(text),)) for text in reversed(item.summary.unanswered)]
                found += [
                    Item(f"{item.entry_id}+{at}", one, weigh(one.content)) for at, one in enumerate(held)
                ]
            elif type(item.message) is UserMessage:
                found.append(item)
        return found[::-1]

    def misfits(self) -> list[str]:
        """The entries of the answers that did not fit the unfinished prompt's type, and of the complaints."""
        found: list[str] = []
        is_refused = False
        for item in reversed(self._items):
            if is_answer(item.message) and not is_refused:
                break
            is_refused = type(item.message) is UserMessage and is_complaint(item.message.text)
            if item.entry_id and (is_refused or is_answer(item.message)):
                found.append(item.entry_id)
        return found[::-1]

    @property
    def is_unfinished(self) -> bool:
        """Whether the next word is the model's."""
        if not self._items:
            return False
        last = self._items[-1]
        return bool(last.summary.unanswered) if last.summary else not is_answer(last.message)

    def _open(self, message: AssistantMessage) -> AssistantMessage:
        if recorded := message.tool_calls:
            if len(recorded) == 1 and (call := recorded[0]).id not in self.call_ids and not is_blank(call.id):
                self._sent_calls, self.open_calls[call.id] = [call.id], call
                self.call_ids.add(call.id)
                return message
            message = with_unique_ids(message, self.call_ids)
            sent = message.tool_calls
            self._sent_calls = [call.id for call in reversed(sent)]
            self.call_ids.update(self._sent_calls)
            for old, new in zip(recorded, sent, strict=True):
                self.open_calls[new.id if old.id in self.open_calls else old.id] = new
        return message

    def _place(self, call_id: str, entry_id: str | None, result: Message) -> None:
        """Results are recorded as they come, and some servers match them to their calls by position."""
        sent, early = self._sent_calls, self._early_results
        if sent[-1] != call_id:
            early[call_id] = entry_id, result
            return
        sent.pop()
        self._push(entry_id, result)
        while sent and sent[-1] in early:
            self._push(*early.pop(sent.pop()))

    def _push(self, entry_id: str | None, message: Message, summary: Summary | None = None) -> None:
        weight = weigh(message.content)
        self._messages.append(message)
        self._items.append(Item(entry_id, message, weight, summary))
        self.weight += weight
