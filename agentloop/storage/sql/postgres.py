"""PostgreSQL. A process shows its presence by one advisory lock, however many conversations it holds."""

import atexit
import os
import re
import selectors
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from actors.domain.errors import RecordError
from agentloop.storage.sql.database import (
    ADVANCE,
    SCHEMA_VERSION,
    TABLES,
    Batch,
    Database,
    Interrupted,
    NoTables,
    Unreachable,
)

# With the one that shows presence, 16 workers fit in PostgreSQL's default of 100 connections.
POOL_SIZE = 5
_RECONNECT_SECONDS = 0.05
# Often enough that no firewall takes the connection for idle.
_HEARTBEAT_SECONDS = 10
# A machine that dies closes no socket. With these, either end notices within half a minute.
_SILENCE = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
_SILENCE_SECONDS = 25
_DEFAULTS = {
    **_SILENCE,
    "tcp_user_timeout": _SILENCE_SECONDS * 1000,
    "connect_timeout": 5,
    "fallback_application_name": "agentloop",
}
_SETTINGS = "; ".join(
    [
        *[f"SET tcp_{name} = {value}" for name, value in _SILENCE.items()],
        f"SET tcp_user_timeout = {_SILENCE_SECONDS * 1000}",
        "SET idle_session_timeout = 0",
        # The statements rely on it, and a server may have another default.
        "SET default_transaction_isolation = 'read committed'",
        "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
    ]
)
# A server that is full or restarting. libpq gives no error code for a refused connection.
_SOON_READY = re.compile("too many|slots are reserved|the database system is")
_CREATION_LOCK = int.from_bytes(b"agentloo")
# One statement is one round trip, and a worker that freezes in it keeps no row locked.
_INSERT = f"""
WITH advanced AS ({ADVANCE})
INSERT INTO agentloop_entries
SELECT ?, size - ? + start, id, parent_id, kind, plain, line
FROM advanced, unnest(%b::bigint[], %b::text[], %b::text[], %b::text[], %b::boolean[], %b::text[])
    AS batch (start, id, parent_id, kind, plain, line)
RETURNING 1
"""


class Connection(psycopg.Connection[tuple[Any, ...]]):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """A frozen server's machine still answers keepalives, and would hold a thread for ever."""
        return super().wait(gen, interval, _SILENCE_SECONDS)


