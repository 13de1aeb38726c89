"""Read a record, whether it is a running session's, a file's or a database's."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from actors.domain.conversation.calls import status_in
from actors.domain.conversation.context import Context
from actors.domain.conversation.entries import Entry, Record
from actors.domain.conversation.messages import Message
from actors.protocol import Snapshot
from actors.store import Store

if TYPE_CHECKING:
    from agentloop.storage.reader import Loaded
    from agentloop.storage.sql.store import SqlStore


class RecordView:
    def __init__(self, source: Record | Store, snapshot: Callable[[], Snapshot] | None = None) -> None:
        """With a store comes the way to its session's state, so that only `entries` has to read it."""
        self._source = source
        self._snapshot = snapshot

    @property
    def entries(self) -> list[Entry]:
        """Every entry of every branch, in the order of writing. A session's record is read for this."""
        return list(self._whole())

    @property
    def leaf_id(self) -> str | None:
        if self._snapshot is None:
            return self._whole().leaf_id
        return span[-1].id if (span := self._snapshot().span) else None

    def context(self) -> list[Message]:
        """The messages that a model would see. A call that runs, or waits for approval, has no result yet."""
        now = self._snapshot() if self._snapshot else None
        span = now.span if now else self._whole().span()
        context, status = Context(span), status_in(span)[1]
        if not (status.pending or (now and now.runs_calls)):
            context.close_calls(status)
        return context.so_far()

    def _whole(self) -> Record:
        return self._source if isinstance(self._source, Record) else self._source.read()


def sql_record(url: str, key: str, *, timeout: float = 20.0) -> "SqlStore":
    """The conversation `key` in the database at `url`: sqlite:///FILE or postgresql://...

    Nothing is connected until it is used. An open session waits `timeout` seconds for a database that is away.
    """
    from agentloop.storage.sql.store import SqlStore

    return SqlStore(url, key, timeout)


def read_record(record: str | os.PathLike[str] | Store) -> RecordView:
    """Read a file or a `sql_record`. Needs no lock, and changes nothing."""
    if isinstance(record, Store):
        return RecordView(record.read())
    from agentloop.storage.reader import load

    return RecordView(load(record).record)


def export_record(record: "SqlStore", path: str | os.PathLike[str]) -> None:
    """Write a `sql_record` to a new file."""
    from agentloop.storage.sql.transfer import to_file

    to_file(record, path)


async def import_record(path: str | os.PathLike[str], record: "SqlStore") -> list[int]:
    """Copy a file into a `sql_record` that has no entries. Returns the torn lines that were passed over."""
    from agentloop.storage.sql.transfer import from_file

    return await from_file(path, record)


def store_at(place: str, key: str | None) -> Store:
    """The record that a command line names: a file, or a database's URL with a key."""
    from agentloop.storage.files import FileStore

    return FileStore(place) if key is None else sql_record(place, key)


def load_record(place: str, key: str | None) -> "Loaded":
    from agentloop.storage.reader import Loaded, load

    return load(place) if key is None else Loaded(sql_record(place, key).read(), True, [])


def record_name(place: str, key: str | None) -> str:
    """For people, and so without a password."""
    from agentloop.storage.lines import file_name

    return file_name(place) if key is None else sql_record(place, key).place
