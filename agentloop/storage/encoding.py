"""Write entries in Pi's session format. Our additions are extra fields and `custom` entries, which Pi keeps."""

import json
import os
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, assert_never

import msgspec

from actors.domain.conversation.cleaning import well_formed
from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    OtherEntry,
    WindowEntry,
)
from actors.domain.conversation.messages import (
    NO_USAGE,
    AssistantMessage,
    Content,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
)
from actors.domain.errors import RecordError

VERSION = 3
MAX_LINE_BYTES = 256 * 2**20

# Pi adds these up without looking first. We know no prices.
_NO_COST = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0}
_Json = dict[str, Any]


def _given(**fields: object) -> _Json:
    return {key: value for key, value in fields.items() if value is not None}


def _block(block: Text | Image | Thinking | ToolCall) -> _Json:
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
        case _:
            assert_never(block)


def _content(content: Content) -> _Json:
    """Pi takes a block of an unknown type for a tool call, so opaque ones stand beside the content."""
    blocks, opaque = [], []
    for index, block in enumerate(content):
        if isinstance(block, Opaque):
            opaque.append({"index": index, "format": block.format, "data": block.data})
        else:
            blocks.append(_block(block) if block.extra is None else _block(block) | {"extra": block.extra})
    return {"content": blocks, "opaqueBlocks": opaque} if opaque else {"content": blocks}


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
    fields: _Json = {"role": message.role, **_content(message.content)}
    if message.extra is not None:
        fields["extra"] = message.extra
    if isinstance(message, AssistantMessage):
        fields |= _given(
            api="agentloop",
            provider=message.provider,
            model=message.model,
            usage=_usage(message.usage),
            # Pi has no word for a pause.
            stopReason="stop" if message.stop_reason == "pause" else message.stop_reason,
            paused=message.stop_reason == "pause" or None,
            errorMessage=message.error_message,
            originalErrorMessage=message.original_error,
            errorStatus=message.error_status,
            retryAfter=message.retry_after,
            shouldRetry=message.should_retry,
            windowFull=message.window_full or None,
            responseModel=message.response_model,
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
            replacement = None if entry.content is None else _content(entry.content)
            return "context_edit", {"targetId": entry.target_id, "replacement": replacement}
        case CompactionEntry():
            return "compaction", _given(
                summary=entry.summary,
                firstKeptEntryId=entry.first_kept_id,
                tokensBefore=entry.tokens_before,
                tokensAfter=entry.tokens_after,
                usage=_usage(entry.usage),
                details=None if entry.details is None else {"agentloop": entry.details},
            )
        case WindowEntry():
            data = {key: getattr(entry, key) for key in ("provider", "model", "declared", "window", "stated")}
            return "custom", {"customType": entry.kind, "data": data}
        case OtherEntry():
            usage = None if entry.usage == NO_USAGE else _usage(entry.usage)
            return "custom", _given(customType=entry.kind, data=entry.data, usage=usage)
    raise TypeError(f"only other programs write a {type(entry).__name__}")


def _stamp(now: datetime) -> str:
    return now.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _as_dict(value: object) -> _Json:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _json(value: _Json) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_as_dict)
    except UnicodeEncodeError:  # half a surrogate pair
        return well_formed(json.dumps(value, ensure_ascii=False, default=_as_dict)).encode()


def encode_entry(entry: Entry) -> bytes:
    now = datetime.now(UTC)
    kind, body = _body(entry, now)
    line = {"type": kind, "id": entry.id, "parentId": entry.parent_id, "timestamp": _stamp(now), **body}
    try:
        encoded = _json(line) + b"\n"
    except (TypeError, RecursionError) as error:
        raise RecordError(f"An entry cannot be recorded: {error}") from error
    if len(encoded) > MAX_LINE_BYTES:
        raise RecordError(
            f"An entry of {len(encoded):,} bytes is past a record's limit of {MAX_LINE_BYTES:,}"
        )
    return encoded


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it was deleted, and it is only a note
        return os.sep


def new_header() -> bytes:
    header = {
        "type": "session",
        "version": VERSION,
        "id": str(uuid.uuid4()),
        "timestamp": _stamp(datetime.now(UTC)),
    }
    return _json(header | {"cwd": _working_folder()}) + b"\n"
