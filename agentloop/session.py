"""The caller's handle on a session. It posts messages to the session actor, and reads snapshots of it."""

import asyncio
import contextvars
import threading
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Self, TypeVar

from actors.channels import CancelToken, Inbox, Outbox
from actors.domain.answers import Output
from actors.domain.conversation.cleaning import user_message, well_formed
from actors.domain.conversation.messages import Image, ToolCall, Usage, UserMessage
from actors.domain.errors import ActorError, SessionError
from actors.domain.events import Event
from actors.domain.results import CompactionResult, PromptResult
from actors.protocol import (
    Branch,
    Caller,
    Close,
    CompactNow,
    Enqueue,
    Prompt,
    SessionInput,
    Snapshot,
    Subscriber,
)
from actors.store import Store
from agentloop.records import RecordView

if TYPE_CHECKING:
    from agentloop.telemetry import Telemetry

T = TypeVar("T")
_UNTRACED: AbstractContextManager[None] = nullcontext()


def _output(annotation: Any) -> Output:
    from agentloop.tools.outputs import output_of

    return output_of(annotation)


class _Events:
    """Not a generator, which one cancelled wait would end for good."""

    def __init__(self, stream: Inbox[Event]) -> None:
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await anext(self._stream)

    async def aclose(self) -> None:
        self.forget()

    forget: Callable[[], object]


