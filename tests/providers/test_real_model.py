"""The providers against a real llama-server."""

import anyio
import pytest
from real_model import TOWNS, diary, llama  # noqa: F401

import agentloop

pytestmark = pytest.mark.real_model


@pytest.mark.parametrize(
    "make", [agentloop.openai_provider, agentloop.anthropic_provider, agentloop.responses_provider]
)
def test_a_conversation_outgrows_the_window_and_goes_on(llama, make):  # noqa: F811
    events = []

    async def converse():
        provider = make(base_url=llama, params={"temperature": 0})
        async with agentloop.open_session(provider, model=agentloop.Model("smol", 128_000, 48)) as session:
            session.subscribe(events.append)
            return [await session.prompt(diary(town)) for town in TOWNS], session.window

    results, window = anyio.run(converse)
    assert [result.error for result in results] == [None] * len(TOWNS)
    assert all(result.text.strip() for result in results)
    assert window == 1024
    rejections = [event for event in events if event.type == "attempt_failed" and event.verdict.limit == 1024]
    assert len(rejections) == 1
    assert not [event for event in events if event.type.endswith("retry_start")]
    assert (
        sum(event.type == "compaction_end" and event.result.outcome == "compacted" for event in events) >= 2
    )
