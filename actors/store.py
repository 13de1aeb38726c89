"""Where a record is kept. The session's history is its only writer."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol, runtime_checkable

from actors.domain.conversation.entries import Entry, OtherEntry, Record, WindowEntry


@runtime_checkable
class Store(Protocol):
    """Every failure is a `RecordError`. Only `read` may block."""

    async def open(self) -> list[Entry]:
        """Become the one writer, and give the span of the last entry. A failure leaves nothing to close."""

    def new_id(self) -> str:
        """An id that no entry has, and that was not given before."""

    async def append(self, entries: Sequence[Entry]) -> None:
        """All or none. Once this returns they survive a kill, and nobody else has become the writer."""

    async def sync(self) -> None:
        """Make what was appended survive a power cut."""

    async def span(self, leaf_id: str) -> list[Entry]:
        """The `span_of` an entry's ancestry. Raises KeyError if there is no such entry."""

    async def custom(self, kind: str) -> list[Entry]:
        """Our `custom` entries of one kind, on every branch, oldest first."""

    def search(self, leaf_id: str, needle: str) -> AsyncIterator[Entry]:
        """An entry's ancestry, newest first.

        It may leave out a message whose id, texts and call arguments do not hold `needle`, in any case.
        """

    def read(self) -> Record:
        """The whole record, also after `close`."""

    async def close(self) -> None: ...


class MemoryStore:
    __slots__ = ("_record", "new_id")

    def __init__(self) -> None:
        self._record = Record()
        self.new_id = self._record.new_id

    async def open(self) -> list[Entry]:
        return self._record.span()

    async def append(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._record.append(entry)

    async def sync(self) -> None:
        pass

    async def span(self, leaf_id: str) -> list[Entry]:
        if leaf_id not in self._record:
            raise KeyError(leaf_id)
        return self._record.span(leaf_id)

    async def custom(self, kind: str) -> list[Entry]:
        return [
            entry
            for entry in self._record
            if isinstance(entry, OtherEntry | WindowEntry) and entry.kind == kind
        ]

    async def search(self, leaf_id: str, needle: str) -> AsyncIterator[Entry]:
        for entry in self._record.ancestry(leaf_id):
            yield entry

    def read(self) -> Record:
        return self._record

    async def close(self) -> None:
        pass
