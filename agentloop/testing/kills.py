"""Kill a session without killing the process: from then on, nothing that it does has an effect."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from actors.domain.conversation.entries import Entry, Record
from actors.store import Store
from actors.tracing import Logger


class KillableStore:
    """One session's hold on a store. Once `dead`, it writes nothing, and `close` stands for the process's end."""

    def __init__(self, store: Store) -> None:
        self.dead = False
        self._store = store

    async def append(self, entries: Sequence[Entry]) -> None:
        if not self.dead:
            await self._store.append(entries)

    async def open(self) -> list[Entry]:
        return await self._store.open()

    def new_id(self) -> str:
        return self._store.new_id()

    async def sync(self) -> None:
        await self._store.sync()

    async def span(self, leaf_id: str) -> list[Entry]:
        return await self._store.span(leaf_id)

    async def custom(self, kind: str) -> list[Entry]:
        return await self._store.custom(kind)

    def search(self, leaf_id: str, needle: str) -> AsyncIterator[Entry]:
        return self._store.search(leaf_id, needle)

    def read(self) -> Record:
        return self._store.read()

    async def close(self) -> None:
        await self._store.close()


class KillableLog:
    def __init__(self, log: Logger, store: KillableStore) -> None:
        self._log, self._store = log, store

    def info(self, event: str, /, **fields: Any) -> None:
        if not self._store.dead:
            self._log.info(event, **fields)
