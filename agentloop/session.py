"""The caller's handle on a running session."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

from actors.channels import CancelToken, Inbox
from actors.domain.conversation.cleaning import user_message
from actors.domain.conversation.messages import Image, UserMessage
from actors.domain.errors import ActorError, SessionError
from actors.domain.events import Event
from actors.domain.results import CompactionResult, PromptResult
from actors.journal import Journal
from actors.protocol import Branch, Command, CompactNow, Prompt
from actors.subscribers import Subscriber, Subscribers
from agentloop.records import RecordView

T = TypeVar("T")


class Session:
    """Made by `open_session`."""

    def __init__(self, session_id: str, commands: Inbox[Command], journal: Journal) -> None:
        self.id = session_id
        self._commands = commands
        self._journal = journal
        self._subscribers = Subscribers()
        self._steering: deque[UserMessage] = deque()
        self._follow_ups: deque[UserMessage] = deque()
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        # Set while a caller waits for a prompt or a compaction.
        self._abort: CancelToken | None = None
        self._waiting: list[asyncio.Future[Any]] = []
        self._streams: list[Inbox[Event]] = []
        self._closed = False
        self._failure: ActorError | None = None
        self._failure_reported = False

    async def prompt(self, text: str, images: Iterable[Image] = ()) -> PromptResult:
        """Send a message, and wait until all recovery is over. A provider's failure is a result, not an error."""
        message = user_message(text, images)
        done: asyncio.Future[PromptResult] = self._loop.create_future()
        return await self._perform(Prompt(message, CancelToken(), done), done)

    async def compact(self, instructions: str = "") -> CompactionResult:
        """Summarise older history now."""
        done: asyncio.Future[CompactionResult] = self._loop.create_future()
        return await self._perform(CompactNow(instructions, CancelToken(), done), done)

    def branch(self, entry_id: str) -> Awaitable[None]:
        """Continue from an earlier entry. Await it to know that the branch is on disk."""
        if entry_id not in self._journal.record:
            raise ValueError(f"the record has no entry {entry_id!r}")
        done: asyncio.Future[None] = self._loop.create_future()
        self._post(Branch(entry_id, done))
        return done

    def steer(self, text: str, images: Iterable[Image] = ()) -> None:
        """Queue a message for the next request, after any tools that are running."""
        self._check_open()
        self._steering.append(user_message(text, images))

    def follow_up(self, text: str, images: Iterable[Image] = ()) -> None:
        """Queue a message for when the prompt would otherwise end."""
        self._check_open()
        self._follow_ups.append(user_message(text, images))

    def abort(self) -> None:
        """Stop the running prompt or compaction, if there is one."""
        if (token := self._abort) is None:
            return
        if threading.get_ident() == self._thread:
            token.cancel()
        else:  # from a sync tool
            self._loop.call_soon_threadsafe(token.cancel)

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """Call `subscriber` with each event. Returns the function that unsubscribes it."""
        return self._subscribers.add(subscriber)

    def events(self) -> AsyncIterator[Event]:
        """Every event from this call until the session closes."""
        self._check_open()
        stream = Inbox[Event]()
        unsubscribe = self.subscribe(stream.send)
        self._streams.append(stream)

        async def iterate() -> AsyncIterator[Event]:
            async for event in stream:
                yield event

        def forget() -> None:
            unsubscribe()
            self._streams.remove(stream)
            stream.discard()

        # An iterator that is dropped, even before its first step, must stop collecting events.
        weakref.finalize(iterator := iterate(), forget)
        return iterator

    @property
    def queued(self) -> tuple[UserMessage, ...]:
        """Steering and follow-up messages that have not entered the conversation yet."""
        return (*self._steering, *self._follow_ups)

    @property
    def record(self) -> RecordView:
        return RecordView(self._journal.record)

    @property
    def tokens(self) -> int:
        """The size of the context, as far as the loop knows it."""
        return self._journal.gauge.size(self._journal.weight)

    @property
    def window(self) -> int:
        """The declared window, or a smaller one that a rejection has shown."""
        return self._journal.gauge.window

    async def _perform(self, command: Prompt | CompactNow, done: asyncio.Future[T]) -> T:
        self._post(command)
        self._abort = command.abort
        try:
            return await done
        except asyncio.CancelledError:
            command.abort.cancel()
            raise
        finally:
            self._abort = None

    def _post(self, command: Command) -> None:
        self._check_open()
        if self._abort is not None:
            raise SessionError(
                "The session is busy: a prompt or a compaction is already running. "
                "Wait for it, or use steer(), follow_up() or abort()."
            )
        self._waiting = [future for future in self._waiting if not future.done()]
        self._waiting.append(command.done)
        self._commands.send(command)

    def _check_open(self) -> None:
        if self._failure:
            self._failure_reported = True
            raise self._failure
        if self._closed:
            raise SessionError("The session is closed.")

    def _fail(self, failure: ActorError) -> None:
        self._failure = self._failure or failure
        self._failure_reported |= self._release_callers(self._failure)
        self._close()

    def _close(self) -> None:
        """Take no more commands. The session actor ends once the one in hand has settled."""
        self._closed = True
        self.abort()
        self._commands.close()

    def _finish(self) -> None:
        """The actors are gone."""
        self._release_callers(SessionError("The session closed before this was done."))
        for stream in list(self._streams):
            stream.close()

    def _raise_unreported(self) -> None:
        if self._failure and not self._failure_reported:
            raise self._failure

    def _release_callers(self, error: Exception) -> bool:
        waiting = [future for future in self._waiting if not future.done()]
        for future in waiting:
            future.set_exception(error)
        return bool(waiting)
