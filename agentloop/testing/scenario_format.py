"""The scenario format."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from actors.domain.requests import DEFAULT_MAX_TOKENS, DEFAULT_WINDOW
from actors.domain.results import Outcome
from agentloop.testing.script import (
    Count,
    Phrase,
    Positive,
    Price,
    Script,
    Seconds,
    Table,
    Times,
    Words,
)

EventType = Literal[
    "agent_start",
    "agent_end",
    "agent_settled",
    "turn_start",
    "turn_end",
    "message_start",
    "message_update",
    "message_end",
    "message_withdrawn",
    "attempt_failed",
    "context_edited",
    "tool_execution_start",
    # Not an event of the loop: a tool has had its effect, and the loop has yet to hear of it.
    "tool_returned",
    "tool_execution_end",
    "auto_retry_start",
    "auto_retry_end",
    "summary_retry_start",
    "request_reshaped",
    "model_fallback",
    "compaction_start",
    "compaction_end",
]


class ModelTable(Table, frozen=True):
    context_window: Positive = DEFAULT_WINDOW
    max_tokens: Positive = DEFAULT_MAX_TOKENS


class CompactionTable(Table, frozen=True):
    enabled: bool = True
    reserve_tokens: Count | None = None
    keep_recent_tokens: Count | None = None
    save_early: bool | None = None
    cancel: bool = False


class BudgetTable(Table, frozen=True):
    tokens: Positive | None = None
    seconds: Annotated[float, Meta(gt=0, le=1e8)] | None = None


class Fallback(Table, frozen=True):
    provider: Script
    model: ModelTable = ModelTable()


class RetryTable(Table, frozen=True):
    """A key that is left out keeps the default of `Retry`."""

    enabled: bool | None = None
    max_retries: Annotated[int, Meta(ge=0, le=10_000)] | None = None
    base_delay: Seconds | None = None
    stall_timeout: Annotated[float, Meta(gt=0, le=1e8)] | None = None
    max_wait: Seconds | None = None


class Guard(Table, frozen=True):
    contains: Phrase
    provider: str | None = None


class ScriptedTool(Table, frozen=True):
    result: Words | None = None
    error: str | None = None
    delay: Seconds = 0
    needs_approval: bool = False
    timeout: Annotated[float, Meta(gt=0, le=1e8)] | None = None

    def __post_init__(self) -> None:
        if (self.result is None) == (self.error is None):
            raise ValueError("a tool has either a `result` or an `error`")


def says_something(key: str, words: Words | None) -> None:
    if words is not None and words.is_blank:
        raise ValueError(f"`{key}` is blank")


class During(Table, frozen=True):
    on: EventType
    occurrence: Positive = 1
    steer: Words | None = None
    follow_up: Words | None = None
    abort: bool = False
    # The session dies, writes nothing more, and is opened again on its record.
    kill: bool = False

    def __post_init__(self) -> None:
        if (self.steer is not None) + (self.follow_up is not None) + self.abort + self.kill != 1:
            raise ValueError("`during` needs exactly one of `steer`, `follow_up`, `abort` and `kill`")
        says_something("steer", self.steer)
        says_something("follow_up", self.follow_up)


class Step(Table, frozen=True):
    prompt: Words | None = None
    compact: bool = False
    limit: Positive | None = None
    wait: Seconds | None = None
    reopen: bool = False
    resume: bool = False
    # Calls, by id or by their tool's name. `true` approves all that are not denied.
    approve: bool | tuple[str, ...] = False
    deny: dict[str, str] = msgspec.field(default_factory=dict)
    times: Times = 1
    during: During | tuple[During, ...] = ()

    def __post_init__(self) -> None:
        given = sum(value is not None for value in (self.prompt, self.limit, self.wait))
        if given + self.compact + self.reopen + self.resume != 1:
            raise ValueError(
                "a step needs exactly one of `prompt`, `resume`, `compact`, `limit`, `wait` and `reopen`"
            )
        if (self.approve or self.deny) and not self.resume:
            raise ValueError("`approve` and `deny` belong to a `resume` step")

    @property
    def actions(self) -> tuple[During, ...]:
        return self.during if isinstance(self.during, tuple) else (self.during,)


class Expect(Table, frozen=True):
    outcomes: list[Literal[Outcome, "killed"]] | None = None
    entries: list[str] | None = None
    events: list[str] | None = None
    tool_runs: Count | None = None
    elapsed: tuple[float, float] | None = None
    max_rejected: Count | None = None
    max_compactions: Count | None = None
    # Who wrote the last reply of each prompt.
    providers: list[str] | None = None
    max_billed_tokens: Count | None = None
    max_cost: Price | None = None
    min_cached_share: Annotated[float, Meta(ge=0, le=1)] | None = None


class Scenario(Table, frozen=True):
    provider: Script
    steps: tuple[Step, ...]
    description: str = ""
    system: Words | None = None
    model: ModelTable = ModelTable()
    compaction: CompactionTable = CompactionTable()
    retry: RetryTable = RetryTable()
    guards: tuple[Guard, ...] = ()
    tools: dict[str, ScriptedTool] = msgspec.field(default_factory=dict)
    fallbacks: tuple[Fallback, ...] = ()
    budget: BudgetTable | None = None
    expect: Expect = Expect()

    @property
    def scripts(self) -> tuple[Script, ...]:
        return (self.provider, *(fallback.provider for fallback in self.fallbacks))
