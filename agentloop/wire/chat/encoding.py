"""A request, as a client writes it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Raw

from actors.domain import shape as shapes
from actors.domain.conversation.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
)
from actors.domain.requests import Request, ToolSpec
from actors.domain.shape import Shape
from agentloop.wire.calls import arguments_json, is_custom
from agentloop.wire.codec import Encoded
from agentloop.wire.fields import Json, data_url, own_fields
from agentloop.wire.schemas import openai_output_format, tool_schema
from agentloop.wire.settings import described, reshaped, settings

NAME = "chat"
PATH = "/chat/completions"
HISTORY_FIELD = "messages"
CAP_FIELDS: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
WIRE_CHANGES = frozenset(
    {
        shapes.NO_STREAM,
        shapes.NO_STREAM_OPTIONS,
        shapes.OTHER_CAP_FIELD,
        shapes.FILL_REASONING,
        shapes.FILL_CONTENT,
        shapes.NAME_RESULTS,
    }
)
# Thinking comes under one of these names, or in tags. Its signature keeps which, to send it back the same way.
THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
THINKING_PART = "content"
# The later ones are how vLLM and llama.cpp are given a grammar.
_SHAPING = (
    *("response_format", "stop", "function_call", "prediction", "n"),
    *("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("grammar", "json_schema"),
)


def _parts(content: Content) -> Iterator[Json]:
    for block in content:
        match block:
            case Text():
                yield {"type": "text", "text": block.text, **own_fields(NAME, block.extra)}
            case Image():
                own = own_fields(NAME, block.extra)
                yield {
                    "type": "image_url",
                    **own,
                    "image_url": {"url": data_url(block), **own.get("image_url", {})},
                }
            case Thinking() if block.signature == THINKING_PART:
                yield {"type": "thinking", "thinking": [{"type": "text", "text": block.text}]}
            case Opaque() if block.format == NAME:
                yield dict(block.data)


def _content(content: Content) -> str | list[Json]:
    """Every server takes a string, so a list is only for what a string cannot hold, or what came as one."""
    parts = list(_parts(content))
    came_as_parts = any(type(block) is Text and NAME in (block.extra or ()) for block in content)
    if came_as_parts or any(part.get("type") != "text" for part in parts):
        return parts
    return "".join([part["text"] for part in parts])


def encode_call(call: ToolCall, arguments: str) -> Json:
    own = own_fields(NAME, call.extra)
    if is_custom(NAME, call):
        return {"id": call.id, **own, "custom": {"name": call.name, "input": call.arguments.get("input", "")}}
    function = {"name": call.name, "arguments": arguments, **own.get("function", {})}
    return {"id": call.id, "type": "function", **own, "function": function}


def _assistant(message: AssistantMessage) -> Json:
    content, calls = _content(message.content), message.tool_calls
    item: Json = {"role": "assistant", "content": content or (None if calls else "")}
    for block in message.content:
        if type(block) is Thinking:
            item |= own_fields(NAME, block.extra)
            if (name := block.signature or "") in THINKING_FIELDS:
                item[name] = item.get(name, "") + block.text
            elif name in THINKING_TAGS and calls and isinstance(content, str):
                # Chat templates keep such thinking while a model uses tools, and drop it from answers.
                item["content"] = f"{name}{block.text}{THINKING_TAGS[name]}{content}"
    if calls:
        item["tool_calls"] = [encode_call(call, arguments_json(call)) for call in calls]
    return item


def _result(message: ToolResultMessage) -> Iterator[Json]:
    images = tuple(block for block in message.content if type(block) is Image)
    content = _content(tuple(block for block in message.content if type(block) is not Image))
    yield {
        "role": "tool",
        "tool_call_id": message.tool_call_id,
        "content": content or "(image)" * bool(images),
    }
    yield from _parts(images)


def _filled(item: Json, shape: Shape, tool_name: str | None) -> Json:
    changes, role = shape.changes, item.get("role")
    if role == "assistant" and shapes.FILL_REASONING in changes and not item.get("reasoning_content"):
        item = item | {"reasoning_content": item.get("reasoning") or " "}
    if role == "assistant" and shapes.FILL_CONTENT in changes and item.get("content") is None:
        item = item | {"content": ""}
    if role == "tool" and shapes.NAME_RESULTS in changes and tool_name:
        item = {**item, "name": item.get("name") or tool_name}
    return item


def encode_message(message: Message, shape: Shape) -> list[Json]:
    """The message, and after a tool's result its images, which such a message cannot hold."""
    images: list[Json] = []
    if isinstance(message, ToolResultMessage):
        item, *images = _result(message)
    elif isinstance(message, AssistantMessage):
        item = _assistant(message)
    else:
        item = {"role": "user", "content": _content(message.content)}
    item |= own_fields(NAME, message.extra)
    return [_filled(item, shape, getattr(message, "tool_name", None)), *images]


def _showing(images: list[Raw]) -> Json:
    return {"role": "user", "content": [{"type": "text", "text": "The images from those results:"}, *images]}


def add_history(body: Json, history: Sequence[Encoded], request: Request, cached: int | None) -> Json:
    items: list[Json | Raw] = [{"role": "system", "content": request.system}] if request.system else []
    images: list[Raw] = []
    for message, pieces in history:
        if images and type(message) is not ToolResultMessage:  # nothing may come between two results
            items.append(_showing(images))
            images = []
        items.append(Raw(pieces[0]))
        images += map(Raw, pieces[1:])
    return body | {HISTORY_FIELD: [*items, _showing(images)] if images else items}


def _tool(tool: ToolSpec) -> Json:
    schema = {"parameters": tool_schema(tool.parameters)} if tool.parameters else {}
    return {"type": "function", "function": described(tool) | schema}


def encode_settings(request: Request, params: Mapping[str, Any], stream: bool) -> Json:
    body = settings(request, params, map(_tool, request.tools), _SHAPING)
    # A body that names its cap in the other field keeps it there.
    body[next((name for name in CAP_FIELDS if name in body), CAP_FIELDS[0])] = request.max_tokens
    if request.output_schema is not None:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": openai_output_format(request.output_schema),
        }
    options = body.pop("stream_options", {"include_usage": True})
    body.pop("stream", None)
    return body | {"stream": True} | ({"stream_options": options} if options else {}) if stream else body


def reshape_body(body: Json, shape: Shape) -> Json:
    body = reshaped(body, shape, CAP_FIELDS)
    if items := body.get(HISTORY_FIELD):
        calls = [call for item in items for call in item.get("tool_calls") or ()]
        names = {call.get("id"): (call.get("function") or {}).get("name") for call in calls}
        body[HISTORY_FIELD] = [_filled(item, shape, names.get(item.get("tool_call_id"))) for item in items]
    return body
