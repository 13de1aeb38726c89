"""What users' handlers are given, and what they may return."""

from collections.abc import Awaitable, Callable
from inspect import iscoroutine
from typing import ClassVar, Literal, get_args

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


def flaw_of(message: object) -> str | None:
    """Why this cannot stand as a reply. Checked wherever users' code builds one."""
    if type(message) is not AssistantMessage:
        return f"a {type(message).__name__} where the role must stay assistant"
    if message.stop_reason not in _STOP_REASONS:
        return f"the stop reason {message.stop_reason!r}, which is not one of {_STOP_REASONS}"
    if type(message.usage) is not Usage or not isinstance(message.error_message, str | None):
        return "a message whose usage is not a Usage, or whose error_message is not a str"
    if not isinstance(message.content, tuple | list):
        return "a message whose content is not a tuple of blocks"
    for block in message.content:
        if type(block) not in (Text, Thinking, ToolCall, Opaque):
            return f"a {type(block).__name__} where a Text, Thinking or ToolCall block belongs"
    return None


def _call(handler: MessageEndHandler, event: MessageEndEvent) -> AssistantMessage:
    blamed = f"The message_end handler {name_of(handler)}"
    try:
        result: object = handler(event)
    except Exception as error:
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
