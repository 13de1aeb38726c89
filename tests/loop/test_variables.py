"""Users' code that runs for a prompt sees that prompt's context variables."""

import asyncio
from contextvars import ContextVar

import pytest
from support import MODEL

import agentloop

pytestmark = pytest.mark.anyio
request_id = ContextVar("request_id", default="none")


async def test_providers_handlers_hooks_and_subscribers_see_the_callers_variables():
    seen = set()

    def noting(who):
        return lambda _: seen.add((who, request_id.get()))

    @agentloop.provider("p")
    async def provider(request, reply):
        await asyncio.sleep(1)
        noting(request.purpose)(None)
        await reply.text("word " * 500 if request.purpose == "reply" else "Notes.")

    options = {"on_message_end": [noting("handler")], "before_compact": noting("hook")}
    async with agentloop.open_session(provider, model=MODEL, **options) as session:
        session.subscribe(noting("subscriber"))
        for value in ("r1", "r2"):
            request_id.set(value)
            await session.prompt("Hi")
            await session.prompt("More")
            await session.compact()
            assert seen == {(who, value) for who in ("reply", "summary", "handler", "hook", "subscriber")}
            seen.clear()


async def test_a_providers_own_span_is_under_its_request():
    sdk = pytest.importorskip("opentelemetry.sdk.trace")
    tracer, spans = sdk.TracerProvider().get_tracer("test"), []

    @agentloop.provider("p")
    async def provider(request, reply):
        spans.append(sdk.trace_api.get_current_span())
        await reply.text("OK")

    async with agentloop.open_session(provider, model=MODEL, tracer=tracer) as session:
        await session.prompt("Hi")
        await session.prompt("More")
    assert [span.name for span in spans] == ["chat m", "chat m"]
    assert spans[0].parent != spans[1].parent