class Session:
    """Made by `open_session`."""

    _actor: Outbox[SessionInput]
    _snapshot: Callable[[], Snapshot]

    def __init__(self, session_id: str, store: Store, telemetry: "Telemetry | None") -> None:
        self.id = session_id
        self._store = store
        self._telemetry = telemetry
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        # A tuple, so that a subscriber may subscribe or unsubscribe while it is being called.
        self._subscribers: tuple[Subscriber, ...] = (telemetry.on_event,) if telemetry else ()
        # The latest of the messages ever enqueued, which the actor may not have received yet.
        self._enqueued = 0
        self._in_transit: list[Enqueue] = []
        # Set while a caller waits for a prompt or a compaction.
        self._abort: CancelToken | None = None
        self._waiting: list[asyncio.Future[Any]] = []
        self._streams: list[Inbox[Event]] = []
        self._closed = False
        self._failure: ActorError | None = None
        self._failure_reported = False

    async def prompt(
        self, text: str, images: Iterable[Image] = (), *, output: Any = None, deps: Any = None
    ) -> PromptResult:
        """Send a message, and wait until all recovery is over. A provider's failure is a result, not an error."""
        return await self._converse(user_message(text, images), output, deps)

    async def resume(
        self,
        approve: Iterable[str] = (),
        deny: Mapping[str, str] | None = None,
        *,
        output: Any = None,
        deps: Any = None,
    ) -> PromptResult:
        """Finish a prompt that failed, paused, or was aborted or killed. `deny` maps call ids to reasons."""
        if isinstance(approve, str) or not isinstance(deny, Mapping | None):
            raise TypeError("`approve` is a list of call ids, and `deny` maps call ids to reasons")
        approved = tuple(approve)
        if not all(isinstance(call_id, str) for call_id in (*approved, *(deny or ()))):
            raise TypeError("name each call by its id, as in approve=[call.id for call in session.pending]")
        return await self._converse(
            None, output, deps, approved, {key: str(why or "") for key, why in (deny or {}).items()}
        )

    async def compact(self, instructions: str = "") -> CompactionResult:
        """Summarise older history now."""
        done: asyncio.Future[CompactionResult] = self._loop.create_future()
        with self._telemetry.compaction() if self._telemetry else _UNTRACED:
            return await self._perform(CompactNow(well_formed(instructions), CancelToken(), done), done)

    def branch(self, entry_id: str) -> Awaitable[None]:
        """Continue from an earlier entry. Await it to know that the branch is on disk."""
        if not isinstance(entry_id, str):
            raise ValueError(f"the record has no entry {entry_id!r}")
        done: asyncio.Future[None] = self._loop.create_future()
        self._post(Branch(entry_id, done))
        return done

    def steer(self, text: str, images: Iterable[Image] = ()) -> None:
        """Queue a message for the next request, after any tools that are running."""
        self._check_open()
        self._on_loop(self._enqueue, Enqueue(user_message(text, images), steers=True))

    def follow_up(self, text: str, images: Iterable[Image] = ()) -> None:
        """Queue a message for when the prompt would otherwise end."""
        self._check_open()
        self._on_loop(self._enqueue, Enqueue(user_message(text, images), steers=False))

    def abort(self) -> None:
        """Stop the running prompt or compaction, if there is one."""
        if (token := self._abort) is not None:
            self._on_loop(token.cancel)

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """Call `subscriber` with each event. Returns the function that unsubscribes it."""
        if iscoroutinefunction(subscriber) or not callable(subscriber):
            raise TypeError("a subscriber must be a plain function; async code can iterate session.events()")
        self._subscribers += (subscriber,)

        def unsubscribe() -> None:
            self._subscribers = tuple(other for other in self._subscribers if other is not subscriber)

        return unsubscribe

    def events(self) -> AsyncIterator[Event]:
        """Every event from this call until the session closes."""
        self._check_open()
        stream = Inbox[Event]()
        unsubscribe = self.subscribe(stream.send)
        self._streams.append(stream)

        def forget() -> None:
            unsubscribe()
            self._streams.remove(stream)
            stream.discard()

        # An iterator that is dropped, even before its first step, must stop collecting events.
        iterator = _Events(stream)
        iterator.forget = weakref.finalize(iterator, forget)
        return iterator

    @property
    def queued(self) -> tuple[UserMessage, ...]:
        """Steering and follow-up messages that have not entered the conversation yet."""
        snapshot = self._snapshot()
        (steering, follow_ups), sent = snapshot.queued, self._unreceived(snapshot)
        return (
            *steering,
            *[one.message for one in sent if one.steers],
            *follow_ups,
            *[one.message for one in sent if not one.steers],
        )

    @property
    def pending(self) -> tuple[ToolCall, ...]:
        """The calls that wait for approval."""
        return self._snapshot().pending

    @property
    def unfinished(self) -> bool:
        """Whether there is a prompt that `resume` can finish."""
        return self._snapshot().unfinished

    @property
    def record(self) -> RecordView:
        return RecordView(self._store, lambda: self._snapshot().span)

    @property
    def tokens(self) -> int:
        """The size of the context, as far as the loop knows it."""
        return self._snapshot().tokens

    @property
    def window(self) -> int:
        """The declared window, or a smaller one that a rejection has shown."""
        return self._snapshot().window

    @property
    def usage(self) -> Usage:
        """Everything reported since the session was opened, summaries and failed attempts included."""
        return self._snapshot().usage

    async def _converse(
        self,
        message: UserMessage | None,
        output: Any,
        deps: Any,
        approve: tuple[str, ...] = (),
        deny: Mapping[str, str] | None = None,
    ) -> PromptResult:
        typed = None if output is None else _output(output)
        done: asyncio.Future[PromptResult] = self._loop.create_future()
        with self._telemetry.prompt(message.text if message else None) if self._telemetry else _UNTRACED:
            caller = Caller(contextvars.copy_context(), deps)
            return await self._perform(
                Prompt(message, CancelToken(), done, caller, typed, approve, deny), done
            )

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        if threading.get_ident() == self._thread:
            function(*arguments)
        else:  # from a sync tool
            self._loop.call_soon_threadsafe(function, *arguments)

    def _enqueue(self, item: Enqueue) -> None:
        self._in_transit = [*self._unreceived(self._snapshot()), item]
        self._enqueued += 1
        if not self._closed:
            self._actor.send(item)

    def _unreceived(self, snapshot: Snapshot) -> list[Enqueue]:
        return self._in_transit[len(self._in_transit) - (self._enqueued - snapshot.enqueued) :]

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

    def _post(self, command: Prompt | CompactNow | Branch) -> None:
        self._check_open()
        if self._abort is not None:
            raise SessionError(
                "The session is busy: a prompt or a compaction is already running. "
                "Wait for it, or use steer(), follow_up() or abort()."
            )
        self._waiting = [future for future in self._waiting if not future.done()]
        self._waiting.append(command.done)
        self._actor.send(command)

    def _check_open(self) -> None:
        if self._failure:
            self._failure_reported = True
            raise self._failure
        if self._closed:
            raise SessionError("The session is closed.")

    def _fail(self, failure: ActorError) -> None:
        self._failure = self._failure or failure
        self._failure_reported |= self._release_callers(self._failure)
        self._closed = True
        self.abort()

    def _close(self) -> None:
        """Take no more commands. The session actor ends once the one in hand has settled."""
        if not self._closed:
            self._closed = True
            self.abort()
            self._actor.send(Close())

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
