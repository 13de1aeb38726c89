"""A reply, as a client reads it. An item may come in deltas, when it is done, and in the final response."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec
from attrs import define, field

from actors.domain.conversation.messages import Block, Text, Thinking, ToolCall
from agentloop.wire.fields import Json, string
from agentloop.wire.openai import read_usage
from agentloop.wire.reader import Delta, ReplyReader
from agentloop.wire.responses.decoding import CALLS, decode_output

# The events that stream an item's own text, with the type of that item and the kind of delta.
_STREAMED: dict[str, tuple[str, Literal["text", "thinking", "tool_call"]]] = {
    "response.output_text": ("message", "text"),
    "response.refusal": ("message", "text"),
    "response.reasoning_summary_text": ("reasoning", "thinking"),
    "response.reasoning_text": ("reasoning", "thinking"),
    "response.function_call_arguments": ("function_call", "tool_call"),
    "response.custom_tool_call_input": ("custom_tool_call", "tool_call"),
}
_ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
_FINAL = (
    "response.completed",
    "response.incomplete",
    "response.failed",
    "response.cancelled",
    "response.done",
)


class _PlainEvent(msgspec.Struct):
    type: Literal["response.output_text.delta"]
    item_id: str
    delta: str


_decode_plain = msgspec.json.Decoder(_PlainEvent).decode


@define(eq=False)
class _Item:
    fields: Json
    pieces: list[str] = field(factory=list)
    # What the fields hold, once the server has called the item done.
    done: list[Block] | None = None

    def blocks(self) -> list[Block]:
        kind, streamed = self.fields.get("type"), "".join(self.pieces)
        if self.done is not None and not (streamed and all(map(_is_empty, self.done))):
            return self.done
        if kind == "reasoning":
            extra = self.done[0].extra if self.done and type(self.done[0]) is Thinking else None
            return [Thinking(streamed, extra=extra)]
        if kind == "message":
            part = {"type": "output_text", "text": streamed, "annotations": []}
            return list(decode_output(self.fields | {"content": [part]})) if streamed else []
        if kind in CALLS:
            return list(decode_output(self.fields | ({_ARGUMENTS[kind]: streamed} if streamed else {})))
        return []


def _is_empty(block: Block) -> bool:
    if type(block) is ToolCall:
        return not (block.arguments or block.malformed)
    return isinstance(block, Text | Thinking) and not block.text


class _Reader(ReplyReader):
    def __init__(self, body: Mapping[str, Any]) -> None:
        super().__init__(body)
        self._all: list[_Item] = []
        # By its index, and by its id.
        self._known: dict[object, _Item] = {}

    def _read_plain_text(self, data: str) -> str | None:
        event = _decode_plain(data)
        if (item := self._known.get(event.item_id)) and event.delta and item.fields.get("type") == "message":
            item.pieces.append(event.delta)
            return event.delta
        return None

    def _read(self, event: Json, name: str) -> None:
        kind, index = string(event.get("type")) or name, event.get("output_index")
        subject, _, stage = kind.rpartition(".")
        self._declined |= subject == "response.refusal"
        if subject in _STREAMED:
            item_type, delta_kind = _STREAMED[subject]
            item = self._find(index, event.get("item_id"), item_type)
            item = item or self._open(index, {"type": item_type})
            whole = "" if item.pieces else event.get("text") or event.get("arguments") or event.get("input")
            if piece := string(event.get("delta") if stage == "delta" else whole):
                item.pieces.append(piece)
                self._deltas.append(Delta(delta_kind, "" if delta_kind == "tool_call" else piece))
        elif kind == "response.output_item.added":
            self._open(index, event["item"])
        elif kind == "response.output_item.done":
            self._close(index, event["item"])
        elif kind in _FINAL:
            self._read_response(event.get("response") or {}, stage)
        elif "output" in event and not kind.startswith("response."):
            self._read_response(event, "completed")

    def _find(self, index: object, item_id: object, item_type: object) -> _Item | None:
        """Some gateways give an item a new id in every event, and others give all items one index."""
        candidates = (self._known.get(item_id), self._known.get(index), *self._all[-1:] * (index is None))
        return next((one for one in candidates if one and one.fields.get("type") == item_type), None)

    def _open(self, index: object, fields: Json) -> _Item:
        list(decode_output(fields))  # so that an item of the wrong shape fails here, and not at the end
        self._all.append(item := _Item(fields))
        self._known |= {key: item for key in (index, fields.get("id")) if key is not None}
        if (kind := fields.get("type")) not in ("message", "reasoning"):
            self._deltas.append(Delta("tool_call" if kind in CALLS else "other"))
        return item

    def _close(self, index: object, fields: Json) -> None:
        item = self._find(index, fields.get("id"), fields.get("type"))
        if item is None or (item.done is not None and item.fields != fields):
            item = self._open(index, fields)
        self._settle(item, fields)

    def _settle(self, item: _Item, fields: Json) -> None:
        was_shown = item.pieces or item.done
        if fields.get("type") == "message" and isinstance(parts := fields.get("content"), list):
            self._declined |= any(part.get("refusal") for part in parts)
        item.done, item.fields = list(decode_output(item.fields | fields)), item.fields | fields
        for block in () if was_shown else item.done:
            if isinstance(block, Text | Thinking) and block.text:
                self._deltas.append(Delta("text" if type(block) is Text else "thinking", block.text))

    def _read_response(self, response: Json, stage: str) -> None:
        self.model, self.ended = response.get("model") or self.model, True
        if isinstance(usage := response.get("usage"), dict):
            self._count(read_usage(usage))
        if error := response.get("error"):
            self._fail({"error": error})
        # Items of one type come in the same order here as in the stream, whatever their ids and indexes.
        waiting: dict[object, list[_Item]] = {}
        for item in reversed(self._all):
            waiting.setdefault(item.fields.get("type"), []).append(item)
        for fields in response.get("output") or ():
            streamed = waiting.get(fields.get("type"))
            item = streamed.pop() if streamed else self._open(None, fields)
            if item.done is None or fields.get("encrypted_content"):
                self._settle(item, fields)
        status = stage if stage not in ("completed", "done") else response.get("status") or "completed"
        self._finish(str((response.get("incomplete_details") or {}).get("reason") or status))

    def _blocks(self) -> Iterator[Block]:
        return (block for item in self._all for block in item.blocks())


def reader(body: Mapping[str, Any]) -> ReplyReader:
    return _Reader(body)
