"""The tasks and channels of one session: none outlives it, and none fails unseen.

These are asyncio tasks rather than a task group, so that an actor's failure reaches the caller as one plain
error, and never cancels the caller's own code.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

from msgspec import Struct

from actors.channels import Inbox, Outbox
from actors.client import GRACE
from actors.domain.errors import ActorError, sole_exception
from actors.tracing import Trace, TracedOutbox

T = TypeVar("T")


class Supervisor:
    __slots__ = (
        "_all_ended",
        "_closing",
        "_inboxes",
        "_loop",
        "_no_variables",
        "_on_failure",
        "_tasks",
        "_trace",
    )

    def __init__(self, trace: Trace | None, on_failure: Callable[[ActorError], None]) -> None:
        self._on_failure: Callable[[ActorError], None] | None = on_failure
        self._trace = trace
        self._loop = asyncio.get_running_loop()
        self._inboxes: list[Inbox[Any]] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._all_ended: asyncio.Future[None] | None = None
        self._closing = False
        # For its callbacks, each of which would otherwise hold a copy of the caller's.
        self._no_variables = Context()

    def trace(self, actor: str) -> Trace | None:
        return self._trace and self._trace.of(actor)

    def inbox(self) -> Inbox[Any]:
        self._inboxes.append(Inbox())
        return self._inboxes[-1]

    def link(self, sender: str, receiver: str, outbox: Outbox[T]) -> Outbox[T]:
        return TracedOutbox(outbox, self._trace.of(sender), receiver) if self._trace else outbox

    def start(self, name: str, run: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(self._loop.create_task(run, name=name))
        self._tasks[-1].add_done_callback(self._ended, context=self._no_variables)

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
        if task.cancelled() or (caught := task.exception()) is None:
            if self._closing:
                return None
            how = "was cancelled" if task.cancelled() else "returned"
            return ActorError(f"The {task.get_name()} {how} while its inbox was still open.")
        if isinstance(caught, ActorError):
            return caught
        error = sole_exception(caught)
        failure = ActorError(f"The {task.get_name()} died: {type(error).__name__}: {error}")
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


class OnDemand(Struct):
    """The way to an actor that starts when it is first sent something."""

    supervisor: Supervisor
    name: str
    run: Callable[[Inbox[Any]], Coroutine[Any, Any, None]]
    _inbox: Inbox[Any] | None = None

    def send(self, item: Any, /) -> None:
        if self._inbox is None:
            self._inbox = self.supervisor.inbox()
            self.supervisor.start(self.name, self.run(self._inbox))
        self._inbox.send(item)
