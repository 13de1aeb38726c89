"""An event loop whose clock jumps to the next timer, so that a wait costs nothing."""

import asyncio
import math
import selectors
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from actors.domain.errors import AgentLoopError
from agentloop.testing.threads import PATIENCE, Threads

T = TypeVar("T")

# No scenario waits ten years, so a clock that gets there is following an endless sleep.
HORIZON = 10 * 365 * 86400
# A thread tells nobody when it ends, or when it starts to wait for the loop.
POLL_SECONDS = 0.002


class VirtualTimeError(AgentLoopError):
    """Something cannot work on virtual time: a real socket, a deadlock or an endless sleep."""


class _Selector(selectors.SelectSelector):
    def __init__(self, threads: Threads) -> None:
        super().__init__()
        self.now = 0.0
        self._threads = threads
        self._real = selectors.DefaultSelector()
        self._misused = False

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        # The first is the loop's own pipe, by which threads wake it.
        if self.get_map():
            # Raised from select(), because a client library would take an error here for a network fault.
            self._misused = True
        else:
            self._real.register(fileobj, events, data)
        return super().register(fileobj, events, data)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if self._misused:
            self._misused = False
            raise VirtualTimeError(
                "A real socket or pipe was used on virtual time, where every timeout would fire at once. "
                "Run this on the real event loop, with anyio.run() or asyncio.run()."
            )
        if timeout == 0:
            return []
        if calls := self._wait_for_threads(timeout):
            return calls
        if timeout is None:
            raise VirtualTimeError("Deadlock: every task is waiting, and no timer is set.")
        if self.now > HORIZON:
            raise VirtualTimeError("Endless sleep: ten years of virtual time have passed.")
        self.now = max(self.now + timeout, math.nextafter(self.now, math.inf))
        return []

    def _wait_for_threads(self, timeout: float | None) -> list[tuple[selectors.SelectorKey, int]]:
        """Their work takes no virtual time, unless it is so slow that the next timer would really fire."""
        while (since := self._threads.at_work_since()) is not None:
            due = math.inf if timeout is None else self.now + timeout - since.virtual
            if time.monotonic() - since.real >= max(PATIENCE, due):
                break
            if calls := self._real.select(POLL_SECONDS):
                return calls
        return self._real.select(0)  # a thread may have called in just before it ended

    def close(self) -> None:
        self._real.close()
        super().close()


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Usable as a `loop_factory`. It covers `asyncio.sleep` in users' code as well."""

    def __init__(self) -> None:
        self._threads = Threads(self.time)
        self._clock = _Selector(self._threads)
        super().__init__(self._clock)
        # As coarse as a float is near the horizon, or a timer there would never come due.
        self._clock_resolution = 1e-7

    def time(self) -> float:
        return self._clock.now

    def create_future(self) -> "asyncio.Future[Any]":
        future: asyncio.Future[Any] = asyncio.Future(loop=self)
        self._threads.future_made(future, sys._getframe(1))
        return future

    def call_soon_threadsafe(self, *args: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        self._threads.called_in(sys._getframe(1))
        return super().call_soon_threadsafe(*args, **options)

    async def shutdown_default_executor(self, *args: Any) -> None:
        # asyncio waits here for a bare thread, however long the executor's abandoned work takes.
        with self._threads.working():
            await super().shutdown_default_executor(*args)


def run_virtual(function: Callable[..., Awaitable[T]], *args: object) -> T:
    """Like `anyio.run`, on virtual time."""

    async def main() -> T:
        return await function(*args)

    if asyncio._get_running_loop():
        raise VirtualTimeError(
            "Virtual time has an event loop of its own, so call this from plain, sync code."
        )
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(main())
