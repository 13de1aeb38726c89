"""Read entries of Pi's session format. What we do not know is passed over here, and stays in the file."""

from typing import Any

import msgspec
from msgspec import convert

from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    NoteEntry,
    OtherEntry,
    WindowEntry,
)
from actors.domain.conversation.messages import (
    NO_USAGE,
    AssistantMessage,
    Text,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from agentloop.storage.content import (
    STOP_REASONS,
    Fields,
    RawContent,
    Said,
    read_blocks,
    read_content,
    read_extra,
    refuse_misspelt,
)

_BRANCH_PREAMBLE = "Notes on a branch of this conversation that was left:\n\n"
_Place = tuple[str, str | None]


class _Usage(Fields):
    input: float | None = 0
    output: float | None = 0
    cache_read: float | None = 0
    cache_write: float | None = 0


class _Assistant(Said):
    stop_reason: Any = "stop"
    provider: str | None = None
    model: str | None = None
    usage: _Usage | None = None
    error_message: str | None = None
    error_status: int | None = None
    retry_after: float | None = None
    original_error_message: str | None = None
    should_retry: bool | None = None
    window_full: bool = False
    response_model: str | None = None
    paused: bool = False


class _ToolResult(Said):
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool | None = None


class _Message(Fields):
    message: dict[str, Any]
    context_tokens: int | None = None
    context_window: int | None = None


class _Edit(Fields):
    target_id: str
    replacement: Said | None


class _Summary(Fields):
    summary: str
    first_kept_entry_id: str | None = None
    tokens_before: float | None = None
    tokens_after: int | None = None
    details: Any = None
    usage: _Usage | None = None


class _Window(Fields):
    provider: str
    model: str
    declared: int
    window: int
    stated: bool


def _object(raw: object) -> dict[str, Any] | None:
    """For a key that another program may give any shape."""
    return raw if isinstance(raw, dict) else None


def _usage(raw: _Usage | None) -> Usage:
    if raw is None:
        return NO_USAGE
    return Usage(
        int(raw.input or 0), int(raw.output or 0), int(raw.cache_read or 0), int(raw.cache_write or 0)
    )


def _shell_command(raw: dict[str, Any]) -> str:
    code = raw.get("exitCode")
    ending = " and cancelled it" if raw.get("cancelled") else "" if code is None else f" (exit code {code})"
    report = f"The user ran `{raw.get('command')}`{ending}:\n{raw.get('output') or '(no output)'}"
    if not raw.get("truncated"):
        return report
    if path := raw.get("fullOutputPath"):
        return f"{report}\n[This output is truncated. All of it is in {path}]"
    cause = f" The rest was not saved: {raw['fullOutputError']}" if raw.get("fullOutputError") else ""
    return f"{report}\n[This output is truncated.{cause}]"


def _foreign(place: _Place, raw: dict[str, Any]) -> Entry:
    """A message in a role that only other programs use."""
    refuse_misspelt(raw.get("role"))
    role = raw["role"]
    if role == "system":  # the system prompt is whatever this session was given
        return OtherEntry(*place, role)
    if role == "bashExecution":
        return NoteEntry(*place, role, (), None if raw.get("excludeFromContext") else _shell_command(raw))
    try:
        content = read_blocks(convert(raw.get("content", raw.get("summary")), RawContent))
    except msgspec.ValidationError:  # an unknown role may give these keys any shape
        content = ()
    return NoteEntry(
        *place, role, content, "" if role in ("custom", "branchSummary", "compactionSummary") else None
    )


def _message_entry(place: _Place, line: _Message) -> Entry:
    if "content" not in line.message:
        refuse_misspelt(*line.message)
    match line.message.get("role"):
        case "user":
            said = convert(line.message, Said)
            return MessageEntry(*place, UserMessage(read_content(said), read_extra(said.extra)))
        case "toolResult":
            result = convert(line.message, _ToolResult)
            fields = read_content(result), result.tool_call_id, result.tool_name, bool(result.is_error)
            return MessageEntry(*place, ToolResultMessage(*fields, read_extra(result.extra)))
        case "assistant":
            reply = convert(line.message, _Assistant)
            if reply.stop_reason not in STOP_REASONS:
                refuse_misspelt(str(reply.stop_reason))
                reply.stop_reason = "stop"
            message = AssistantMessage(
                read_content(reply),
                "pause" if reply.paused else reply.stop_reason,
                reply.provider or "",
                reply.model or "",
                _usage(reply.usage),
                reply.error_message,
                reply.error_status,
                reply.retry_after,
                reply.original_error_message,
                reply.should_retry,
                reply.window_full,
                reply.response_model,
                read_extra(reply.extra),
            )
            return MessageEntry(*place, message, line.context_tokens, line.context_window)
    return _foreign(place, line.message)


def decode_entry(line: bytes) -> Entry:
    """Raises ValueError when a known kind of entry has the wrong shape."""
    raw = msgspec.json.decode(line)
    place: _Place = raw["id"], raw["parentId"]
    match raw["type"]:
        case "message":
            return _message_entry(place, convert(raw, _Message))
        case "context_edit":
            edit = convert(raw, _Edit)
            content = read_content(edit.replacement) if edit.replacement else None
            return ContextEdit(*place, edit.target_id, content)
        case "compaction":
            it = convert(raw, _Summary)
            sizes = int(it.tokens_before or 0), it.tokens_after
            details = _object((_object(it.details) or {}).get("agentloop"))
            return CompactionEntry(
                *place, it.summary, it.first_kept_entry_id, *sizes, _usage(it.usage), details
            )
        case "branch_summary" if raw.get("summary"):
            return NoteEntry(
                *place, "branchSummary", (Text(convert(raw, _Summary).summary),), _BRANCH_PREAMBLE
            )
        case "custom_message":
            return NoteEntry(*place, "custom", read_blocks(convert(raw, Said).content))
        case "custom" if raw.get("customType") == WindowEntry.kind:
            return WindowEntry(*place, *msgspec.structs.astuple(convert(raw.get("data"), _Window)))
        case "custom" if isinstance(kind := raw.get("customType"), str):
            usage = convert(raw.get("usage"), _Usage | None) if kind.startswith("agentloop.") else None
            return OtherEntry(*place, kind, _usage(usage), _object(raw.get("data")))
        case "usage":
            return OtherEntry(*place, "usage", _usage(convert(raw.get("usage"), _Usage | None)))
    refuse_misspelt(raw["type"])
    return OtherEntry(*place, str(raw.get("customType", raw["type"])))
