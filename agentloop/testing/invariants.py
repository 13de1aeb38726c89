"""What must hold in every run, whatever goes wrong in it. A `InvariantChecker` judges from outside the loop."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from actors.domain.conversation.cleaning import well_formed
from actors.domain.conversation.entries import Entry, MessageEntry
from actors.domain.conversation.messages import AssistantMessage, UserMessage
from actors.domain.events import AgentSettled, CompactionStart, Event, MessageEnd
from actors.domain.hooks import MessageEndEvent
from actors.domain.recovery.verdicts import judge_error
from agentloop.session import Session
from agentloop.testing.report import Check
from agentloop.testing.scripted import ScriptedProvider


def _identity(name: str, arguments: Mapping[str, Any]) -> tuple[str, bytes]:
    return name, msgspec.json.encode(arguments, order="sorted")


class InvariantChecker:
    def __init__(self, provider: ScriptedProvider) -> None:
        self._provider = provider
        self._problems: dict[str, str] = {}
        self._sent = Counter[str]()
        self._accounted = Counter[str]()
        self._asked_for = Counter[tuple[str, bytes]]()
        self._ran = Counter[tuple[str, bytes]]()
        self._started_ids: set[str] = set()
        self._recorded: list[tuple[str, object]] = []
        self._initial: list[Entry] = []
        self._settled = 0
        self._recoveries = 0
        self._answered = False
        self._requests_at_abort: int | None = None

    @property
    def tool_runs(self) -> int:
        return self._ran.total()

    def _fail(self, invariant: str, problem: str) -> None:
        self._problems.setdefault(invariant, problem)

    def opened(self, session: Session) -> None:
        self._initial = session.record.entries

    def step_starts(self) -> None:
        self._settled, self._answered, self._requests_at_abort = 0, False, None

    def step_ends(self, is_prompt: bool) -> None:
        if self._settled != is_prompt:
            self._fail("settles once", f"a step had {self._settled} agent_settled events")

    def sent(self, text: str) -> None:
        self._sent[well_formed(text)] += 1

    def aborted(self) -> None:
        if self._requests_at_abort is None:
            self._requests_at_abort = len(self._provider.requests)

    def tool_ran(self, name: str, arguments: Mapping[str, Any]) -> None:
        call = _identity(name, arguments)
        self._ran[call] += 1
        # A call that a handler made up is not the provider's, so only its id can be checked.
        if call in self._asked_for and self._ran[call] > self._asked_for[call]:
            asked = self._asked_for[call]
            self._fail("no tool runs twice", f"{name} ran {self._ran[call]} times for {asked} finished calls")
        if self._requests_at_abort is not None:
            self._fail("nothing starts after an abort", f"the tool {name} started")

    def before_handlers(self, event: MessageEndEvent) -> None:
        for call in event.message.tool_calls:
            self._asked_for[_identity(call.name, call.arguments)] += event.message.stop_reason in (
                "stop",
                "toolUse",
            )
        if not self._provider.requests:
            return
        seen = self._provider.requests[-1]
        if seen.flaw:
            self._fail("valid requests", seen.flaw)
        if seen.kind == "reply" and not seen.has_prompt and not self._answered:
            self._fail("no message lost", "a request lacked the pending prompt")
        if self._requests_at_abort is not None and len(self._provider.requests) > self._requests_at_abort:
            self._fail("nothing starts after an abort", "a request was sent")

    def after_handlers(self, event: MessageEndEvent) -> None:
        fault = self._provider.requests[-1].fault if self._provider.requests else None
        message = event.message
        if fault and fault.verdict and self._requests_at_abort is None:
            got = judge_error(message).kind if message.stop_reason == "error" else "an answer"
            if got != fault.verdict:
                what = fault.reply.error or "a cut stream"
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
        elif event.type == "tool_execution_start":
            if event.call.id in self._started_ids:
                self._fail("no tool runs twice", f"the call {event.call.id} started twice")
            self._started_ids.add(event.call.id)

    def _saw_recorded(self, event: MessageEnd) -> None:
        message = event.message
        self._recorded.append((event.entry_id, message))
        if isinstance(message, UserMessage):
            self._accounted[message.text] += 1
            self._recoveries = 0
        elif isinstance(message, AssistantMessage) and not message.failed:
            self._answered |= message.stop_reason == "length" or not message.tool_calls
            if message.stop_reason != "length" or message.tool_calls:
                self._recoveries = 0

    def verdict(self, session: Session) -> list[Check]:
        accounted = self._accounted + Counter(message.text for message in session.queued)
        for text in (self._sent - accounted) + (accounted - self._sent):
            problem = f"{text[:40]!r} was sent {self._sent[text]} times, and arrived {accounted[text]}"
            self._fail("no message lost", problem)
        entries = session.record.entries
        kept = [(e.id, e.message) for e in entries[len(self._initial) :] if isinstance(e, MessageEntry)]
        announced = dict(self._recorded)
        unchanged = entries[: len(self._initial)] == self._initial
        if not unchanged or [pair for pair in kept if pair[0] in announced] != self._recorded:
            self._fail("the record only grows", "an entry was changed, moved or removed")
        return [Check(*pair) for pair in self._problems.items()]
