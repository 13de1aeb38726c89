"""The session's side of a compaction: notice that one is due, order it, and record it."""

import asyncio
from collections.abc import Sequence
from contextvars import copy_context

from msgspec import Struct, field
from msgspec.structs import replace

from actors.channels import CancelToken, Outbox
from actors.domain import events
from actors.domain.compaction import masking, shares
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.planning import plan_saving
from actors.domain.compaction.plans import NeverFits, Plan, Repaired, TryPromptAlone
from actors.domain.compaction.sizing import SizeEstimator
from actors.domain.conversation.context import Item
from actors.domain.errors import HandlerError
from actors.domain.policies import Compaction
from actors.domain.results import CompactionReason, CompactionResult, Failure
from actors.domain.shape import Shape
from actors.domain.spending import Spending
from actors.protocol import Cancelled, CompactionDone, CompactionOrder
from actors.session.attempts import Attempts
from actors.session.history import History
from actors.session.mailbox import Announcer, Mailbox
from actors.session.models import Models

CANCELLED = Failure("The compaction was cancelled, and the context does not fit.", "Let a compaction run.")
# Looking for old tool traffic reads the whole context, so it waits until that has grown by this share of a step.
LOOK_AGAIN_SHARE = 1 / 6


class Compacted(Struct, frozen=True):
    result: CompactionResult
    problem: Failure | NeverFits | None
    # Why the model that answers could not write the summary, when another could be asked.
    unavailable: Failure | None


