"""Get one prompt's requests answered: drive the recovery machine, and carry out its actions."""

import asyncio
import math
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from actors.channels import CancelToken
from actors.domain import events
from actors.domain.classify import Verdict
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.planning import plan_repair, refuse_prompt
from actors.domain.compaction.plans import NeverFits, Plan, TryPromptAlone
from actors.domain.conversation.unanswered import Unanswered
from actors.domain.recovery import advice
from actors.domain.recovery.evidence import EARLY_LENGTH
from actors.domain.recovery.machine import (
    ACCEPT,
    START,
    Accept,
    Action,
    Attempt,
    Compact,
    FallBack,
    Recovery,
    Rules,
    Stop,
    Wait,
    step,
)
from actors.domain.recovery.reshaping import Reshape
from actors.domain.recovery.verdicts import provider_words
from actors.domain.results import ABORTED, TRUNCATED, CompactionReason, CompactionResult, Failure, Finish
from actors.domain.shape import Shape
from actors.domain.spending import Spending
from actors.session.attempts import Attempts, Recorded
from actors.session.compacting import Compacting
from actors.session.history import History
from actors.session.mailbox import Announcer
from actors.session.models import Models


class Recovering(Struct):
    """Each method that returns None lets the request be made, or made again."""

    rules: Rules
    attempts: Attempts
    compacting: Compacting
    history: History
    models: Models
    announcer: Announcer
    abort: CancelToken
    spending: Spending
    unanswered: Unanswered
    _state: Recovery = START
    # The retries that subscribers have been told of, and have not yet heard the end of.
    _announced: int = 0
    # The keys of the models that could not answer this request.
    _failed: frozenset[int] = frozenset()
    # The context's weight when room was last made. Infinite once that has failed: the provider is then the judge.
    _dealt_with: float = -1

    @property
    def shape(self) -> Shape:
        return self._state.reshapes[-1].shape if self._state.reshapes else self.models.current.shape

    def renew(self) -> None:
        """A new message from the user renews the one compaction."""
        if self._state.compacted:
            self._state = replace(self._state, compacted=False)

    async def decide(self, last: Recorded) -> Action:
        before = self._state
        if last.verdict is None and before is START and not self._failed:
            return ACCEPT  # as the machine would, at a small part of the cost
        rules = replace(self.rules, may_fall_back=self.models.has_other(self._failed))
        self._state, action = step(before, self._attempt(last), rules)
        if not last.reply.failed:
            self.end_retries(success=True)
            if before.reshapes:
                await self.models.learn_shape(
                    self.models.current.key, last.request.shape, before.reshapes[-1].changes
                )
        if isinstance(action, Accept):
            self._failed = frozenset()
        return action

    def _attempt(self, last: Recorded) -> Attempt:
        first_id = self.unanswered.first_id
        prompt_at = next(
            (at for at, item in enumerate(self.history.context.items()) if item.entry_id == first_id), 0
        )
        return Attempt(
            last.request, last.reply, last.verdict, prompt_at, self.models.current.endpoint.wire_changes
        )

    async def carry_out(
        self, action: Wait | Reshape | Compact | FallBack | Stop, last: Recorded
    ) -> Finish | None:
        if not isinstance(action, Wait | Reshape):
            self.end_retries(success=False)
        match action:
            case Wait():
                return await self._wait(action, last)
            case Reshape():
                await self._omit(last, "it will be sent in a plainer form")
                self.attempts.note("reshaped", change=action.change)
                self.announcer.emit(events.RequestReshaped(action.change, provider_words(last.reply)))
            case Compact():
                return await self._repair(action.verdict, last)
            case FallBack():
                await self._omit(last, "another model takes over")
                await self._fall_back(action.failure, last.verdict.retry_after if last.verdict else None)
            case Stop():
                return await self._stop(action.failure, last)
            case _:
                assert_never(action)
        return ABORTED if self.abort.cancelled else None

    def end_retries(self, success: bool) -> None:
        if self._announced:
            self.announcer.emit(events.RetryEnd(self._announced, success))
            self._announced = 0

    def over_budget(self, wait: float = 0) -> Finish | None:
        refusal = self.spending.budget and self.spending.refusal(asyncio.get_running_loop().time() + wait)
        return Finish("failed", refusal) if refusal else None

    async def before_request(self, starts_prompt: bool) -> Finish | None:
        if self.models.current.key and self._state is START and not self._failed:
            self.models.prefer_first()
        if not self.abort.cancelled and (saving := self.compacting.saving(starts_prompt)):
            await self.compacting.compact(*saving, self.abort, self.spending, self.shape)
            if self.abort.cancelled:
                return ABORTED
        return await self.make_room() if self.compacting.is_short_of_room() else None

    async def make_room(self, reason: CompactionReason = "threshold") -> Finish | None:
        """Compact before anything has failed."""
        if self.abort.cancelled or self._dealt_with in (math.inf, self.history.weight) or self.over_budget():
            return None
        inputs, model = self._inputs(reason), self.models.current
        if isinstance(plan := plan_repair(inputs), NeverFits):
            return Finish("failed", await self.compacting.refuse(plan, inputs.estimator))
        problem = await self._compact(inputs, plan) if plan else None
        if isinstance(problem, NeverFits):
            return Finish("failed", problem.failure)
        if self.abort.cancelled:
            return ABORTED if problem else None
        if self.models.current is not model:  # whose window is another
            return await self.make_room() if self.compacting.is_short_of_room() else None
        self._dealt_with = math.inf if problem else self.history.weight
        return None

    async def _wait(self, wait: Wait, last: Recorded) -> Finish | None:
        if finish := self.over_budget(wait.seconds):
            return finish
        await self._omit(last, "it will be repeated")
        if not self.abort.cancelled:  # a subscriber may abort on any event
            self._announced = self._state.retries
            self.attempts.note("wait", seconds=round(wait.seconds, 3), retry=self._announced)
            self.announcer.emit(
                events.RetryStart("auto_retry_start", self._announced, wait.seconds, wait.error)
            )
            await self.abort.sleep(wait.seconds)
        return ABORTED if self.abort.cancelled else None

    async def _fall_back(self, failure: Failure, stated_wait: float | None = None) -> None:
        self.models.cool_down(self.models.current.key, stated_wait)
        self._failed |= {self.models.current.key}
        if not self.abort.cancelled:
            await self.models.fall_back(self._failed, failure.error)
            self._state, self._dealt_with = START, -1
            provider, model = self.models.current.reader
            self.attempts.note("fallback", provider=provider, model=model)
            self.announcer.emit(events.ModelFallback(provider, model, failure.error))

    async def _repair(self, verdict: Verdict, last: Recorded) -> Finish | None:
        inputs, model = self._after_overflow(verdict, last), self.models.current
        if finish := ABORTED if self.abort.cancelled else self.over_budget():
            return await self._give_up(inputs, finish)
        plan = plan_repair(inputs)
        if verdict is not EARLY_LENGTH and (isinstance(plan, NeverFits) or (plan is None and inputs.is_bare)):
            return Finish("failed", await self.compacting.refuse(refuse_prompt(inputs), inputs.estimator))
        if plan is None or isinstance(plan, NeverFits):
            return await self._give_up(
                inputs, _unrepaired(last, advice.unrepaired(last.reply, "Nothing is left to compact."))
            )
        await self._omit(last, "it overflowed")
        problem = None if self.abort.cancelled else await self._compact(inputs, plan)
        if self.abort.cancelled:
            return ABORTED
        if self.models.current is not model:
            return None
        self._dealt_with = self.history.weight
        return (
            Finish("failed", problem.failure if isinstance(problem, NeverFits) else problem)
            if problem
            else None
        )

    async def _stop(self, failure: Failure, last: Recorded) -> Finish:
        if last.verdict is None or last.verdict.kind != "overflow":
            return Finish("failed", failure)
        if not self.rules.may_compact:
            return _unrepaired(last, failure)
        inputs = self._after_overflow(last.verdict, last)
        if self.abort.cancelled:
            return await self._give_up(inputs, ABORTED)
        if last.verdict is not EARLY_LENGTH and inputs.is_bare:
            return Finish("failed", await self.compacting.refuse(refuse_prompt(inputs), inputs.estimator))
        result = CompactionResult("failed", inputs.size, inputs.size, error=advice.OVERFLOWED_AGAIN)
        self.announcer.emit(events.CompactionEnd("overflow", result))
        self._dealt_with = math.inf
        return await self._give_up(inputs, _unrepaired(last, failure))

    async def _give_up(self, inputs: RepairInput, finish: Finish) -> Finish:
        """An overflow that is not repaired still teaches the window, so the next prompt does better."""
        await self.models.learn_window(inputs.estimator, rejected=inputs.size)
        return finish

    async def _compact(self, inputs: RepairInput, plan: Plan | TryPromptAlone) -> Failure | NeverFits | None:
        done = await self.compacting.compact(inputs, plan, self.abort, self.spending, self.shape)
        if done.unavailable and self.models.has_other(self._failed):
            await self._fall_back(done.unavailable)
        return done.problem

    async def _omit(self, last: Recorded, reason: str) -> None:
        if self.abort.cancelled:
            return
        self.attempts.note("omitted", entry=last.entry_id)
        was_cut = not last.reply.failed  # and so had entered the context
        await self.history.omit([last.entry_id], in_context=was_cut)
        self.announcer.emit(events.ContextEdited(last.entry_id, True, reason))
        if was_cut:
            self.announcer.emit(events.MessageWithdrawn(last.reply))

    def _inputs(self, reason: CompactionReason) -> RepairInput:
        return self.compacting.inputs(reason, self.unanswered.pending, self.unanswered.seen)

    def _after_overflow(self, verdict: Verdict, last: Recorded) -> RepairInput:
        return self._inputs("overflow").after_overflow(
            last.entry_id, last.reply, verdict, last.request.max_tokens
        )


def _unrepaired(last: Recorded, failure: Failure) -> Finish:
    return TRUNCATED if last.reply.stop_reason == "length" else Finish("failed", failure)
