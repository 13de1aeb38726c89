"""A request, as a client writes it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Raw

from actors.domain.conversation.messages import (
    Content,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    text_of,
)
from actors.domain.requests import Request, ToolSpec
from actors.domain.shape import NO_STREAM, Shape
from agentloop.wire.calls import arguments_json, is_custom
from agentloop.wire.codec import Encoded
from agentloop.wire.fields import Json, data_url, own_fields, without
from agentloop.wire.schemas import openai_output_format, tool_schema
from agentloop.wire.settings import described, reshaped, settings

NAME = "responses"
PATH = "/responses"
HISTORY_FIELD = "input"
CAP_FIELDS: tuple[str, ...] = ("max_output_tokens",)
WIRE_CHANGES = frozenset({NO_STREAM})
# A smaller cap is refused.
_MIN_CAP = 16


def _input_parts(content: Content) -> Iterator[Json]:
    for block in content:
        match block:
            case Text():
                yield {"type": "input_text", "text": block.text, **own_fields(NAME, block.extra)}
            case Image():
                own = own_fields(NAME, block.extra)
                yield {"type": "input_image", "image_url": data_url(block), "detail": "auto", **own}
            case Opaque() if block.format == NAME:
                yield dict(block.data)


def _input(content: Content) -> str | list[Json]:
    if all(type(block) is Text and NAME not in (block.extra or ()) for block in content):
        return text_of(content)
    return list(_input_parts(content))


def encode_call(call: ToolCall, arguments: str) -> Json:
    said = {"input": call.arguments.get("input", "")} if is_custom(NAME, call) else {"arguments": arguments}
    return {
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        **said,
        **own_fields(NAME, call.extra),
    }


def encode_text(block: Text) -> Json:
    """A text's extra fields are those of its item, and under `content` those of its part."""
    own = own_fields(NAME, block.extra)
    if (part := own.get("content")) is None:
        return {"role": "assistant", **own, "content": block.text}
    said = {"refusal" if part.get("type") == "refusal" else "text": block.text}
    return {"role": "assistant", **own, "content": [{**part, **said}]}


def _output(content: Content) -> list[Json]:
    items: list[Json] = []
    for block in content:
        match block:
            case Text():
                item = encode_text(block)
                if (
                    items
                    and "id" in item
                    and item["id"] == items[-1].get("id")
                    and isinstance(item["content"], list)
                ):
                    items[-1]["content"] += item["content"]
                else:
                    items.append(item)
            case ToolCall():
                items.append(encode_call(block, arguments_json(block)))
            case Thinking() if reasoning := own_fields(NAME, block.extra):
                items.append(dict(reasoning))
            case Opaque() if block.format == NAME:
                items.append(dict(block.data))
    if any(item.get("type") == "reasoning" for item in items):
        return items
    # An item that gives its id is refused without the reasoning that led to it, which may have been left out.
    return [without(item, ("id",)) if "role" in item or "call_id" in item else item for item in items]


def encode_message(message: Message, shape: Shape) -> list[Json]:
    if message.role == "assistant":
        return _output(message.content)
    own, said = own_fields(NAME, message.extra), _input(message.content)
    if isinstance(message, ToolResultMessage):
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": said, **own}]
    return [{"role": "user", "content": said, **own}]


def add_history(body: Json, history: Sequence[Encoded], request: Request, cached: int | None) -> Json:
    if request.system:
        body = body | {"instructions": "\n\n".join(filter(None, (body.get("instructions"), request.system)))}
    return body | {HISTORY_FIELD: [Raw(piece) for _, pieces in history for piece in pieces]}


def _tool(tool: ToolSpec) -> Json:
    # Here a tool is strict unless it says otherwise, and its optional parameters would become required.
    return {
        "type": "function",
        **described(tool),
        "parameters": tool_schema(tool.parameters),
        "strict": False,
    }


def encode_settings(request: Request, params: Mapping[str, Any], stream: bool) -> Json:
    body = settings(request, without(params, ("stream",)), map(_tool, request.tools), ())
    text = dict(body.pop("text", None) or {})
    if request.purpose == "summary":
        text.pop("format", None)
    if request.output_schema is not None:
        text["format"] = {"type": "json_schema", **openai_output_format(request.output_schema)}
    ours = {"max_output_tokens": max(request.max_tokens, _MIN_CAP), "text": text, "stream": stream}
    body |= {name: value for name, value in ours.items() if value}
    return body if stream else without(body, ("stream_options",))


def reshape_body(body: Json, shape: Shape) -> Json:
    return reshaped(body, shape, CAP_FIELDS)