class Compacting(Struct):
    policy: Compaction
    compactor: Outbox[CompactionOrder]
    attempts: Attempts
    history: History
    models: Models
    mailbox: Mailbox
    announcer: Announcer
    # The weight at which old tool traffic was last looked for, at each share of a step.
    _looked_at: dict[float, int] = field(default_factory=dict)
    _last_request: float | None = None

    def is_short_of_room(self) -> bool:
        history, estimator = self.history, self.models.current.estimator
        size, preamble = estimator.size(history.weight), history.preamble_weight * estimator.density
        return self.policy.enabled and size > shares.threshold(estimator.window, preamble, self.policy)

    def saving(self, starts_prompt: bool) -> tuple[RepairInput, Plan] | None:
        """Masks that are worth making before the request that is about to be sent."""
        policy, weight = self.policy, self.history.weight
        if weight < masking.MASK_AGE or not (
            policy.enabled and policy.save_early and self.history.context.call_ids
        ):
            return None
        last, now = self._last_request, asyncio.get_running_loop().time()
        self._last_request = now
        is_cold = last is not None and now - last > masking.CACHE_SECONDS
        share = masking.CACHE_EXPIRED if is_cold else masking.BETWEEN_PROMPTS if starts_prompt else 1
        step = masking.step_for(weight, self.models.current.estimator.window) * share
        if (
            weight < masking.MASK_AGE + step
            or abs(weight - self._looked_at.get(share, 0)) < step * LOOK_AGAIN_SHARE
        ):
            return None
        self._looked_at[share] = weight
        inputs = self.inputs("saving")
        return (inputs, plan) if (plan := plan_saving(inputs, share)) else None

    def inputs(
        self, reason: CompactionReason, pending: Sequence[Item] = (), seen: Sequence[Item] = ()
    ) -> RepairInput:
        history, state = self.history, self.models.current
        return RepairInput(
            reason,
            history.context.items(),
            history.preamble_weight,
            state.estimator,
            state.max_tokens,
            self.policy,
            tuple(pending),
            tuple(seen),
            recall=history.has_recall,
            shape=state.shape,
        )

    async def refuse(self, refusal: NeverFits, learned: SizeEstimator) -> Failure:
        """Omit a prompt that can never fit, unless a model that is only cooling down has more room for it."""
        roomier = self.models.end_cool_down_of_roomier(learned.ceiling)
        await self.history.omit(omitted := () if roomier else refusal.omit)
        for entry_id in omitted:
            self.announcer.emit(events.ContextEdited(entry_id, True, "it can never fit"))
        # A stated limit is worth keeping. A guess from the size of one paste is not.
        if learned.ceiling < (known := self.models.current.estimator).ceiling:
            await self.models.learn_window(
                replace(known, window=min(known.window, learned.ceiling), ceiling=learned.ceiling)
            )
        self.models.after_removal()
        if roomier:
            return replace(refusal.failure, advice=f"Call resume() to ask {roomier}, whose window is larger.")
        return refusal.failure

    async def compact(
        self,
        inputs: RepairInput,
        plan: Plan | TryPromptAlone | NeverFits,
        abort: CancelToken,
        spending: Spending,
        shape: Shape,
        instructions: str = "",
    ) -> Compacted:
        emit, before, current = self.announcer.emit, inputs.size, self.models.current
        emit(events.CompactionStart(inputs.reason, before))
        reader = replace(current.as_writer(), shape=shape)
        writers = tuple(reader if writer.key == reader.key else writer for writer in self.models.writers())
        instructions = "\n".join(filter(None, (self.policy.instructions, instructions)))
        self.compactor.send(
            CompactionOrder(
                self.attempts.request_id,
                inputs,
                plan,
                self.attempts.request(shape),
                reader,
                writers,
                instructions,
                abort,
                replace(spending),
                copy_context(),
            )
        )
        while not isinstance(done := await anext(self.mailbox.inbox), CompactionDone):
            if isinstance(done, events.RetryStart | events.RequestReshaped):
                emit(done)
            else:
                self.mailbox.file(done)
        spending.usage, spending.tokens = done.spending.usage, done.spending.tokens
        await self._learn(done, inputs)
        result, problem = await self._conclude(done, inputs, abort)
        emit(events.CompactionEnd(inputs.reason, result))
        return Compacted(result, problem, done.unavailable.get(current.key))

    async def _learn(self, done: CompactionDone, inputs: RepairInput) -> None:
        for writer in done.writers:
            if writer.changes:
                await self.models.learn_shape(writer.key, writer.shape, writer.changes)
            if writer.key != self.models.current.key:
                await self.models.learn_window(writer.estimator, writer.key)
        for key in done.unavailable:
            self.models.cool_down(key)
        if not isinstance(done.result, NeverFits):
            await self.models.learn_window(done.estimator, rejected=inputs.size if inputs.rejection else None)

    async def _conclude(
        self, done: CompactionDone, inputs: RepairInput, abort: CancelToken
    ) -> tuple[CompactionResult, Failure | NeverFits | None]:
        before, outcome = inputs.size, done.result
        match outcome:
            case Repaired():
                return await self._record(outcome, inputs), None
            case NeverFits():
                failure = await self.refuse(outcome, done.estimator)
                refusal = replace(outcome, failure=failure)
                return CompactionResult("failed", before, before, error=failure.error), refusal
            case Failure():
                return CompactionResult("failed", before, before, error=outcome.error), outcome
            case HandlerError():
                self.announcer.fail(outcome)
                return CompactionResult("failed", before, before, error=str(outcome)), CANCELLED
            case Cancelled():
                return CompactionResult(
                    "aborted" if abort.cancelled else "cancelled", before, before
                ), CANCELLED

    async def _record(self, repair: Repaired, inputs: RepairInput) -> CompactionResult:
        before = inputs.size
        if repair.summary and inputs.reason == "threshold":
            await self.models.after_threshold_compaction()
        await self.history.compact(repair, inputs.reason, before)
        self.models.after_rewrite(repair.tokens_after + self.history.preamble_weight - inputs.preamble_weight)
        for edit in repair.plan.edits:
            self.announcer.emit(events.ContextEdited(edit.target_id, edit.content is None, edit.reason))
        for entry_id in repair.plan.omitted:
            self.announcer.emit(events.ContextEdited(entry_id, True, "it is in the summary"))
        return CompactionResult(
            "compacted", before, repair.tokens_after, repair.summary.notes if repair.summary else None
        )
