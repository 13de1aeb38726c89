"""OpenTelemetry spans, after the GenAI semantic conventions. Imported only for a session that has a tracer.

    invoke_agent            one prompt, under the caller's span
      chat MODEL            one attempt, with the provider's own spans under it
      execute_tool NAME     one call, with the tool's own spans under it
      compact               one compaction, with its summary requests under it

Errors count as message text, as they may quote the request. So no exception or status description is
exported unless text was asked for.
"""

import time
from asyncio import CancelledError
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from attrs import evolve

from actors.domain import events
from actors.domain.conversation.messages import AssistantMessage, Content
from actors.domain.recovery.verdicts import judge_error
from actors.domain.requests import Request
from actors.domain.results import CompactionResult, PromptResult
from actors.protocol import Tool, current_call
from agentloop.extras import needs_extra
from agentloop.telemetry import attributes

with needs_extra("otel"):
    from opentelemetry import context, trace
    from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode, Tracer


class Telemetry:
    def __init__(
        self, tracer: Tracer, *, session_id: str, provider: str, model: str, with_text: bool
    ) -> None:
        if not hasattr(tracer, "start_span"):
            raise TypeError("tracer= takes a tracer, such as opentelemetry.trace.get_tracer(__name__)")
        self._tracer = tracer
        self._common = {"gen_ai.conversation.id": session_id}
        self._model = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
        self._with_text = with_text
        self._texts = attributes.RequestTexts()
        self._tool_names: set[str] = set()
        # The open spans. Events open and end them, so parents are given by hand.
        self._root: Span | None = None
        self._compaction: Span | None = None
        self._chat: Span | None = None
        self._calls: dict[str, Span] = {}
        self._awaiting_first_chunk_since: float | None = None
        # Operations whose caller was cancelled. Their last events may come once the next has begun.
        self._abandoned = 0

    @contextmanager
    def prompt(self, text: str | None) -> Iterator[None]:
        """`text` is None for a resumed prompt."""
        given = {"gen_ai.operation.name": "invoke_agent", **self._model, "agentloop.resumed": text is None}
        if self._with_text and text is not None:
            given["gen_ai.input.messages"] = attributes.input_messages(text)
        with self._operation("invoke_agent", given):
            yield

    @contextmanager
    def compaction(self) -> Iterator[None]:
        with self._operation("compact", {}) as is_root:
            if is_root:
                self._compaction = self._root
            yield

    @contextmanager
    def _operation(self, name: str, given: Mapping[str, Any]) -> Iterator[bool]:
        span = self._tracer.start_span(name, attributes={**self._common, **given})
        # The session refuses a second operation, which must not take the spans of the first.
        if is_root := self._root is None:
            self._root = span
        try:
            with _current(span):
                yield is_root
        except BaseException as error:
            self._fail(span, type(error).__name__, str(error))
            self._abandoned += isinstance(error, CancelledError)
            raise
        finally:
            if is_root:
                self._end_unfinished()
            span.end()

    def _end_unfinished(self) -> None:
        for span in (self._chat, *self._calls.values(), self._compaction):
            if span is not None and span is not self._root:
                self._fail(span, "aborted")
                span.end()
        self._root = self._compaction = self._chat = self._awaiting_first_chunk_since = None
        self._calls.clear()

    def _innermost(self) -> Span:
        return self._compaction or self._root or INVALID_SPAN

    def _start(self, name: str, given: Mapping[str, Any], kind: SpanKind = SpanKind.INTERNAL) -> Span:
        if self._root is None:  # the caller has left, and nothing would end this span
            return INVALID_SPAN
        parent = trace.set_span_in_context(self._innermost())
        return self._tracer.start_span(name, parent, kind, {**self._common, **given})

    def _fail(self, span: Span, kind: str, text: str | None = None) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, text if self._with_text else None)

    def _note(self, name: str, error: str, given: dict[str, Any]) -> None:
        self._innermost().add_event(name, given | {"agentloop.error": error} if self._with_text else given)

    def request_started(self, provider: str, request: Request) -> None:
        self._abandoned = 0  # an aborted operation starts nothing
        given = attributes.of_request(provider, request)
        self._chat = span = self._start(f"chat {request.model}", given, SpanKind.CLIENT)
        # So that the provider's own spans nest. These variables end with the request, so nothing is detached.
        context.attach(trace.set_span_in_context(span))
        self._awaiting_first_chunk_since = time.monotonic()
        if self._with_text and span.is_recording():
            span.set_attributes(self._texts.of(request))

    def request_ended(self, reply: AssistantMessage) -> None:
        span, self._chat, self._awaiting_first_chunk_since = self._chat, None, None
        if span is None:
            return
        span.set_attributes(attributes.of_reply(reply))
        if self._with_text and span.is_recording():
            span.set_attribute("gen_ai.output.messages", attributes.output_messages(reply))
        if reply.stop_reason == "aborted":
            self._fail(span, "aborted")
        elif reply.stop_reason == "error":
            kind = judge_error(reply).kind
            span.set_attribute("agentloop.verdict", kind)
            self._fail(span, str(reply.error_status or kind), reply.error_message)
        span.end()

    def wrap(self, tool: Tool) -> Tool:
        """The call's span ends with its event, which knows of a timeout or an abort."""
        self._tool_names.add(name := tool.spec.name)

        async def run(arguments: Mapping[str, Any]) -> Content:
            self._abandoned, call_id = 0, current_call.get().call_id
            self._calls[call_id] = span = self._start_call(name, call_id)
            with _current(span):
                return await tool.run(arguments)

        return evolve(tool, run=run)

    def _start_call(self, name: str, call_id: str) -> Span:
        return self._start(f"execute_tool {name}", attributes.of_call(name, call_id))

    def _end_call(self, event: events.ToolExecutionEnd) -> None:
        call, result = event.call, event.result
        ran = call.id in self._calls
        # A name that is no tool's was written by the model.
        name = call.name if call.name in self._tool_names or not result.is_error else "unknown"
        span = self._calls.pop(call.id) if ran else self._start_call(name, call.id)
        if self._with_text and span.is_recording():
            span.set_attributes(attributes.text_of_call(call, result))
        if event.exception is not None:
            self._fail(span, type(event.exception).__name__, result.text)
        elif result.is_error:
            self._fail(span, "aborted" if ran else "not_run", result.text)
        span.end()

    def _end_compaction(self, reason: str, result: CompactionResult) -> None:
        span, self._compaction = self._compaction, None
        span = span or self._start("compact", {})  # a second overflow has only the end
        span.set_attributes(attributes.of_compaction(reason, result))
        if result.outcome in ("failed", "aborted"):
            self._fail(span, result.outcome, result.error)
        if span is not self._root:
            span.end()

    def _settle(self, result: PromptResult) -> None:
        span = self._root or INVALID_SPAN
        span.set_attributes({"agentloop.outcome": result.outcome, **attributes.of_usage(result.usage)})
        if result.outcome in ("failed", "aborted"):
            self._fail(span, result.outcome, result.error)
        elif self._with_text and result.message:
            span.set_attribute("gen_ai.output.messages", attributes.output_messages(result.message))

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.AgentSettled() | events.CompactionEnd(reason="manual") if self._abandoned:
                self._abandoned -= 1
            case _ if self._abandoned:
                pass
            case events.MessageUpdate():
                if self._chat and (since := self._awaiting_first_chunk_since) is not None:
                    self._chat.set_attribute("gen_ai.response.time_to_first_chunk", time.monotonic() - since)
                    self._awaiting_first_chunk_since = None
            case events.ToolExecutionEnd():
                self._end_call(event)
            case events.RetryStart():
                given = {"agentloop.retry.attempt": event.attempt, "agentloop.retry.delay": event.delay}
                self._note("agentloop.retry", event.error, given)
            case events.RequestReshaped():
                self._note("agentloop.reshape", event.error, {"agentloop.reshape.change": event.change})
            case events.ModelFallback():
                successor = {"gen_ai.provider.name": event.provider, "gen_ai.request.model": event.model}
                self._note("agentloop.fallback", event.error, successor)
            case events.CompactionStart():
                self._compaction = self._compaction or self._start("compact", {})
            case events.CompactionEnd():
                self._end_compaction(event.reason, event.result)
            case events.AgentSettled():
                self._settle(event.result)


def _current(span: Span) -> Any:
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)
