"""What the stores cost: bash .ci/postgres .venv/bin/python tests/benchmarks/stores.py [throughput|opening|large]

Without TEST_DATABASE_URL, SQLite stands in for PostgreSQL. Each large measure runs in a process of its own,
so that its peak memory is its own.
"""

import asyncio
import multiprocessing
import os
import random
import re
import statistics
import sys
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import agentloop
from actors.domain.conversation.entries import CompactionEntry, MessageEntry
from actors.domain.conversation.messages import AssistantMessage, Text, UserMessage
from agentloop.records import store_at

MODEL = agentloop.Model("m")
WORKERS, SESSIONS, SECONDS = 4, 8, 5
KEPT = 50  # entries in the context
SECRET = "The gate's code is 7391."


@agentloop.provider("p")
async def provider(request, reply):
    last = request.messages[-1]
    if last.text == "Recall.":
        await reply.tool_call("recall", {"query": "gate's code"})
    else:
        await reply.text(last.text if last.role == "toolResult" else "Noted.")


def look() -> str:
    """A session is offered `recall` only if it has a tool."""
    return ""


def session_on(place):
    return agentloop.open_session(provider, model=MODEL, tools=[look], record=store_at(*place))


def apart(function, *arguments, workers=1):
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        return [job.result() for job in [pool.submit(run, function, *arguments) for _ in range(workers)]]


def run(function, *arguments):
    return asyncio.run(function(*arguments))


async def fill(place, entries, size):
    """A long conversation that was compacted, and whose last prompt has no reply."""
    rng, store, parent_id = random.Random(1), store_at(*place), None
    words = ["".join(rng.choices("etaoinshrdlu", k=5)) for _ in range(5000)] + ["naïve—", '"so"\n']
    await store.open()
    ids, batch = [store.new_id() for _ in range(entries)], []
    for number, entry_id in enumerate(ids):
        text = (Text(SECRET if number == 0 else " ".join(rng.choices(words, k=size // 6))),)
        if number == entries - 2:
            batch.append(CompactionEntry(entry_id, parent_id, "Summary.", ids[-KEPT]))
        else:
            said_by_user = number % 2 == 0 or number == entries - 1
            batch.append(
                MessageEntry(entry_id, parent_id, (UserMessage if said_by_user else AssistantMessage)(text))
            )
        parent_id = entry_id
        if len(batch) == 500 or entry_id == ids[-1]:
            await store.append(batch)
            batch = []
    await store.close()


async def serve_prompts(url, reopen):
    async def talk(until):
        count = 0
        while time.monotonic() < until:
            place = url, str(uuid.uuid4())
            for _ in range(20 if reopen else 1):
                async with session_on(place) as session:
                    for _ in range(1 if reopen else 20):
                        count += (await session.prompt("Hello.")).outcome == "answered"
        return count

    await talk(time.monotonic() + 0.1)
    started = time.monotonic()
    return sum(await asyncio.gather(*[talk(started + SECONDS) for _ in range(SESSIONS)])) / (
        time.monotonic() - started
    )


def throughput(places):
    url = list(places.values())[-1]("")[0]
    for reopen, how in ((True, "a session for each prompt"), (False, "20 prompts a session")):
        rate = sum(apart(serve_prompts, url, reopen, workers=WORKERS))
        print(f"{WORKERS} processes on one {list(places)[-1]}, {how}: {rate:,.0f} prompts a second")


async def time_opening(place):
    times = []
    for _ in range(21):
        started = time.perf_counter()
        async with session_on(place):
            pass
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def opening(places):
    for name, place_of in places.items():
        for entries in (100, 10_000):
            run(fill, place := place_of(entries), entries, 1000)
            print(f"{name}, open and close {entries:,} entries: {run(time_opening, place) * 1000:.1f} ms")


@asynccontextmanager
async def measured(results, name):
    stalls = [0.0]

    async def watch():
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.001)
            stalls.append(time.perf_counter() - before)

    watching, started = asyncio.create_task(watch()), time.perf_counter()
    yield
    elapsed = time.perf_counter() - started
    await asyncio.sleep(0.002)
    watching.cancel()
    results.append(
        f"{name} {elapsed * 1000:,.0f} ms (longest stall {max(stalls) * 1000:.0f} ms, peak {peak()})"
    )


def peak():
    """From Linux's own count: `ru_maxrss` would start at the parent's size."""
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return f"{int(kilobytes) * 1024 / 1e6:.0f} MB"


async def resume_and_recall(place, empty):
    async with session_on(empty) as session:  # imports and connections
        await session.prompt("Hello.")
    results = [f"at rest {peak()}"]
    async with measured(results, "open and resume"), session_on(place) as session:
        assert (await session.resume()).outcome == "answered"
    async with session_on(place) as session, measured(results, "recall"):
        assert SECRET in (await session.prompt("Recall.")).text
    return "; ".join(results)


def large(places):
    for name, place_of in places.items():
        apart(fill, place := place_of("large"), 50_000, 3800)
        print(f"{name}, 200 MB in 50,000 entries: {apart(resume_and_recall, place, place_of('empty'))[0]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        places = {
            "file": lambda name: (f"{folder}/{name}.jsonl", None),
            "SQLite": lambda name: (f"sqlite:///{folder}/chats.db", f"key {name}"),
        }
        if url := os.environ.get("TEST_DATABASE_URL"):
            places["PostgreSQL"] = lambda name: (url, f"{folder} {name}")
        for part in sys.argv[1:] or ["throughput", "opening", "large"]:
            {"throughput": throughput, "opening": opening, "large": large}[part](places)
