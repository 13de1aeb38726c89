"""What a run of a scenario showed, and whether that is what was expected."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from attrs import asdict, field, frozen

from actors.domain.conversation.entries import CompactionEntry, ContextEdit, Entry, MessageEntry
from actors.domain.conversation.messages import NO_USAGE, AssistantMessage, Usage
from actors.domain.events import CompactionEnd, CompactionStart, Event, MessageEnd
from actors.domain.results import PromptResult
from agentloop.records import RecordView
from agentloop.testing.scenario_format import Expect
from agentloop.testing.script import Prices
from agentloop.testing.scripted import Seen

_UNREPORTED = (
    "message_start",
    "message_update",
    "message_withdrawn",
    "attempt_failed",
    "context_edited",
    "summary_retry_start",
    "request_reshaped",
    "model_fallback",
)


class Check(NamedTuple):
    name: str
    # None when it holds.
    problem: str | None


class Kill(NamedTuple):
    time: float
    event_type: str
    # How many events of the timeline came before it.
    position: int


def event_label(event: Event) -> str | None:
    if isinstance(event, MessageEnd):
        return f"{event.type}:{event.message.role}"
    if isinstance(event, CompactionStart | CompactionEnd):
        return f"{event.type}:{event.reason}"
    return None if event.type in _UNREPORTED else event.type


def entry_label(entry: Entry) -> str | None:
    if isinstance(entry, MessageEntry):
        message = entry.message
        return f"assistant:{message.stop_reason}" if isinstance(message, AssistantMessage) else message.role
    return (
        "context_edit"
        if isinstance(entry, ContextEdit)
        else "compaction"
        if isinstance(entry, CompactionEntry)
        else None
    )


def _difference(expected: Sequence[str], got: Sequence[str]) -> str | None:
    if list(expected) == list(got):
        return None
    pairs = zip([*expected, None], [*got, None], strict=False)
    at = next(position for position, (one, other) in enumerate(pairs) if one != other)

    def around(items: Sequence[str]) -> str:
        marked = f">>{items[at] if at < len(items) else '(the end)'}<<"
        return ", ".join([*items[max(0, at - 3) : at], marked, *items[at + 1 : at + 4]])

    return f"differs at position {at}\n    expected: {around(expected)}\n    got:      {around(got)}"


@frozen(kw_only=True)
class Report:
    # A prompt that was killed has the outcome "killed", and no result.
    outcomes: list[str]
    results: list[PromptResult] = field(repr=False)
    requests: list[Seen] = field(repr=False)
    # Each event with its virtual time.
    timeline: list[tuple[float, Event]] = field(repr=False)
    kills: list[Kill] = field(repr=False)
    # By provider.
    prices: Mapping[str, Prices | None] = field(repr=False)
    record: RecordView = field(repr=False)
    expect: Expect = field(repr=False)
    tool_runs: int
    elapsed: float
    # The invariants that broke.
    violations: list[Check]

    @property
    def providers(self) -> list[str]:
        """Who wrote the last reply of each result."""
        return [result.message.provider if result.message else "" for result in self.results]

    @property
    def usage(self) -> Usage:
        """What the providers billed, whether or not the loop was told."""
        return sum((seen.usage for seen in self.requests), NO_USAGE)

    @property
    def cost(self) -> float | None:
        """None unless every provider has prices."""
        prices = {name: each for name, each in self.prices.items() if each}
        if len(prices) < len(self.prices):
            return None
        return round(sum(prices[seen.provider].cost(seen.usage) for seen in self.requests), 9)

    @property
    def entries(self) -> list[str]:
        return list(filter(None, map(entry_label, self.record.entries)))

    @property
    def events(self) -> list[str]:
        return list(filter(None, (event_label(event) for _, event in self.timeline)))

    @property
    def checks(self) -> list[Check]:
        """Each expectation of the scenario, and then each broken invariant."""
        expect, checks = self.expect, []
        for key in ("outcomes", "entries", "events", "providers"):
            if (expected := getattr(expect, key)) is not None:
                checks.append(Check(key, _difference(expected, getattr(self, key))))
        if expect.tool_runs is not None:
            problem = f"expected {expect.tool_runs}, got {self.tool_runs}"
            checks.append(Check("tool_runs", None if self.tool_runs == expect.tool_runs else problem))
        if expect.elapsed is not None:
            least, most = expect.elapsed
            problem = f"expected {least:g} to {most:g} s, got {self.elapsed:g}"
            checks.append(Check("elapsed", None if least <= self.elapsed <= most else problem))
        rejected, compactions = sum(seen.rejected for seen in self.requests), self.entries.count("compaction")
        usage = self.usage
        for key, got in (
            ("max_rejected", rejected),
            ("max_compactions", compactions),
            ("max_billed_tokens", usage.prompt_tokens + usage.output),
            ("max_cost", self.cost),
        ):
            if (bound := getattr(expect, key)) is not None:
                checks.append(Check(key, None if got <= bound else f"expected at most {bound}, got {got}"))
        if (wanted := expect.min_cached_share) is not None:
            share = usage.cache_read / (usage.prompt_tokens or 1)
            problem = f"expected at least {wanted:g}, got {share:.3f}"
            checks.append(Check("min_cached_share", None if share >= wanted else problem))
        return checks + self.violations

    @property
    def problems(self) -> list[str]:
        return [f"{check.name}: {check.problem}" for check in self.checks if check.problem]

    def check(self) -> "Report":
        """Raise AssertionError unless every expectation and invariant holds."""
        __tracebackhide__ = True  # pytest then points at the caller
        if problems := self.problems:
            raise AssertionError("\n".join(problems))
        return self

    def to_json(self) -> dict[str, Any]:
        keys = ("kind", "tokens", "rejected", "has_prompt")
        return {
            "outcomes": self.outcomes,
            "entries": self.entries,
            "events": self.events,
            "requests": [{key: getattr(seen, key) for key in keys} for seen in self.requests],
            "tool_runs": self.tool_runs,
            "elapsed": self.elapsed,
        } | ({} if self.cost is None else {"usage": asdict(self.usage), "cost": self.cost})
