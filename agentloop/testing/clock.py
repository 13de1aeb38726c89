"""An event loop whose clock jumps to the next timer, so that a wait costs nothing."""

import asyncio
import math
import selectors
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio.to_thread

from actors.domain.errors import AgentLoopError

T = TypeVar("T")

# No scenario waits ten years, so a clock that gets there is following an endless sleep.
HORIZON = 10 * 365 * 86400


class VirtualTimeError(AgentLoopError):
    """Something cannot work on virtual time: a real socket, a deadlock or an endless sleep."""


class _Selector(selectors.SelectSelector):
    def __init__(self, threads_at_work: Callable[[], bool]) -> None:
        super().__init__()
        self.now = 0.0
        self._threads_at_work = threads_at_work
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
        if self._threads_at_work():  # their work takes no virtual time
            return self._real.select()
        if timeout is None:
            raise VirtualTimeError("Deadlock: every task is waiting, and no timer is set.")
        if self.now > HORIZON:
            raise VirtualTimeError("Endless sleep: ten years of virtual time have passed.")
        self.now = max(self.now + timeout, math.nextafter(self.now, math.inf))
        return []

    def close(self) -> None:
        self._real.close()
        super().close()


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Usable as a `loop_factory`. It covers `asyncio.sleep` in users' code as well."""

    def __init__(self) -> None:
        self._jobs = 0
        self._limiter: anyio.CapacityLimiter | None = None
        self._clock = _Selector(self._threads_at_work)
        super().__init__(self._clock)
        # As coarse as a float is near the horizon, or a timer there would never come due.
        self._clock_resolution = 1e-7
        self.call_soon(lambda: self.create_task(self._find_anyio_threads()))

    def time(self) -> float:
        return self._clock.now

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> "asyncio.Future[T]":  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        self._jobs += 1
        future.add_done_callback(self._job_done)
        return future

    async def shutdown_default_executor(self, *args: Any) -> None:
        self._jobs += 1  # asyncio waits for a thread of its own here
        try:
            await super().shutdown_default_executor(*args)
        finally:
            self._jobs -= 1

    def _job_done(self, _: object) -> None:
        self._jobs -= 1

    async def _find_anyio_threads(self) -> None:
        self._limiter = anyio.to_thread.current_default_thread_limiter()

    def _threads_at_work(self) -> bool:
        return self._jobs > 0 or (self._limiter is not None and self._limiter.borrowed_tokens > 0)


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
