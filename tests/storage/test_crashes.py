"""Real processes killed at random moments, and a disk that fills."""

import json
import os
import random
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from support import CALL, DONE, ROOT, scripted_session, texts

import agentloop

KILLS = int(os.environ.get("KILLS", "12"))


def test_a_kill_loses_nothing_that_was_acknowledged(tmp_path):
    rng, path = random.Random(5), tmp_path / "chat.jsonl"
    heard = {"asked": [], "ran": [], "answered": []}
    for kill in range(KILLS):
        command = [sys.executable, ROOT / "tests/victim.py", path, str(kill)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as victim:
            first = victim.stdout.readline()
            time.sleep(rng.uniform(0, 0.03))
            victim.kill()
            assert first == f"asked {kill}-0\n"
            for kind, what in map(str.split, [first, *victim.stdout]):
                heard[kind].append(what)
        entries = agentloop.read_record(path).entries
        messages = [entry.message for entry in entries if isinstance(entry, agentloop.MessageEntry)]
        calls = [call for message in messages for call in getattr(message, "tool_calls", ())]
        assert set(heard["asked"]) <= set(texts(messages))
        assert set(heard["ran"]) <= {call.arguments["job"] for call in calls}
        assert set(heard["answered"]) <= {entry.id for entry in entries}
    assert heard["answered"]
    assert len(heard["ran"]) == len(set(heard["ran"]))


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
