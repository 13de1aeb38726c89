"""The compactor actor: carries out a plan, and plans again when a summary request shows a smaller window."""

from inspect import isawaitable

from attrs import define, evolve, field

from actors.channels import CancelToken, Inbox, Outbox
from actors.domain.classify import Verdict
from actors.domain.compaction import summaries
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.planning import NeverFits, Plan, TryPromptAlone, plan_repair, refuse_prompt
from actors.domain.compaction.sizing import SizeEstimator
from actors.domain.conversation.cleaning import EMPTY_REPLY, is_blank, well_formed
from actors.domain.conversation.messages import NO_USAGE, AssistantMessage, Usage
from actors.domain.errors import HandlerError, name_of
from actors.domain.events import RetryStart
from actors.domain.hooks import BeforeCompactEvent, BeforeCompactHook, BeforeCompactResult
from actors.domain.policies import Retry
from actors.domain.recovery.decisions import judge_error, provider_words, repeat_or_stop
from actors.domain.requests import Messages, Request, RequestId, ToolSpec
from actors.domain.results import Failure
from actors.exchange import Exchange, stray
from actors.protocol import Cancelled, Compact, Compacted, CompactorInput, Endpoint, Repaired, SessionInput
from actors.tracing import Trace

PROBE_TOKENS = 16


class _Stop(Exception):
    """Ends a compaction from any depth."""

    def __init__(self, result: Failure | Cancelled | HandlerError) -> None:
        self.result = result


@define
class _Job:
    """One compaction in progress."""

    order: Compact
    situation: RepairInput
    writer: summaries.Summariser
    usage: Usage = NO_USAGE

    @property
    def abort(self) -> CancelToken:
        return self.order.abort


