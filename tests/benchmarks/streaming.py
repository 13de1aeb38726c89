"""Sessions that stream over HTTP at once: CPU a session, and the event loop's longest stall. [SESSIONS...]

The server runs in its own process, and finishes no reply until every session has one under way. A stall is
counted in CPU time, so that a busy machine does not add to it.
"""

import asyncio
import multiprocessing
import resource
import socket
import sys
import time

from aiohttp import web

import agentloop
from agentloop.wire import chat

DELTAS = 100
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

    start, work = time.process_time(), asyncio.create_task(arrive())
    while not work.done():
        before = time.process_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.process_time() - before)
    await work
    each = (time.process_time() - start) / sessions
    print(f"{sessions:5} sessions: {each * 1e3:.1f} ms of CPU each, longest stall {longest * 1e3:.0f} ms")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for sessions in map(int, sys.argv[1:] or (100, 1000)):
        with socket.create_server(("127.0.0.1", 0), backlog=sessions) as listener:
            (server := multiprocessing.Process(target=serve, args=(listener, sessions))).start()
            try:
                asyncio.run(measure(f"http://127.0.0.1:{listener.getsockname()[1]}", sessions))
            finally:
                server.kill()
