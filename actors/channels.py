"""How actors reach and stop one another."""

import asyncio
import math
from collections.abc import Callable
from functools import cache
from typing import Generic, Protocol, Self, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
_Streams = tuple[MemoryObjectSendStream[T], MemoryObjectReceiveStream[T]]


class Outbox(Protocol[T_contra]):
    def send(self, item: T_contra, /) -> None: ...


class Inbox(Generic[T]):
    """An anyio memory channel with one reader.

    It is unbounded because the actors form a ring, which bounded channels deadlock. Only one request is in
    flight, so one reply bounds what is queued.
    """

    __slots__ = ("_doorbell", "_receiver", "_sender", "is_closed", "size")

    def __init__(self) -> None:
        streams: _Streams[T] = anyio.create_memory_object_stream(math.inf)
        self._sender, self._receiver = streams
        # The stream's own receive() takes two passes of the event loop to wait; a future takes one.
        self._doorbell: asyncio.Future[None] | None = None
        # How many items wait. Looking here costs far less than the exception from an empty stream.
        self.size = 0
        self.is_closed = False

    def send(self, item: T, /) -> None:
        self._sender.send_nowait(item)
        self.size += 1
        if (doorbell := self._doorbell) is not None:
            self._doorbell = None
            if not doorbell.done():  # its reader may have been cancelled
                doorbell.set_result(None)

    def receive_nowait(self) -> T:
        item = self._receiver.receive_nowait()
        self.size -= 1
        return item

    async def wait(self) -> None:
        """Sleep until there is something to receive, or the inbox is closed."""
        while not (self.size or self.is_closed):
            self._doorbell = asyncio.get_running_loop().create_future()
            await self._doorbell

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self.size:
            if self.is_closed:
                raise StopAsyncIteration
            await self.wait()
        return self.receive_nowait()

    def close(self) -> None:
        """The reader gets what is queued, and then the end."""
        if not self.is_closed:
            self.is_closed = True
            self._sender.close()
            if self._doorbell is not None and not self._doorbell.done():
                self._doorbell.set_result(None)

    def discard(self) -> None:
        self.close()
        self._receiver.close()
        self.size = 0


@cache
def _scope_type() -> type[anyio.CancelScope]:
    return type(anyio.CancelScope())


def cancel_scope(deadline: float = math.inf) -> anyio.CancelScope:
    """anyio looks up the event loop's library for each new scope. Here it is always asyncio."""
    return _scope_type()(deadline=deadline)


class CancelToken:
    """Travels inside a request, because a message that cancels would queue behind the work it should stop."""

    __slots__ = ("_callbacks", "cancelled")

    def __init__(self) -> None:
        self.cancelled = False
        self._callbacks: dict[Callable[[], object], None] = {}

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            for callback in self._callbacks:
                callback()

    def on_cancel(self, callback: Callable[[], object]) -> None:
        if self.cancelled:
            callback()
        else:
            self._callbacks[callback] = None

    def forget(self, callback: Callable[[], object]) -> None:
        if not self.cancelled:
            del self._callbacks[callback]

    def scope(self) -> anyio.CancelScope:
        """A scope to work in, which this token cancels."""
        scope = cancel_scope()
        self.on_cancel(scope.cancel)
        return scope

    async def sleep(self, seconds: float) -> None:
        with self.scope():
            await anyio.sleep(seconds)


def is_callees_fault(error: BaseException) -> bool:
    """Whether users' code raised this itself, as opposed to the running task or the process being stopped."""
    if isinstance(error, asyncio.CancelledError):  # perhaps of some other task that it awaited
        return (task := asyncio.current_task()) is None or not task.cancelling()
    return not isinstance(error, KeyboardInterrupt | GeneratorExit)