@define(kw_only=True)
class Compactor:
    inbox: Inbox[CompactorInput]
    session: Outbox[SessionInput]
    provider: Endpoint
    summariser: Endpoint
    system: str
    tools: tuple[ToolSpec, ...]
    hook: BeforeCompactHook | None
    retry: Retry
    trace: Trace | None
    _exchange: Exchange = field(init=False)
    _requests: int = field(init=False, default=0)
    # Kept between compactions when the summariser is not the session's own model.
    _own_gauge: SizeEstimator | None = field(init=False, default=None)

    async def run(self) -> None:
        self._exchange = Exchange(self.inbox, self.retry.stall_timeout)
        try:
            async for order in self.inbox:
                if not isinstance(order, Compact):
                    raise stray(self.summariser.name, order)
                job = _Job(order, order.situation, self._writer_for(order))
                result: Repaired | NeverFits | Failure | Cancelled | HandlerError
                try:
                    result = await self._compact(job)
                except _Stop as stop:
                    result = stop.result
                self._keep_lessons(job)
                self.session.send(Compacted(order.request_id, result, job.situation.gauge))
        finally:
            self._exchange.close()

    def _writer_for(self, order: Compact) -> summaries.Summariser:
        situation, model = order.situation, self.summariser.model
        if self.summariser is not self.provider:
            gauge = self._own_gauge or SizeEstimator(model.context_window, model.context_window)
            return summaries.Summariser(model, gauge, order.instructions)
        filled = situation.rejection.filled if situation.rejection else None
        return summaries.Summariser(
            model, situation.gauge.unanchored(situation.weight), order.instructions, filled
        )

    def _keep_lessons(self, job: _Job) -> bool:
        """Returns whether the session's window has shrunk."""
        learned, gauge = job.writer.gauge, job.situation.gauge
        if self.summariser is not self.provider:
            self._own_gauge = learned
        elif learned.window < gauge.window:
            gauge = evolve(gauge, window=learned.window, ceiling=learned.ceiling, accepted=learned.accepted)
            job.situation = evolve(job.situation, gauge=gauge)
            return True
        return False

    async def _compact(self, job: _Job) -> Repaired | NeverFits:
        plan = await self._plan(job)
        if isinstance(plan, NeverFits):
            return plan
        notes = await self._ask_hook(job, plan)
        if not plan.replaced:
            return Repaired(plan, None, job.usage, round(plan.kept_tokens))
        summarised = len(plan.replaced) if notes else 0
        while summarised < len(plan.replaced):
            notes = await self._summarise(job, plan, summarised, notes)
            summarised = len(plan.replaced)
            if not self._keep_lessons(job):
                break
            # A window that turned out smaller needs a shorter tail, which must be read in its turn.
            revised = await self._plan(job)
            if isinstance(revised, NeverFits):
                return revised
            if len(revised.replaced) >= summarised:
                plan = revised
        tokens = summaries.size_after(job.situation, plan, notes, job.writer.gauge.density)
        if isinstance(tokens, Failure):
            raise _Stop(tokens)
        return Repaired(plan, summaries.with_pinned(notes, plan.pinned), job.usage, tokens)

    async def _plan(self, job: _Job) -> Plan | NeverFits:
        while isinstance(plan := plan_repair(job.situation), TryPromptAlone):
            if not await self._prompt_fits(job):
                return refuse_prompt(job.situation)
        plan = plan or Plan(kept_tokens=job.situation.size)
        if self.trace and isinstance(plan, Plan):
            counts = {"summarised": len(plan.replaced), "edited": len(plan.edits), "pinned": len(plan.pinned)}
            self.trace("planned", job.order.request_id, None, window=job.situation.gauge.window, **counts)
        return plan

    async def _prompt_fits(self, job: _Job) -> bool:
        situation = job.situation
        messages = Messages([item.message for item in situation.pending])
        request = Request(
            "summary", self.provider.model.name, self.system, messages, self.tools, PROBE_TOKENS
        )
        reply, verdict = await self._ask(job, self.provider, request, may_be_empty=True)
        job.situation = situation.after_probe(reply.usage, PROBE_TOKENS, verdict)
        return verdict is None

    async def _ask_hook(self, job: _Job, plan: Plan) -> str:
        """The hook's own summary, or an empty string to have one written."""
        result: object = None
        if self.hook and not job.abort.cancelled:
            blamed = f"The before_compact hook {name_of(self.hook)}"
            fix = "Return BeforeCompactResult(cancel=True), BeforeCompactResult(summary=...) or None."
            replaced = tuple(item.message for item in plan.replaced)
            with job.abort.scope():
                try:
                    result = self.hook(BeforeCompactEvent(job.situation.reason, replaced, job.situation.size))
                    result = await result if isawaitable(result) else result
                except Exception as error:
                    mistake = HandlerError(f"{blamed} raised {type(error).__name__}: {error}. {fix}")
                    mistake.__cause__ = error
                    raise _Stop(mistake) from error
            valid = isinstance(result, BeforeCompactResult) and isinstance(result.summary, str | None)
            if not (valid or result is None or job.abort.cancelled):
                raise _Stop(HandlerError(f"{blamed} returned {result!r:.80}. {fix}"))
        choice = result if isinstance(result, BeforeCompactResult) else BeforeCompactResult()
        if choice.cancel or job.abort.cancelled:
            raise _Stop(Cancelled())
        if choice.summary is not None and is_blank(choice.summary):
            raise _Stop(Failure("The hook's summary was blank.", summaries.ADVICE))
        return well_formed(choice.summary or "")

    async def _summarise(self, job: _Job, plan: Plan, first: int, notes: str) -> str:
        """Carry `notes` forward through what the plan replaces, from its `first` item."""
        transcript, start = summaries.transcript_of(plan.replaced[first:]), 0
        while start < len(transcript):
            piece = job.writer.next_piece(transcript, start, notes, plan.summary_tokens)
            reply, rejection = await self._ask(job, self.summariser, piece.request)
            if rejection:
                if (writer := job.writer.after_rejection(piece, rejection)) is None:
                    raise _Stop(
                        Failure(f"No summary request fits: {provider_words(reply)}", summaries.ADVICE)
                    )
                job.writer = writer
                continue
            job.writer, updated = job.writer.after_reply(piece, reply, job.situation.is_stuck)
            if isinstance(updated, Failure):
                raise _Stop(updated)
            if updated is not None:
                notes, start = updated, piece.end
        return notes

    async def _ask(
        self, job: _Job, provider: Endpoint, request: Request, may_be_empty: bool = False
    ) -> tuple[AssistantMessage, Verdict | None]:
        """Ask with the retries of any request. The verdict, if there is one, is an overflow."""
        retries = 0
        while True:
            self._requests += 1
            request_id = RequestId("summary", job.order.request_id.run, self._requests)
            end = await self._exchange.ask(provider, request_id, request, job.abort)
            reply = end.message
            job.usage += reply.usage
            if end.mistake or reply.stop_reason == "aborted":
                raise _Stop(end.mistake or Cancelled())
            if reply.stop_reason != "error" or (may_be_empty and reply.error_message == EMPTY_REPLY):
                return reply, None
            verdict = judge_error(reply)
            if self.trace:
                self.trace.verdict(request_id, reply, verdict)
            if verdict.kind == "overflow":
                return reply, verdict
            answer = repeat_or_stop(reply, verdict, retries, self.retry)
            if isinstance(answer, Failure):
                raise _Stop(Failure(f"The summary request failed: {answer.error}", answer.advice, end.cause))
            retries += 1
            self.session.send(RetryStart("summary_retry_start", retries, answer.delay, answer.error))
            await job.abort.sleep(answer.delay)
