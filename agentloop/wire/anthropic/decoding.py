"""A request, as a server reads it."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Content,
    Extra,
    Image,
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
from agentloop.wire.anthropic.encoding import CAP_FIELDS, HISTORY_FIELD, NAME, ODD_IN_ID
from agentloop.wire.codec import Asked
from agentloop.wire.fields import Json, expecting, extra_of, plain, string
from agentloop.wire.settings import stated_cap, tool_specs

CALL_FIELDS = ("type", "id", "name", "input")


def _keeping_id(call_id: str, extra: Extra) -> Extra:
    return extra or ({NAME: {}} if ODD_IN_ID.search(call_id) else None)


def decode_block(block: Json) -> Block:
    match block["type"]:
        case "text":
            return Text(string(block["text"]), extra_of(NAME, block, ("type", "text")))
        case "image" if (source := block["source"]).get("type") == "base64":
            return Image(source["data"], source["media_type"], extra_of(NAME, block, ("type", "source")))
        case "thinking":
            extra = extra_of(NAME, block, ("type", "thinking", "signature"))
            return Thinking(string(block.get("thinking")), string(block.get("signature")), extra=extra)
        case "redacted_thinking":
            return Thinking("", string(block["data"]), True, extra_of(NAME, block, ("type", "data")))
        case "tool_use":
            call_id = string(block["id"])
            extra = _keeping_id(call_id, extra_of(NAME, block, CALL_FIELDS))
            return ToolCall(call_id, string(block["name"]), dict(block.get("input") or {}), extra=extra)
        case _:
            return Opaque(NAME, plain(block))


def _content(content: Any) -> Content:
    return (Text(content),) if isinstance(content, str) else tuple(map(decode_block, content or ()))


def _result(block: Json, names: dict[str, str]) -> ToolResultMessage:
    call_id = string(block["tool_use_id"])
    extra = _keeping_id(call_id, extra_of(NAME, block, ("type", "tool_use_id", "content", "is_error")))
    content = _content(block.get("content"))
    return ToolResultMessage(content, call_id, names.get(call_id, ""), bool(block.get("is_error")), extra)


def _messages(item: Json, names: dict[str, str]) -> Iterator[Message]:
    role = item["role"]
    content = item.get("content") if role == "system" else item["content"]
    if role not in ("user", "assistant", "system"):
        raise ValueError(f"request: {role!r} is not a role")
    extra = extra_of(NAME, item, ("content",) if role == "system" else ("role", "content"))
    if role == "assistant":
        blocks = _content(content)
        calls = {block.id: block.name for block in blocks if type(block) is ToolCall}
        names |= calls
        yield AssistantMessage(blocks, "toolUse" if calls else "stop", extra=extra)
    elif isinstance(content, str) or not content:
        yield UserMessage(_content(content), extra)
    else:
        for are_results, run in groupby(content, lambda block: block["type"] == "tool_result"):
            if are_results:
                yield from (_result(block, names) for block in run)
            else:
                yield UserMessage(_content(run), extra)


def decode_request(body: Any) -> Asked:
    with expecting("request"):
        items, names = body[HISTORY_FIELD][:], dict[str, str]()
        found = [(at, message) for at, item in enumerate(items) for message in _messages(item, names)]
        system = "\n\n".join(text_of([block]) for block in _content(body.get("system")))
        messages, cap = Messages([message for _, message in found]), stated_cap(body, CAP_FIELDS)
        return Asked(
            Request("reply", string(body.get("model")), system, messages, tool_specs(body), cap),
            items,
            [range(at, at + 1) for at, _ in found],
            stream=bool(body.get("stream")),
            stateful=bool(body.get("thread")),
        )
