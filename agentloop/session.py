"""The caller's handle on a session. It posts messages to the session actor, and reads snapshots of it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from actors.channels import CancelToken
from actors.domain.answers import Output
from actors.domain.conversation.cleaning import user_message, well_formed
from actors.domain.conversation.messages import Image, ToolCall, Usage, UserMessage
from actors.domain.events import Event
from actors.domain.results import CompactionResult, PromptResult
from actors.protocol import Branch, CompactNow, Enqueue, Prompt, Subscriber
from actors.store import Store
from agentloop.link import Link
from agentloop.records import RecordView
from agentloop.subscribers import Subscribers

if TYPE_CHECKING:
    from agentloop.telemetry import Telemetry

_UNTRACED: AbstractContextManager[None] = nullcontext()


def _output(annotation: Any) -> Output:
    from agentloop.tools.outputs import output_of

    return output_of(annotation)


class Session:
    """Made by `open_session`."""

    def __init__(
        self,
        session_id: str,
        link: Link,
        subscribers: Subscribers,
        store: Store,
        telemetry: "Telemetry | None",
    ) -> None:
        self.id = session_id
        self._link = link
        self._subscribers = subscribers
        self._store = store
        self._telemetry = telemetry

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
        done: asyncio.Future[CompactionResult] = self._link.loop.create_future()
        with self._telemetry.compaction() if self._telemetry else _UNTRACED:
            command = CompactNow(well_formed(instructions), CancelToken(), done, copy_context())
            return await self._link.perform(command, done)

    def branch(self, entry_id: str) -> Awaitable[None]:
        """Continue from an earlier entry. Await it to know that the branch is on disk."""
        if not isinstance(entry_id, str):
            raise ValueError(f"the record has no entry {entry_id!r}")
        done: asyncio.Future[None] = self._link.loop.create_future()
        self._link.post(Branch(entry_id, done))
        return done

    def steer(self, text: str, images: Iterable[Image] = ()) -> None:
        """Queue a message for the next request, after any tools that are running."""
        self._link.enqueue(Enqueue(user_message(text, images), steers=True))

    def follow_up(self, text: str, images: Iterable[Image] = ()) -> None:
        """Queue a message for when the prompt would otherwise end."""
        self._link.enqueue(Enqueue(user_message(text, images), steers=False))

    def abort(self) -> None:
        """Stop the running prompt or compaction, if there is one."""
        self._link.abort()

    def subscribe(self, subscriber: Subscriber) -> Callable[[], None]:
        """Call `subscriber` with each event. Returns the function that unsubscribes it."""
        return self._subscribers.add(subscriber)

    def events(self) -> AsyncIterator[Event]:
        """Every event from this call until the session closes."""
        self._link.check_open()
        return self._subscribers.stream()

    @property
    def queued(self) -> tuple[UserMessage, ...]:
        """Steering and follow-up messages that have not entered the conversation yet."""
        return self._link.queued()

    @property
    def pending(self) -> tuple[ToolCall, ...]:
        """The calls that wait for approval."""
        return self._link.snapshot().pending

    @property
    def unfinished(self) -> bool:
        """Whether there is a prompt that `resume` can finish."""
        return self._link.snapshot().unfinished

    @property
    def record(self) -> RecordView:
        return RecordView(self._store, self._link.snapshot)

    @property
    def tokens(self) -> int:
        """The size of the context, as far as the loop knows it."""
        return self._link.snapshot().tokens

    @property
    def window(self) -> int:
        """The declared window, or a smaller one that a rejection has shown."""
        return self._link.snapshot().window

    @property
    def usage(self) -> Usage:
        """Everything reported since the session was opened, summaries and failed attempts included."""
        return self._link.snapshot().usage

    async def _converse(
        self,
        message: UserMessage | None,
        output: Any,
        deps: Any,
        approve: tuple[str, ...] = (),
        deny: Mapping[str, str] | None = None,
    ) -> PromptResult:
        typed = None if output is None else _output(output)
        done: asyncio.Future[PromptResult] = self._link.loop.create_future()
        with self._telemetry.prompt(message.text if message else None) if self._telemetry else _UNTRACED:
            command = Prompt(message, CancelToken(), done, copy_context(), deps, typed, approve, deny)
            return await self._link.perform(command, done)
