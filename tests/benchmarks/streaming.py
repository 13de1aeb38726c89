"""Sessions that stream over HTTP at once: CPU a session, and the event loop's longest stall. [SESSIONS...]

The server runs in its own process, and finishes no reply until every session has one under way. Each stream
offers 50 deltas a second. A stall is one callback, with any garbage collection inside it; the lag of a timer
also holds all the other callbacks that were ready. Run it on a quiet machine.
"""

import asyncio
import gc
import multiprocessing
import resource
import socket
import sys
import time

from aiohttp import web

import agentloop
from agentloop.wire import chat

DELTAS = 100
RUN_CALLBACK = asyncio.Handle._run
REPLY = agentloop.AssistantMessage((agentloop.Text("word " * DELTAS),))


def serve(listener, sessions):
    content, final = chat.write_stream(chat.decode_request({"messages": []}), REPLY, str.split)
    everyone = asyncio.Barrier(sessions)

    async def answer(request):
        await request.read()
        await (response := web.StreamResponse()).prepare(request)
        await everyone.wait()
        for event in content:
            await response.write(event)
            await asyncio.sleep(0.02)
        await response.write_eof(b"".join(final))
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    web.run_app(app, sock=listener, backlog=sessions, print=None)


def time_callbacks():
    """Gives a list of the longest callback so far, and the longest in which the oldest objects were not collected."""
    longest, full_collections = [0.0, 0.0], []
    gc.callbacks.append(lambda _, about: about["generation"] == 2 and full_collections.append(None))

    def timed(handle):
        before, collected = time.perf_counter(), len(full_collections)
        RUN_CALLBACK(handle)
        took = time.perf_counter() - before
        if took > longest[1]:
            longest[:] = max(longest[0], took), took if collected == len(full_collections) else longest[1]

    asyncio.Handle._run = timed
    return longest


async def measure(url, sessions):
    provider, longest = agentloop.openai_provider(base_url=url), 0.0

    async def converse():
        async with agentloop.open_session(provider, model=agentloop.Model("m")) as session:
            result = await session.prompt("Hi")
        assert result.text == "word" * DELTAS, result.error

    async def arrive():
        async with asyncio.TaskGroup() as group:
            for _ in range(sessions):
                group.create_task(converse())
                await asyncio.sleep(0)

    stall = time_callbacks()
    start, work = time.process_time(), asyncio.create_task(arrive())
    while not work.done():
        before = time.process_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.process_time() - before)
    await work
    each = (time.process_time() - start) / sessions
    print(f"{sessions:5} sessions: {each * 1e3:.1f} ms of CPU each, ", end="")
    print(
        f"longest stall {stall[0] * 1e3:.0f} ms ({stall[1] * 1e3:.0f} ms but for full collections), ", end=""
    )
    print(f"longest lag of a timer {longest * 1e3:.0f} ms")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for sessions in map(int, sys.argv[1:] or (100, 1000)):
        with socket.create_server(("127.0.0.1", 0), backlog=sessions) as listener:
            (server := multiprocessing.Process(target=serve, args=(listener, sessions))).start()
            try:
                asyncio.run(measure(f"http://127.0.0.1:{listener.getsockname()[1]}", sessions))
            finally:
                server.kill()
