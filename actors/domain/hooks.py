"""What users' handlers are given, and what they may return."""

from collections.abc import Awaitable, Callable, Mapping
from inspect import iscoroutine
from typing import ClassVar, Literal, get_args

import msgspec
from attrs import evolve, frozen

from actors.domain.conversation.messages import (
    AssistantMessage,
    Message,
    Opaque,
    StopReason,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from actors.domain.errors import HandlerError, name_of
from actors.domain.requests import Purpose
from actors.domain.results import CompactionReason

_STOP_REASONS = get_args(StopReason)
_FIX = "Return MessageEndResult(message=...) to replace the message, or None to keep it."


@frozen
class MessageEndEvent:
    """A finished reply, before it is judged or recorded."""

    type: ClassVar[Literal["message_end"]] = "message_end"
    message: AssistantMessage
    purpose: Purpose = "reply"


@frozen
class MessageEndResult:
    message: AssistantMessage


@frozen
class BeforeCompactEvent:
    reason: CompactionReason
    # What the summary will replace. Empty when the repair needs no summary.
    messages: tuple[Message, ...]
    tokens: int


@frozen(kw_only=True)
class BeforeCompactResult:
    cancel: bool = False
    summary: str | None = None


MessageEndHandler = Callable[[MessageEndEvent], MessageEndResult | None]
BeforeCompactHook = Callable[
    [BeforeCompactEvent], BeforeCompactResult | Awaitable[BeforeCompactResult | None] | None
]


_NONE = type(None)
_EXTRA = (Mapping, _NONE)
# The fields that the loop and the record rely on.
_FIELDS: dict[type, dict[str, type | tuple[type, ...]]] = {
    Text: {"text": str},
    Thinking: {"text": str},
    ToolCall: {"id": str, "name": str, "arguments": Mapping, "malformed": (str, _NONE)},
    Opaque: {"format": str, "data": Mapping},
    Usage: dict.fromkeys(("input", "output", "cache_read", "cache_write"), int),
    AssistantMessage: {
        "content": (tuple, list),
        "provider": str,
        "model": str,
        "usage": Usage,
        "extra": _EXTRA,
        "error_message": (str, _NONE),
        "original_error": (str, _NONE),
        "response_model": (str, _NONE),
        "error_status": (int, _NONE),
        "retry_after": (int, float, _NONE),
        "should_retry": (bool, _NONE),
    },
}


def _mistyped(value: object) -> str | None:
    for name, kinds in _FIELDS[type(value)].items():
        if not isinstance(found := getattr(value, name), kinds):
            return f"a {type(value).__name__} whose {name} is a {type(found).__name__}"
    return None


def flaw_of(message: object) -> str | None:
    """Why this cannot stand as a reply. Checked wherever users' code builds one."""
    if type(message) is not AssistantMessage:
        return f"a {type(message).__name__} where the role must stay assistant"
    if message.stop_reason not in _STOP_REASONS:
        return f"the stop reason {message.stop_reason!r}, which is not one of {_STOP_REASONS}"
    if flaw := _mistyped(message) or _mistyped(message.usage):
        return flaw
    free_form: list[object] = [message.extra]
    for block in message.content:
        if not isinstance(block, Text | Thinking | ToolCall | Opaque) or type(block) not in _FIELDS:
            return f"a {type(block).__name__} where a Text, Thinking, ToolCall or Opaque block belongs"
        if flaw := _mistyped(block):
            return flaw
        free_form.append(block.data if isinstance(block, Opaque) else block.extra)
        free_form.append(dict(block.arguments) if isinstance(block, ToolCall) else None)
    try:
        msgspec.json.encode(free_form)
    except (TypeError, ValueError, RecursionError) as error:
        return f"arguments or data that are not JSON ({error})"
    return None


def _call(handler: MessageEndHandler, event: MessageEndEvent) -> AssistantMessage:
    blamed = f"The message_end handler {name_of(handler)}"
    try:
        result: object = handler(event)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise HandlerError(f"{blamed} raised {type(error).__name__}: {error}. {_FIX}") from error
    if result is None:
        return event.message
    if iscoroutine(result):
        result.close()
        raise HandlerError(f"{blamed} is async, and must be a plain function. {_FIX}")
    if not isinstance(result, MessageEndResult):
        raise HandlerError(f"{blamed} returned a bare {type(result).__name__}. {_FIX}")
    if flaw := flaw_of(result.message):
        raise HandlerError(f"{blamed} returned {flaw}. {_FIX}")
    return result.message


def apply_handlers(
    handlers: tuple[MessageEndHandler, ...], original: AssistantMessage, purpose: Purpose
) -> AssistantMessage:
    message = original
    for handler in handlers:
        message = _call(handler, MessageEndEvent(message, purpose))
    if message.error_message != original.error_message:
        return evolve(message, original_error=original.error_message)
    return message
