"""What a scripted provider is told to do: the `provider` table of a scenario."""

import json
from datetime import date, time
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from actors.domain.classify import Kind
from actors.domain.conversation.cleaning import is_blank
from actors.domain.conversation.messages import Usage
from actors.domain.errors import AgentLoopError
from actors.domain.requests import Purpose

MAX_TIMES = 1_000_000
MAX_TEXT = 200_000_000

Times = Annotated[int, Meta(ge=0, le=MAX_TIMES)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[int, Meta(ge=1, le=10**15)]
Seconds = Annotated[float, Meta(ge=0, le=1e8)]
Phrase = Annotated[str, Meta(pattern=r"\S")]
Price = Annotated[float, Meta(ge=0, le=1e9)]


class ScenarioError(AgentLoopError, ValueError):
    """A scenario cannot be read. The message names the file, the key and the cause."""


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class _Repeat(Table, frozen=True):
    repeat: str
    times: Count


class Words:
    """A *text*: a string, `{repeat, times}` or a list of texts. Its length is known before it is built."""

    def __init__(self, source: object) -> None:
        self.source = source
        try:
            self._parts: str | _Repeat | list[Words] = convert(source, str | _Repeat | list[Words])
        except msgspec.ValidationError as error:
            # msgspec adds the outer key only to an exception that is not its own.
            raise ValueError(str(error).replace(" - at `$.", " for `").replace(" - at `$", " in `")) from None
        parts = self._parts
        if isinstance(parts, _Repeat):
            self.length = len(parts.repeat) * parts.times
        else:
            self.length = len(parts) if isinstance(parts, str) else sum(part.length for part in parts)
        if self.length > MAX_TEXT:
            raise ValueError(f"`times` makes a text of {self.length:,} characters; the limit is {MAX_TEXT:,}")

    @property
    def is_blank(self) -> bool:
        parts = self._parts
        if isinstance(parts, _Repeat):
            return not parts.times or is_blank(parts.repeat)
        return is_blank(parts) if isinstance(parts, str) else all(part.is_blank for part in parts)

    @cached_property
    def text(self) -> str:
        parts = self._parts
        if isinstance(parts, _Repeat):
            return parts.repeat * parts.times
        return parts if isinstance(parts, str) else "".join(part.text for part in parts)


def convert(data: object, kind: Any) -> Any:
    return msgspec.convert(data, kind, dec_hook=lambda _, source: Words(source))


def to_data(table: Table) -> Any:
    return msgspec.to_builtins(table, enc_hook=lambda words: words.source)


def _as_json(value: object) -> str:
    if isinstance(value, date | time):  # TOML has these, and a model would write them as text
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} is not JSON")


class ScriptedCall(Table, frozen=True):
    name: str
    # A string is sent as it stands, so it need not be JSON.
    arguments: dict[str, Any] | str = msgspec.field(default_factory=dict)
    id: str | None = None

    def __post_init__(self) -> None:
        try:
            plain = json.loads(json.dumps(self.arguments, allow_nan=False, default=_as_json))
        except (TypeError, ValueError) as error:
            raise ValueError(f"`arguments` cannot be sent as JSON: {error}") from None
        msgspec.structs.force_setattr(self, "arguments", plain)


class ScriptedUsage(Table, frozen=True):
    input: Count | None = None
    output: Count | None = None


class When(Table, frozen=True):
    """What a request must hold: a phrase anywhere, a phrase in its last message, a model's name."""

    contains: Phrase | None = None
    last: Phrase | None = None
    model: str | None = None


class ScriptedReply(Table, frozen=True):
    # A phrase alone stands for `contains`.
    when: Phrase | When | None = None
    text: Words | None = None
    deltas: tuple[Words, ...] = ()
    thinking: Words | None = None
    tool_calls: tuple[ScriptedCall, ...] = ()
    error: str | None = None
    status: Annotated[int, Meta(ge=400, le=599)] | None = None
    retry_after: Seconds | None = None
    stop_reason: Literal["stop", "toolUse", "length"] | None = None
    usage: ScriptedUsage = ScriptedUsage()
    hang: bool = False
    # The stream closes with no final event.
    cut: bool = False
    # The connection breaks.
    drop: bool = False
    # Silence between the content and the ending.
    stall: Seconds = 0
    times: Times = 1

    def __post_init__(self) -> None:
        if (self.error is not None) + self.hang + self.cut + self.drop > 1:
            raise ValueError("a reply ends in only one of `error`, `hang`, `cut` and `drop`")
        if self.error is None and (self.status is not None or self.retry_after is not None):
            raise ValueError("`status` and `retry_after` need an `error`")

    @property
    def has_content(self) -> bool:
        return bool(self.pieces or self.thinking or self.tool_calls)

    @property
    def fails(self) -> bool:
        return self.error is not None or self.hang or self.cut or self.drop

    @property
    def pieces(self) -> tuple[Words, ...]:
        return self.deltas if self.deltas or self.text is None else (self.text,)


class Fault(Table, frozen=True):
    """A reply that takes the place of the `at`-th request of its purpose, and spends none of the script."""

    at: Positive
    reply: ScriptedReply
    purpose: Purpose = "reply"
    # The verdict that the loop must reach.
    verdict: Kind | None = None


Form = Literal["call-ids", "tool-names", "repeated-roles", "reasoning", "images", "output-cap", "tool-result"]


class Refusal(Table, frozen=True):
    """From its `at`-th request on, the provider refuses every request that has this form."""

    form: Form
    at: Positive = 1
    # In place of a real server's wording.
    error: str | None = None
    max_tokens: Positive | None = None
    contains: Phrase | None = None

    def __post_init__(self) -> None:
        for form, key in (("output-cap", "max_tokens"), ("tool-result", "contains")):
            if (self.form == form) != (getattr(self, key) is not None):
                raise ValueError(f"`{key}` and the form `{form}` go together")


class Outage(Table, frozen=True):
    """Between these seconds of the run, every request fails and spends none of the script."""

    start: Seconds = 0
    end: Seconds | None = None
    error: str = "503 service unavailable"

    def __post_init__(self) -> None:
        if self.end is not None and self.end <= self.start:
            raise ValueError("an outage's `end` must come after its `start`")

    def covers(self, now: float) -> bool:
        return self.start <= now and (self.end is None or now < self.end)


class CacheTable(Table, frozen=True):
    """The defaults are those of Anthropic's cache."""

    ttl: Seconds = 300
    min_tokens: Count = 1024


class Prices(Table, frozen=True):
    """For a million tokens. A cache's price that is left out is that of plain input."""

    input: Price
    output: Price
    cache_read: Price | None = None
    cache_write: Price | None = None

    def cost(self, usage: Usage) -> float:
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        plain = usage.input * self.input + usage.output * self.output
        return (plain + usage.cache_read * read + usage.cache_write * write) / 1e6


class Script(Table, frozen=True):
    name: str = "scripted"
    replies: tuple[ScriptedReply, ...] = ()
    summaries: tuple[ScriptedReply, ...] = ()
    faults: tuple[Fault, ...] = ()
    refuses: tuple[Refusal, ...] = ()
    outages: tuple[Outage, ...] = ()
    limit: Positive | None = None
    # By default the marker, and over HTTP the wording of the format's real server.
    overflow_error: str | None = None
    chars_per_token: Annotated[float, Meta(ge=0.01, le=1000)] = 4
    counts_max_tokens: bool = False
    cache: CacheTable | None = None
    prices: Prices | None = None

    @property
    def all_replies(self) -> tuple[ScriptedReply, ...]:
        return (*self.replies, *self.summaries, *(fault.reply for fault in self.faults))
