"""A conversation in a database."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from actors.domain.conversation.entries import Entry, Record, span_of
from actors.domain.errors import RecordError
from agentloop.storage.decoding import decode_entry
from agentloop.storage.encoding import encode_entry
from agentloop.storage.errors import locked
from agentloop.storage.lines import read_link
from agentloop.storage.reader import LazyEntries
from agentloop.storage.sieve import Sieve, is_plain
from agentloop.storage.sql.database import (
    Batch,
    Conversation,
    Interrupted,
    NoTables,
    Row,
    Unreachable,
)
from agentloop.storage.sql.hold import POLL_SECONDS, Hold
from agentloop.storage.sql.urls import locate

T = TypeVar("T")

# An index of PostgreSQL takes values of up to about 2,700 bytes.
MAX_KEY_BYTES = 1024
# Pages start small and double, so a read costs at most about twice what it needs.
_FIRST_PAGE_BYTES = 2**16
PAGE_BYTES = 2**21
_OUR_KINDS = "agentloop."


def batch_of(lines: Iterable[bytes], last_number: int) -> Batch:
    rows, size = [], 0
    for line in lines:
        if read := read_link(line := line.strip()):
            link = read[0]
            kind = link.kind if link.kind and link.kind.startswith(_OUR_KINDS) else None
            plain = link.type == "message" and is_plain(line)
            rows.append(Row(size, link.id, link.parent_id, kind, plain, line.decode()))
            size += len(line) + 1
    return Batch(rows, size, last_number)


def _check_key(key: str) -> None:
    if not isinstance(key, str):
        raise TypeError(f"a conversation's key must be a str, not {type(key).__name__}")
    encoded = key.encode(errors="replace")
    if not 0 < len(encoded) <= MAX_KEY_BYTES or "\0" in key or encoded.decode() != key:
        raise RecordError(f"A conversation's key must be 1 to {MAX_KEY_BYTES:,} bytes of UTF-8, with no NUL")


class SqlStore:
    """Made by `sql_record`. One session after another may use it."""

    def __init__(self, url: str, key: str, timeout: float) -> None:
        if not isinstance(url, str):
            raise TypeError(f"a database's URL must be a str, not {type(url).__name__}")
        if not timeout >= 0:
            raise ValueError("timeout must be zero or more seconds")
        _check_key(key)
        self._database = locate(url)
        self.key = key
        self._timeout = timeout
        self._hold: Hold | None = None
        # For messages, and so without a password.
        self.place = f"{key!r} in {self._database().place}"
        self.name = f"The conversation {self.place}"

    def __repr__(self) -> str:
        return f"<sql_record {self.place}>"

    async def open(self) -> list[Entry]:
        if self._hold and not self._hold.inherited:
            raise locked(self.name)
        hold = self._hold = Hold(self._database(), self.key, self.name, self._timeout)
        try:
            await hold.take()
            self._last_number, leaf_id = hold.conversation.last_number, hold.conversation.leaf_id
            if leaf_id is None:
                return []
            if span := await hold.call(self._span, hold, leaf_id):
                return span
            raise self._lost(leaf_id)
        except BaseException:
            await self.close()
            raise

    def new_id(self) -> str:
        self._last_number += 1
        return f"{self._last_number:08x}"

    async def append(self, entries: Sequence[Entry]) -> None:
        hold = self.held()
        if entries:
            batch = batch_of(map(encode_entry, entries), self._last_number)
            await hold.call(self.write, hold, batch)

    async def sync(self) -> None:
        """Each append is a durable commit."""

    async def span(self, leaf_id: str) -> list[Entry]:
        hold = self.held()
        if "\0" not in leaf_id and (span := await hold.call(self._span, hold, leaf_id)):
            return span
        raise KeyError(leaf_id)

    async def custom(self, kind: str) -> list[Entry]:
        hold = self.held()

        def read() -> list[Entry]:
            rows = hold.database.custom(hold.conversation.id, kind)
            return [self._decode(entry_id, line.encode()) for entry_id, line in rows]

        return await hold.call(read)

    async def search(self, leaf_id: str, needle: str) -> AsyncIterator[Entry]:
        hold, sieve = self.held(), Sieve(needle)

        def step(entry_id: str) -> tuple[list[Entry], str | None]:
            lines, next_id = self._walk(hold, entry_id, PAGE_BYTES, sieve.word.decode())
            if next_id == entry_id:
                raise self._lost(entry_id)
            reads = [(found_id, line, read_link(line)) for found_id, line in lines]
            return [
                self._decode(found_id, line)
                for found_id, line, read in reads
                if not read or read[0].type != "message" or sieve.passes(read[1])
            ], next_id

        wanted: str | None = leaf_id
        while wanted is not None:
            found, wanted = await hold.call(step, wanted)
            for entry in found:
                yield entry

    def read(self) -> Record:
        with self.reading() as (conversation, lines):
            stored: dict[str, Entry | bytes] = {}
            wanted = {conversation.leaf_id}
            for entry_id, parent_id, line in lines:
                stored[entry_id] = line
                wanted.add(parent_id)
        for lost in wanted - stored.keys():
            if lost is not None:
                raise self._lost(lost)
        return Record(LazyEntries(stored, self._decode), conversation.leaf_id)

    async def close(self) -> None:
        hold, self._hold = self._hold, None
        if hold:
            await hold.release()

    @contextmanager
    def reading(self) -> Iterator[tuple[Conversation, Iterator[tuple[str, str | None, bytes]]]]:
        """The conversation as it is now, and each entry's id, parent and line. Needs no hold."""
        database = self._database()
        try:
            conversation = None
            with suppress(NoTables):
                conversation = self._patiently(database.find, self.key)
            if conversation is None:
                raise RecordError(f"{self.name} does not exist")
            size = conversation.size
            pages = (
                self._patiently(database.page, conversation.id, start, min(start + PAGE_BYTES, size))
                for start in range(0, size, PAGE_BYTES)
            )
            yield (
                conversation,
                (
                    (entry_id, parent_id, line.encode())
                    for page in pages
                    for entry_id, parent_id, line in page
                ),
            )
        finally:
            database.rest()

    def held(self) -> Hold:
        if not self._hold:
            raise RecordError(f"{self.name} is not open in this process")
        return self._hold

    def write(self, hold: Hold, batch: Batch) -> None:
        if not hold.database.append(hold.conversation, batch):
            raise RecordError(
                f"{self.name} is no longer this session's: it was deleted, or another session took it over "
                "while this one was cut off from the database. Open a new session to go on."
            )

    def _patiently(self, read: Callable[..., T], *arguments: object) -> T:
        """The database may be busy, or a pooled connection may be from before a restart."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return read(*arguments)
            except Interrupted as error:
                if isinstance(error, Unreachable) or time.monotonic() > deadline:
                    raise RecordError(str(error)) from None
                time.sleep(POLL_SECONDS)

    def _walk(
        self, hold: Hold, entry_id: str, size: int, word: str = ""
    ) -> tuple[list[tuple[str, bytes]], str | None]:
        """The ids and lines of the ancestry that one page holds, and the ancestor to go on from."""
        rows = hold.database.page_before(hold.conversation.id, entry_id, size, word)
        page = {found_id: (parent_id, line) for found_id, parent_id, line in rows}
        lines: list[tuple[str, bytes]] = []
        wanted: str | None = entry_id
        while wanted is not None and wanted in page:
            parent_id, line = page.pop(wanted)
            if line is not None:
                lines.append((wanted, line.encode()))
            wanted = parent_id
        return lines, wanted

    def _span(self, hold: Hold, leaf_id: str) -> list[Entry]:
        """Empty if there is no such entry."""

        def ancestry() -> Iterator[Entry]:
            wanted: str | None = leaf_id
            size = _FIRST_PAGE_BYTES
            while wanted is not None:
                lines, next_id = self._walk(hold, wanted, size)
                if not lines:
                    if wanted == leaf_id:
                        return
                    raise self._lost(wanted)
                yield from (self._decode(*found) for found in lines)
                wanted, size = next_id, min(2 * size, PAGE_BYTES)

        return span_of(ancestry())

    def _decode(self, entry_id: str, line: bytes) -> Entry:
        try:
            return decode_entry(read[1] if (read := read_link(line)) else line)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._damage(f"its entry {entry_id!r} is damaged ({error})") from None

    def _lost(self, entry_id: str) -> RecordError:
        return self._damage(f"its entry {entry_id!r} is missing")

    def _damage(self, cause: str) -> RecordError:
        return RecordError(
            f"{self.name} cannot be read: {cause}. To save what is left, use agentloop export, repair and import."
        )
