"""What an open session holds follows its context, whatever else its record has gathered."""

import gc
import os
import tracemalloc

import pytest
from support import texts

import agentloop
from actors.domain.conversation.entries import MessageEntry

pytestmark = pytest.mark.anyio


async def test_failed_attempts_and_a_refused_paste_are_not_held(tmp_path):
    @agentloop.provider("p")
    async def provider(request, reply):
        await reply.text(os.urandom(50_000).hex())
        raise agentloop.ProviderError("overloaded", status=529)

    path = tmp_path / "r.jsonl"
    async with agentloop.open_session(provider, model=agentloop.Model("m"), record=path) as session:
        await session.prompt("Warm up.")
        tracemalloc.start()
        for _ in range(10):
            await session.prompt("Go.")
        gc.collect()
        held_after_failures = tracemalloc.get_traced_memory()[0]
        await session.prompt("paste " * 1_000_000)
        await session.prompt("Go.")
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert max(held, held_after_failures) < 2_000_000 < path.stat().st_size / 4


async def test_folded_turns_are_not_held_and_the_context_is_the_records(tmp_path):
    turns = []

    async def read():
        return "row " * 1000

    @agentloop.provider("p")
    async def provider(request, reply):
        turns.append(None)
        await (reply.tool_call("read", {"note": "word " * 800}) if len(turns) < 300 else reply.text("Done."))

    def entries_alive():
        gc.collect()
        return sum(type(one) is MessageEntry for one in gc.get_objects())

    path, model, before = tmp_path / "r.jsonl", agentloop.Model("m", 1_000_000), entries_alive()
    async with agentloop.open_session(provider, model=model, tools=[read], record=path) as session:
        await session.prompt("Go.")
        context = session.record.context()
        assert entries_alive() - before < 2 * len(context) < 300
    assert texts(context) == texts(agentloop.read_record(path).context())
