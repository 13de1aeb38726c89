"""Processes for tests to kill and to set against one another: victim.py JOB PLACE KEY ARGUMENT...

Each says on standard output what it has been promised.
"""

import os
import random
import sys

import anyio
from support import MODEL, STATED

import agentloop
from agentloop.records import store_at

KEPT = []


def say(line):
    os.write(1, f"{line}\n".encode())


async def work(job: str) -> str:
    say(f"ran {job}")
    await anyio.sleep(0.001)
    return "log " * 2000


async def respond(request, reply):
    last = request.messages[-1]
    if request.purpose == "summary" or last.role == "toolResult":
        await reply.text("OK")
    else:
        say(f"asked {last.text}")
        await reply.tool_call("work", {"job": last.text})


def session_on(record):
    # The scripted provider in front refuses any history that a kill has spoilt.
    provider = agentloop.ScriptedProvider(limit=20_000, overflow_error=STATED)
    provider.stand_in = respond
    return agentloop.open_session(provider, model=MODEL, tools=[work], record=record)


async def talk(place, key, tag):
    """Finish what the last one left, and go on until killed."""
    async with session_on(store_at(place, key or None)) as session:
        if session.unfinished:
            assert (await session.resume()).outcome == "answered"
        for number in range(10_000):
            result = await session.prompt(f"{tag}-{number}")
            say(f"{result.outcome} {session.record.leaf_id}")


async def contend(place, key, tag, conversations, prompts):
    """One session for each prompt, on whichever conversation is free."""
    rng, number = random.Random(tag), 0
    say("ready now")
    sys.stdin.readline()
    while number < int(prompts):
        name = str(rng.randrange(int(conversations)))
        try:
            async with session_on(store_at(place, key + name) if key else place + name) as session:
                result = await session.prompt(f"{tag}-{number}")
                say(f"{result.outcome} {name}:{session.record.leaf_id}")
                number += 1
        except agentloop.RecordLocked:
            say(f"refused {name}")
            await anyio.sleep(0.01)


async def hold(place, key, fork=""):
    """Open a record and keep it, with a forked child that outlives this process if asked."""
    await (store := store_at(place, key or None)).open()
    KEPT.append(store)
    if fork and os.fork() == 0:
        say("held")
        sys.stdin.read()
        os._exit(0)
    if not fork:
        say("held")
    sys.stdin.read()


anyio.run(globals()[sys.argv[1]], *sys.argv[2:])
