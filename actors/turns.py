"""The steps of a turn: record a message, make one attempt, run its tools."""

from attrs import define, field, frozen

from actors.channels import CancelToken
from actors.domain import events
from actors.domain.classify import Verdict
from actors.domain.conversation.cleaning import with_unique_ids
from actors.domain.conversation.messages import AssistantMessage, Message, error_result
from actors.domain.recovery.decisions import judge
from actors.domain.requests import Request, RequestId, ToolSpec
from actors.exchange import Exchange
from actors.journal import Journal
from actors.protocol import Endpoint
from actors.subscribers import Subscribers
from actors.toolbox import NOT_STARTED, Toolbox
from actors.tracing import Trace


@frozen
class Attempt:
    reply: AssistantMessage
    entry_id: str
    verdict: Verdict | None
    # The output cap of its request.
    cap: int
    cause: BaseException | None


@define(kw_only=True)
class Turns:
    exchange: Exchange
    provider: Endpoint
    system: str
    tools: tuple[ToolSpec, ...]
    toolbox: Toolbox
    journal: Journal
    subscribers: Subscribers
    trace: Trace | None
    runs: int = field(init=False, default=0)
    # Of the latest request, which is what any decision in a trace is about.
    request_id: RequestId = field(init=False, default=RequestId("reply", 0, 0))

    def record(self, message: Message) -> str:
        entry_id = self.journal.add(message)
        self.subscribers.emit(events.MessageStart(message))
        self.subscribers.emit(events.MessageEnd(message, entry_id))
        return entry_id

    async def attempt(self, abort: CancelToken) -> Attempt:
        """Make one request, then record and judge its reply."""
        journal, model, emit = self.journal, self.provider.model, self.subscribers.emit
        weight = journal.weight
        size = journal.gauge.size(weight)
        cap = journal.gauge.output_cap(size, model.max_tokens)
        request = Request("reply", model.name, self.system, journal.context.snapshot(), self.tools, cap)
        request_id = self.request_id = RequestId("reply", self.runs, self.request_id.number + 1)
        if self.trace:
            self.trace("sized", request_id, tokens=size, window=journal.gauge.window)
        emit(events.MessageStart(AssistantMessage((), "stop", self.provider.name, model.name)))
        end = await self.exchange.ask(self.provider, request_id, request, abort, emit)
        reply = with_unique_ids(end.message, journal.context.call_ids)
        entry_id, verdict = journal.add(reply, size), judge(reply, model.max_tokens, cap)
        if not reply.failed:
            journal.gauge = journal.gauge.after_reply(weight, reply.usage)
        if end.mistake:
            self.subscribers.fail(end.mistake)
        emit(events.MessageEnd(reply, entry_id))
        if reply.failed and reply.content:
            emit(events.MessageWithdrawn(reply))
        if verdict:
            if self.trace:
                self.trace.verdict(request_id, reply, verdict)
            emit(events.AttemptFailed(reply, verdict))
        return Attempt(reply, entry_id, verdict, cap, end.cause)

    async def run_tools(self, reply: AssistantMessage, abort: CancelToken) -> None:
        for result in await self.toolbox.run(reply.tool_calls, abort, cut_off=reply.stop_reason == "length"):
            self.record(result)
            if self.trace:
                self.trace("tool", self.request_id, tool=result.tool_name, failed=result.is_error)

    def skip_tools(self) -> None:
        """The prompt is ending, but every call must have its result."""
        for call in list(self.journal.context.open_calls.values()):
            self.record(error_result(call, NOT_STARTED))
