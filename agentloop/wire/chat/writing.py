"""A reply or an error, as a server writes it."""

import time
from collections.abc import Iterator

from actors.domain.conversation.messages import AssistantMessage, Text, Thinking, ToolCall
from agentloop.wire import openai
from agentloop.wire.calls import arguments_json
from agentloop.wire.chat.encoding import HISTORY_FIELD, NAME, THINKING_FIELDS, encode_call
from agentloop.wire.codec import Asked, Split, Stream
from agentloop.wire.fields import Json, new_id, own_fields, unsplit
from agentloop.wire.sse import event


def _call(call: ToolCall) -> Json:
    return encode_call(call, call.malformed or arguments_json(call))


def _thinking_field(block: Thinking) -> str:
    return block.signature if block.signature in THINKING_FIELDS else THINKING_FIELDS[0]


def _finish_reason(message: AssistantMessage) -> str:
    return "length" if message.stop_reason == "length" else "tool_calls" if message.tool_calls else "stop"


def _envelope(asked: Asked, kind: str) -> Json:
    return {
        "id": new_id("chatcmpl-"),
        "object": kind,
        "created": int(time.time()),
        "model": asked.request.model,
    }


def _usage(message: AssistantMessage) -> Json:
    return {"usage": openai.write_usage(message.usage, "prompt_tokens", "completion_tokens")}


def write_reply(asked: Asked, message: AssistantMessage) -> Json:
    calls = [_call(call) for call in message.tool_calls]
    fields: Json = {"role": "assistant", "content": message.text or (None if calls else "")}
    for block in message.content:
        if type(block) is Thinking:
            fields |= own_fields(NAME, block.extra)
            if block.text:
                fields[_thinking_field(block)] = fields.get(_thinking_field(block), "") + block.text
    fields |= {**own_fields(NAME, message.extra), **({"tool_calls": calls} if calls else {})}
    choice = {"index": 0, "message": fields, "finish_reason": _finish_reason(message)}
    return _envelope(asked, "chat.completion") | {"choices": [choice]} | _usage(message)


def _deltas(message: AssistantMessage, split: Split) -> Iterator[Json]:
    yield {"role": "assistant", "content": "", **own_fields(NAME, message.extra)}
    for block in message.content:
        if type(block) is Text:
            yield from ({"content": piece} for piece in split(block.text))
        elif type(block) is Thinking:
            yield {_thinking_field(block): block.text, **own_fields(NAME, block.extra)}
    for index, call in enumerate(map(_call, message.tool_calls)):
        kind, text = ("custom", "input") if "custom" in call else ("function", "arguments")
        yield {"tool_calls": [{"index": index, **call, kind: call[kind] | {text: ""}}]}
        yield {"tool_calls": [{"index": index, kind: {text: call[kind][text]}}]}


def write_stream(asked: Asked, message: AssistantMessage, split: Split = unsplit) -> Stream:
    envelope = _envelope(asked, "chat.completion.chunk") | ({"usage": None} if asked.wants_usage else {})

    def chunk(delta: Json, reason: str | None = None) -> bytes:
        return event(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    usage = [event(envelope | {"choices": []} | _usage(message))] if asked.wants_usage else []
    final = [chunk({}, _finish_reason(message)), *usage, b"data: [DONE]\n\n"]
    return Stream([chunk(delta) for delta in _deltas(message, split)], final)


def error_body(status: int, text: str) -> Json:
    return {"error": openai.error_fields(status, text, HISTORY_FIELD)}


def error_event(status: int, text: str) -> bytes:
    return event({"error": openai.error_fields(status, text, HISTORY_FIELD) | {"status": status}})


def overflow_text(limit: int | None = None, requested: int | None = None) -> str:
    stated = f"is {limit} tokens" if limit else "was exceeded"
    counted = f" However, your messages resulted in {requested} tokens." if limit and requested else ""
    return f"This model's maximum context length {stated}.{counted} Please reduce the length of the messages."
