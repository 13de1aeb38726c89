"""A record in a file. No index is kept: a parent stands before its child, so a branch is read from the end."""

import io
import os
import stat
from array import array
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar

from actors.domain.conversation.entries import Entry, OtherEntry, Record, WindowEntry, span_of
from actors.domain.errors import RecordError
from agentloop.storage.disk import close_on_fork, owner_only, sync_file, sync_folder, try_lock, unlock
from agentloop.storage.encoding import encode_entry, new_header
from agentloop.storage.errors import locked
from agentloop.storage.lines import Link, Path, file_name, lines_at, lines_backwards, read_link
from agentloop.storage.reader import Survey, decode_at, load, survey
from agentloop.storage.sieve import Sieve
from agentloop.storage.threads import in_thread

T = TypeVar("T")

# A search reads this much between two looks at whether it is still wanted.
_SEARCH_STEP_BYTES = 2**21


class FileStore:
    """Holds a lock on the file itself, which the operating system frees when the process ends."""

    def __init__(self, path: Path) -> None:
        self._path = file_name(path)
        self._file: io.FileIO | None = None
        self._sync_failure: RecordError | None = None

    async def open(self) -> list[Entry]:
        if self._file:
            raise locked(self._path)
        try:
            self._lock()
            self._survey, span = await self._in_thread(self._read_span)
            if not self._survey.has_header:
                self._write(new_header())
                await in_thread(sync_folder, self._path)
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):
                raise self._failure("cannot be opened", error) from error
            raise
        return span

    def new_id(self) -> str:
        self._survey.last_number += 1
        return f"{self._survey.last_number:08x}"

    async def append(self, entries: Sequence[Entry]) -> None:
        # Not in a thread: the write only goes to the system's cache, and takes less time than the handover.
        lines = list(map(encode_entry, entries))
        offset = self._write(b"".join(lines))
        for entry, line in zip(entries, lines, strict=True):
            if isinstance(entry, OtherEntry | WindowEntry):
                self._survey.custom.setdefault(entry.kind, array("Q")).append(offset)
            offset += len(line)

    async def sync(self) -> None:
        try:
            await in_thread(sync_file, self._checked_file().fileno())
        except OSError as error:
            # The system may have dropped what it could not write, and would call the next sync a success.
            self._sync_failure = self._failure("cannot be synced", error)
            raise self._sync_failure from error
        self._checked_file()

    async def span(self, leaf_id: str) -> list[Entry]:
        if span := await self._in_thread(self._span, leaf_id, self._survey):
            return span
        raise KeyError(leaf_id)

    async def custom(self, kind: str) -> list[Entry]:
        if not (offsets := self._survey.custom.get(kind)):
            return []
        lines = lines_at(self._path, offsets[:])
        return await self._in_thread(lambda: [decode_at(self._path, *found) for found in lines])

    async def search(self, leaf_id: str, needle: str) -> AsyncIterator[Entry]:
        steps = self._search_steps(leaf_id, Sieve(needle))
        while (found := await self._in_thread(next, steps, None)) is not None:
            for entry in found:
                yield entry

    def read(self) -> Record:
        return load(self._path).record

    async def close(self) -> None:
        file, self._file = self._file, None
        if file and not file.closed:
            with file, suppress(OSError):
                unlock(file.fileno())

    def _lock(self) -> None:
        if not os.path.isabs(self._path):  # the process may change its folder later
            self._path = os.path.join(os.getcwd(), self._path)
        file = self._file = io.FileIO(self._path, "a+", opener=owner_only)
        close_on_fork(file)
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise RecordError(f"{self._path} is not a regular file")
        try:
            ours = try_lock(file.fileno())
        except OSError as error:
            raise RecordError(
                f"The record {self._path} is on a file system without locks ({error.strerror}), so a second "
                "writer could not be kept out. Keep it on a local disk, or in a database with sql_record()."
            ) from error
        if not ours:
            raise locked(self._path)
        self._identity = os.fstat(file.fileno())
        self._size = self._identity.st_size
        self._sync_failure = None
        file.seek(max(self._size - 1, 0))
        self._mid_line = file.read(1) not in (b"", b"\n")

    def _checked_file(self) -> io.FileIO:
        """A lock binds only those who ask for it. Editors, git and sync tools do not."""
        if not self._file or self._file.closed:
            raise RecordError(f"The record {self._path} is not open in this process")
        if self._sync_failure:
            raise self._sync_failure
        try:
            now = os.stat(self._path)
        except FileNotFoundError:
            harm = "deleted or moved"
        except OSError as error:
            raise self._failure("cannot be reached", error) from error
        else:
            if not os.path.samestat(now, self._identity):
                harm = "replaced"
            elif now.st_size != self._size:
                harm = "cut short" if now.st_size < self._size else "added to"
            else:
                return self._file
        raise RecordError(
            f"The record {self._path} was {harm} by another program while this session had it open. "
            "Open a new session to go on from what the file holds now."
        )

    def _write(self, lines: bytes) -> int:
        """Returns the offset at which they start."""
        file = self._checked_file()
        data = b"\n" + lines if self._mid_line else lines
        written = 0
        try:
            while written < len(data):
                written += file.write(memoryview(data)[written:])
        except OSError as error:
            with suppress(OSError):  # if the part that went in stays, the next check refuses the file
                file.truncate(self._size)
            raise self._failure("cannot be written", error) from error
        self._size += written
        self._mid_line = False
        return self._size - len(lines)

    async def _in_thread(self, read: Callable[..., T], *arguments: Any) -> T:
        """A read opens the path anew, so it counts only if the path led to our file before and after."""
        self._checked_file()
        result = await in_thread(read, *arguments)
        self._checked_file()
        return result

    def _read_span(self) -> tuple[Survey, list[Entry]]:
        found = survey(self._path)
        return found, [] if found.leaf_id is None else self._span(found.leaf_id, found)

    def _ancestry(self, leaf_id: str, found: Survey) -> Generator[tuple[int, Link, bytes]]:
        wanted: str | None = leaf_id
        end = self._size
        while True:
            for offset, line in lines_backwards(self._path, end):
                if (read := read_link(line)) and read[0].id == wanted:
                    yield offset, *read
                    if (wanted := read[0].parent_id) is None:
                        return
                    if wanted in found.late_parents:
                        end = found.late_parents[wanted]
                        break
            else:
                return

    def _span(self, leaf_id: str, found: Survey) -> list[Entry]:
        with closing(self._ancestry(leaf_id, found)) as ancestry:
            return span_of(decode_at(self._path, offset, line) for offset, _, line in ancestry)

    def _search_steps(self, leaf_id: str, sieve: Sieve) -> Iterator[list[Entry]]:
        found: list[Entry] = []
        size = 0
        for offset, link, line in self._ancestry(leaf_id, self._survey):
            if link.type != "message" or sieve.passes(line):
                found.append(decode_at(self._path, offset, line))
            if (size := size + len(line)) > _SEARCH_STEP_BYTES:
                yield found
                found, size = [], 0
        yield found

    def _failure(self, what: str, error: OSError) -> RecordError:
        return RecordError(f"The record {self._path} {what}: {error.strerror or error}")
