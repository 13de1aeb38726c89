"""A sync tool's thread goes on after a timeout or an abort."""

import threading
import time

import pytest
from support import DONE, scripted_session

import agentloop

pytestmark = pytest.mark.anyio
EDIT = {"tool_calls": [{"name": "edit"}]}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("seconds", [None, 0.2])
async def test_the_next_call_of_a_tool_waits_for_the_thread_of_a_cancelled_one(seconds):
    steps = []

    def edit():
        steps.append("start")
        if len(steps) == 1:
            seconds or session.abort()
            time.sleep(0.4)
        steps.append("end")

    async with scripted_session([EDIT, EDIT, DONE], tools=[agentloop.tool(edit, timeout=seconds)]) as session:
        await session.prompt("Go.")
        await session.prompt("Again.")
    assert steps == ["start", "end", "start", "end"]


async def test_a_thread_that_hangs_does_not_cost_the_tool(monkeypatch):
    monkeypatch.setattr("actors.session.tools.LEFT_RUNNING_PATIENCE", 0.05)
    release, runs = threading.Event(), []

    def edit():
        runs.append(None)
        if len(runs) == 1:
            session.abort()
            release.wait(30)
        return "Edited."

    async with scripted_session([EDIT, EDIT, DONE], tools=[edit]) as session:
        await session.prompt("Go.")
        await session.prompt("Again.")
        release.set()
        assert session.record.context()[-2].text == "Edited."
