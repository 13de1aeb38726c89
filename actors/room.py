"""The session's side of a compaction: notice that room is short, order the repair, and record it."""

from attrs import define, evolve

from actors.channels import CancelToken, Inbox, Outbox
from actors.domain.compaction import shares
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.planning import NeverFits
from actors.domain.conversation.context import Item
from actors.domain.errors import HandlerError
from actors.domain.events import CompactionEnd, CompactionStart, ContextEdited, RetryStart
from actors.domain.policies import Compaction
from actors.domain.requests import RequestId
from actors.domain.results import CompactionReason, CompactionResult, Failure
from actors.exchange import stray
from actors.journal import Journal
from actors.protocol import Cancelled, Compact, Compacted, Endpoint, Repaired, SessionInput
from actors.subscribers import Subscribers

CANCELLED = Failure("The compaction was cancelled, and the context does not fit.", "Let a compaction run.")


@define
class Room:
    journal: Journal
    policy: Compaction
    provider: Endpoint
    inbox: Inbox[SessionInput]
    compactor: Outbox[Compact]
    subscribers: Subscribers

    def is_short(self) -> bool:
        journal, gauge = self.journal, self.journal.gauge
        threshold = shares.threshold(gauge.window, journal.preamble_weight * gauge.density, self.policy)
        return self.policy.enabled and gauge.size(journal.weight) > threshold

    def situation(
        self, reason: CompactionReason, pending: list[Item] | None = None, answered: list[Item] | None = None
    ) -> RepairInput:
        journal, max_tokens = self.journal, self.provider.model.max_tokens
        state = journal.context.items(), journal.preamble_weight, journal.gauge
        return RepairInput(
            reason, *state, max_tokens, self.policy, tuple(pending or ()), tuple(answered or ())
        )

    def omit(self, entry_id: str, reason: str) -> None:
        self.journal.edit(entry_id, None)
        self.subscribers.emit(ContextEdited(entry_id, True, reason))

    def refuse(self, refusal: NeverFits, situation: RepairInput) -> Failure:
        for entry_id in refusal.omit:
            self.omit(entry_id, "it can never fit")
        journal, gauge = self.journal, self.journal.gauge
        journal.rebuild()
        # A stated limit is worth keeping. A guess from the size of one paste is not.
        if (ceiling := situation.gauge.ceiling) < gauge.ceiling:
            journal.learn(evolve(gauge, window=min(gauge.window, ceiling), ceiling=ceiling))
        if journal.weight < gauge.anchor_weight:
            journal.gauge = journal.gauge.anchored_at(0, 0)
        return refusal.failure

    async def compact(
        self, situation: RepairInput, request_id: RequestId, abort: CancelToken, instructions: str = ""
    ) -> tuple[CompactionResult, Failure | NeverFits | None]:
        emit, before = self.subscribers.emit, situation.size
        emit(CompactionStart(situation.reason, before))
        instructions = "\n".join(filter(None, (self.policy.instructions, instructions)))
        self.compactor.send(Compact(request_id, situation, instructions, abort))
        while isinstance(done := await anext(self.inbox), RetryStart):
            emit(done)
        if not isinstance(done, Compacted):
            raise stray(self.provider.name, done)
        problem: Failure | NeverFits | None = None
        if isinstance(done.result, NeverFits):
            problem = done.result
            failure = self.refuse(done.result, evolve(situation, gauge=done.gauge))
            result = CompactionResult("failed", before, before, error=failure.error)
        else:
            self.journal.learn(done.gauge)
            result, problem = self._conclude(done.result, before, abort)
        emit(CompactionEnd(situation.reason, result))
        return result, problem

    def _conclude(
        self, outcome: Repaired | Failure | Cancelled | HandlerError, before: int, abort: CancelToken
    ) -> tuple[CompactionResult, Failure | None]:
        match outcome:
            case Repaired():
                self._record(outcome, before)
                return CompactionResult("compacted", before, outcome.tokens_after, outcome.summary), None
            case Failure():
                return CompactionResult("failed", before, before, error=outcome.error), outcome
            case HandlerError():
                self.subscribers.fail(outcome)
                return CompactionResult("failed", before, before, error=str(outcome)), CANCELLED
            case Cancelled():
                return CompactionResult(
                    "aborted" if abort.cancelled else "cancelled", before, before
                ), CANCELLED

    def _record(self, repair: Repaired, before: int) -> None:
        journal, plan = self.journal, repair.plan
        try:
            for edit in plan.edits:
                journal.edit(edit.target_id, edit.content)
                self.subscribers.emit(ContextEdited(edit.target_id, False, edit.reason))
            if repair.summary is not None:
                journal.compact(repair.summary, plan.first_kept_id, before, repair.tokens_after, repair.usage)
            for entry_id in plan.omitted:  # only now, so that a crash cannot leave them out with no summary
                self.omit(entry_id, "it is in the summary")
        finally:  # the disk may have taken only some of them
            journal.rebuild()
        journal.gauge = journal.gauge.anchored_at(repair.tokens_after, journal.weight)
