"""Make one request, then judge and record its reply."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from actors.channels import CancelToken
from actors.client import Client
from actors.domain import events
from actors.domain.answers import Fit, Misfit, Output, judge_answer
from actors.domain.classify import Verdict
from actors.domain.conversation.calls import ALL_STARTED, CallStatus
from actors.domain.conversation.cleaning import with_unique_ids
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.errors import HandlerError
from actors.domain.recovery.evidence import examine
from actors.domain.recovery.reshaping import reshaped
from actors.domain.requests import Request, RequestId
from actors.domain.shape import ORIGINAL, Shape
from actors.domain.spending import Spending
from actors.session.history import History
from actors.session.mailbox import Announcer
from actors.session.models import Models
from actors.session.tools import ToolRunner
from actors.tracing import Trace


class Recorded(Struct, frozen=True):
    """An attempt that has ended."""

    request: Request
    reply: AssistantMessage
    verdict: Verdict | None
    entry_id: str
    calls: CallStatus
    cause: BaseException | None
    # Of an answer that must have a type. A misfit's complaint has been recorded with it.
    judged: Fit | Misfit | HandlerError | None
    complaint_id: str


class Attempts(Struct):
    client: Client
    history: History
    models: Models
    tools: ToolRunner
    announcer: Announcer
    trace: Trace | None
    runs: int = 0
    # Of the latest request, which is what any decision in a trace is about.
    request_id: RequestId = RequestId("reply", 0, 0)

    def note(self, event: str, text: str | None = None, **fields: object) -> None:
        if self.trace:
            self.trace(event, self.request_id, text, **fields)

    def close(self) -> None:
        self.client.close()

    def request(self, shape: Shape, output_schema: Mapping[str, Any] | None = None) -> Request:
        """What the model would be sent now."""
        history, state = self.history, self.models.current
        model, context, estimator = state.endpoint.model, history.context, state.estimator
        cap = estimator.output_cap(estimator.size(history.weight), state.max_tokens_in(shape))
        return Request(
            "reply",
            model.name,
            history.system,
            context.snapshot(),
            history.tools,
            cap,
            output_schema,
            shape,
            context.settled,
        )

    async def make(
        self, request: Request, abort: CancelToken, spending: Spending, output: Output | None
    ) -> Recorded:
        history, state, emit = self.history, self.models.current, self.announcer.emit
        endpoint, estimator, weight, shape = state.endpoint, state.estimator, history.weight, request.shape
        size = estimator.size(weight)
        request_id = self.request_id = RequestId("reply", self.runs, self.request_id.number + 1)
        if self.trace:
            self.trace("sized", request_id, tokens=size, window=estimator.window)
        emit(endpoint.message_start)
        end = await self.client.ask(
            endpoint, request_id, request if shape is ORIGINAL else reshaped(request), abort, emit
        )
        spending.add(end.message, size)
        max_tokens = state.max_tokens_in(shape)
        if shape is not state.shape:  # a plainer form may well be smaller
            estimator = estimator.anchored_at(size, weight)
        reply, verdict = examine(end.message, request, weight, estimator, max_tokens)
        calls, judged, complaint_id = ALL_STARTED, None, ""
        if tool_calls := reply.tool_calls:
            reply = with_unique_ids(reply, history.context.call_ids)
            if not reply.failed and reply.stop_reason != "length":
                calls = self.tools.first_status(tool_calls if reply is end.message else reply.tool_calls)
        elif output and reply.stop_reason in ("stop", "toolUse"):
            judged = judge_answer(output, reply.text)
        if type(judged) is Misfit:
            entry_id, complaint_id = await history.add_misfit(reply, size, estimator.window, judged.complaint)
        else:
            entry_id = await history.add_reply(reply, size, estimator.window, calls)
        if not reply.failed:
            self.models.after_reply(weight, reply.measured)
        if end.mistake:
            self.announcer.fail(end.mistake)
        emit(events.MessageEnd(reply, entry_id))
        if reply.content and reply.failed:
            emit(events.MessageWithdrawn(reply))
        if verdict:
            if self.trace:
                self.trace.verdict(request_id, reply, verdict)
            emit(events.AttemptFailed(reply, verdict))
        return Recorded(request, reply, verdict, entry_id, calls, end.cause, judged, complaint_id)
