"""A reply or an error, as a server writes it."""

from collections.abc import Iterator

from attrs import evolve

from actors.domain.conversation.messages import AssistantMessage, Block, Text, Thinking, ToolCall, Usage
from agentloop.wire.anthropic.encoding import encode_block
from agentloop.wire.calls import arguments_json
from agentloop.wire.codec import Asked, Split, Stream
from agentloop.wire.errors import error_type
from agentloop.wire.fields import Json, new_id, unsplit
from agentloop.wire.sse import event


def _blocks(message: AssistantMessage) -> Iterator[tuple[Block, Json]]:
    for block in message.content:
        if type(block) is Thinking and block.signature is None:
            block = evolve(block, signature="")
        if encoded := encode_block(block):
            yield block, encoded


def _stop(message: AssistantMessage) -> Json:
    reason = "tool_use" if message.tool_calls else "end_turn"
    if message.stop_reason == "length":
        reason = "model_context_window_exceeded" if message.window_full else "max_tokens"
    return {"stop_reason": "pause_turn" if message.stop_reason == "pause" else reason, "stop_sequence": None}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "output_tokens": usage.output,
    }


def _envelope(asked: Asked, message: AssistantMessage, output_tokens: int) -> Json:
    usage = _usage(evolve(message.usage, output=output_tokens))
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": asked.request.model,
        "usage": usage,
    }


def write_reply(asked: Asked, message: AssistantMessage) -> Json:
    content = [encoded for _, encoded in _blocks(message)]
    return _envelope(asked, message, message.usage.output) | {"content": content} | _stop(message)


def _streamed(block: Block, split: Split) -> tuple[Json, list[Json]]:
    """The fields that a block starts with empty, and the deltas that fill them."""
    match block:
        case Text():
            return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in split(block.text)]
        case Thinking(redacted=False):
            return {"thinking": "", "signature": ""}, [
                {"type": "thinking_delta", "thinking": block.text},
                {"type": "signature_delta", "signature": block.signature},
            ]
        case ToolCall():
            arguments = block.malformed or arguments_json(block)
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
        case _:
            return {}, []


def _event(name: str, **fields: object) -> bytes:
    return event({"type": name, **fields}, name)


def write_stream(asked: Asked, message: AssistantMessage, split: Split = unsplit) -> Stream:
    unfinished: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
    content = [_event("message_start", message=_envelope(asked, message, 0) | unfinished)]
    for index, (block, encoded) in enumerate(_blocks(message)):
        empty, deltas = _streamed(block, split)
        content.append(_event("content_block_start", index=index, content_block=encoded | empty))
        content += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        content.append(_event("content_block_stop", index=index))
    finish = _event("message_delta", delta=_stop(message), usage=_usage(message.usage))
    return Stream(content, [finish, _event("message_stop")])


def error_body(status: int, text: str) -> Json:
    return {"type": "error", "error": {"type": error_type(status), "message": text}}


def error_event(status: int, text: str) -> bytes:
    return event(error_body(status, text), "error")


def overflow_text(limit: int | None = None, requested: int | None = None) -> str:
    return "prompt is too long" + (f": {requested} tokens > {limit} maximum" if limit and requested else "")
