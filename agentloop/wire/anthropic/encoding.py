"""A request, as a client writes it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Raw

from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Extra,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
)
from actors.domain.requests import Request
from actors.domain.shape import NO_CACHE_MARKS, NO_STREAM, Shape
from agentloop.wire.anthropic.caching import MARK_FIELD, marked
from agentloop.wire.chat.encoding import THINKING_FIELDS, THINKING_PART, THINKING_TAGS
from agentloop.wire.codec import Encoded
from agentloop.wire.fields import Json, dumps, own_fields, without
from agentloop.wire.schemas import anthropic_output_schema, tool_schema
from agentloop.wire.settings import described, reshaped, settings

NAME = "anthropic"
PATH = "/messages"
HISTORY_FIELD = "messages"
CAP_FIELDS: tuple[str, ...] = ("max_tokens",)
WIRE_CHANGES = frozenset({NO_STREAM, NO_CACHE_MARKS})
# Where the server runs code. A reply names it, and the requests that go on with that turn must too.
CONTAINER = "container"
ODD_IN_ID = re.compile(r"[^A-Za-z0-9_-]")
# Unsigned thinking is refused. That of Chat Completions keeps in its signature only where it came from.
_UNSIGNED = (None, THINKING_PART, *THINKING_FIELDS, *THINKING_TAGS)
_MIN_THINKING_BUDGET = 1024
_SHAPING = ("output_format", "stop_sequences", MARK_FIELD)


def _call_id(call_id: str, extra: Extra) -> str:
    """Another format's ids may hold characters that this one refuses. A client's own stay as they came."""
    if (extra and extra.get(NAME) == {}) or not ODD_IN_ID.search(call_id):
        return call_id
    return ODD_IN_ID.sub(lambda odd: f"_{ord(odd[0]):x}", call_id)


def encode_block(block: Block) -> Json | None:
    match block:
        case Opaque():
            return dict(block.data) if block.format == NAME else None
        case Text():
            known: Json = {"type": "text", "text": block.text}
        case Image():
            known = {
                "type": "image",
                "source": {"type": "base64", "media_type": block.mime_type, "data": block.data},
            }
        case ToolCall():
            call_id = _call_id(block.id, block.extra)
            known = {"type": "tool_use", "id": call_id, "name": block.name, "input": block.arguments}
        case Thinking(redacted=True):
            known = {"type": "redacted_thinking", "data": block.signature}
        case Thinking() if block.signature in _UNSIGNED:
            return None
        case Thinking():
            known = {"type": "thinking", "thinking": block.text, "signature": block.signature}
    return {**known, **own_fields(NAME, block.extra)}


def _blocks(content: Iterable[Block]) -> list[Json]:
    return [encoded for block in content if (encoded := encode_block(block))]


def encode_message(message: Message, shape: Shape) -> list[Json]:
    """The message's blocks. Neighbours of one role share an item."""
    blocks = _blocks(message.content)
    if not isinstance(message, ToolResultMessage):
        return blocks
    call_id = _call_id(message.tool_call_id, message.extra)
    result = {"type": "tool_result", "tool_use_id": call_id, "content": blocks, "is_error": message.is_error}
    return [{**result, **own_fields(NAME, message.extra)}]


def _system(body: Json, request: Request) -> Iterator[Json]:
    for given in (body.get("system"), request.system):
        if given:
            yield from [{"type": "text", "text": given}] if isinstance(given, str) else given
    if request.output_schema is not None and "format" not in body.get("output_config", ()):
        schema = dumps(request.output_schema).decode()
        yield {"type": "text", "text": f"Give your final answer as nothing but JSON of this schema: {schema}"}


def _in_container(body: Json, history: Sequence[Encoded]) -> Json:
    """Only until the next answer: a container expires, and the server refuses one that has."""
    reply = next((message for message, _ in reversed(history) if type(message) is AssistantMessage), None)
    if reply is None or reply.stop_reason not in ("toolUse", "pause"):
        return body
    running, chosen = own_fields(CONTAINER, reply.extra), body.get(CONTAINER)
    if not running or isinstance(chosen, str):
        return body
    return body | {CONTAINER: {**running, **chosen} if chosen else running["id"]}


def add_history(body: Json, history: Sequence[Encoded], request: Request, cached: int | None) -> Json:
    body = _in_container(body, history)
    system = list(_system(body, request))
    body = body | {"system": system} if system else without(body, ("system",))
    if cached is not None and NO_CACHE_MARKS not in request.shape.changes:
        body, history = marked(body, history, request, cached)
    if system and all(block.keys() == {"type", "text"} for block in body["system"]):
        body["system"] = "\n\n".join(block["text"] for block in system)  # which every server takes
    items: list[Json] = []
    last_role, content = "", list[Raw]()
    for message, pieces in history:
        role = "assistant" if message.role == "assistant" else "user"
        own = message.extra and message.role != "toolResult" and own_fields(NAME, message.extra)
        if own or (pieces and role != last_role):
            last_role, content = "" if own else role, []
            items.append({"role": role, "content": content, **(own or {})})
        content += map(Raw, pieces)
    return body | {HISTORY_FIELD: items}


def _fit_thinking(body: Json, may_leave_out: bool) -> Json:
    """A thinking budget must be below the output cap, which the loop lowers as room runs out."""
    thinking, cap = body.get("thinking") or {}, body.get("max_tokens")
    if not cap or thinking.get("budget_tokens", 0) < cap:
        return body
    if cap <= _MIN_THINKING_BUDGET:
        return without(body, ("thinking",)) if may_leave_out else body
    return body | {"thinking": {**thinking, "budget_tokens": max(cap // 2, _MIN_THINKING_BUDGET)}}


def encode_settings(request: Request, params: Mapping[str, Any], stream: bool) -> Json:
    tools = [described(tool) | {"input_schema": tool_schema(tool.parameters)} for tool in request.tools]
    body = settings(request, without(params, ("stream",)), tools, _SHAPING)
    output = dict(body.pop("output_config", None) or {})
    if request.purpose == "summary" or request.output_schema is not None:
        output.pop("format", None)
    if request.output_schema is not None and (schema := anthropic_output_schema(request.output_schema)):
        output["format"] = {"type": "json_schema", "schema": schema}
    ours = {"max_tokens": request.max_tokens, "output_config": output, "stream": stream}
    # A cap that the server stated holds for good, so the user must hear that it leaves no room to think.
    may_leave_out = request.purpose == "summary" or request.max_tokens != request.shape.max_tokens
    return _fit_thinking(body | {name: value for name, value in ours.items() if value}, may_leave_out)


def reshape_body(body: Json, shape: Shape) -> Json:
    body = reshaped(body, shape, CAP_FIELDS)
    return _fit_thinking(body, may_leave_out=False) if shape.max_tokens else body
