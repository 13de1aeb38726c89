"""Anthropic messages, from the server's side."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal

import msgspec
from msgspec import Struct

from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Content,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
    text_of,
)
from agentloop.testing.scripted import THINKING_SIGNATURE, Play
from agentloop.testing.serving.formats import Asked, Json, error_type, server_sent
from agentloop.testing.strictness import arguments_json


class _Block(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Json | None = None
    tool_use_id: str = ""
    content: "str | list[_Block] | None" = None


class _Message(Struct):
    role: Literal["user", "assistant"]
    content: str | list[_Block]


class _Body(Struct):
    messages: list[_Message]
    max_tokens: int
    model: str = "scripted"
    system: str | list[_Block] | None = None
    stream: bool | None = False


def _block(raw: _Block) -> Block:
    if raw.type == "text":
        return Text(raw.text)
    if raw.type == "tool_use":
        return ToolCall(raw.id, raw.name, raw.input or {})
    return Thinking("") if raw.type.endswith("thinking") else Image("", raw.type)


def _content(raw: str | list[_Block] | None) -> Content:
    return (Text(raw),) if isinstance(raw, str) else tuple(map(_block, raw or ()))


def _messages(raw: _Message) -> Iterator[Message]:
    if raw.role == "assistant":
        yield AssistantMessage(_content(raw.content))
    elif isinstance(raw.content, str) or not raw.content:
        yield UserMessage(_content(raw.content))
    else:
        for are_results, blocks in groupby(raw.content, lambda block: block.type == "tool_result"):
            if are_results:
                yield from (ToolResultMessage(_content(b.content), b.tool_use_id, "") for b in blocks)
            else:
                yield UserMessage(_content(list(blocks)))


def parse(body: bytes) -> Asked:
    raw = msgspec.json.decode(body, type=_Body)
    messages = [message for one in raw.messages for message in _messages(one)]
    return Asked(raw.model, text_of(_content(raw.system)), messages, raw.max_tokens, bool(raw.stream))


def _blocks(play: Play) -> Iterator[tuple[Json, Json, list[Json]]]:
    """Each content block: whole, as it starts, and as deltas."""
    if thinking := play.script.thinking:
        yield (
            {"type": "thinking", "thinking": thinking.text, "signature": THINKING_SIGNATURE},
            {"type": "thinking", "thinking": "", "signature": ""},
            [
                {"type": "thinking_delta", "thinking": thinking.text},
                {"type": "signature_delta", "signature": THINKING_SIGNATURE},
            ],
        )
    if texts := [piece.text for piece in play.script.pieces if piece.text]:
        deltas = [{"type": "text_delta", "text": text} for text in texts]
        yield {"type": "text", "text": "".join(texts)}, {"type": "text", "text": ""}, deltas
    for call in play.calls:
        start = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": call.malformed or arguments_json(call)}
        yield start | {"input": call.arguments}, start, [delta]


def _stop(play: Play) -> Json:
    reason = "max_tokens" if play.script.stop_reason == "length" else "tool_use" if play.calls else "end_turn"
    return {"stop_reason": reason, "stop_sequence": None}


def _envelope(asked: Asked, play: Play, output_tokens: int) -> Json:
    usage = {"input_tokens": play.usage.input, "output_tokens": output_tokens}
    return {
        "id": "msg_scripted",
        "type": "message",
        "role": "assistant",
        "model": asked.model,
        "usage": usage,
    }


def _event(name: str, **fields: object) -> bytes:
    return server_sent({"type": name, **fields}, name)


def whole(asked: Asked, play: Play) -> Json:
    return (
        _envelope(asked, play, play.usage.output)
        | _stop(play)
        | {"content": [b for b, _, _ in _blocks(play)]}
    )


def content_events(asked: Asked, play: Play) -> Iterator[bytes]:
    unfinished: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
    yield _event("message_start", message=_envelope(asked, play, 0) | unfinished)
    for index, (_, start, deltas) in enumerate(_blocks(play)):
        yield _event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)


def final_events(asked: Asked, play: Play) -> Iterator[bytes]:
    yield _event("message_delta", delta=_stop(play), usage={"output_tokens": play.usage.output})
    yield _event("message_stop")


def error(status: int, text: str) -> Json:
    return {"type": "error", "error": {"type": error_type(status), "message": text}}


def error_event(status: int, text: str) -> bytes:
    return _event("error", error=error(status, text)["error"])
