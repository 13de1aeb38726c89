"""A request, as a server reads it."""

from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import Any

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
from agentloop.wire.calls import arguments_text, call_of
from agentloop.wire.codec import Asked
from agentloop.wire.fields import Json, expecting, extra_of, image_at, plain, string, without
from agentloop.wire.responses.encoding import CAP_FIELDS, HISTORY_FIELD, NAME
from agentloop.wire.settings import INSTRUCTING, stated_cap, tool_specs

CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


def _input_part(part: Json) -> Block:
    if part["type"] == "input_text":
        return Text(string(part["text"]), {NAME: without(part, ("type", "text"))})
    if part["type"] == "input_image":
        return image_at(part.get("image_url"), extra_of(NAME, part, ("type", "image_url"))) or Opaque(
            NAME, part
        )
    return Opaque(NAME, part)


def _input(content: Any) -> Content:
    return tuple(map(_input_part, content)) if isinstance(content, list) else (Text(string(content)),)


def _texts(item: Json) -> Iterator[Block]:
    fields, content = without(item, ("role", "content")), item.get("content")
    if not isinstance(content, list):
        yield Text(string(content), extra_of(NAME, fields))
    elif not all(part.keys() & {"text", "refusal"} for part in content):
        yield Opaque(NAME, plain(item))
    else:
        for part in content:
            extra = extra_of(NAME, fields | {"content": without(part, ("text", "refusal"))})
            yield Text(string(part.get("text") or part.get("refusal")), extra)


def decode_output(item: Json) -> Iterator[Block]:
    """The blocks of an item that a model made. The call of a tool of another kind, and its result, are opaque."""
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    call_id, name = str(item.get("call_id") or ""), string(item.get("name") if kind in CALLS else "")
    if kind == "message":
        yield from _texts(item)
    elif kind == "function_call":
        extra = extra_of(NAME, item, ("type", "call_id", "name", "arguments"))
        yield call_of(call_id, name, [arguments_text(item.get("arguments"))], extra)
    elif kind == "custom_tool_call":
        extra = extra_of(NAME, item, ("call_id", "name", "input"))
        yield ToolCall(call_id, name, plain({"input": string(item.get("input"))}), extra=extra)
    elif kind == "reasoning":
        parts = item.get("summary") or item.get("content") or ()
        yield Thinking("\n\n".join(string(part.get("text")) for part in parts), extra=extra_of(NAME, item))
    else:
        yield Opaque(NAME, plain(item))


def _is_unreadable(item: Json) -> bool:
    """Whether an item stands for history that only the server has."""
    return item.get("type") in ("item_reference", "compaction") or item.keys() == {"id"}


def _is_output(item: Json) -> bool:
    is_message = "role" in item and item.get("type", "message") == "message"
    return item["role"] == "assistant" if is_message else item.get("type") not in _RESULTS


def _given(item: Json, names: dict[str, str]) -> Message:
    if item.get("type") in _RESULTS:
        call_id, known = string(item["call_id"]), ["call_id", "output"]
        extra = extra_of(NAME, item, [*known, "type"] if item["type"] == _RESULTS[0] else known)
        return ToolResultMessage(_input(item.get("output")), call_id, names.get(call_id, ""), extra=extra)
    if (role := item["role"]) not in ("user", *INSTRUCTING):
        raise ValueError(f"request: {role!r} is not a role")
    extra = extra_of(NAME, item, ("role", "content") if role == "user" else ("content",))
    return UserMessage(_input(item["content"]), extra)


def _messages(items: list[Json], start: int) -> Iterator[tuple[range, Message]]:
    names: dict[str, str] = {}
    for are_output, run in groupby(range(start, len(items)), lambda at: _is_output(items[at])):
        places = list(run)
        if not are_output:
            yield from ((range(at, at + 1), _given(items[at], names)) for at in places)
            continue
        content = tuple(block for at in places for block in decode_output(items[at]))
        calls = {block.id: block.name for block in content if type(block) is ToolCall}
        names |= calls
        yield range(places[0], places[-1] + 1), AssistantMessage(content, "toolUse" if calls else "stop")


def decode_request(body: Any) -> Asked:
    with expecting("request"):
        stateful = bool(body.get("previous_response_id") or body.get("conversation"))
        given = body.get(HISTORY_FIELD) or [] if stateful or "prompt" in body else body[HISTORY_FIELD]
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given[:]
        leading = list(takewhile(lambda item: item.get("role") in INSTRUCTING and "content" in item, items))
        instructions = [
            string(body.get("instructions")),
            *(text_of(_input(item["content"])) for item in leading),
        ]
        found = list(_messages(items, len(leading)))
        messages, cap = Messages([message for _, message in found]), stated_cap(body, CAP_FIELDS)
        system = "\n\n".join(filter(None, instructions))
        return Asked(
            Request("reply", string(body.get("model")), system, messages, tool_specs(body), cap),
            items,
            [source for source, _ in found],
            stream=bool(body.get("stream")),
            stateful=stateful or any(map(_is_unreadable, items)),
        )
