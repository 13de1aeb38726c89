"""The caller's end of the channel to a session actor: what has been posted, and who waits for an answer."""

import asyncio
import threading
from collections.abc import Callable
from itertools import filterfalse
from typing import Any, TypeVar

from actors.channels import CancelToken, Outbox
from actors.domain.conversation.messages import UserMessage
from actors.domain.errors import ActorError, SessionError
from actors.protocol import Branch, Close, CompactNow, Enqueue, Prompt, SessionInput, Snapshot

T = TypeVar("T")


class Link:
    __slots__ = (
        "_abort",
        "_actor",
        "_enqueued",
        "_failure",
        "_in_transit",
        "_is_open",
        "_thread",
        "_unreported",
        "_waiting",
        "loop",
        "snapshot",
    )

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._is_open = False
        # How many messages were ever enqueued, and the latest, which the actor may not have received yet.
        self._enqueued = 0
        self._in_transit: tuple[Enqueue, ...] = ()
        # Set while a caller waits for a prompt or a compaction.
        self._abort: CancelToken | None = None
        self._waiting: tuple[asyncio.Future[Any], ...] = ()
        # The first failure of an actor, and the same until a caller has heard of it.
        self._failure: ActorError | None = None
        self._unreported: ActorError | None = None

    def open(self, actor: Outbox[SessionInput], snapshot: Callable[[], Snapshot]) -> None:
        self._actor, self.snapshot, self._is_open = actor, snapshot, True

    def check_open(self) -> None:
        if self._failure:
            self._unreported = None
            raise self._failure
        if not self._is_open:
            raise SessionError("The session is closed.")

    def post(self, command: Prompt | CompactNow | Branch) -> None:
        self.check_open()
        if self._abort is not None:
            raise SessionError(
                "The session is busy: a prompt or a compaction is already running. "
                "Wait for it, or use steer(), follow_up() or abort()."
            )
        self._waiting = (*filterfalse(asyncio.Future.done, self._waiting), command.done)
        self._actor.send(command)

    async def perform(self, command: Prompt | CompactNow, done: asyncio.Future[T]) -> T:
        self.post(command)
        self._abort = command.abort
        try:
            return await done
        except asyncio.CancelledError:
            command.abort.cancel()
            raise
        finally:
            # Commands are served in order, so those before this one are done too, unless it was cancelled.
            self._abort, self._waiting = None, self._waiting if done.cancelled() else ()

    def abort(self) -> None:
        if (token := self._abort) is not None:
            self._on_loop(token.cancel)

    def enqueue(self, item: Enqueue) -> None:
        self.check_open()
        self._on_loop(self._enqueue, item)

    def queued(self) -> tuple[UserMessage, ...]:
        snapshot = self.snapshot()
        (steering, follow_ups), sent = snapshot.queued, self._unreceived(snapshot)
        return (
            *steering,
            *[one.message for one in sent if one.steers],
            *follow_ups,
            *[one.message for one in sent if not one.steers],
        )

    def fail(self, failure: ActorError) -> None:
        if self._failure is None:
            self._failure = failure
            self._unreported = None if self._release_callers(failure) else failure
        self._is_open = False
        self.abort()

    def close(self) -> None:
        """Take no more commands. The session actor ends once the one in hand has settled."""
        if self._is_open:
            self._is_open = False
            self.abort()
            self._actor.send(Close())

    def finish(self) -> ActorError | None:
        """The actors are gone. Returns a failure that no caller has heard of."""
        if self._waiting:
            self._release_callers(SessionError("The session closed before this was done."))
        return self._unreported

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        if threading.get_ident() == self._thread:
            function(*arguments)
        else:  # from a sync tool
            self.loop.call_soon_threadsafe(function, *arguments)

    def _enqueue(self, item: Enqueue) -> None:
        self._in_transit = (*self._unreceived(self.snapshot()), item)
        self._enqueued += 1
        if self._is_open:
            self._actor.send(item)

    def _unreceived(self, snapshot: Snapshot) -> tuple[Enqueue, ...]:
        return self._in_transit[len(self._in_transit) - (self._enqueued - snapshot.enqueued) :]

    def _release_callers(self, error: Exception) -> bool:
        waiting = [future for future in self._waiting if not future.done()]
        for future in waiting:
            future.set_exception(error)
        return bool(waiting)
