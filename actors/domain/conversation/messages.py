"""What a conversation is made of."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, ClassVar, Literal, TypeVar

from attrs import field, fields, frozen
from attrs.validators import instance_of, optional

# "pause": the server broke off its own work, and goes on when the reply is sent back.
StopReason = Literal["stop", "toolUse", "length", "pause", "error", "aborted"]
# Fields that the loop does not know, as JSON under the name of their wire format: {"anthropic": {...}}.
# They go back unchanged to the model that made them, and to no other.
Extra = Mapping[str, Mapping[str, Any]] | None


@frozen
class Text:
    text: str
    extra: Extra = field(default=None, repr=False)


@frozen
class Image:
    data: str = field(validator=instance_of(str))  # base64
    mime_type: str = field(validator=instance_of(str))
    extra: Extra = field(default=None, repr=False)


@frozen
class Thinking:
    text: str
    signature: str | None = field(default=None, validator=optional(instance_of(str)))
    redacted: bool = False
    extra: Extra = field(default=None, repr=False)


@frozen
class ToolCall:
    id: str
    name: str
    arguments: Mapping[str, Any]
    # What the model sent, when that was not a JSON object. Such a call is never run.
    malformed: str | None = None
    extra: Extra = field(default=None, repr=False)


@frozen
class Opaque:
    """A block that only its wire `format` understands, such as a server's own tool call."""

    format: str
    data: Mapping[str, Any]


Block = Text | Image | Thinking | ToolCall | Opaque
Content = tuple[Block, ...]


@frozen
class Usage:
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def prompt_tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
        )


NO_USAGE = Usage()


def text_of(content: Iterable[Block]) -> str:
    return "".join([block.text for block in content if type(block) is Text])


class _HasContent:
    __slots__ = ()
    content: Content

    @property
    def text(self) -> str:
        return text_of(self.content)


@frozen
class UserMessage(_HasContent):
    role: ClassVar[Literal["user"]] = "user"
    content: Content
    extra: Extra = field(default=None, repr=False)


@frozen
class AssistantMessage(_HasContent):
    role: ClassVar[Literal["assistant"]] = "assistant"
    content: Content
    stop_reason: StopReason = "stop"
    provider: str = ""
    model: str = ""
    usage: Usage = NO_USAGE
    error_message: str | None = None
    error_status: int | None = None
    retry_after: float | None = None
    # The provider's own words, when a handler replaced them.
    original_error: str | None = None
    # The server's own verdict on an error, from the header x-should-retry.
    should_retry: bool | None = None
    # The server said that a `length` stop was the end of its window, and not of the output cap.
    window_full: bool = False
    # The name that the server gave, when that is not the requested `model`.
    response_model: str | None = None
    extra: Extra = field(default=None, repr=False)

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        if len(content := self.content) == 1:  # as most are, and this is asked several times a turn
            return (block,) if type(block := content[0]) is ToolCall else ()
        return tuple([block for block in content if type(block) is ToolCall])

    @property
    def measured(self) -> Usage:
        """The usage, if it is the size of one request. A server that ran its own tools reports their sum."""
        return NO_USAGE if self.extra and "usage" in self.extra else self.usage

    @property
    def failed(self) -> bool:
        """Failed and aborted replies stay in the record, and are never sent back to a model."""
        return self.stop_reason in ("error", "aborted")


@frozen
class ToolResultMessage(_HasContent):
    role: ClassVar[Literal["toolResult"]] = "toolResult"
    content: Content
    tool_call_id: str
    tool_name: str
    is_error: bool = False
    extra: Extra = field(default=None, repr=False)


Message = UserMessage | AssistantMessage | ToolResultMessage
M = TypeVar("M", bound=Message)
_AFTER_CONTENT: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    kind: attrgetter(*[one.name for one in fields(kind)[1:]])
    for kind in (AssistantMessage, ToolResultMessage)
}


def with_content(message: M, content: Content) -> M:
    """As `evolve` would, in a third of the time. Every turn and every mask comes through here."""
    kind: Callable[..., M] = type(message)
    if type(message) is UserMessage:
        return kind(content, message.extra)
    return kind(content, *_AFTER_CONTENT[type(message)](message))


def error_result(call: ToolCall, text: str) -> ToolResultMessage:
    return ToolResultMessage((Text(text),), call.id, call.name, is_error=True)
