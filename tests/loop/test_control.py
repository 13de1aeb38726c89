"""Steer, follow-up, abort, and a session's life."""

import asyncio

import anyio
import pytest
from support import BUSY, CALL, DONE, MODEL, OVERFLOW, after_history, listening, run, scripted_session, texts

import agentloop

pytestmark = pytest.mark.anyio
TWO_CALLS = {"tool_calls": [{"name": "read"}] * 2}


@pytest.mark.parametrize(
    ("replies", "during", "entries"),
    [
        (
            [TWO_CALLS],
            {"on": "tool_execution_start", "steer": "S"},
            "assistant:toolUse toolResult toolResult user",
        ),
        ([CALL], {"on": "turn_start", "follow_up": "S"}, "assistant:toolUse toolResult assistant:stop user"),
        ([BUSY], {"on": "auto_retry_start", "steer": "S"}, "assistant:error context_edit user"),
        (
            [OVERFLOW],
            {"on": "compaction_start", "steer": "S"},
            "assistant:error context_edit compaction user",
        ),
        ([], {"on": "agent_end", "follow_up": "S"}, "assistant:stop user"),
    ],
)
def test_a_queued_message_enters_once_at_its_place(replies, during, entries):
    assert after_history([*replies, DONE], during)[1] == f"user {entries} assistant:stop"


@pytest.mark.parametrize(
    ("replies", "on", "entries"),
    [
        ([{"text": "Ha", "hang": True}], "message_update", "assistant:aborted"),
        ([BUSY], "auto_retry_start", "assistant:error context_edit"),
        ([BUSY], "context_edited", "assistant:error context_edit"),
        ([OVERFLOW], "context_edited", "assistant:error context_edit"),
        ([OVERFLOW], "compaction_start", "assistant:error context_edit"),
        ([TWO_CALLS], "tool_execution_start", "assistant:toolUse toolResult toolResult"),
    ],
)
def test_nothing_starts_after_an_abort(replies, on, entries):
    report, recorded, _ = after_history([*replies, DONE], {"on": on, "abort": True})
    assert (report.outcomes[-1], recorded) == ("aborted", f"user {entries}")
    assert (len(report.requests), report.tool_runs, report.elapsed) == (3, 0, 0)


def test_messages_that_did_not_enter_are_handed_back_in_order():
    during = [{"on": "message_update", "steer": "one"}, {"on": "turn_end", "steer": "two"}]
    report = run([{"text": "Ha", "error": "401"}], [{"prompt": "Go", "during": during}])
    assert texts(report.results[0].undelivered) == ["one", "two"]


async def test_an_abort_stops_a_running_tool_and_the_next_prompt_works():
    async def read():
        await anyio.sleep(1000)

    async with scripted_session([CALL, DONE], tools=[read]) as session:
        asyncio.get_running_loop().call_later(5, session.abort)
        assert (await session.prompt("Go")).outcome == "aborted"
        assert anyio.current_time() < 6
        assert "Aborted while it ran" in session.record.context()[-1].text
        assert (await session.prompt("Again")).outcome == "answered"


async def test_an_abort_stops_a_summary_that_hangs():
    async with scripted_session(script={"summaries": [{"hang": True}]}) as session:
        await session.prompt("word " * 500)
        asyncio.get_running_loop().call_later(5, session.abort)
        assert (await session.compact()).outcome == "aborted"
        assert len(session.record.entries) == 2


async def test_an_abort_reaches_a_provider_that_never_waits():
    async def endless(request, reply):
        while True:
            await reply.text("a")

    async with agentloop.open_session(listening(endless)[0], model=MODEL) as session:
        session.subscribe(lambda event: event.type == "message_update" and session.abort())
        assert (await session.prompt("Go")).outcome == "aborted"


async def test_a_sync_tool_can_abort():
    def read():
        session.abort()

    async with scripted_session([CALL, DONE], tools=[read]) as session:
        assert (await session.prompt("Go")).outcome == "aborted"


async def test_a_second_prompt_is_refused_while_one_runs():
    async with scripted_session([BUSY, DONE]) as session:
        first = asyncio.create_task(session.prompt("one"))
        await anyio.sleep(1)
        with pytest.raises(agentloop.SessionError, match="busy"):
            await session.prompt("two")
        assert (await first).outcome == "answered"
        assert texts(session.record.context()) == ["one", "Done."]


async def test_a_cancelled_caller_aborts_its_prompt_and_loses_no_queued_message():
    async with scripted_session([{"hang": True}, DONE]) as session:
        session.follow_up("later")
        with anyio.move_on_after(1):
            await session.prompt("one")
        await session.prompt("two")
        assert texts(session.record.context()) == ["one", "two", "Done.", "later", "Done."]


async def test_closing_aborts_the_prompt_ends_events_and_leaves_no_task():
    before = asyncio.all_tasks()
    async with scripted_session([{"hang": True}]) as session:
        events = session.events()
        running = asyncio.create_task(session.prompt("Go"))
        await anyio.sleep(1)
    assert (await running).outcome == "aborted"
    kinds = [event.type async for event in events]
    assert (kinds[0], kinds[-1]) == ("agent_start", "agent_settled")
    assert asyncio.all_tasks() <= before
    with pytest.raises(agentloop.SessionError, match="closed"):
        await session.prompt("Again")


async def test_an_error_in_the_body_comes_out_as_itself():
    with pytest.raises(ZeroDivisionError):
        async with scripted_session():
            raise ZeroDivisionError


async def test_a_prompt_is_cleaned_or_refused_on_arrival():
    async with scripted_session() as session:
        with pytest.raises(ValueError, match="blank"):
            await session.prompt(" ")
        await session.prompt("half \ud83d")
        assert texts(session.record.context()) == ["half \ufffd", "Done."]


async def test_a_watcher_started_before_a_prompt_misses_no_event():
    kinds = []

    async def watch():
        async for event in session.events():
            kinds.append(event.type)
            if event.type == "agent_settled":
                break

    async with scripted_session() as session, anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        await session.prompt("Go")
    assert (kinds[0], kinds[-1]) == ("agent_start", "agent_settled")
