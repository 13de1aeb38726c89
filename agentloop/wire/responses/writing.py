"""A reply or an error, as a server writes it."""

import time
from collections.abc import Iterator

from actors.domain.conversation.messages import AssistantMessage, Opaque, Text, Thinking, ToolCall
from agentloop.wire import openai
from agentloop.wire.calls import arguments_json, is_custom
from agentloop.wire.codec import Asked, Split, Stream
from agentloop.wire.fields import Json, new_id, own_fields, unsplit
from agentloop.wire.responses.encoding import HISTORY_FIELD, NAME, encode_call, encode_text
from agentloop.wire.sse import event

_Event = tuple[str, Json]


def _items(message: AssistantMessage) -> Iterator[Json]:
    for block in message.content:
        match block:
            case Text():
                item = {"id": new_id("msg_"), "type": "message", "status": "completed", **encode_text(block)}
                part = {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}
                yield item | {"content": [part]} if isinstance(item["content"], str) else item
            case Thinking():
                summary = [{"type": "summary_text", "text": block.text}] if block.text else []
                sealed = {"encrypted_content": block.signature} if block.signature else {}
                ours = {"id": new_id("rs_"), "type": "reasoning", "summary": summary, **sealed}
                yield {**ours, **own_fields(NAME, block.extra)}
            case ToolCall():
                call = encode_call(block, block.malformed or arguments_json(block))
                kind = {"type": "custom_tool_call"} if is_custom(NAME, block) else {}
                yield {"id": new_id("ctc_" if kind else "fc_"), "status": "completed", **call, **kind}
            case Opaque() if block.format == NAME:
                yield dict(block.data)


def write_reply(asked: Asked, message: AssistantMessage) -> Json:
    is_cut = message.stop_reason == "length"
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": asked.request.model,
        "status": "incomplete" if is_cut else "completed",
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
        "output": list(_items(message)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": openai.write_usage(message.usage, "input_tokens", "output_tokens"),
    }


def _part_events(part: Json, place: Json, split: Split) -> Iterator[_Event]:
    is_summary = "summary_index" in place
    opener = "reasoning_summary_part" if is_summary else "content_part"
    subject = "reasoning_summary_text" if is_summary else part["type"]
    name = "refusal" if subject == "refusal" else "text"
    place = place | ({"logprobs": []} if subject == "output_text" else {})
    yield f"{opener}.added", place | {"part": part | {name: ""}}
    for piece in (unsplit if is_summary else split)(part[name]):
        yield f"{subject}.delta", place | {"delta": piece}
    yield f"{subject}.done", place | {name: part[name]}
    yield f"{opener}.done", place | {"part": part}


def _item_events(index: int, item: Json, split: Split) -> Iterator[_Event]:
    place, kind = {"item_id": item.get("id"), "output_index": index}, item["type"]
    parts = {"message": "content", "reasoning": "summary"}.get(kind)
    arguments = {"function_call": "arguments", "custom_tool_call": "input"}.get(kind)
    empty: Json = {parts: []} if parts else {arguments: ""} if arguments else {}
    status = {"status": "in_progress"} if "status" in item else {}
    yield "output_item.added", {"output_index": index, "item": item | empty | status}
    for position, part in enumerate(item[parts] if parts else ()):
        yield from _part_events(part, place | {f"{parts}_index": position}, split)
    if arguments:
        yield f"{kind}_{arguments}.delta", place | {"delta": item[arguments]}
        yield f"{kind}_{arguments}.done", place | {"name": item["name"], arguments: item[arguments]}
    yield "output_item.done", {"output_index": index, "item": item}


def write_stream(asked: Asked, message: AssistantMessage, split: Split = unsplit) -> Stream:
    response = write_reply(asked, message)
    begun: Json = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[_Event] = [(stage, {"response": response | begun}) for stage in ("created", "in_progress")]
    for index, item in enumerate(response["output"]):
        events += _item_events(index, item, split)
    events.append((response["status"], {"response": response}))
    *content, final = (
        event({"type": f"response.{name}", "sequence_number": number, **fields}, f"response.{name}")
        for number, (name, fields) in enumerate(events)
    )
    return Stream(content, [final])


def error_body(status: int, text: str) -> Json:
    return {"error": openai.error_fields(status, text, HISTORY_FIELD)}


def error_event(status: int, text: str) -> bytes:
    """The documented event is flat, and the official SDK raises only on a nested error, so this is both."""
    fields = openai.error_fields(status, text, HISTORY_FIELD)
    return event(
        fields | {"type": "error", "sequence_number": 0, "error": fields | {"status": status}}, "error"
    )


def overflow_text(limit: int | None = None, requested: int | None = None) -> str:
    text = "Your input exceeds the context window of this model. Please adjust your input and try again."
    counted = f", and your input has {requested} tokens" if requested else ""
    return f"{text} Its maximum context length is {limit} tokens{counted}." if limit else text
