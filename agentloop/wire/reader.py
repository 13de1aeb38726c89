"""The part of reading a reply that every format shares: events in, deltas out, and one message at the end."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

from attrs import evolve

from actors.domain.conversation.cleaning import is_blank, says_something, well_formed
from actors.domain.conversation.messages import (
    NO_USAGE,
    AssistantMessage,
    Block,
    Extra,
    StopReason,
    Text,
    ToolCall,
    Usage,
    text_of,
)
from agentloop.wire import endings
from agentloop.wire.calls import ends_in_call, with_known_name
from agentloop.wire.errors import describe, stated_status, storable
from agentloop.wire.fields import Json, expecting, json_values
from agentloop.wire.settings import tool_name
from agentloop.wire.sse import Frame

_DONE = "[DONE]"
_BROKEN_ERROR = re.compile(r"""[\[{\s]*["']error["']""")
_OF_A_REPLY = ("type", "choices", "usage", "content", "delta", "output")


class Delta(NamedTuple):
    """A "tool_call" is any piece of a call, and "other" a piece of a block that only the format knows."""

    kind: Literal["text", "thinking", "tool_call", "other"]
    text: str = ""


class ReplyReader(ABC):
    """Reads one reply. Whatever has one possible reading is taken; nothing that a server sends raises."""

    def __init__(self, body: Mapping[str, Any]) -> None:
        self._tools = body.get("tools")
        # The server's word for why the reply finished. Only usage and the final event should follow it.
        self.reason: str | None = None
        # Whether to stop reading: the final event has come, or an error.
        self.ended = False
        # An error that the server sent, or a malformed event. It is neither bounded nor redacted.
        self.error: str | None = None
        self.error_status: int | None = None
        self.usage = NO_USAGE
        self.model: str | None = None
        self._deltas: list[Delta] = []
        self._is_whole_body = False
        # Whether its text came marked as a refusal. Such a reply finishes with a plain stop.
        self._declined = False
        # The last event of no known kind. If the stream stops there, it may have been an error.
        self._stray: Json | None = None

    @property
    def ending(self) -> endings.Ending | None:
        if self.reason is None:
            return None
        return "filtered" if self._declined else endings.ending_of(self.reason)

    @property
    def is_complete(self) -> bool:
        """Whether all of the reply has come, even if the final event has not."""
        return self.reason is not None

    @cached_property
    def tool_names(self) -> frozenset[str]:
        tools = self._tools if isinstance(self._tools, list) else ()
        return frozenset(tool_name(tool) for tool in tools if isinstance(tool, Mapping))

    def feed(self, frame: Frame) -> list[Delta]:
        """The content that an event holds: none for an opener, a keep-alive, usage, a finish or an error."""
        if self.ended:
            return []
        try:
            if text := self._read_plain_text(frame.data):
                return [Delta("text", text)]
        except (ValueError, RecursionError):
            pass
        data = frame.data.strip().removeprefix("data: ")  # a gateway may frame a frame again
        if is_last := data.endswith(_DONE):
            data = data.removesuffix(_DONE)
        # Any other data is a keep-alive, unless it is the tail of an event whose start was lost.
        if data.startswith(("{", "[")) or data.endswith("}"):
            self._read_json(data, frame.name)
        elif frame.name == "error":
            self._fail(data or "The server sent an error event, and no words.")
        self.ended |= is_last
        return self._take_deltas()

    def read_whole(self, body: bytes) -> list[Delta]:
        """A body that is not an event stream: a reply, an error, events with no framing, or a page."""
        text = body.decode("utf-8-sig", "replace").strip()
        self._is_whole_body = True
        if text.startswith(("{", "[")):
            self._read_json(text, "")
        if text and self.reason is None and self.error is None and not self._deltas:
            self._fail(endings.MALFORMED.format(text))
        self.ended = True
        return self._take_deltas()

    def end(self, secrets: Iterable[str] = ()) -> AssistantMessage:
        """The reply, or as much as came of it with the stop reason "error". It may be empty."""
        blocks = self._blocks()
        content = _tidy(
            with_known_name(one, self.tool_names) if type(one) is ToolCall else one for one in blocks
        )
        has_calls, ending = any(type(block) is ToolCall for block in content), self.ending
        stop_reason: StopReason = "toolUse" if has_calls else "stop"
        if ending in ("length", "full"):
            stop_reason = "length"
        elif ending == "pause" and not has_calls:
            stop_reason = "pause"
        failure = self.error or self._failure(content, has_calls)
        return AssistantMessage(
            content,
            "error" if failure else stop_reason,
            usage=self.usage,
            error_message=failure and storable(failure, secrets),
            error_status=self.error_status,
            window_full=ending == "full" and not failure,
            response_model=well_formed(self.model) if isinstance(self.model, str) else None,
            extra=self._extra(),
        )

    @abstractmethod
    def _read_plain_text(self, data: str) -> str | None:
        """A short cut for most events: one that only goes on with the text. Of any other it takes in nothing."""

    @abstractmethod
    def _read(self, event: Json, name: str) -> None:
        """Take in an event or a whole reply. It may raise as if the JSON had the right shape."""

    @abstractmethod
    def _blocks(self) -> Iterable[Block]: ...

    def _extra(self) -> Extra:
        return None

    def _failure(self, content: tuple[Block, ...], has_calls: bool) -> str | None:
        match self.ending:
            case None if self._stray:
                return f"{endings.STREAM_CUT} The server had said: {describe(self._stray)}"
            case None:
                return endings.STREAM_CUT
            case "filtered" if self._declined:
                return endings.DECLINED.format(text_of(content))
            case "filtered":
                return endings.FILTERED.format(self.reason)
            case "broken":
                return endings.BROKEN.format(self.reason)
            case "full" if not says_something(content):
                return endings.FULL.format(self.reason)
            case "toolUse" if not has_calls:
                return endings.CALL_MISSING
            case "stop" if not has_calls and ends_in_call(text_of(content), self.tool_names):
                return endings.CALL_IN_TEXT
            case _:
                return None

    def _read_json(self, text: str, name: str) -> None:
        try:
            with expecting("event"):
                for value in json_values(text):
                    for event in value if isinstance(value, list) else (value,):
                        if name == "error" or _is_error(event):
                            return self._fail(event)
                        self._read(event, name)
                        if all(event.get(field) is None for field in _OF_A_REPLY):
                            self._stray = event
                        for choice in filter(_is_error, event.get("choices") or ()):
                            return self._fail(choice)
        except ValueError as flaw:
            if name == "error" or (not self.is_complete and _BROKEN_ERROR.match(text)):
                self._fail(text)
            elif not self.is_complete:  # not quoted: a model's own words must not sway the verdict
                self._fail(endings.MALFORMED.format(flaw))

    def _finish(self, reason: str) -> None:
        """A gateway may follow the true reason with a plain one of its own, which does not undo it."""
        if self.ending in (None, "stop", "toolUse") and (
            self.reason is None or endings.ending_of(reason) != "stop"
        ):
            self.reason = reason

    def _count(self, usage: Usage) -> None:
        """Counts are totals so far. A later event may leave out those of the input, or of the output."""
        given = usage if usage.prompt_tokens else self.usage
        self.usage = evolve(given, output=usage.output or self.usage.output)

    def _fail(self, error: Any) -> None:
        self.error = self.error or describe(error)
        self.error_status, self.ended = stated_status(error), True

    def _take_deltas(self) -> list[Delta]:
        deltas, self._deltas = self._deltas, []
        return deltas


def _is_error(event: Json) -> bool:
    error = event.get("error")
    # Some servers put an error of nothing but nulls and zeros in every healthy chunk.
    says_so = any(error.values()) if isinstance(error, dict) else bool(error)
    return says_so or "error" in (event.get("type"), event.get("object"))


def _tidy(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """Drop a call that came twice. Join blank text to the text before it, as servers refuse it alone."""
    kept: list[Block] = []
    calls: dict[str, list[tuple[object, ...]]] = {}
    for block in blocks:
        if type(block) is ToolCall and block.id:
            if (said := (block.name, block.arguments, block.malformed)) in calls.setdefault(block.id, []):
                continue
            calls[block.id].append(said)
        elif type(block) is Text and is_blank(block.text) and kept and type(last := kept[-1]) is Text:
            kept[-1] = evolve(last, text=last.text + block.text)
            continue
        kept.append(block)
    return tuple(kept)
