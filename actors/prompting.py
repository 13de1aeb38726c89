"""Take one prompt through its runs, turns and recovery, acting on what `domain.recovery` decides."""

from collections import deque

from attrs import define, field

from actors.channels import CancelToken
from actors.domain import events
from actors.domain.classify import Verdict
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.planning import NeverFits, plan_repair, refuse_prompt
from actors.domain.compaction.sizing import weigh
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import UserMessage
from actors.domain.policies import Retry
from actors.domain.recovery.decisions import (
    ABORTED,
    CONTINUE,
    EARLY_LENGTH,
    Continue,
    Decision,
    Finish,
    Repair,
    Repeat,
    decide,
    unrepaired,
)
from actors.domain.results import CompactionReason, CompactionResult, Failure
from actors.room import Room
from actors.turns import Attempt, Turns


@define(kw_only=True)
class Prompting:
    turns: Turns
    room: Room
    retry: Retry
    max_turns: int
    abort: CancelToken
    steering: deque[UserMessage]
    follow_ups: deque[UserMessage]
    # User messages that enter at the start of the next turn.
    arriving: list[UserMessage]
    last: Attempt | None = None
    # User messages that have entered: those that await an answer, and those that a reply has followed.
    _pending: list[Item] = field(init=False, factory=list)
    _answered: list[Item] = field(init=False, factory=list)
    _replies: int = field(init=False, default=0)
    _retries: int = field(init=False, default=0)
    # The one recovery is spent, until a user message or a successful reply renews it.
    _recovered: bool = field(init=False, default=False)
    # A compaction failed, so this prompt tries no more of them unless it overflows.
    _compaction_failed: bool = field(init=False, default=False)
    # The context's weight when its size was last dealt with.
    _checked_weight: int = field(init=False, default=-1)

    async def converse(self) -> Finish:
        """Start fresh runs until the prompt has nothing more to do."""
        while True:
            decision = await self._run()
            if isinstance(decision, Repeat):
                finish = await self._wait(decision)
            else:
                self._end_retries(success=False)
                if isinstance(decision, Repair):
                    finish = await self._recover(decision.verdict)
                else:
                    finish = await self._wind_up(decision)
            if finish:
                return finish

    async def _run(self) -> Repeat | Repair | Finish:
        emit = self.turns.subscribers.emit
        self.turns.runs += 1
        emit(events.AGENT_START)
        while True:
            emit(events.TURN_START)
            decision = await self._turn()
            emit(events.TURN_END)
            if isinstance(decision, Continue) or (
                isinstance(decision, Finish) and self._takes_more(decision)
            ):
                decision = await self._before_next_turn()
            if not isinstance(decision, Continue):
                emit(events.AGENT_END)
                return decision

    async def _turn(self) -> Decision:
        while True:  # steering may arrive during a compaction
            self._deliver()
            if self.room.is_short() and (refusal := await self._make_room()):
                return refusal
            if not self.steering or self.abort.cancelled:
                break
        attempt = self.last = await self.turns.attempt(self.abort)
        decision = decide(attempt.reply, attempt.verdict, self._retries, self.retry, self.room.policy.enabled)
        if not attempt.reply.failed:
            self._replies += 1
            self._recovered &= attempt.verdict is not None
            self._end_retries(success=True)
        if isinstance(decision, Continue):
            # The task stays pending. Steering that the model has seen may be summarised if it piles up.
            self._answered += self._pending[1:]
            del self._pending[1:]
            await self.turns.run_tools(attempt.reply, self.abort)
        elif isinstance(decision, Finish):
            self._conclude(decision)
        return decision

    def _deliver(self) -> None:
        while self.arriving or (self.steering and not self.abort.cancelled):
            queue = self.arriving or self.steering
            # Taken off its queue only once it is recorded, so that a full disk loses nothing.
            self._pending.append(Item(self.turns.record(queue[0]), queue[0], weigh(queue[0].content)))
            del queue[0]
            self._recovered = False

    def _conclude(self, finish: Finish) -> None:
        self.turns.skip_tools()
        if finish.has_answer:
            self._answered += self._pending
            self._pending = []

    def _takes_more(self, finish: Finish) -> bool:
        """Whether a queued message keeps an answered prompt going."""
        if not (self.steering or self.follow_ups) or not finish.has_answer:
            return False
        if self.abort.cancelled or self._replies >= self.max_turns:
            return False
        if not self.steering:
            self.arriving.append(self.follow_ups.popleft())
        return True

    async def _before_next_turn(self) -> Continue | Finish:
        if self._replies >= self.max_turns:
            error = f"The model was still calling tools after {self._replies:,} turns."
            return Finish("failed", Failure(error, "Prompt again to let it go on, or raise max_turns."))
        if self._pending and self.room.is_short() and (refusal := await self._make_room()):
            return refusal
        return ABORTED if self.abort.cancelled else CONTINUE

    async def _wait(self, repeat: Repeat) -> Finish | None:
        if not self.abort.cancelled:
            self._omit_attempt("it will be repeated")
        if not self.abort.cancelled:  # a subscriber may abort on any event
            self._retries += 1
            if trace := self.turns.trace:
                trace("wait", self.turns.request_id, seconds=round(repeat.delay, 3), retry=self._retries)
            waiting = events.RetryStart("auto_retry_start", self._retries, repeat.delay, repeat.error)
            self.turns.subscribers.emit(waiting)
            await self.abort.sleep(repeat.delay)
        if self.abort.cancelled:
            self._end_retries(success=False)
            return ABORTED
        return None

    def _omit_attempt(self, reason: str) -> None:
        assert self.last is not None
        if trace := self.turns.trace:
            trace("omitted", self.turns.request_id, entry=self.last.entry_id)
        self.room.omit(self.last.entry_id, reason)
        if not self.last.reply.failed:  # a reply that was cut short had entered the context
            self.turns.journal.rebuild()
            self.turns.subscribers.emit(events.MessageWithdrawn(self.last.reply))

    def _end_retries(self, success: bool) -> None:
        if self._retries:
            self.turns.subscribers.emit(events.RetryEnd(self._retries, success))
            self._retries = 0

    async def _recover(self, verdict: Verdict) -> Finish | None:
        """Repair the context after an overflow. None starts the fresh run."""
        assert self.last is not None
        situation = self.room.situation("overflow", self._pending, self._answered)
        situation = situation.after_overflow(self.last.entry_id, self.last.reply, verdict, self.last.cap)
        if self.abort.cancelled:
            return await self._give_up(situation, ABORTED)
        plan = None if self._recovered else plan_repair(situation)
        was_rejected = verdict is not EARLY_LENGTH
        if was_rejected and (isinstance(plan, NeverFits) or (plan is None and situation.is_bare)):
            return Finish("failed", self.room.refuse(refuse_prompt(situation), situation))
        if plan is None or isinstance(plan, NeverFits):
            why = (
                "It overflowed again after the repair." if self._recovered else "Nothing is left to compact."
            )
            if self._recovered:
                result = CompactionResult("failed", situation.size, situation.size, error=why)
                self.turns.subscribers.emit(events.CompactionEnd("overflow", result))
                self._compaction_failed = True
            return await self._give_up(situation, unrepaired(self.last.reply, why))
        self._recovered = True
        self._omit_attempt("it overflowed")
        if self.abort.cancelled:
            return ABORTED
        _, problem = await self.room.compact(situation, self.turns.request_id, self.abort)
        self._checked_weight = self.turns.journal.weight
        if self.abort.cancelled:
            return ABORTED
        return (
            Finish("failed", problem.failure if isinstance(problem, NeverFits) else problem)
            if problem
            else None
        )

    async def _give_up(self, situation: RepairInput, finish: Finish) -> Finish | None:
        """An overflow that is not repaired still teaches the window, so the next prompt does better."""
        self.turns.journal.learn(situation.gauge)
        self._conclude(finish)
        return await self._wind_up(finish)

    async def _wind_up(self, finish: Finish) -> Finish | None:
        """After an answer: compact for the next prompt, then take up any message sent meanwhile."""
        if finish.has_answer and self.last and self.room.is_short():
            overflowed = self.last.reply.usage.prompt_tokens > self.turns.journal.gauge.window
            if aborted := await self._make_room("overflow" if overflowed else "threshold"):
                return aborted
        return None if self._takes_more(finish) else finish

    async def _make_room(self, reason: CompactionReason = "threshold") -> Finish | None:
        """Compact before anything has failed. If that does not work, the provider is the judge."""
        journal = self.turns.journal
        if self.abort.cancelled or self._compaction_failed or self._checked_weight == journal.weight:
            return None
        situation = self.room.situation(reason, self._pending, self._answered)
        plan = plan_repair(situation)
        if isinstance(plan, NeverFits):
            return Finish("failed", self.room.refuse(plan, situation))
        if plan is not None:
            result, problem = await self.room.compact(situation, self.turns.request_id, self.abort)
            if isinstance(problem, NeverFits):
                return Finish("failed", problem.failure)
            if result.outcome == "aborted":
                return ABORTED
            self._compaction_failed = problem is not None
        self._checked_weight = journal.weight
        return None
