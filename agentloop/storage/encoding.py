"""Write entries in Pi's session format. Our additions are extra fields and `custom` entries, which Pi keeps."""

import os
import uuid
from datetime import UTC, datetime
from typing import Any, assert_never

import msgspec

from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    OtherEntry,
    WindowEntry,
)
from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
)

VERSION = 3
WINDOW_TYPE = "agentloop.window"

# Pi adds these up without looking first. We know no prices.
_NO_COST = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0}
_Json = dict[str, Any]


def _given(**fields: object) -> _Json:
    return {key: value for key, value in fields.items() if value is not None}


def _block(block: Block) -> _Json:
    match block:
        case Text():
            return {"type": "text", "text": block.text}
        case Image():
            return {"type": "image", "data": block.data, "mimeType": block.mime_type}
        case Thinking():
            extras = _given(thinkingSignature=block.signature, redacted=block.redacted or None)
            return {"type": "thinking", "thinking": block.text, **extras}
        case ToolCall():
            call = {
                "type": "toolCall",
                "id": block.id,
                "name": block.name,
                "arguments": dict(block.arguments),
            }
            return call | _given(malformedArguments=block.malformed)
        case Opaque():
            return {"type": "opaque", "format": block.format, "data": block.data}
        case _:
            assert_never(block)


def _usage(usage: Usage) -> _Json:
    return {
        "input": usage.input,
        "output": usage.output,
        "cacheRead": usage.cache_read,
        "cacheWrite": usage.cache_write,
        "totalTokens": usage.prompt_tokens + usage.output,
        "cost": _NO_COST,
    }


def _message(message: Message, now: datetime) -> _Json:
    fields: _Json = {"role": message.role, "content": list(map(_block, message.content))}
    if isinstance(message, AssistantMessage):
        fields |= _given(
            api="agentloop",
            provider=message.provider,
            model=message.model,
            usage=_usage(message.usage),
            stopReason=message.stop_reason,
            errorMessage=message.error_message,
            originalErrorMessage=message.original_error,
            errorStatus=message.error_status,
            retryAfter=message.retry_after,
        )
    elif isinstance(message, ToolResultMessage):
        fields |= {
            "toolCallId": message.tool_call_id,
            "toolName": message.tool_name,
            "isError": message.is_error,
        }
    return fields | {"timestamp": int(now.timestamp() * 1000)}


def _body(entry: Entry, now: datetime) -> tuple[str, _Json]:
    match entry:
        case MessageEntry():
            sizes = _given(contextTokens=entry.tokens, contextWindow=entry.window)
            return "message", {"message": _message(entry.message, now), **sizes}
        case ContextEdit():
            replacement = None if entry.content is None else {"content": list(map(_block, entry.content))}
            return "context_edit", {"targetId": entry.target_id, "replacement": replacement}
        case CompactionEntry():
            return "compaction", _given(
                summary=entry.summary,
                firstKeptEntryId=entry.first_kept_id,
                tokensBefore=entry.tokens_before,
                tokensAfter=entry.tokens_after,
                usage=_usage(entry.usage),
            )
        case WindowEntry():
            data = {key: getattr(entry, key) for key in ("provider", "model", "declared", "window", "stated")}
            return "custom", {"customType": WINDOW_TYPE, "data": data}
        case OtherEntry():
            return "custom", {"customType": entry.kind}
    raise TypeError(f"only other programs write a {type(entry).__name__}")


def _stamp(now: datetime) -> str:
    return now.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def encode_entry(entry: Entry) -> bytes:
    now = datetime.now(UTC)
    kind, body = _body(entry, now)
    line = {"type": kind, "id": entry.id, "parentId": entry.parent_id, "timestamp": _stamp(now), **body}
    return msgspec.json.encode(line) + b"\n"


def new_header() -> bytes:
    header = {
        "type": "session",
        "version": VERSION,
        "id": str(uuid.uuid4()),
        "timestamp": _stamp(datetime.now(UTC)),
    }
    return msgspec.json.encode(header | {"cwd": os.fsencode(os.getcwd()).decode(errors="replace")}) + b"\n"
