"""What a scripted provider is told to do: the `provider` table of a scenario."""

from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from actors.domain.classify import MARKER, Kind
from actors.domain.errors import AgentLoopError
from actors.domain.requests import Purpose

MAX_TIMES = 1_000_000
MAX_TEXT = 200_000_000

Times = Annotated[int, Meta(ge=0, le=MAX_TIMES)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[int, Meta(ge=1, le=10**15)]
Seconds = Annotated[float, Meta(ge=0, le=1e8)]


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


class ScriptedCall(Table, frozen=True):
    name: str
    # A string is sent as it stands, so it need not be JSON.
    arguments: dict[str, Any] | str = msgspec.field(default_factory=dict)
    id: str | None = None


class ScriptedUsage(Table, frozen=True):
    input: Count | None = None
    output: Count | None = None


class ScriptedReply(Table, frozen=True):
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
    times: Times = 1

    def __post_init__(self) -> None:
        if (self.error is not None) + self.hang + self.cut > 1:
            raise ValueError("a reply ends in only one of `error`, `hang` and `cut`")
        if self.error is None and (self.status is not None or self.retry_after is not None):
            raise ValueError("`status` and `retry_after` need an `error`")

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


class Script(Table, frozen=True):
    name: str = "scripted"
    replies: tuple[ScriptedReply, ...] = ()
    summaries: tuple[ScriptedReply, ...] = ()
    faults: tuple[Fault, ...] = ()
    limit: Positive | None = None
    overflow_error: str = MARKER
    chars_per_token: Annotated[float, Meta(ge=0.01, le=1000)] = 4
    counts_max_tokens: bool = False
