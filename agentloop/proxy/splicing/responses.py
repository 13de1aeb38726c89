"""Responses: the response and the cut message keep their ids, and each closing event restates the whole."""

from collections.abc import Iterator, Sequence
from itertools import chain

from agentloop.proxy.splicing.base import Outline, Splice, count_through, events_of, expect
from agentloop.wire.fields import Json

_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_TEXT = "response.output_text.delta"
_OPENERS = ("response.created", "response.queued", "response.in_progress")


class _CutMessage:
    """The message that the cut fell in."""

    def __init__(self, outline: Outline, last: Json) -> None:
        self.place: Json = {
            name: last[name] for name in ("item_id", "output_index", "content_index") if name in last
        }
        self._item = events_of(outline, _ADDED)[-1]["item"]
        self._parts: list[Json] = []
        self.text: list[str] = []
        for event in outline:
            if isinstance(event, str):
                self.text.append(event)
            elif event.get("type") == _ADDED:
                self._parts, self.text = [], []
            elif event.get("type") == "response.content_part.done":
                self._parts, self.text = [*self._parts, event["part"]], []

    def closing(self, status: str) -> Iterator[Json]:
        text = "".join(self.text)
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        item = self._item | {"status": status, "content": [*self._parts, part]}
        yield {"type": "response.output_text.done", **self.place, "text": text, "logprobs": []}
        yield {"type": "response.content_part.done", **self.place, "part": part}
        yield {"type": _DONE, "output_index": self.place["output_index"], "item": item}


class ResponsesSplice(Splice):
    def __init__(self, outline: Outline, last: Json) -> None:
        expect(last, _TEXT, _DONE)
        first: Json = next((event["response"] for event in events_of(outline, "response.created")), {})
        self._identity = {name: first[name] for name in ("id", "created_at") if name in first}
        self._sequence: int = last.get("sequence_number") or 0
        self._output = [event["item"] for event in events_of(outline, _DONE)]
        self._next: int = last["output_index"] + 1
        self._open = _CutMessage(outline, last) if last["type"] == _TEXT else None
        # The client's index for each new item. One that is folded into the cut message has none.
        self._indexes: dict[int, int] = {}
        # Reasoning about the cut. It is sent only before a further item, which may be refused without it.
        self._reasoning: list[Json] = []

    @staticmethod
    def thinking_ends(last: Json, held: Sequence[Json]) -> int | None:
        return 0 if last["type"] == _DONE else count_through(held, _DONE)

    def rewrite(self, event: Json, text: str) -> Iterator[Json]:
        for spliced in chain(self._more(text), self._spliced(event)):
            if spliced.get("type") == _DONE:
                self._output.append(spliced["item"])
            self._sequence += 1
            yield spliced | {"sequence_number": self._sequence}

    def _more(self, text: str) -> Iterator[Json]:
        if self._open and text:
            self._open.text.append(text)
            yield {"type": _TEXT, **self._open.place, "delta": text, "logprobs": []}

    def _spliced(self, event: Json) -> Iterator[Json]:
        kind, index = event.get("type"), event.get("output_index")
        if kind in _OPENERS:
            return
        if "response" in event:
            yield from self._close("incomplete" if kind == "response.incomplete" else "completed")
            response = event["response"]
            if "id" in self._identity and "id" in response:
                self.ids = self._identity["id"], response["id"]
            yield event | {"response": response | self._identity | {"output": self._output}}
        elif index is None:
            yield event
        elif index in self._indexes:
            yield event | {"output_index": self._indexes[index]}
        elif kind == _ADDED and not (self._open and event["item"]["type"] in ("message", "reasoning")):
            yield from self._close("completed")
            while self._reasoning:
                item = self._reasoning.pop(0)
                yield from ({"type": t, "output_index": self._next, "item": item} for t in (_ADDED, _DONE))
                self._next += 1
            self._indexes[index] = self._next
            yield event | {"output_index": self._next}
            self._next += 1
        elif kind == _DONE and event["item"]["type"] == "reasoning":
            self._reasoning.append(event["item"])

    def _close(self, status: str) -> Iterator[Json]:
        if self._open:
            yield from self._open.closing(status)
            self._open = None
