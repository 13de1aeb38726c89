"""What must hold in every run, whatever goes wrong in it. An `InvariantChecker` judges from outside the loop."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from actors.domain.conversation.cleaning import well_formed
from actors.domain.conversation.entries import Entry, MessageEntry
from actors.domain.conversation.messages import AssistantMessage, UserMessage
from actors.domain.events import AgentSettled, CompactionStart, Event, MessageEnd
from actors.domain.hooks import MessageEndEvent
from actors.domain.recovery.verdicts import judge_error
from actors.domain.results import PromptResult
from actors.protocol import Tool
from agentloop.session import Session
from agentloop.testing.report import Check
from agentloop.testing.scenario_format import Scenario, Step
from agentloop.testing.scripted import Seen


def _identity(name: str, arguments: Mapping[str, Any]) -> tuple[str, bytes]:
    return name, msgspec.json.encode(arguments, order="sorted")


class InvariantChecker:
    def __init__(self, scenario: Scenario, requests: Sequence[Seen]) -> None:
        self._scenario = scenario
        self._requests = requests
        self._problems: dict[str, str] = {}
        self._sent = Counter[str]()
        self._accounted = Counter[str]()
        self._asked_for = Counter[tuple[str, bytes]]()
        self._ran = Counter[tuple[str, bytes]]()
        # Of the latest reply's calls.
        self._ran_ids: set[str] = set()
        self._approved: set[str] = set()
        self._denied: set[str] = set()
        # The record as this session found it, and the messages that it has announced since.
        self._initial: list[Entry] | None = None
        self._announced: list[tuple[str, object]] = []
        # Of the step that is running.
        self._first_request = 0
        self._settled = 0
        self._recoveries = 0
        self._spent = 0
        self._prompt_is_due = False
        self._prompt_id: str | None = None
        self._requests_at_abort: int | None = None

    @property
    def tool_runs(self) -> int:
        return self._ran.total()

    def _fail(self, invariant: str, problem: str) -> None:
        self._problems.setdefault(invariant, problem)

    def opened(self, session: Session) -> None:
        entries = session.record.entries
        if self._initial is not None:
            self._check_record(entries)
            # What was only queued, or not yet written, ended with the session.
            self._prompt_is_due &= not self._sent - self._accounted
            self._sent &= self._accounted
        self._initial, self._announced = entries, []

    def step_starts(self, step: Step) -> None:
        self._first_request, self._requests_at_abort = len(self._requests), None
        self._settled = self._recoveries = self._spent = 0
        self._prompt_is_due = bool(step.prompt) or (step.resume and self._prompt_is_due)
        self._prompt_id = None if step.prompt else self._prompt_id

    def step_ends(self, result: PromptResult | None) -> None:
        if self._settled != (result is not None):
            self._fail("settles once", f"a step had {self._settled} agent_settled events")
        if result and result.outcome == "paused" and self._ran_ids:
            self._fail("no call runs unapproved", "a call ran while another of its reply waited")
        if result and result.outcome == "failed":
            self._check_failure(result.error or "", self._requests[self._first_request :])

    def _check_failure(self, error: str, requests: Sequence[Seen]) -> None:
        if requests and all(seen.refusal for seen in requests if seen.kind == "reply" and seen.fails):
            refusal = requests[-1].refusal
            if refusal and refusal in error:
                self._fail("a refused form is mended", f"a prompt failed with {refusal!r}")
        down = any(outage.error in error for outage in self._scenario.provider.outages)
        if (
            down
            and self._scenario.fallbacks
            and {seen.provider for seen in requests}.isdisjoint(
                each.provider.name for each in self._scenario.fallbacks
            )
        ):
            self._fail("a fallback takes over", "a prompt failed in an outage, and no other model was asked")

    def sent(self, text: str) -> None:
        self._sent[well_formed(text)] += 1

    def decided(self, approved: Iterable[str], denied: Iterable[str]) -> None:
        self._approved = self._approved.difference(denied).union(approved)
        self._denied = self._denied.difference(approved).union(denied)

    def aborted(self) -> None:
        if self._requests_at_abort is None:
            self._requests_at_abort = len(self._requests)

    def tool_ran(self, tool: Tool, call_id: str, arguments: Mapping[str, Any]) -> None:
        name = tool.spec.name
        self._ran[call := _identity(name, arguments)] += 1
        # A call that a handler made up is not the provider's, so only its id can be checked.
        if call in self._asked_for and self._ran[call] > self._asked_for[call]:
            asked = self._asked_for[call]
            self._fail("no tool runs twice", f"{name} ran {self._ran[call]} times for {asked} finished calls")
        if call_id in self._ran_ids:
            self._fail("no tool runs twice", f"the call {call_id} ran twice")
        self._ran_ids.add(call_id)
        if call_id in self._denied or (tool.needs_approval and call_id not in self._approved):
            self._fail("no call runs unapproved", f"{name} ran without approval")
        if self._requests_at_abort is not None:
            self._fail("nothing starts after an abort", f"the tool {name} started")

    def before_handlers(self, event: MessageEndEvent) -> None:
        message, budget = event.message, self._scenario.budget
        for call in message.tool_calls:
            self._asked_for[_identity(call.name, call.arguments)] += message.stop_reason in (
                "stop",
                "toolUse",
            )
        if len(self._requests) == self._first_request:
            return
        seen = self._requests[-1]
        if seen.flaw:
            self._fail("valid requests", seen.flaw)
        if seen.kind == "reply" and not seen.has_prompt and self._prompt_is_due:
            self._fail("no message lost", "a request lacked the pending prompt")
        if self._requests_at_abort is not None and len(self._requests) > self._requests_at_abort:
            self._fail("nothing starts after an abort", "a request was sent")
        if budget and budget.tokens and self._spent >= budget.tokens and message.stop_reason != "aborted":
            self._fail("the budget holds", f"a request started with {self._spent} tokens spent")
        self._spent += message.usage.prompt_tokens + message.usage.output

    def after_handlers(self, event: MessageEndEvent) -> None:
        fault = self._requests[-1].fault if self._requests else None
        message = event.message
        if fault and fault.verdict and self._requests_at_abort is None and message.stop_reason != "aborted":
            got = judge_error(message).kind if message.stop_reason == "error" else "an answer"
            if got != fault.verdict:
                what = fault.reply.error or "a broken stream"
                self._fail("right verdict", f"{what!r} is {fault.verdict}, but was treated as {got}")

    def observe(self, event: Event) -> None:
        if self._settled:
            self._fail("settles once", f"{event.type} came after agent_settled")
        if self._requests_at_abort is not None and event.type in ("compaction_start", "auto_retry_start"):
            self._fail("nothing starts after an abort", f"{event.type} came after it")
        if isinstance(event, AgentSettled):
            self._settled += 1
            self._accounted.update(message.text for message in event.result.undelivered)
        elif isinstance(event, CompactionStart) and event.reason == "overflow":
            self._recoveries += 1
            if self._recoveries > 1:
                self._fail("one recovery", "a second overflow was compacted")
        elif isinstance(event, MessageEnd):
            self._saw_recorded(event)
        elif event.type == "context_edited" and event.omitted and event.target_id == self._prompt_id:
            self._prompt_is_due = False  # it can never fit, and the user has been told
        elif event.type == "model_fallback":  # each model has a window of its own
            self._recoveries = 0

    def _saw_recorded(self, event: MessageEnd) -> None:
        message = event.message
        self._announced.append((event.entry_id, message))
        if isinstance(message, UserMessage):
            self._accounted[message.text] += 1
            self._prompt_id = self._prompt_id or event.entry_id
            self._recoveries = 0
        elif isinstance(message, AssistantMessage) and not message.failed:
            self._ran_ids, self._approved, self._denied = set(), set(), set()
            self._prompt_is_due &= message.stop_reason != "length" and bool(message.tool_calls)
            if message.stop_reason != "length" or message.tool_calls:
                self._recoveries = 0

    def _check_record(self, entries: list[Entry]) -> None:
        initial, announced = self._initial or [], dict(self._announced)
        kept = [(e.id, e.message) for e in entries[len(initial) :] if isinstance(e, MessageEntry)]
        if (
            entries[: len(initial)] != initial
            or [pair for pair in kept if pair[0] in announced] != self._announced
        ):
            self._fail("the record only grows", "an entry was changed, moved or removed")

    def verdict(self, session: Session) -> list[Check]:
        accounted = self._accounted + Counter(message.text for message in session.queued)
        for text in (self._sent - accounted) + (accounted - self._sent):
            problem = f"{text[:40]!r} was sent {self._sent[text]} times, and arrived {accounted[text]}"
            self._fail("no message lost", problem)
        self._check_record(session.record.entries)
        return [Check(*pair) for pair in self._problems.items()]
