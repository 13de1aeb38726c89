"""The compactor actor: runs a repair for the session, with its hook, its abort and its budget."""

import asyncio
from inspect import isawaitable

from attrs import define, field
from msgspec.structs import replace

from actors.channels import Inbox, Outbox, is_callees_fault
from actors.client import Client, stray
from actors.domain.compaction import summaries
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.plans import NeverFits, Plan, Repaired
from actors.domain.conversation.cleaning import is_blank, well_formed
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.errors import HandlerError, name_of
from actors.domain.events import RequestReshaped, RetryStart
from actors.domain.hooks import BeforeCompactEvent, BeforeCompactHook, BeforeCompactResult
from actors.domain.policies import Retry
from actors.domain.recovery.machine import Attempt, Recovery, Wait
from actors.domain.recovery.reshaping import Reshape
from actors.domain.recovery.verdicts import judge_error, provider_words
from actors.domain.requests import Request, RequestId
from actors.domain.results import Failure
from actors.protocol import (
    Cancelled,
    CompactionDone,
    CompactionOrder,
    CompactorInput,
    Endpoint,
    RequestObserver,
    SessionInput,
)
from actors.repair import Repair, Writer
from actors.tracing import Trace
from actors.variables import within

_RAISE_BUDGET = (
    "It ran out during a summary, which starts again at resume(). If that recurs, raise the budget."
)


class _Halt(Exception):
    """Ends a repair from any depth."""

    def __init__(self, result: Failure | Cancelled | HandlerError) -> None:
        self.result = result


@define(kw_only=True)
class Compactor:
    inbox: Inbox[CompactorInput]
    session: Outbox[SessionInput]
    # By each writer's key.
    endpoints: list[Endpoint]
    hook: BeforeCompactHook | None
    retry: Retry
    observer: RequestObserver | None
    trace: Trace | None
    _client: Client = field(init=False)
    _order: CompactionOrder = field(init=False)
    _requests: int = field(init=False, default=0)
    # The exception behind the last attempt, if it failed.
    _cause: BaseException | None = field(init=False, default=None)

    async def run(self) -> None:
        self._client = Client(self.inbox, self.retry.stall_timeout, self.observer)
        try:
            async for order in self.inbox:
                if not isinstance(order, CompactionOrder):
                    raise stray(self.endpoints[-1].name, order)
                self.session.send(await within(order.variables, self._carry_out(order)))
                del order, self._order  # they hold the history that has just been given up
        finally:
            self._client.close()

    async def _carry_out(self, order: CompactionOrder) -> CompactionDone:
        self._order, self._cause = order, None
        repair = Repair(
            self,
            self.retry,
            order.inputs,
            order.conversation,
            order.reader,
            order.writers,
            order.instructions,
        )
        result: Repaired | NeverFits | Failure | Cancelled | HandlerError
        try:
            result = await repair.run(order.plan)
        except _Halt as halt:
            result = halt.result
        if isinstance(result, Failure):
            result = replace(result, cause=self._cause)
        learned = repair.inputs.estimator, tuple(repair.writers.values()), repair.unavailable
        return CompactionDone(order.request_id, result, *learned, order.spending)

    async def send(self, writer: Writer, request: Request, tokens: int) -> AssistantMessage:
        order = self._order
        self._check_budget(0)
        self._requests += 1
        request_id = RequestId("summary", order.request_id.run, self._requests)
        end = await self._client.ask(self.endpoints[writer.key], request_id, request, order.abort)
        reply, self._cause = end.message, end.cause
        order.spending.add(reply, tokens)
        if end.mistake or reply.stop_reason == "aborted":
            raise _Halt(end.mistake or Cancelled())
        if self.trace and reply.failed:
            self.trace.verdict(request_id, reply, judge_error(reply))
        return reply

    async def before_repeat(self, attempt: Attempt, state: Recovery, action: Wait | Reshape) -> None:
        if isinstance(action, Reshape):
            self.session.send(RequestReshaped(action.change, provider_words(attempt.reply)))
        else:
            self._check_budget(action.seconds)
            self.session.send(RetryStart("summary_retry_start", state.retries, action.seconds, action.error))
            await self._order.abort.sleep(action.seconds)

    def _check_budget(self, wait: float) -> None:
        if refusal := self._order.spending.refusal(asyncio.get_running_loop().time() + wait):
            raise _Halt(replace(refusal, advice=_RAISE_BUDGET))

    async def review(self, plan: Plan, inputs: RepairInput) -> str:
        abort = self._order.abort
        if self.trace:
            counts = {
                "summarised": len(plan.replaced),
                "edited": len(plan.edits),
                "pinned": len(plan.carried.unanswered),
            }
            self.trace("planned", self._order.request_id, None, window=inputs.estimator.window, **counts)
        choice = BeforeCompactResult()
        if self.hook and not abort.cancelled:
            replaced = tuple(item.message for item in plan.replaced)
            with abort.scope():
                choice = await _consult(self.hook, BeforeCompactEvent(inputs.reason, replaced, inputs.size))
        if choice.cancel or abort.cancelled:
            raise _Halt(Cancelled())
        if choice.summary is not None and plan.replaced and is_blank(choice.summary):
            raise _Halt(Failure("The hook's summary was blank.", summaries.ADVICE))
        return well_formed(choice.summary or "")


async def _consult(hook: BeforeCompactHook, event: BeforeCompactEvent) -> BeforeCompactResult:
    blamed = f"The before_compact hook {name_of(hook)}"
    fix = "Return BeforeCompactResult(cancel=True), BeforeCompactResult(summary=...) or None."
    try:
        result: object = hook(event)
        result = await result if isawaitable(result) else result
    except BaseException as error:
        if not is_callees_fault(error):
            raise
        mistake = HandlerError(f"{blamed} raised {type(error).__name__}: {error}. {fix}")
        mistake.__cause__ = error
        raise _Halt(mistake) from error
    if result is None:
        return BeforeCompactResult()
    if not (isinstance(result, BeforeCompactResult) and isinstance(result.summary, str | None)):
        raise _Halt(HandlerError(f"{blamed} returned {result!r:.80}. {fix}"))
    return result
