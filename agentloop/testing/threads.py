"""Whether a thread is doing work that an event loop waits for, so that virtual time must stand still.

asyncio has no hook for this. It does ask its loop for every future, and hands it every call from a thread,
so the loop can look at who is asking.
"""

import asyncio
import concurrent.futures
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import anyio.to_thread

# Real seconds for which a thread's work is free. Far more than a test's tool needs, even on a busy machine,
# and little enough to sit through when the tool is stuck on purpose.
PATIENCE = 2.0
# anyio's `run_sync` is this many frames above the future on which it waits, with some to spare.
_DEPTH = 6
_POOLS = ("concurrent.futures.", "anyio.")


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _waits_for_a_pool(caller: FrameType) -> bool:
    if caller.f_code is asyncio.wrap_future.__code__:  # every executor
        return True
    frame: FrameType | None = caller
    for _ in range(_DEPTH if threading.active_count() > 1 else 0):
        if frame is None or frame.f_code.co_name == "acquire_on_behalf_of":  # it has no thread yet
            return False
        if frame.f_code is anyio.to_thread.run_sync.__code__:
            return True
        frame = frame.f_back
    return False


def _is_pool_worker(thread: threading.Thread) -> bool:
    """Judged by its first frame outside `threading`."""
    frames = _stack(sys._current_frames().get(thread.ident or 0))
    modules = [name for frame in frames if (name := frame.f_globals.get("__name__", "")) != "threading"]
    return bool(modules) and modules[-1].startswith(_POOLS)


def _awaits_result(top: FrameType | None) -> bool:
    return any(frame.f_code is concurrent.futures.Future.result.__code__ for frame in _stack(top))


class Moment(NamedTuple):
    real: float
    virtual: float


class Threads:
    def __init__(self, virtual_time: Callable[[], float]) -> None:
        self._virtual_time = virtual_time
        # What tasks wait on while a pool's thread works, and since when. An abandoned thread's is cancelled.
        self._jobs: dict[object, Moment] = {}
        # What each thread last asked the loop to run for it.
        self._asked: dict[int, concurrent.futures.Future[Any]] = {}
        # When each thread was first seen. None for those that do not count.
        self._seen: dict[threading.Thread, Moment | None] = dict.fromkeys(threading.enumerate())

    def _now(self) -> Moment:
        return Moment(time.monotonic(), self._virtual_time())

    def future_made(self, future: asyncio.Future[Any], caller: FrameType) -> None:
        if _waits_for_a_pool(caller):
            self._jobs[future] = self._now()
            future.add_done_callback(self._jobs.pop)

    @contextmanager
    def working(self) -> Iterator[None]:
        self._jobs[job := object()] = self._now()
        try:
            yield
        finally:
            del self._jobs[job]

    def called_in(self, caller: FrameType) -> None:
        """Runs in the calling thread."""
        if caller.f_code is asyncio.run_coroutine_threadsafe.__code__:
            self._asked[threading.get_ident()] = caller.f_locals["future"]

    def at_work_since(self) -> Moment | None:
        """When the latest work began. A thread that waits for the loop, perhaps for a timer, is not at work."""
        work = [*self._jobs.values(), *self._bare_threads()]
        if not work:
            return None
        tops = sys._current_frames()
        waiting = sum(
            not future.done() and _awaits_result(tops.get(thread))
            for thread, future in self._asked.copy().items()
        )
        return max(work) if len(work) > waiting else None

    def _bare_threads(self) -> Iterator[Moment]:
        """Nothing shows who waits for a thread outside a pool, so each counts while it is new."""
        for thread in threading.enumerate():
            since = self._seen[thread] if thread in self._seen else self._seen.setdefault(thread, self._now())
            if since and time.monotonic() - since.real < PATIENCE and not _is_pool_worker(thread):
                yield since
