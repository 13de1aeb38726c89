"""One session's hold on a conversation, and its patience with a database that is away."""

import asyncio
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import anyio

from actors.domain.errors import RecordError
from agentloop.storage.errors import locked
from agentloop.storage.sql.database import (
    Conversation,
    Database,
    Interrupted,
    NoTables,
    Unreachable,
    new_token,
)

T = TypeVar("T")

POLL_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
# A server takes a moment to notice that a process was killed.
_NOTICE_SECONDS = 0.1
# How long closing waits for the release, which goes on without it.
_RELEASE_SECONDS = 5


class Hold:
    conversation: Conversation

    def __init__(self, database: Database, key: str, name: str, timeout: float) -> None:
        self.database = database
        self._key = key
        self._name = name
        self._timeout = timeout
        self._ticket = new_token()
        self._may_hold = self._taken = self._released = False
        self._failing_since: float | None = None
        # A call whose caller was cancelled runs on, and the next must not overtake it.
        self._turn = threading.Lock()

    @property
    def inherited(self) -> bool:
        """Whether it belongs to the process that this one was forked from."""
        return self.database.process_id != os.getpid()

    async def take(self) -> None:
        self.database.tickets.add(self._ticket)
        seen, present = await self.call(self._look)
        if seen and seen.holder not in (None, self.database.holder):
            seen, present = await self._watch(seen, present)
        if present or not (conversation := await self.call(self._take, seen)):
            raise locked(self._name)
        self.conversation, self._taken = conversation, True

    async def _watch(self, first: Conversation, present: bool) -> tuple[Conversation | None, bool]:
        """Another process is the holder. Make sure that it is there, or that it stays away."""
        seen: Conversation | None = first
        started = last_present = anyio.current_time()
        while seen and seen.holder is not None:
            if seen.ticket != first.ticket:
                return seen, True
            now = anyio.current_time()
            if present:
                last_present = now
            if now - started >= _NOTICE_SECONDS if present else now - last_present >= self.database.grace:
                break
            await anyio.sleep(POLL_SECONDS)
            seen, present = await self.call(self._look)
        return seen, present

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` in a thread, again and again while the database is away. It must be safe to repeat."""
        if self.inherited:
            raise RecordError(f"{self._name} is not open in this process")
        loop, pause = asyncio.get_running_loop(), 0.0
        while True:
            tried = loop.time()
            try:
                result = await loop.run_in_executor(self.database.threads, self._in_turn, function, arguments)
            except Interrupted as error:
                # Kept from call to call, so that one outage is waited for once.
                if self._failing_since is None:
                    self._failing_since = tried
                # A quick first failure may only mean that a pooled connection had gone stale.
                since = self._failing_since if pause else tried
                spent = loop.time() - since >= max(self._timeout, POLL_SECONDS)
                if spent or (isinstance(error, Unreachable) and not self._taken):
                    raise RecordError(str(error)) from None
                await anyio.sleep(pause)
                pause = min(2 * pause or POLL_SECONDS, _LONGEST_PAUSE_SECONDS)
            else:
                self._failing_since = None
                return result

    async def release(self) -> None:
        if self.inherited:
            return
        self._released = True
        releasing = asyncio.get_running_loop().run_in_executor(self.database.threads, self._release)
        with anyio.move_on_after(_RELEASE_SECONDS, shield=True):
            await asyncio.shield(releasing)

    def _in_turn(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        with self._turn:
            if self._released:
                raise RecordError(f"{self._name} is closed")
            return function(*arguments)

    def _look(self) -> tuple[Conversation | None, bool]:
        """The conversation, and whether it has a holder that is present."""
        database = self.database
        try:
            seen = database.find(self._key)
        except NoTables:
            database.create_tables()
            seen = database.find(self._key)
        if seen is None or seen.holder is None:
            return seen, False
        if seen.holder == database.holder:
            return seen, seen.ticket in database.tickets
        return seen, database.is_present(seen.holder)

    def _take(self, seen: Conversation | None) -> Conversation | None:
        self._may_hold = True
        # An earlier try may have gone through, and only its answer was lost.
        conversation = self.database.take(self._key, seen, self._ticket) or self.database.find(self._key)
        return conversation if conversation and conversation.ticket == self._ticket else None

    def _release(self) -> None:
        with self._turn:
            if self._may_hold:
                self.database.release(self._key, self._ticket)
            self.database.tickets.discard(self._ticket)
            self.database.rest()
