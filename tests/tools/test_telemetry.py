import json

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode
from support import BUSY, DONE, MODEL, OVERFLOW, listening, scripted_session

import agentloop

pytestmark = pytest.mark.anyio

CONVENTIONS = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


class Traces(SimpleSpanProcessor):
    def __init__(self):
        super().__init__(InMemorySpanExporter())
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(self)
        self.tracer = provider.get_tracer("test")
        self.spans = []

    def on_start(self, span, parent_context=None):
        self.spans.append(span)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def outline(self):
        """Each span in the order of starting, indented under its parent, with its error."""
        depths = {}
        for span in self.spans:
            depth = depths[span.context.span_id] = depths[span.parent.span_id] + 1 if span.parent else 0
            error = span.attributes.get("error.type")
            assert (span.status.status_code is StatusCode.ERROR) == bool(error)
            yield " " * depth + span.name + (f" !{error}" if error else "")

    def text(self):
        return "".join(span.to_json() for span in self.span_exporter.get_finished_spans())


@pytest.fixture
def traces():
    yield (traces := Traces())
    assert len(traces.span_exporter.get_finished_spans()) == len(traces.spans)
    keys = {key for span in traces.spans for key in span.attributes}
    assert {key for key in keys if not key.startswith("agentloop.")} <= {*CONVENTIONS, "error.type"}


def calling(*names, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments} for name in names]}


async def hang():
    await anyio.sleep(1000)


async def test_a_prompt_is_a_tree_under_the_callers_span(traces):
    def look():
        traces.tracer.start_span("query").end()

    replies = [{**BUSY, "status": 529}, calling("look", "hang", "invented"), OVERFLOW, DONE]
    tools = [look, agentloop.tool(hang, timeout=1)]
    async with scripted_session(
        [{"text": "word " * 500}, *replies], tools=tools, tracer=traces.tracer
    ) as session:
        await session.prompt("Earlier.")
        with traces.tracer.start_as_current_span("handler"):
            assert (await session.prompt("Go.")).outcome == "answered"
    assert list(traces.outline())[2:] == [
        "handler",
        " invoke_agent",
        "  chat m !529",
        "  chat m",
        "  execute_tool look",
        "   query",
        "  execute_tool hang !TimeoutError",
        "  execute_tool unknown !not_run",
        "  chat m !overflow",
        "  compact",
        "   chat m",
        "  chat m",
    ]
    [event] = traces.named("invoke_agent")[1].events
    assert (event.name, event.attributes["agentloop.retry.attempt"]) == ("agentloop.retry", 1)
    assert traces.named("compact")[0].attributes["agentloop.compaction.reason"] == "overflow"


async def test_usage_counts_cached_tokens_as_input(traces):
    async def respond(request, reply):
        await reply.text("OK")
        await reply.usage(input=1, output=2, cache_read=30, cache_write=4)

    async with agentloop.open_session(listening(respond)[0], model=MODEL, tracer=traces.tracer) as session:
        await session.prompt("Go.")
    for span in traces.spans:
        used = {
            key.removeprefix("gen_ai.usage."): it for key, it in span.attributes.items() if "usage" in key
        }
        assert used == {
            "input_tokens": 35,
            "output_tokens": 2,
            "cache_read.input_tokens": 30,
            "cache_creation.input_tokens": 4,
        }
    chat = traces.spans[1]
    assert (chat.kind, chat.attributes["gen_ai.provider.name"]) == (SpanKind.CLIENT, "acme")
    assert "gen_ai.response.time_to_first_chunk" in chat.attributes


@pytest.mark.parametrize("trace_text", [False, True])
async def test_a_fallback_and_a_reshape_show_and_text_only_when_asked_for(traces, trace_text):
    async def no_credit(request, reply):
        raise agentloop.ProviderError("invalid api key, secret-error", status=401)

    async def picky(request, reply):
        if request.system:
            raise agentloop.ProviderError("System role not supported, secret-refusal", status=400)
        if request.messages[-1].role == "user":
            await reply.tool_call("look", {"what": "secret-argument"})
            return await reply.tool_call("secret-name", {})
        return await reply.text("secret-answer")

    def look(what):
        raise agentloop.ToolError("secret-result")

    async with agentloop.open_session(
        listening(no_credit)[0],
        model=MODEL,
        system="secret-system",
        tools=[look],
        fallbacks=[(listening(picky, "other")[0], agentloop.Model("n"))],
        tracer=traces.tracer,
        trace_text=trace_text,
    ) as session:
        assert (await session.prompt("secret-question")).outcome == "answered"
    assert [event.name for event in traces.spans[0].events] == ["agentloop.fallback", "agentloop.reshape"]
    if not trace_text:
        assert "secret" not in traces.text()
        return
    kinds = ("error", "refusal", "argument", "answer", "result", "system", "question")
    assert [kind for kind in kinds if f"secret-{kind}" not in traces.text()] == []
    sent = json.loads(traces.named("chat m")[0].attributes["gen_ai.input.messages"])
    assert sent == [{"role": "user", "parts": [{"type": "text", "content": "secret-question"}]}]
    last = json.loads(traces.spans[-1].attributes["gen_ai.input.messages"])
    assert [message["role"] for message in last][-4:] == ["user", "assistant", "tool", "tool"]
    assert json.dumps(last).count("secret-question") == 1


async def test_an_exception_out_of_a_prompt_gives_only_its_type(traces):
    def handler(event):
        raise ValueError("secret")

    async with scripted_session(on_message_end=[handler], tracer=traces.tracer) as session:
        with pytest.raises(agentloop.HandlerError):
            await session.prompt("Go.")
    assert (next(traces.outline()), "secret" in traces.text()) == ("invoke_agent !HandlerError", False)


@pytest.mark.parametrize("reply", [{"hang": True}, calling("hang")])
@pytest.mark.parametrize("how", ["abort", "cancel"])
async def test_a_prompt_that_is_stopped_ends_its_spans_and_spoils_no_later_one(traces, reply, how):
    async with scripted_session([reply, DONE], tools=[hang], tracer=traces.tracer) as session:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.prompt, "Go.")
            await anyio.sleep(1)
            with pytest.raises(agentloop.SessionError):
                await session.prompt("Too soon.")
            assert traces.spans[-2].end_time is None
            session.abort() if how == "abort" else tasks.cancel_scope.cancel()
        assert all(span.end_time for span in traces.spans)
        assert "error.type" in traces.spans[-2].attributes
        await session.prompt("Again.")
    assert list(traces.outline())[-2:] == ["invoke_agent", " chat m"]
    assert traces.spans[-2].attributes["agentloop.outcome"] == "answered"


async def test_a_manual_compaction_is_one_span(traces):
    async with scripted_session([{"text": "word " * 500, "times": 2}], tracer=traces.tracer) as session:
        await session.prompt("One.")
        await session.prompt("Two.")
        assert (await session.compact()).outcome == "compacted"
    assert list(traces.outline())[4:] == ["compact", " chat m"]
    assert traces.spans[-1].attributes["agentloop.purpose"] == "summary"
