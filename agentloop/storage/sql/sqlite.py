"""SQLite. A process shows its presence by a lock on an empty file beside the database."""

import io
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from actors.domain.errors import RecordError
from agentloop.storage.disk import close_on_fork, owner_only, try_lock
from agentloop.storage.sql.database import (
    ADVANCE,
    SCHEMA_VERSION,
    TABLES,
    Batch,
    Database,
    Interrupted,
    NoTables,
    new_token,
)

# SQLite obeys ON DELETE CASCADE only for a connection that asks it to, and a trigger for every one.
_CASCADE = """
CREATE TRIGGER IF NOT EXISTS agentloop_delete_entries AFTER DELETE ON agentloop_conversations
BEGIN DELETE FROM agentloop_entries WHERE conversation = old.id; END;
"""
# Short, because a fork waits for the statement in hand. The store tries again.
_BUSY_SECONDS = 1.0

_databases: weakref.WeakValueDictionary[str, "SQLite"] = weakref.WeakValueDictionary()
_registry = threading.Lock()
_paused: list["SQLite"] = []


class SQLite(Database):
    grace = 0.0
    line_holds = "instr(lower(line), ?) > 0"

    def __init__(self, path: str) -> None:
        super().__init__(path, threads=1)  # SQLite has one writer at a time anyway
        self._path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._identity: os.stat_result | None = None
        self._presence: io.FileIO | None = None

    def query(self, statement: str, *parameters: object) -> list[Any]:
        with self._connected() as connection:
            return connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection:
            if connection.in_transaction:
                yield connection
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection

    def create_tables(self) -> None:
        tables = TABLES.format(serial="INTEGER PRIMARY KEY AUTOINCREMENT", version=SCHEMA_VERSION)
        with self._connected(create=True) as connection, connection:
            connection.execute("PRAGMA journal_mode = WAL")  # so that readers never hold up the writer
            connection.executescript(f"BEGIN IMMEDIATE; {tables} {_CASCADE}")

    def show_presence(self) -> None:
        with self._connected():
            if not self._presence:
                # A new name, which nobody else knows and so nobody has locked.
                self.holder = new_token()
                self._presence = io.FileIO(self._presence_path(self.holder), "x", opener=owner_only)
                close_on_fork(self._presence)
                try_lock(self._presence.fileno())

    def is_present(self, holder: int) -> bool:
        path = self._presence_path(holder)
        with self._connected(), suppress(FileNotFoundError):
            with io.FileIO(path, "r+") as file:
                if not try_lock(file.fileno()):
                    return True
            os.remove(path)
        return False

    def insert(self, conversation: int, advance: Sequence[object], batch: Batch) -> bool:
        with self.transaction() as connection:
            if not (matched := connection.execute(ADVANCE, advance).fetchall()):
                return False
            base = matched[0][0] - batch.size
            connection.executemany(
                "INSERT INTO agentloop_entries VALUES (?, ? + ?, ?, ?, ?, ?, ?)",
                [(conversation, base, *row) for row in batch.rows],
            )
        return True

    def rest(self) -> None:
        """A program may have a database for each of thousands of users."""
        with self._lock:
            if self.tickets:
                return
            self._disconnect()
            self._identity = None
            if self._presence:
                self._presence.close()
                self._presence = None
                with suppress(OSError):
                    os.remove(self._presence_path(self.holder))

    def _presence_path(self, holder: int) -> str:
        return f"{self._path}-holder-{holder:016x}"

    @contextmanager
    def _connected(self, create: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if create:
                    with suppress(FileExistsError):
                        io.FileIO(self._path, "x", opener=owner_only).close()
                yield self._connect()
        except sqlite3.Error as error:
            busy = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL"))
            kind = Interrupted if busy else NoTables if "no such table" in str(error) else RecordError
            raise kind(f"{self.name} cannot be used: {error}") from error
        except OSError as error:
            raise RecordError(f"{self.name} cannot be used: {error.strerror}") from error

    def _connect(self) -> sqlite3.Connection:
        identity = None
        with suppress(FileNotFoundError):
            identity = os.stat(self._path)
        if self._identity and not (identity and os.path.samestat(identity, self._identity)):
            raise RecordError(f"{self.name} was deleted or replaced while a session had it open")
        if not identity:
            raise NoTables(f"{self.name} does not exist")
        if not self._connection:
            uri = f"{Path(self._path).as_uri()}?mode=rw"
            connection = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            try:
                connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            except sqlite3.Error:
                connection.close()
                raise
            self._connection, self._identity = connection, identity
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def database_at(path: str) -> SQLite:
    with _registry:
        if (database := _databases.get(path)) is None:
            database = _databases[path] = SQLite(path)
        return database


def _before_fork() -> None:
    """A child that inherits a connection believes that it has the parent's locks, and can corrupt the file."""
    _registry.acquire()
    _paused.extend(_databases.values())
    for database in _paused:
        database._lock.acquire()
        database._disconnect()


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _registry.release()


def _after_fork_in_child() -> None:
    _databases.clear()
    _paused.clear()
    _registry.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
