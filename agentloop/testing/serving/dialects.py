"""What each format's real server refuses, beyond what its codec can read. Unknown fields pass."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from attrs import evolve
from msgspec import Meta, Struct

from actors.domain.conversation.cleaning import is_blank
from actors.domain.conversation.messages import Image, Message, Text
from agentloop.testing.scripted import Overflow
from agentloop.testing.strictness import STRICTEST, Rules
from agentloop.wire.codec import Codec
from agentloop.wire.fields import Json, own_fields

MAX_CACHE_MARKS = 4

Named = Annotated[str, Meta(min_length=1)]
Cap = Annotated[int, Meta(ge=1)]
OpenAIName = Annotated[str, Meta(pattern=r"\A[a-zA-Z0-9_-]+\Z")]


class _Function(Struct):
    name: OpenAIName


class _ChatTool(Struct):
    type: Literal["function", "custom"]
    function: _Function | None = None
    custom: _Function | None = None

    def __post_init__(self) -> None:
        if getattr(self, self.type) is None:
            raise ValueError(f"missing required field `{self.type}`")


class _ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Any] | None = None
    tool_calls: Annotated[list[_ChatTool], Meta(min_length=1)] | None = None
    # Older and rarer things that an assistant may say in place of content.
    function_call: Any = None
    refusal: Any = None
    audio: Any = None

    def __post_init__(self) -> None:
        instead = self.tool_calls or self.function_call or self.refusal or self.audio
        if self.content is None and not instead and self.role != "function":
            raise ValueError("invalid value for `content`: expected a string, got null")


class _ChatBody(Struct):
    model: Named
    messages: Annotated[list[_ChatMessage], Meta(min_length=1)]
    tools: list[_ChatTool] | None = None
    max_tokens: Cap | None = None
    max_completion_tokens: Cap | None = None
    stream: bool | None = None
    stream_options: Json | None = None

    def __post_init__(self) -> None:
        if self.stream_options and not self.stream:
            raise ValueError("The 'stream_options' parameter is only allowed when 'stream' is enabled.")


class _ResponsesTool(Struct):
    type: str
    name: OpenAIName | None = None

    def __post_init__(self) -> None:
        if self.name is None and self.type in ("function", "custom"):
            raise ValueError("missing required field `name`")


class _ResponsesBody(Struct):
    model: str | None = None
    input: str | list[Json] | None = None
    # A stored prompt brings its own model and input.
    prompt: Json | None = None
    previous_response_id: str | None = None
    conversation: str | Json | None = None
    tools: list[_ResponsesTool] | None = None
    max_output_tokens: Cap | None = None
    stream: bool | None = None
    instructions: str | None = None

    def __post_init__(self) -> None:
        if not (
            self.prompt
            or (
                self.model
                and (
                    self.input is not None
                    or self.instructions
                    or self.previous_response_id
                    or self.conversation
                )
            )
        ):
            raise ValueError("`model` and `input` are required")


class _AnthropicBlock(Struct):
    type: str
    id: str = ""
    signature: str | None = None
    content: Any = None
    is_error: bool | None = None

    def __post_init__(self) -> None:
        if self.type == "tool_use":
            msgspec.convert(self.id, OpenAIName)
        if self.type == "thinking" and not self.signature:
            raise ValueError("Invalid `signature` in `thinking` block")
        if self.type == "tool_result" and self.is_error and not self.content:
            raise ValueError("`content` cannot be empty if `is_error` is true")


class _AnthropicMessage(Struct):
    role: Literal["user", "assistant", "system"]
    # A system message may hold only settings.
    content: str | list[_AnthropicBlock] = ""


class _AnthropicTool(Struct):
    # Some of the server's own tools have neither a name nor a schema.
    type: str | None = None
    name: Annotated[str, Meta(pattern=r"\A[a-zA-Z0-9_-]{1,128}\Z")] | None = None
    input_schema: Json | None = None

    def __post_init__(self) -> None:
        if self.type in (None, "custom") and (self.name is None or self.input_schema is None):
            raise ValueError("a tool needs a `name` and an `input_schema`")


class _AnthropicCount(Struct, kw_only=True):
    model: Named
    messages: Annotated[list[_AnthropicMessage], Meta(min_length=1)]
    tools: list[_AnthropicTool] | None = None

    def __post_init__(self) -> None:
        names = Counter(tool.name for tool in self.tools or () if tool.name)
        if len(names) < names.total():
            raise ValueError("tools: Tool names must be unique.")


class _AnthropicBody(_AnthropicCount, kw_only=True):
    # 0 only warms the cache.
    max_tokens: Annotated[int, Meta(ge=0)]
    stream: bool | None = None


def cache_marks(body: Json) -> int:
    def marked(parts: Any) -> Iterator[bool]:
        for part in parts if isinstance(parts, list) else ():
            if isinstance(part, dict):
                yield bool(part.get("cache_control"))
                yield from marked(part.get("content"))

    marks = sum(sum(marked(body.get(field))) for field in ("tools", "system", "messages"))
    return marks + bool(body.get("cache_control"))


def _as_anthropic_reads_it(messages: Sequence[Message]) -> list[Message]:
    """Neighbouring assistant messages are one. A result may be empty, and so may a last assistant message."""
    read: list[Message] = []
    for role, run in groupby(messages, lambda message: message.role):
        neighbours = list(run)
        if role == "assistant" and all(message.content for message in neighbours):
            read.append(evolve(neighbours[0], content=tuple(b for m in neighbours for b in m.content)))
        else:
            read += (
                _filled(each) if _may_be_empty(each) and _is_empty(each) else each for each in neighbours
            )
    return read[:-1] if len(read) > 1 and read[-1].role == "assistant" and _is_empty(read[-1]) else read


def _may_be_empty(message: Message) -> bool:
    return message.role == "toolResult" or "output_config" in own_fields("anthropic", message.extra)


def _filled(message: Message) -> Message:
    return evolve(message, content=(Image("", ""),))  # something, which has no characters


def _is_empty(message: Message) -> bool:
    return all(type(block) is Text and is_blank(block.text) for block in message.content)


class Dialect(NamedTuple):
    body: type
    rules: Rules
    # Said when input and output cap are too large only together.
    cap_overflow: str | None = None
    # The history as `rules` are to see it.
    judged: Callable[[Sequence[Message]], list[Message]] = list
    # Whether only a marked request is cached, and writing is billed apart.
    marks_cache: bool = False
    # Whether an overflow names the limit and the size.
    states_sizes: bool = True
    # The body of a request that only counts tokens.
    count_body: type = dict

    def check(self, body: object, *, counting: bool = False) -> None:
        """Raises ValueError."""
        msgspec.convert(body, self.count_body if counting else self.body)
        if self.marks_cache and isinstance(body, dict) and (found := cache_marks(body)) > MAX_CACHE_MARKS:
            raise ValueError(
                f"A maximum of {MAX_CACHE_MARKS} blocks with cache_control may be provided. Found {found}."
            )

    def overflow_text(self, codec: Codec, overflow: Overflow) -> str:
        limit, tokens, cap = overflow
        if self.cap_overflow and tokens <= limit:
            return self.cap_overflow.format(limit=limit, input=tokens, cap=cap, both=tokens + cap)
        return codec.overflow_text(limit, tokens) if self.states_sizes else codec.overflow_text()


DIALECTS = {
    "chat": Dialect(
        _ChatBody,
        Rules(refuses_empty=False, ids_stay_taken=False),
        "This model's maximum context length is {limit} tokens. However, you requested {both} tokens "
        "({input} in the messages, {cap} in the completion). Please reduce the length of the messages or "
        "completion.",
    ),
    "responses": Dialect(
        _ResponsesBody,
        Rules(refuses_empty=False, ids_stay_taken=False, results_follow_at_once=False),
        states_sizes=False,
    ),
    "anthropic": Dialect(
        _AnthropicBody,
        STRICTEST,
        "input length and `max_tokens` exceed context limit: {input} + {cap} > {limit}, decrease input "
        "length or `max_tokens` and try again",
        _as_anthropic_reads_it,
        marks_cache=True,
        count_body=_AnthropicCount,
    ),
}
