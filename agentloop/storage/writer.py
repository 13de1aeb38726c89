"""The one writer of a record file."""

import asyncio
import os
import stat
from contextlib import suppress

import filelock

from actors.domain.conversation.entries import Entry, Record
from actors.domain.errors import RecordError
from agentloop.storage.disk import owner_only
from agentloop.storage.encoding import encode_entry, new_header
from agentloop.storage.lines import Path
from agentloop.storage.reader import load

__all__ = ["RecordFile", "owner_only"]


class RecordFile:
    """Holds a lock on the file itself, which the operating system frees when the process ends."""

    def __init__(self, path: Path) -> None:
        self._path = os.fspath(path)
        try:
            self._file = open(self._path, "a+b", buffering=0, opener=owner_only)  # noqa: SIM115
        except OSError as error:
            raise self._failure("cannot be opened", error) from error
        try:
            if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
                raise RecordError(f"{self._path} is not a regular file")
            if not filelock.lock_descriptor(self._file.fileno(), blocking=False):
                raise RecordError(f"{self._path} is locked: another session is writing to it")
        except BaseException:
            self.close()
            raise
        self._size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(self._size - 1, 0))
        self._mid_line = self._file.read(1) not in (b"", b"\n")
        # A new file's name must reach the disk as well as its content.
        self._unsynced_folder = os.path.dirname(os.path.realpath(self._path)) if self._size == 0 else None

    async def load(self) -> Record:
        loaded = await asyncio.to_thread(load, self._path)
        if not loaded.has_header:
            self._append(new_header())
        return loaded.record

    def write(self, entry: Entry) -> None:
        self._append(encode_entry(entry))

    async def sync(self) -> None:
        # asyncio's pool, not anyio's, so that slow tools cannot use up the threads that the disk needs.
        try:
            await asyncio.to_thread(self._sync)
        except OSError as error:
            raise self._failure("cannot be synced", error) from error

    def close(self) -> None:
        self._file.close()

    def _append(self, line: bytes) -> None:
        data = b"\n" + line if self._mid_line else line
        unwritten = memoryview(data)
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            # Take back the part that went in. If even that fails, it is a torn line like any other.
            was_mid_line, self._mid_line = self._mid_line, True
            with suppress(OSError):
                self._file.truncate(self._size)
                self._mid_line = was_mid_line
            self._size = self._file.seek(0, os.SEEK_END)
            raise self._failure("cannot be written", error) from error
        self._size = self._file.tell()
        self._mid_line = False

    def _sync(self) -> None:
        os.fsync(self._file.fileno())
        if self._unsynced_folder and os.name == "posix":
            folder = os.open(self._unsynced_folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        self._unsynced_folder = None

    def _failure(self, what: str, error: OSError) -> RecordError:
        return RecordError(f"The record {self._path} {what}: {error.strerror or error}")