_databases: weakref.WeakValueDictionary[str, "Postgres"] = weakref.WeakValueDictionary()
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _parameters(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, and it takes the rest of an unescaped password for the host."""
    with suppress(psycopg.Error, ValueError):
        given = conninfo_to_dict(url)
        if not any("@" in str(given.get(part)) for part in ("host", "port", "dbname")):
            return given
    raise RecordError(
        "The PostgreSQL URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE with "
        "libpq's options only, and percent-encode any @, / or % in the password."
    )


class Postgres(Database):
    # A holder that is alive is back well within this, after a restart or a broken connection.
    grace = 10 * _RECONNECT_SECONDS
    line_holds = 'strpos(lower(line COLLATE "C"), ?) > 0'

    def __init__(self, url: str) -> None:
        given = _parameters(url)
        host = given.get("host") or given.get("hostaddr") or os.environ.get("PGHOST", "localhost")
        place = f"{host}:{given['port']}" if given.get("port") else host
        super().__init__(f"postgresql://{place}/{given.get('dbname', '')}", POOL_SIZE)
        self._parameters: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
        # A connection is in use only by a thread, so the threads bound their number.
        self._idle: deque[Connection] = deque()
        self._in_transaction = threading.local()
        self._presence_lock = threading.Lock()
        self._present = False

    def query(self, statement: str, *parameters: object) -> list[Any]:
        with self._connected() as connection:
            cursor = connection.execute(statement.replace("?", "%s"), parameters)
            return cursor.fetchall() if cursor.rownumber is not None else []

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self._connected() as connection, connection.transaction():
            self._in_transaction.connection = connection
            try:
                yield connection
            finally:
                del self._in_transaction.connection

    def create_tables(self) -> None:
        serial = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
        with self.transaction() as connection:
            # IF NOT EXISTS alone fails when two run it at once.
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])
            # And it would wait for the locks of those who already use the tables.
            if not self.query(
                "SELECT 1 FROM pg_tables WHERE tablename = 'agentloop_schema' AND schemaname = current_schema()"
            ):
                connection.execute(TABLES.format(serial=serial, version=SCHEMA_VERSION))

    def show_presence(self) -> None:
        with self._presence_lock:
            if not self._present:
                connection = self._appear()
                threading.Thread(target=self._stay, args=[connection], name=__name__, daemon=True).start()
                self._present = True

    def is_present(self, holder: int) -> bool:
        return not self.query("SELECT pg_try_advisory_xact_lock(?::bigint)", holder)[0][0]

    def insert(self, conversation: int, advance: Sequence[object], batch: Batch) -> bool:
        columns = map(list, zip(*batch.rows, strict=True))
        return bool(self.query(_INSERT, *advance, conversation, batch.size, *columns))

    def rest(self) -> None:
        """After a session, the pool is kept for the next until a heartbeat finds none open."""
        if not self._present:
            self.disconnect()

    def disconnect(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _borrow(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        try:
            connection = Connection.connect(autocommit=True, **self._parameters)
        except psycopg.Error as error:
            kind = Interrupted if _SOON_READY.search(str(error)) else Unreachable
            raise kind(f"{self.name} cannot be reached: {_cause(error)}") from None
        _connections.add(connection)
        with self._failures(connection):
            connection.execute(_SETTINGS)
        return connection

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        if connection := getattr(self._in_transaction, "connection", None):
            yield connection
            return
        connection = self._borrow()
        with self._failures(connection):
            yield connection
        self._idle.append(connection)

    @contextmanager
    def _failures(self, connection: Connection) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            unanswered = connection.broken or connection.info.transaction_status == TransactionStatus.ACTIVE
            # After a failover, the old connections may lead to what is now a standby.
            broken = unanswered or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
            connection.close()
            if not isinstance(error, psycopg.Error):
                raise
            if broken:
                self.disconnect()  # the others are most likely broken too
            missing = isinstance(error, psycopg.errors.UndefinedTable)
            kind = Interrupted if broken else NoTables if missing else RecordError
            raise kind(f"{self.name} cannot be used: {_cause(error)}") from None

    def _appear(self) -> Connection:
        connection = self._borrow()
        with self._failures(connection):
            # Shared, since the server may not yet have noticed the end of our last connection.
            connection.execute("SELECT pg_advisory_lock_shared(%s::bigint)", [self.holder])
        return connection

    def _stay(self, connection: Connection) -> None:
        """Keep the presence up, also while the event loop is busy and through a restart of the server."""
        while True:
            try:
                if connection.closed:
                    connection = self._appear()
                with self._failures(connection), selectors.DefaultSelector() as selector:
                    selector.register(connection.fileno(), selectors.EVENT_READ)
                    selector.select(_HEARTBEAT_SECONDS)
                    connection.execute("SELECT 1")
            except RecordError:
                time.sleep(_RECONNECT_SECONDS)
            with self._presence_lock:
                if not self.tickets:
                    self._present = False
                    connection.close()
                    return self.disconnect()


def _cause(error: psycopg.Error) -> str:
    """Without the details, which can quote a row."""
    return error.diag.message_primary or str(error).partition("\n")[0]


def database_at(url: str) -> Postgres:
    return _databases.get(url) or _databases.setdefault(url, Postgres(url))


@atexit.register
def _disconnect_all() -> None:
    for database in list(_databases.values()):
        database.disconnect()


def _after_fork_in_child() -> None:
    """Let go of the parent's sockets without a word on them: a copy would keep a killed parent present."""
    with open(os.devnull, "rb") as nothing:
        for connection in list(_connections):
            if not connection.closed:
                os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
                connection.close()
    _databases.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
