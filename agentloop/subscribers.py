"""Who listens to a session: functions, and the iterators of `events()`."""

import weakref
from collections.abc import AsyncIterator, Callable
from inspect import iscoroutinefunction
from typing import Self

from actors.channels import Inbox
from actors.domain.events import Event
from actors.protocol import Subscriber


class _Events:
    """Not a generator, which one cancelled wait would end for good."""

    def __init__(self, stream: Inbox[Event], forget: Callable[[], None]) -> None:
        self._stream = stream
        # An iterator that is dropped, even before its first step, must stop collecting events.
        self._forget = weakref.finalize(self, forget)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await anext(self._stream)

    async def aclose(self) -> None:
        self._forget()


class Subscribers:
    __slots__ = ("_streams", "functions")

    def __init__(self, *functions: Subscriber) -> None:
        # Tuples, so that a subscriber may subscribe or unsubscribe while it is being called.
        self.functions = functions
        self._streams: tuple[Inbox[Event], ...] = ()

    def add(self, function: Subscriber) -> Callable[[], None]:
        """Returns the function that removes it."""
        if iscoroutinefunction(function) or not callable(function):
            raise TypeError("a subscriber must be a plain function; async code can iterate session.events()")
        self.functions += (function,)

        def remove() -> None:
            self.functions = tuple(other for other in self.functions if other is not function)

        return remove

    def stream(self) -> AsyncIterator[Event]:
        stream = Inbox[Event]()
        remove = self.add(stream.send)
        self._streams += (stream,)

        def forget() -> None:
            remove()
            self._streams = tuple(other for other in self._streams if other is not stream)
            stream.discard()

        return _Events(stream, forget)

    def end_streams(self) -> None:
        for stream in self._streams:
            stream.close()
