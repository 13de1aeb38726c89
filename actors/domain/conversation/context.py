"""The messages that a model is sent, kept up to date as entries arrive.

A record from elsewhere may hold what providers refuse. Here it is mended in the model's view only: each
call gets exactly one result, and stray results, empty messages and other models' thinking are left out.
"""

from attrs import evolve, frozen

from actors.domain.compaction.sizing import weigh
from actors.domain.conversation.cleaning import NO_OUTPUT, clean_content, says_something, with_unique_ids
from actors.domain.conversation.entries import Record
from actors.domain.conversation.messages import (
    AssistantMessage,
    Message,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
    error_result,
)
from actors.domain.conversation.projection import project
from actors.domain.requests import Messages

OUTCOME_UNKNOWN = "The outcome of this call is unknown: the session ended before its result was recorded."


@frozen
class Item:
    # None for a result that exists only in the model's view.
    entry_id: str | None
    message: Message
    weight: int
    is_summary: bool = False


class Context:
    def __init__(self, record: Record, reader: tuple[str, str] | None = None) -> None:
        """`reader` is the provider and model that will be sent this. Without one, all thinking is kept."""
        self.weight = 0
        self.call_ids: set[str] = set()
        # Calls that wait for a result, by the id that the record gives them.
        self.open_calls: dict[str, ToolCall] = {}
        # The newest reply whose usage still describes this context, and the weight before it.
        self.measured: tuple[AssistantMessage, int] | None = None
        self._reader = reader
        self._messages: list[Message] = []
        self._entry_ids: list[str | None] = []
        self._weights: list[int] = []
        self._summary_id: str | None = None
        for shown in project(record):
            if (message := shown.message) is None:
                continue
            if shown.is_summary:
                self._summary_id = shown.entry_id
            if type(message) is AssistantMessage and message.usage.prompt_tokens and not shown.outdated:
                self.measured = (message, self.weight)
            if (content := clean_content(message.content)) != message.content:
                message = evolve(message, content=content)
            self.add(shown.entry_id, message)

    def add(self, entry_id: str, message: Message) -> None:
        if type(message) is ToolResultMessage:
            if (call := self.open_calls.pop(message.tool_call_id, None)) is not None:
                if call.id != message.tool_call_id or not message.content:
                    message = evolve(message, tool_call_id=call.id, content=message.content or NO_OUTPUT)
                self._push(entry_id, message)
        elif type(message) is AssistantMessage:
            if not message.failed and says_something(message.content):
                self.close_calls()
                self._push(entry_id, self._replayable(message))
        elif type(message) is UserMessage and message.content:
            self.close_calls()
            self._push(entry_id, message)

    def close_calls(self) -> None:
        while self.open_calls:
            call = self.open_calls.pop(next(iter(self.open_calls)))
            self._push(None, error_result(call, OUTCOME_UNKNOWN))

    def snapshot(self) -> Messages:
        return Messages(self._messages)

    def items(self) -> tuple[Item, ...]:
        return tuple(
            Item(entry_id, message, weight, entry_id is not None and entry_id == self._summary_id)
            for entry_id, message, weight in zip(self._entry_ids, self._messages, self._weights, strict=True)
        )

    def _replayable(self, message: AssistantMessage) -> AssistantMessage:
        foreign = self._reader and self._reader != (message.provider, message.model)
        if foreign and Thinking in map(type, message.content):
            message = evolve(message, content=tuple(b for b in message.content if type(b) is not Thinking))
        if recorded := message.tool_calls:
            original, message = message, with_unique_ids(message, self.call_ids)
            sent = recorded if message is original else message.tool_calls
            self.call_ids.update([call.id for call in sent])
            for old, new in zip(recorded, sent, strict=True):
                self.open_calls[new.id if old.id in self.open_calls else old.id] = new
        return message

    def _push(self, entry_id: str | None, message: Message) -> None:
        weight = weigh(message.content)
        self._messages.append(message)
        self._entry_ids.append(entry_id)
        self._weights.append(weight)
        self.weight += weight
