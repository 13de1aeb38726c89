"""Run the scripted server on loopback, in a thread of its own, for as long as a `with` block lasts."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread
from typing import TYPE_CHECKING

from attrs import frozen

from agentloop.testing.scenario import ScenarioSource, load_scenario
from agentloop.testing.scenario_format import Scenario
from agentloop.testing.serving.received import Received

if TYPE_CHECKING:
    from aiohttp import web

# Seconds that a reply still gets once the server is to stop. One that hangs on purpose never ends.
LAST_CHANCE = 0.05
# Room for a burst of clients that connect at once.
BACKLOG = 1024


@frozen
class Server:
    # Without /v1.
    url: str
    # Each request, in order of arrival. It is there before its answer is sent.
    requests: list[Received]


async def _run(
    runner: "web.AppRunner", listener: socket.socket, started: Future[Callable[[], object]]
) -> None:
    from aiohttp import web

    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    try:
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
    except Exception as error:
        return started.set_exception(error)
    started.set_result(lambda: loop.call_soon_threadsafe(stop.set))
    await stop.wait()
    return await runner.cleanup()


@contextmanager
def listening(scenario: Scenario, port: int, on_request: Callable[[Received], object]) -> Iterator[str]:
    """Gives the base URL."""
    from aiohttp import web

    from agentloop.testing.serving.application import application

    runner = web.AppRunner(
        application(scenario, on_request),
        handler_cancellation=True,
        access_log=None,
        shutdown_timeout=LAST_CHANCE,
    )
    started: Future[Callable[[], object]] = Future()
    with socket.create_server(("127.0.0.1", port)) as listener:
        # Accepted sockets inherit this. Without it each reply waits 40 ms for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = Thread(target=lambda: asyncio.run(_run(runner, listener, started)), daemon=True)
        thread.start()
        stop = started.result()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stop()
            thread.join()


@contextmanager
def serve(scenario: ScenarioSource, *, port: int = 0) -> Iterator[Server]:
    """Offer a scenario's provider to any client, sync or async. The scenario needs no `steps`."""
    requests: list[Received] = []
    with listening(load_scenario(scenario, needs_steps=False), port, requests.append) as url:
        yield Server(url, requests)
