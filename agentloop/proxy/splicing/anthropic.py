"""Anthropic Messages: blocks are numbered, and each is started and stopped once."""

from collections.abc import Iterator, Sequence

from agentloop.proxy.splicing.base import Outline, Splice, count_through, expect
from agentloop.wire import sse
from agentloop.wire.fields import Json

_THINKING = ("thinking", "redacted_thinking")


class MessagesSplice(Splice):
    last_event = sse.event({"type": "message_stop"}, "message_stop")

    def __init__(self, outline: Outline, last: Json) -> None:
        expect(last, "content_block_delta", "content_block_stop")
        self._next: int = last["index"] + 1
        # The text block that the cut fell in, until it is stopped.
        self._open: int | None = last["index"] if last["type"] == "content_block_delta" else None
        # The client's index for each new block. One that is left out has none.
        self._indexes: dict[int, int] = {}

    @staticmethod
    def thinking_ends(last: Json, held: Sequence[Json]) -> int | None:
        """A block without its signature would be refused in every later request."""
        return 0 if last["type"] == "content_block_stop" else count_through(held, "content_block_stop")

    def rewrite(self, event: Json, text: str) -> Iterator[Json]:
        match event.get("type"):
            case "message_start":
                pass
            case "content_block_start":
                yield from self._start(event, text)
            case "content_block_delta" if event["index"] in self._indexes:
                if event["delta"].get("type") == "text_delta":
                    event["delta"]["text"] = text
                yield event | {"index": self._indexes[event["index"]]}
            case "content_block_stop" if event["index"] in self._indexes:
                self._open = None
                yield event | {"index": self._indexes[event["index"]]}
            case "content_block_delta" | "content_block_stop":
                pass
            case "message_delta":
                yield from self._stop_open()
                yield event
            case _:
                yield event

    def _start(self, event: Json, text: str) -> Iterator[Json]:
        block = event["content_block"]
        if self._open is not None and block["type"] == "text":
            self._indexes[event["index"]] = self._open
            if text:
                delta = {"type": "text_delta", "text": text}
                yield {"type": "content_block_delta", "index": self._open, "delta": delta}
        elif self._open is None or block["type"] not in _THINKING:  # thinking about the cut is left out
            yield from self._stop_open()
            self._indexes[event["index"]] = self._next
            yield event | {"index": self._next}
            self._next += 1

    def _stop_open(self) -> Iterator[Json]:
        if self._open is not None:
            yield {"type": "content_block_stop", "index": self._open}
            self._open = None
