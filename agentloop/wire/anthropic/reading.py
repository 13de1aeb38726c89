"""A reply, as a client reads it."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec
from attrs import define, evolve, field

from actors.domain.conversation.messages import Block, Extra, Opaque, Thinking, ToolCall, Usage
from agentloop.wire.anthropic.decoding import CALL_FIELDS, decode_block
from agentloop.wire.anthropic.encoding import CONTAINER, NAME
from agentloop.wire.calls import arguments_text, call_of
from agentloop.wire.fields import Json, count, extra_of, plain, string
from agentloop.wire.reader import Delta, ReplyReader

_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# A server that runs its own tools reads the context once for each, and reports the sum, which is no size. It
# shows in a last count about twice the first or more, unless the first was only a gateway's placeholder.
_SUM_OF_TWO, _PLACEHOLDER_TOKENS = 1.8, 1000
# The fields that come in pieces, each with the type of block that it implies.
_STREAMED = {"text": "text", "thinking": "thinking", "signature": "thinking", "partial_json": "tool_use"}


class _PlainDelta(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["text_delta"]
    text: str


class _PlainEvent(msgspec.Struct):
    type: Literal["content_block_delta"]
    index: int
    delta: _PlainDelta


_decode_plain = msgspec.json.Decoder(_PlainEvent).decode


@define(eq=False)
class _Open:
    fields: Json
    pieces: dict[str, list[str]] = field(factory=dict)
    is_closed: bool = False
    is_incomplete: bool = False

    def whole(self) -> Block | None:
        texts = {name: "".join(pieces) for name, pieces in self.pieces.items() if name != "partial_json"}
        fields = self.fields | texts
        if fields["type"] == "tool_use" or "input" in fields:
            return self._call(fields)
        if fields["type"] == "text":
            return decode_block(fields) if fields.get("text") else None
        if fields["type"] == "thinking":
            thinking = decode_block(fields)
            assert type(thinking) is Thinking
            # Thinking that was cut before its signature would be refused.
            is_cut = self.is_incomplete or not (self.is_closed or thinking.signature)
            return evolve(thinking, signature=None) if is_cut else thinking
        if fields["type"] == "redacted_thinking" and isinstance(fields.get("data"), str):
            return decode_block(fields)
        return None if self.is_incomplete else Opaque(NAME, plain(fields))

    def _call(self, fields: Json) -> ToolCall | Opaque | None:
        pieces = self.pieces.get("partial_json") or [arguments_text(fields.get("input"))]
        extra = extra_of(NAME, fields, CALL_FIELDS)
        call = call_of(str(fields.get("id") or ""), str(fields.get("name") or ""), pieces, extra)
        if self.is_incomplete:
            call = evolve(call, arguments={}, malformed="".join(pieces))
        if fields["type"] == "tool_use":
            return call
        # The server runs this call itself, and would refuse half of one.
        return Opaque(NAME, plain(fields | {"input": call.arguments})) if call.malformed is None else None


class _Reader(ReplyReader):
    def __init__(self, body: Mapping[str, Any]) -> None:
        super().__init__(body)
        self._all: list[_Open] = []
        self._at_index: dict[object, _Open] = {}
        self._may_start_again = self._is_summed = False
        self._container: str | None = None

    def _read_plain_text(self, data: str) -> str | None:
        event = _decode_plain(data)
        if (
            (block := self._at_index.get(event.index))
            and (text := event.delta.text)
            and "text" in block.pieces
        ):
            block.pieces["text"].append(text)
            return text
        return None

    def _read(self, event: Json, name: str) -> None:
        index = event.get("index")
        match string(event.get("type")) or name or "message":
            case "content_block_delta":
                self._add(index, event["delta"])
            case "content_block_start":
                if (
                    self._may_start_again and index in self._at_index
                ):  # a gateway has spliced in its own retry
                    self._all, self._at_index = [], {}
                self._may_start_again = False
                self._start(index, event["content_block"])
            case "content_block_stop" if block := self._at_index.get(index):
                block.is_closed, block.is_incomplete = True, bool(event.get("incomplete"))
            case "message_start":
                self._may_start_again = bool(self._all)
                self._read_message(event.get("message") or {})
            case "message_delta":
                self._read_message({"usage": event.get("usage"), **(event.get("delta") or {})})
            case "message_stop":
                if not self._all or self._all[-1].is_closed:  # else a gateway has closed a cut stream tidily
                    self._finish("end_turn")
                self.ended = True
            case "message" if "content" in event:
                self._read_message(event)
                self._finish("end_turn")
                self.ended = True

    def _read_message(self, message: Json) -> None:
        self.model = message.get("model") or self.model
        if isinstance(container := message.get(CONTAINER), dict):
            self._container = string(container.get("id"))
        if isinstance(usage := message.get("usage"), dict):
            new, old = Usage(*[count(usage.get(name)) for name in _COUNTS]), self.usage
            # A count that a later event leaves out still holds.
            read, written = new.cache_read or old.cache_read, new.cache_write or old.cache_write
            self.usage = Usage(new.input or old.input, new.output or old.output, read, written)
            is_restated = self.usage.prompt_tokens > _SUM_OF_TWO * old.prompt_tokens > _PLACEHOLDER_TOKENS
            self._is_summed |= is_restated or any((usage.get("server_tool_use") or {}).values())
        content = message.get("content") or ()
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            self._start(object(), block).is_closed = True
        if reason := message.get("stop_reason"):
            self._finish(str(reason))

    def _start(self, index: object, fields: Json) -> _Open:
        kind = string(fields["type"])
        if kind == "fallback":  # another model takes over, and what the first left unfinished is void
            self._all = [block for block in self._all if not block.is_incomplete]
        known = {
            name: value
            for name, value in fields.items()
            if value is not None or kind not in _STREAMED.values()
        }
        self._all.append(block := _Open(known))
        self._at_index[index] = block
        if kind in ("text", "thinking"):
            self._add(index, {name: known.pop(name) for name in _STREAMED if name in known})
        else:
            self._deltas.append(Delta("tool_call" if kind == "tool_use" else "other"))
        return block

    def _add(self, index: object, delta: Json) -> None:
        block = self._at_index.get(index)
        for name, value in delta.items():
            if name in _STREAMED and (piece := string(value)):
                if name == "signature":  # it may come late, at the index of the text that followed
                    self._sign(block, piece)
                    continue
                if name != "partial_json" and (block is None or block.fields["type"] != _STREAMED[name]):
                    if block:
                        block.is_closed = True
                    block = self._start(index, {"type": _STREAMED[name]})  # the server did not announce it
                elif block is None:
                    raise ValueError("arguments for no call")
                self._add_piece(block, name, piece)
            elif block is None or name in _STREAMED or name == "type" or value is None:
                continue
            elif name == "citation":
                block.fields.setdefault("citations", []).append(value)
            else:
                block.fields[name] = value

    def _add_piece(self, block: _Open, name: str, piece: str) -> None:
        block.pieces.setdefault(name, []).append(piece)
        if name == "text":
            self._deltas.append(Delta("text", piece))
        elif name == "thinking":
            self._deltas.append(Delta("thinking", piece))
        else:
            self._deltas.append(Delta("tool_call" if block.fields["type"] == "tool_use" else "other"))

    def _sign(self, block: _Open | None, piece: str) -> None:
        for signed in (block, *reversed(self._all)):
            if signed and signed.fields["type"] == "thinking":
                if (pieces := signed.pieces.setdefault("signature", [])) != [piece]:  # it came with the start
                    pieces.append(piece)
                return

    def _extra(self) -> Extra:
        extra: dict[str, Json] = {"usage": {"summed": True}} if self._is_summed else {}
        return (extra | {CONTAINER: {"id": self._container}} if self._container else extra) or None

    def _blocks(self) -> Iterator[Block]:
        return (whole for block in self._all if (whole := block.whole()) is not None)


def reader(body: Mapping[str, Any]) -> ReplyReader:
    return _Reader(body)
