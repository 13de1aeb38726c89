"""The scenario format, and reading it from TOML or JSON."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from actors.domain.conversation.cleaning import is_blank
from actors.domain.requests import DEFAULT_MAX_TOKENS, DEFAULT_WINDOW
from actors.domain.results import Outcome
from agentloop.testing.script import (
    MAX_TIMES,
    Count,
    Positive,
    ScenarioError,
    Script,
    Seconds,
    Table,
    Times,
    Words,
    convert,
)
from agentloop.tools import TOOL_NAME

__all__ = ["Scenario", "ScenarioError", "load_scenario"]

MAX_FILE_BYTES = 64 * 2**20
MAX_PLAYED_CHARACTERS = 2_000_000_000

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
    "tool_execution_end",
    "auto_retry_start",
    "auto_retry_end",
    "summary_retry_start",
    "request_reshaped",
    "model_fallback",
    "compaction_start",
    "compaction_end",
]
Phrase = Annotated[str, Meta(pattern=r"\S")]


class ModelTable(Table, frozen=True):
    context_window: Positive = DEFAULT_WINDOW
    max_tokens: Positive = DEFAULT_MAX_TOKENS


class CompactionTable(Table, frozen=True):
    enabled: bool = True
    reserve_tokens: Count | None = None
    keep_recent_tokens: Count | None = None
    cancel: bool = False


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

    def __post_init__(self) -> None:
        if (self.result is None) == (self.error is None):
            raise ValueError("a tool has either a `result` or an `error`")


def _says_something(key: str, words: Words | None) -> None:
    if words is not None and is_blank(words.text):
        raise ValueError(f"`{key}` is blank")


class During(Table, frozen=True):
    on: EventType
    occurrence: Positive = 1
    steer: Words | None = None
    follow_up: Words | None = None
    abort: bool = False

    def __post_init__(self) -> None:
        if (self.steer is not None) + (self.follow_up is not None) + self.abort != 1:
            raise ValueError("`during` needs exactly one of `steer`, `follow_up` and `abort`")
        _says_something("steer", self.steer)
        _says_something("follow_up", self.follow_up)


class Step(Table, frozen=True):
    prompt: Words | None = None
    compact: bool = False
    limit: Positive | None = None
    times: Times = 1
    during: During | tuple[During, ...] = ()

    def __post_init__(self) -> None:
        if (self.prompt is not None) + self.compact + (self.limit is not None) != 1:
            raise ValueError("a step needs exactly one of `prompt`, `compact` and `limit`")

    @property
    def actions(self) -> tuple[During, ...]:
        return self.during if isinstance(self.during, tuple) else (self.during,)


class Expect(Table, frozen=True):
    outcomes: list[Outcome] | None = None
    entries: list[str] | None = None
    events: list[str] | None = None
    tool_runs: Count | None = None
    elapsed: tuple[float, float] | None = None
    max_rejected: Count | None = None
    max_compactions: Count | None = None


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
    expect: Expect = Expect()


ScenarioSource = Scenario | Mapping[str, Any] | str | os.PathLike[str]


def _check_whole(scenario: Scenario) -> None:
    """Limits that no single key shows. Nothing is expanded until its size is known."""
    steps, replies = scenario.steps, (*scenario.provider.replies, *scenario.provider.summaries)
    if (count := sum(step.times for step in steps)) > MAX_TIMES:
        raise ValueError(f"`times` makes {count:,} steps; the limit is {MAX_TIMES:,} - at `$.steps`")
    played = sum(step.prompt.length * step.times for step in steps if step.prompt)
    played += sum(piece.length * reply.times for reply in replies for piece in reply.pieces)
    if played > MAX_PLAYED_CHARACTERS:
        raise ValueError(
            f"`times` makes {played:,} characters in all; the limit is {MAX_PLAYED_CHARACTERS:,}"
        )
    for position, step in enumerate(steps):
        _says_something(f"$.steps[{position}].prompt", step.prompt)
    for name in scenario.tools:
        if not re.match(TOOL_NAME, name):
            raise ValueError(f"the name {name!r} is not 1 to 64 letters, digits, _ or - - at `$.tools`")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key `{key}` is given twice")
        table[key] = value
    return table


def bundled_scenarios() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    in_wheel, in_checkout = package / "scenarios", package.parent / "examples" / "scenarios"
    return {
        path.stem: path for path in sorted((in_wheel if in_wheel.is_dir() else in_checkout).glob("*.toml"))
    }


def _read(name: str) -> Any:
    path = Path(name)
    if not path.exists():
        bundled = bundled_scenarios()
        if name not in bundled:
            raise ValueError(f"no such file, and no bundled scenario of that name ({', '.join(bundled)})")
        path = bundled[name]
    if (suffix := path.suffix.lower()) not in (".toml", ".json"):
        raise ValueError("a scenario's file name must end in .toml or .json")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    text = path.read_text(encoding="utf-8-sig")
    return tomllib.loads(text) if suffix == ".toml" else json.loads(text, object_pairs_hook=_without_repeats)


def load_scenario(source: ScenarioSource) -> Scenario:
    """`source` is a file, the name of a bundled scenario, or a mapping with the same keys."""
    if isinstance(source, Scenario):
        return source
    name = "scenario" if isinstance(source, Mapping) else os.fspath(source)
    try:
        scenario: Scenario = convert(source if isinstance(source, Mapping) else _read(name), Scenario)
        _check_whole(scenario)
    except UnicodeDecodeError as error:
        raise ScenarioError(f"{name}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except RecursionError:
        raise ScenarioError(f"{name}: nested too deeply") from None
    except (ValueError, OSError) as error:
        raise ScenarioError(f"{name}: {error}") from None
    return scenario
