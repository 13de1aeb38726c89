"""OpenAI chat completions, from the server's side."""

import time
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from actors.domain.classify import MARKER
from actors.domain.conversation.cleaning import parse_call
from actors.domain.conversation.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Text,
    ToolResultMessage,
    UserMessage,
    text_of,
)
from agentloop.testing.scripted import Play
from agentloop.testing.serving.formats import Asked, Json, error_type, server_sent
from agentloop.testing.strictness import arguments_json


class _Part(Struct):
    type: str
    text: str = ""


class _Function(Struct):
    name: str
    arguments: str = ""


class _Call(Struct):
    id: str
    function: _Function


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str = ""


class _StreamOptions(Struct):
    include_usage: bool | None = False


class _Body(Struct):
    messages: list[_Message]
    model: str = "scripted"
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stream: bool | None = False
    stream_options: _StreamOptions | None = None


def _content(raw: str | list[_Part] | None) -> Content:
    if isinstance(raw, list):
        return tuple(Text(part.text) if part.type == "text" else Image("", part.type) for part in raw)
    return (Text(raw),) if raw else ()


def _message(raw: _Message) -> Message:
    content = _content(raw.content)
    if raw.role == "tool":
        return ToolResultMessage(content, raw.tool_call_id, "")
    if raw.role == "user":
        return UserMessage(content)
    calls = (
        parse_call(call.id, call.function.name, call.function.arguments) for call in raw.tool_calls or ()
    )
    return AssistantMessage((*content, *calls))


def parse(body: bytes) -> Asked:
    raw = msgspec.json.decode(body, type=_Body)
    instructions = ("system", "developer")
    return Asked(
        model=raw.model,
        system="".join(text_of(_content(one.content)) for one in raw.messages if one.role in instructions),
        messages=[_message(one) for one in raw.messages if one.role not in instructions],
        max_tokens=raw.max_completion_tokens or raw.max_tokens or 0,
        stream=bool(raw.stream),
        wants_usage=bool(raw.stream_options and raw.stream_options.include_usage),
    )


def _calls(play: Play) -> list[Json]:
    return [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.malformed or arguments_json(call)},
        }
        for call in play.calls
    ]


def _finish_reason(play: Play) -> str:
    return "length" if play.script.stop_reason == "length" else "tool_calls" if play.calls else "stop"


def _usage(play: Play) -> Json:
    usage = play.usage
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
    }


def _envelope(kind: str, asked: Asked, choices: list[Json]) -> Json:
    created = int(time.time())
    return {
        "id": "chatcmpl-scripted",
        "object": kind,
        "created": created,
        "model": asked.model,
        "choices": choices,
    }


def _chunk(asked: Asked, delta: Json, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return server_sent(_envelope("chat.completion.chunk", asked, [choice]))


def whole(asked: Asked, play: Play) -> Json:
    text = "".join(piece.text for piece in play.script.pieces)
    message: Json = {"role": "assistant", "content": text or (None if play.calls else "")}
    if play.script.thinking:
        message["reasoning_content"] = play.script.thinking.text
    if play.calls:
        message["tool_calls"] = _calls(play)
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(play)}
    return _envelope("chat.completion", asked, [choice]) | {"usage": _usage(play)}


def content_events(asked: Asked, play: Play) -> Iterator[bytes]:
    yield _chunk(asked, {"role": "assistant", "content": ""})
    if play.script.thinking:
        yield _chunk(asked, {"reasoning_content": play.script.thinking.text})
    for piece in play.script.pieces:
        yield _chunk(asked, {"content": piece.text})
    for index, call in enumerate(_calls(play)):
        yield _chunk(asked, {"tool_calls": [{"index": index, **call}]})


def final_events(asked: Asked, play: Play) -> Iterator[bytes]:
    yield _chunk(asked, {}, _finish_reason(play))
    if asked.wants_usage:
        yield server_sent(_envelope("chat.completion.chunk", asked, []) | {"usage": _usage(play)})
    yield b"data: [DONE]\n\n"


def error(status: int, text: str) -> Json:
    code = MARKER if MARKER in text else None
    return {"error": {"message": text, "type": error_type(status), "param": None, "code": code}}


def error_event(status: int, text: str) -> bytes:
    return server_sent({"error": error(status, text)["error"] | {"status": status}})
