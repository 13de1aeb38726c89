import anyio
import pytest
from support import BUSY, CALL, DONE, MODEL, OVERFLOW, listening, scripted_session

import agentloop
from agentloop import Budget, Usage

pytestmark = pytest.mark.anyio


def billed(reply, tokens):
    return {**reply, "usage": {"input": tokens, "output": 1}}


async def read():
    await anyio.sleep(10)
    return "word " * 200


async def test_usage_counts_failed_attempts_and_summaries():
    replies = [billed({"text": "word " * 300}, 10), billed({"text": ""}, 200), OVERFLOW, billed(DONE, 30)]
    async with scripted_session(replies, {"summaries": [billed({"text": "Notes."}, 4000)]}) as session:
        assert (await session.prompt("One")).usage == Usage(10, 1)
        assert (await session.prompt("Two")).usage == Usage(4230, 3)
        assert session.usage == Usage(4240, 4)


async def test_a_token_budget_ends_each_prompt_and_each_resume_afresh():
    async with scripted_session(
        [{**billed(CALL, 99), "times": 99}], tools=[read], budget=Budget(tokens=300)
    ) as session:
        results = [await session.prompt("Go."), await session.resume()]
    assert [(result.outcome, result.usage) for result in results] == [("failed", Usage(297, 3))] * 2
    assert "budget of 300 tokens" in results[0].error


async def test_tokens_that_are_not_reported_are_estimated():
    provider, requests = listening(lambda _, reply: reply.tool_call("read", {}))
    async with agentloop.open_session(
        provider, model=MODEL, tools=[read], budget=Budget(tokens=2000)
    ) as session:
        assert (await session.prompt("Go.")).outcome == "failed"
    assert len(requests) == 5


async def test_no_request_starts_after_the_time_is_spent():
    async with scripted_session([{**CALL, "times": 99}], tools=[read], budget=Budget(seconds=25)) as session:
        assert ((await session.prompt("Go.")).outcome, round(anyio.current_time())) == ("failed", 30)


async def test_a_wait_that_would_outlast_the_budget_is_not_begun():
    async with scripted_session([{**BUSY, "retry_after": 60}], budget=Budget(seconds=30)) as session:
        assert "30 seconds" in (await session.prompt("Go.")).error
    assert anyio.current_time() < 1


async def test_summaries_obey_the_budget():
    provider = agentloop.ScriptedProvider(replies=[{"text": "Noted.", "times": 12}, OVERFLOW, DONE])
    async with agentloop.open_session(
        provider, model=MODEL, summary_model=agentloop.Model("small", 1000), budget=Budget(tokens=1500)
    ) as session:
        for _ in range(13):
            result = await session.prompt("word " * 400)
    assert "budget" in result.error
    assert [seen.kind for seen in provider.requests[13:]] == ["summary"] * 3


@pytest.mark.parametrize("count", [10**400, -5])
async def test_an_absurd_count_is_ignored(count, tmp_path):
    async def respond(_, reply):
        await reply.text("OK")
        await reply.usage(count, 1)

    async with agentloop.open_session(listening(respond)[0], model=MODEL, record=tmp_path / "r") as session:
        assert (await session.prompt("Hi")).usage == Usage(0, 1)
    assert len(agentloop.read_record(tmp_path / "r").context()) == 2
