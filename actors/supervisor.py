"""The tasks and channels of one session: none outlives it, and none fails unseen.

These are asyncio tasks rather than a task group, so that an actor's failure reaches the caller as one plain
error, and never cancels the caller's own code.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from actors.channels import Inbox, Outbox
from actors.client import GRACE
from actors.domain.errors import ActorError, sole_exception
from actors.tracing import Trace, TracedOutbox

T = TypeVar("T")


class _OnDemand:
    __slots__ = ("_inbox", "_start")

    def __init__(self, start: Callable[[], Inbox[Any]]) -> None:
        self._start = start
        self._inbox: Inbox[Any] | None = None

    def send(self, item: Any, /) -> None:
        self._inbox = self._inbox or self._start()
        self._inbox.send(item)


class Supervisor:
    __slots__ = ("_all_ended", "_closing", "_inboxes", "_loop", "_on_failure", "_tasks", "_trace")

    def __init__(self, trace: Trace | None, on_failure: Callable[[ActorError], None]) -> None:
        self._on_failure: Callable[[ActorError], None] | None = on_failure
        self._trace = trace
        self._loop = asyncio.get_running_loop()
        self._inboxes: list[Inbox[Any]] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._all_ended: asyncio.Future[None] | None = None
        self._closing = False

    def trace(self, actor: str) -> Trace | None:
        return self._trace and self._trace.of(actor)

    def inbox(self) -> Inbox[Any]:
        self._inboxes.append(Inbox())
        return self._inboxes[-1]

    def link(self, sender: str, receiver: str, outbox: Outbox[T]) -> Outbox[T]:
        return TracedOutbox(outbox, self._trace.of(sender), receiver) if self._trace else outbox

    def start(self, name: str, run: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(self._loop.create_task(run, name=name))
        self._tasks[-1].add_done_callback(self._ended)

    def on_demand(self, name: str, run: Callable[[Inbox[T]], Coroutine[Any, Any, None]]) -> Outbox[T]:
        """The way to an actor that starts when it is first sent something."""

        def start() -> Inbox[T]:
            self.start(name, run(inbox := self.inbox()))
            return inbox

        return _OnDemand(start)

    async def close(self) -> None:
        """Wait for the actors, once the session actor has been told to end."""
        self._closing = True
        try:
            if self._tasks:
                self._all_ended = self._loop.create_future()
                deadline = self._loop.call_later(2 * GRACE, self._cancel)
                try:
                    await self._all_ended
                finally:
                    deadline.cancel()
        finally:
            self._cancel()
            for inbox in self._inboxes:
                inbox.discard()
            self._on_failure = None

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _failure_of(self, task: asyncio.Task[None]) -> ActorError | None:
        name = task.get_name()
        if task.cancelled() or (caught := task.exception()) is None:
            how = "was cancelled" if task.cancelled() else "returned"
            return None if self._closing else ActorError(f"The {name} {how} while its inbox was still open.")
        if isinstance(caught, ActorError):
            return caught
        error = sole_exception(caught)
        failure = ActorError(f"The {name} died: {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if (failure := self._failure_of(task)) and self._on_failure:
            self._on_failure(failure)
        if self._tasks:
            # The first to end is the session actor, or one that failed. Either way the others follow.
            for inbox in self._inboxes:
                inbox.close()
        elif self._all_ended and not self._all_ended.done():
            self._all_ended.set_result(None)
