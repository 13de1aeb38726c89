"""Real processes killed at random moments, and a disk that fills."""

import json
import os
import random
import resource
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

import pytest
from places import worker
from support import CALL, DONE, scripted_session, texts

import agentloop

KILLS = int(os.environ.get("KILLS", "4"))


def note(heard, lines):
    for kind, what in map(str.split, lines):
        heard[kind].append(what)


def assert_kept(heard, records):
    """`records` maps the prefix of each acknowledged id to that record's entries."""
    entries = {prefix + entry.id: entry for prefix, record in records.items() for entry in record}
    messages = [entry.message for entry in entries.values() if isinstance(entry, agentloop.MessageEntry)]
    calls = [call for message in messages for call in getattr(message, "tool_calls", ())]
    assert set(heard["asked"]) <= set(texts(messages))
    assert set(heard["ran"]) <= {call.arguments["job"] for call in calls}
    assert len(heard["ran"]) == len(set(heard["ran"]))
    assert set(heard["answered"]) <= set(entries)
    assert set(heard) <= {"asked", "ran", "answered", "refused"}


def test_a_kill_loses_nothing_that_was_acknowledged_and_no_call_runs_twice(place):
    rng, heard = random.Random(5), defaultdict(list)
    for kill in range(KILLS):
        with worker("talk", *place.arguments, kill) as victim:
            answered = len(heard["answered"])
            while len(heard["answered"]) == answered:
                note(heard, [victim.stdout.readline()])
            time.sleep(rng.uniform(0, 0.1))
            victim.kill()
            note(heard, victim.stdout)
        assert_kept(heard, {"": place.store().read()})


def test_eight_processes_contend_for_three_conversations(place):
    heard = defaultdict(list)
    with ExitStack() as stack:
        workers = [stack.enter_context(worker("contend", *place.arguments, tag, 3, 5)) for tag in "abcdefgh"]
        for process in workers:
            process.stdout.readline()
        for process in workers:
            process.stdin.close()
        for process in workers[:2]:
            note(heard, [process.stdout.readline()])
            process.kill()
        for process in workers:
            note(heard, process.stdout)
        assert [process.wait() for process in workers[2:]] == [0] * 6
    records = {f"{name}:": list(place.sibling(name).store().read()) for name in range(3)}
    assert_kept(heard, records)
    assert heard["refused"]
    assert len(heard["answered"]) >= 30
    for entries in records.values():  # two writers at once would have made a branch
        assert [entry.parent_id for entry in entries[1:]] == [entry.id for entry in entries[:-1]]


@contextmanager
def disk_of(size):
    """No file of this process can grow past `size`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.anyio
@pytest.mark.parametrize("room", [10, 300, 750, 1100])
async def test_a_full_disk_is_heard_at_once_and_the_session_goes_on_when_there_is_room(tmp_path, room):
    path, settled = tmp_path / "chat.jsonl", []
    async with scripted_session([CALL, DONE], record=path) as session:
        session.subscribe(
            lambda event: event.type == "agent_settled" and settled.append(event.result.outcome)
        )
        with (
            pytest.raises(agentloop.RecordError, match="cannot be written"),
            disk_of(path.stat().st_size + room),
        ):
            await session.prompt("one")
        assert all(map(json.loads, path.read_bytes().splitlines()))
        await session.prompt("two")
        assert settled == ["failed", "answered"]
        assert agentloop.read_record(path).entries == session.record.entries


@pytest.mark.anyio
async def test_a_follow_up_that_the_disk_refused_stays_queued(tmp_path):
    path = tmp_path / "chat.jsonl"
    async with scripted_session(record=path) as session:
        session.follow_up("later " * 1000)
        with pytest.raises(agentloop.RecordError), disk_of(2000):
            await session.prompt("one")
        assert texts(session.queued) == ["later " * 1000]
