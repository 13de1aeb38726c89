"""A request, as a server reads it."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from attrs import evolve

from actors.domain.conversation.cleaning import parse_call
from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Content,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
    text_of,
)
from actors.domain.requests import Messages, Request
from agentloop.wire.calls import arguments_text
from agentloop.wire.chat.encoding import CAP_FIELDS, HISTORY_FIELD, NAME, THINKING_FIELDS
from agentloop.wire.codec import Asked
from agentloop.wire.fields import Json, expecting, extra_of, image_at, string, without
from agentloop.wire.settings import INSTRUCTING, stated_cap, tool_specs


def is_sealed_thinking(field: str) -> bool:
    """Such as OpenRouter's `reasoning_details`. It belongs to the thinking, and is left out with it."""
    return field.startswith(("reasoning", "thinking", "thought", "encrypted"))


def _part(part: Json) -> Block:
    if part["type"] == "text":
        return Text(string(part["text"]), {NAME: without(part, ("type", "text"))})
    if part["type"] == "image_url" and isinstance(source := part["image_url"], dict):
        details = without(source, ("url",))
        extra = extra_of(NAME, part | {"image_url": details}, ("type",) if details else ("type", "image_url"))
        return image_at(source["url"], extra) or Opaque(NAME, part)
    return Opaque(NAME, part)


def _content(content: Any) -> Content:
    if isinstance(content, list):
        return tuple(map(_part, content))
    return (Text(content),) if string(content) else ()


def _call(call: Json) -> ToolCall:
    call_id = string(call["id"])
    if call.get("type") == "custom":
        custom, extra = call["custom"], extra_of(NAME, call, ("id", "custom"))
        return ToolCall(call_id, string(custom["name"]), {"input": custom["input"]}, extra=extra)
    function = call["function"]
    parsed = parse_call(call_id, string(function["name"]), arguments_text(function.get("arguments")))
    inner = without(function, ("name", "arguments"))
    known = ("id", "type") if inner else ("id", "type", "function")
    return evolve(parsed, extra=extra_of(NAME, call | {"function": inner}, known))


def _assistant(item: Json) -> AssistantMessage:
    said = [name for name in THINKING_FIELDS if isinstance(item.get(name), str)]
    thinking = [Thinking(item[name], name) for name in said]
    if sealed := {name: value for name, value in without(item, said).items() if is_sealed_thinking(name)}:
        thinking.append(Thinking("", extra={NAME: sealed}))
    calls = [_call(call) for call in item.get("tool_calls") or ()]
    return AssistantMessage(
        (*thinking, *_content(item.get("content")), *calls),
        "toolUse" if calls else "stop",
        extra=extra_of(NAME, item, ("role", "content", "tool_calls", *said, *sealed)),
    )


def _messages(items: list[Json]) -> Iterator[Message]:
    names: dict[str, str] = {}
    for item in items:
        if (role := item["role"]) == "assistant":
            yield (message := _assistant(item))
            names |= {call.id: call.name for call in message.tool_calls}
        elif role == "tool":
            call_id = string(item["tool_call_id"])
            extra = extra_of(NAME, item, ("role", "content", "tool_call_id"))
            yield ToolResultMessage(
                _content(item.get("content")), call_id, names.get(call_id, ""), extra=extra
            )
        elif role in ("user", "function", *INSTRUCTING):  # the others keep their role as an extra field
            known = ("role", "content") if role == "user" else ("content",)
            yield UserMessage(_content(item.get("content")), extra_of(NAME, item, known))
        else:
            raise ValueError(f"request: {role!r} is not a role")


def decode_request(body: Any) -> Asked:
    with expecting("request"):
        items = body[HISTORY_FIELD][:]
        leading = list(takewhile(lambda item: item["role"] in INSTRUCTING, items))
        system = "\n\n".join(text_of(_content(item["content"])) for item in leading)
        messages = Messages(list(_messages(items[len(leading) :])))
        cap, model = stated_cap(body, CAP_FIELDS), string(body.get("model"))
        return Asked(
            Request("reply", model, system, messages, tool_specs(body), cap),
            items,
            [range(position, position + 1) for position in range(len(leading), len(items))],
            stream=bool(body.get("stream")),
            wants_usage=bool((body.get("stream_options") or {}).get("include_usage")),
        )
