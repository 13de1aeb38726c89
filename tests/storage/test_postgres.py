"""A PostgreSQL server that crashes, comes back and stays away."""

import asyncio
import signal
import traceback

import psycopg
import pytest
from places import opened, pg_ctl, place_in, said, sql, worker
from support import CALL, DONE, scripted_session, texts

import agentloop

pytestmark = pytest.mark.anyio
CUT_OFF = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'agentloop'"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def place(tmp_path):
    return place_in("postgres", tmp_path)


async def test_a_prompt_goes_on_through_a_crash_of_the_server(place):
    starting = []

    async def read():
        await asyncio.to_thread(pg_ctl, "stop", "-m", "immediate")
        starting.append(asyncio.create_task(asyncio.to_thread(pg_ctl, "start")))
        return "contents"

    async with scripted_session([CALL, DONE], tools=[read], record=place.store()) as session:
        assert (await session.prompt("one")).outcome == "answered"
    await asyncio.gather(*starting)
    assert len(starting) == 1
    assert texts(agentloop.read_record(place.store()).context()) == ["one", "", "contents", "Done."]


async def test_a_prompt_that_an_outage_ended_is_resumed_without_a_second_run(place):
    runs = []

    async def read():
        runs.append(await asyncio.to_thread(pg_ctl, "stop", "-m", "immediate"))

    record = agentloop.sql_record(*place, timeout=0.2)
    async with scripted_session([CALL, DONE], tools=[read], record=record) as session:
        try:
            with pytest.raises(agentloop.RecordError, match="cannot be reached"):
                await session.prompt("one")
        finally:
            pg_ctl("start")
        assert ((await session.resume()).outcome, len(runs)) == ("answered", 1)
        assert agentloop.read_record(record).context() == session.record.context()


async def test_appends_in_flight_when_connections_break_are_each_made_once(place):
    async def cut_off():
        for _ in range(10):
            await asyncio.to_thread(sql, place.where, CUT_OFF)

    entries = []
    async with opened(place.store()) as store:
        cutting = asyncio.create_task(cut_off())
        while not cutting.done():
            entries.append(said(store.new_id(), entries[-1].id if entries else None))
            await store.append(entries[-1:])
        await cutting
    assert list(store.read()) == entries


async def test_a_hold_lasts_through_a_restart(place):
    with worker("hold", *place.arguments) as holder:
        holder.stdout.readline()
        pg_ctl("restart", "-m", "immediate")
        with pytest.raises(agentloop.RecordError, match="locked"):
            await place.store().open()


async def test_a_holder_that_stays_cut_off_is_replaced(place):
    with worker("hold", *place.arguments) as holder:
        holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        with pytest.raises(agentloop.RecordError, match="locked"):
            await place.store().open()
        sql(place.where, CUT_OFF)
        async with opened(place.store()) as store:
            await store.append([said("a", None)])


async def test_a_server_that_stays_away_is_named_and_the_hold_is_released_when_it_is_back(place):
    async with opened(place.sibling("keeps this process present").store()):
        try:
            async with opened(agentloop.sql_record(*place, timeout=0.2)) as store:
                pg_ctl("stop", "-m", "immediate")
                with pytest.raises(
                    agentloop.RecordError, match=r"127\.0\.0\.1:\d+/postgres cannot be reached"
                ):
                    await store.append([said("a", None)])
        finally:
            pg_ctl("start")
        held = "SELECT 1 FROM agentloop_conversations WHERE key = ? AND holder IS NOT NULL"
        async with asyncio.timeout(30):
            while await asyncio.to_thread(sql, place.where, held, place.key):
                pass


async def test_a_server_that_does_not_answer_is_given_up_on(place, monkeypatch):
    async with opened(agentloop.sql_record(*place, timeout=0.2)) as store:
        with psycopg.connect(place.where) as other, monkeypatch.context() as patch:
            other.execute("SELECT 1 FROM agentloop_conversations WHERE key = %s FOR UPDATE", [place.key])
            patch.setattr("agentloop.storage.sql.postgres._SILENCE_SECONDS", 0.3)
            with pytest.raises(agentloop.RecordError, match="timeout"):
                await store.append([said("a", None)])
        await store.append([said("b", None)])
    assert store.read().leaf_id == "b"


async def test_sessions_wait_their_turn_on_a_server_with_few_connections(place):
    name = f"few_{place.key[:8]}"
    sql(place.where, f"CREATE ROLE {name} LOGIN PASSWORD 'x' CONNECTION LIMIT 3")
    sql(place.where, f"CREATE SCHEMA AUTHORIZATION {name}")
    url = f"postgresql://{name}:x@{place.where.partition('@')[2]}?options=-csearch_path%3D{name}"

    async def talk(key):
        async with scripted_session(record=agentloop.sql_record(url, key)) as session:
            return (await session.prompt("one")).outcome

    assert await asyncio.gather(*map(talk, "abcdefghij")) == ["answered"] * 10


async def test_a_wrong_password_is_not_quoted(place):
    url = place.where.replace("@", "hunter2@")
    with pytest.raises(agentloop.RecordError, match="password authentication failed") as caught:
        await agentloop.sql_record(url, "key").open()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
