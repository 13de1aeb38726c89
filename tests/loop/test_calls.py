"""How the calls of one reply are run, and what the model hears of them."""

import asyncio
import contextvars

import anyio
import pytest
from support import DONE, scripted_session, texts

import agentloop

pytestmark = pytest.mark.anyio


def calling(*names, times=1):
    return {"tool_calls": [{"name": name} for name in names], "times": times}


def results(session):
    return [message for message in session.record.context() if message.role == "toolResult"]


def timed(name, seconds, log, **options):
    async def run():
        log.append((name, anyio.current_time()))
        await anyio.sleep(seconds)
        return name

    return agentloop.tool(run, name=name, **options)


async def test_only_neighbours_that_are_concurrent_overlap():
    log = []
    tools = [timed(name, 1, log, concurrent=name in "bce") for name in "abcde"]
    async with scripted_session([calling(*"abcde"), DONE], tools=tools) as session:
        await session.prompt("Go.")
    assert [(name, round(at)) for name, at in log] == [("a", 0), ("b", 1), ("c", 1), ("d", 2), ("e", 3)]


async def test_a_result_is_stored_when_it_is_there_and_sent_in_the_order_of_the_calls():
    tools = [timed("slow", 5, [], concurrent=True), timed("quick", 1, [], concurrent=True)]
    async with scripted_session([calling("slow", "quick"), DONE], tools=tools) as session:
        prompt = asyncio.create_task(session.prompt("Go."))
        await anyio.sleep(2)
        assert session.record.entries[-1].message.text == "quick"
        await prompt
        assert texts(results(session)) == ["slow", "quick"]


class Odd(BaseException):
    pass


@pytest.mark.parametrize("error", [OSError, Odd, SystemExit, KeyboardInterrupt, asyncio.CancelledError])
async def test_of_an_exception_the_model_learns_only_the_type(error):
    async def fail():
        raise error("password=plum")

    ends = []
    async with scripted_session([calling("fail"), DONE], tools=[fail]) as session:
        session.subscribe(lambda event: event.type == "tool_execution_end" and ends.append(event.exception))
        assert (await session.prompt("Go.")).outcome == "answered"
        [result] = results(session)
    assert (result.is_error, result.text) == (True, f"The tool failed with {error.__name__}.")
    assert ends[0].args == ("password=plum",)


async def test_the_model_reads_a_tool_error_also_from_a_task_group():
    async def inner():
        raise agentloop.ToolError("No such order.")

    async def find():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(inner)

    async with scripted_session([calling("find"), DONE], tools=[find]) as session:
        await session.prompt("Go.")
        assert [(result.is_error, result.text) for result in results(session)] == [(True, "No such order.")]


async def test_a_late_call_is_cancelled_and_may_have_had_its_effect():
    async with scripted_session([calling("slow"), DONE], tools=[timed("slow", 60, [], timeout=2)]) as session:
        await session.prompt("Go.")
        [result] = results(session)
    assert (result.is_error, round(anyio.current_time())) == (True, 2)
    assert "may have had" in result.text


async def test_an_abort_leaves_later_calls_unstarted():
    log = []
    async with scripted_session(
        [calling("a", "b")], tools=[timed("a", 9, log), timed("b", 9, log)]
    ) as session:
        asyncio.get_running_loop().call_later(1, session.abort)
        assert (await session.prompt("Go.")).outcome == "aborted"
        assert [text[:7] for text in texts(results(session))] == ["Aborted", "Not run"]
    assert [name for name, _ in log] == ["a"]


async def test_a_call_has_the_variables_of_its_prompt_and_keeps_its_changes_to_itself():
    user, seen = contextvars.ContextVar("user"), []

    async def who():
        seen.append(user.get())
        user.set("changed")

    async with scripted_session([calling("who", "who"), {"text": "Done."}] * 2, tools=[who]) as session:
        for name in ("ann", "bob"):
            user.set(name)
            await session.prompt("Go.")
    assert (seen, user.get()) == (["ann", "ann", "bob", "bob"], "bob")


async def push():
    raise PermissionError


async def status():
    return "clean"


@pytest.mark.parametrize(
    ("cycle", "requests"),
    [([calling("push")], 20), ([calling("push"), calling("status")], 41), ([calling("nope")], 20)],
)
async def test_a_call_that_keeps_failing_ends_the_prompt(cycle, requests):
    provider = agentloop.ScriptedProvider(replies=cycle * 200)
    async with agentloop.open_session(provider, model=agentloop.Model("m"), tools=[push, status]) as session:
        result = await session.prompt("Go.")
    assert (result.outcome, len(provider.requests)) == ("failed", requests)
    assert "failed in the same way" in result.error
    assert result.advice


async def test_polling_and_failures_with_news_between_go_on():
    counter = iter(range(1000))

    async def progress():
        return next(counter)

    replies = [calling("status", times=50), *[calling("push"), calling("progress")] * 50, DONE]
    async with scripted_session(replies, tools=[push, status, progress]) as session:
        assert (await session.prompt("Go.")).outcome == "answered"


async def test_calls_that_are_cut_again_and_again_end_the_prompt():
    cut = {**calling("status", times=99), "stop_reason": "length", "usage": {"output": 4096}}
    async with scripted_session([cut], tools=[status]) as session:
        result = await session.prompt("Go.")
        assert (result.outcome, len(results(session))) == ("failed", 5)
    assert "max_tokens" in result.advice


async def test_events_go_on_after_a_wait_has_timed_out():
    async with scripted_session() as session:
        events = session.events()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(events), 1)
        await session.prompt("Hi")
    assert [event.type async for event in events][-1] == "agent_settled"


async def test_a_sync_tool_can_steer_from_its_thread():
    def nudge():
        session.steer("Be brief.")

    async with scripted_session([calling("nudge"), DONE], tools=[nudge]) as session:
        await session.prompt("Go.")
        assert texts(session.record.context())[-2:] == ["Be brief.", "Done."]


async def test_a_tool_error_that_cannot_be_printed_is_known_by_its_type():
    class Unprintable(agentloop.ToolError):
        def __str__(self):
            return self.missing

    async def send():
        raise Unprintable

    async with scripted_session([calling("send"), DONE], tools=[send]) as session:
        await session.prompt("Go.")
        assert texts(results(session)) == ["The tool failed with Unprintable."]


async def test_a_late_call_may_have_had_its_effect_whatever_its_library_raises():
    async def send():
        try:
            await anyio.sleep(9)
        except asyncio.CancelledError:
            raise ConnectionError from None

    async with scripted_session([calling("send"), DONE], tools=[agentloop.tool(send, timeout=1)]) as session:
        await session.prompt("Go.")
        assert "may have had" in results(session)[0].text
