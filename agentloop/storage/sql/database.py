"""What the two databases have in common: the tables, and the statements on them. Every call here blocks.

A conversation's row names its `holder`, a process, and that holder's `ticket`, which is new for each session.
The hold lasts while the process shows its presence, in a way that ends when the process does. An append
counts only with the current ticket, so a writer that was taken for gone can do no harm.
"""

import os
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any, ClassVar, NamedTuple

from actors.domain.errors import RecordError
from agentloop.storage.encoding import new_header

SCHEMA_VERSION = 1
_RELEASE_RETRY_SECONDS = 0.25

TABLES = """
CREATE TABLE IF NOT EXISTS agentloop_conversations (
    id {serial},
    key TEXT NOT NULL UNIQUE,
    header TEXT NOT NULL,
    size BIGINT NOT NULL DEFAULT 0,
    leaf_id TEXT,
    last_number BIGINT NOT NULL DEFAULT 0,
    holder BIGINT,
    ticket BIGINT NOT NULL
);
CREATE TABLE IF NOT EXISTS agentloop_entries (
    conversation BIGINT NOT NULL REFERENCES agentloop_conversations (id) ON DELETE CASCADE,
    start BIGINT NOT NULL,
    id TEXT NOT NULL,
    parent_id TEXT,
    kind TEXT,
    plain BOOLEAN NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (conversation, start),
    UNIQUE (id, conversation)
);
CREATE INDEX IF NOT EXISTS agentloop_entries_kind ON agentloop_entries (kind, conversation, start)
    WHERE kind IS NOT NULL;
CREATE TABLE IF NOT EXISTS agentloop_schema (version INTEGER PRIMARY KEY);
INSERT INTO agentloop_schema SELECT {version} WHERE NOT EXISTS (SELECT 1 FROM agentloop_schema);
"""
# Matches nothing for a writer that has lost its hold, for an append that has been made already, or for one
# that was given up on and arrives after a later one.
ADVANCE = """
UPDATE agentloop_conversations SET size = size + ?, leaf_id = ?, last_number = ?
WHERE id = ? AND ticket = ? AND holder IS NOT NULL AND (leaf_id IS NULL OR leaf_id <> ?) AND last_number <= ?
RETURNING size
"""
_CONVERSATION = "id, header, size, leaf_id, last_number, holder, ticket"


class Interrupted(RecordError):
    """Worth another try: a connection broke, or the database is busy."""


class Unreachable(Interrupted):
    """No connection can be made."""


class NoTables(RecordError):
    pass


class Conversation(NamedTuple):
    id: int
    header: str
    size: int
    leaf_id: str | None
    last_number: int
    holder: int | None
    ticket: int


class Row(NamedTuple):
    # The entry's offset in bytes, as in a file. It orders entries, and lets a read be bounded in bytes.
    start: int
    id: str
    parent_id: str | None
    # Of one of our `custom` entries.
    kind: str | None
    # Whether this is a message that the database may rule out of a search.
    plain: bool
    line: str


class Batch(NamedTuple):
    """Rows whose `start` counts from the first of them."""

    rows: Sequence[Row]
    size: int
    last_number: int


def new_token() -> int:
    return secrets.randbits(63)


class Database(ABC):
    """Shared by all sessions of a process, on whichever event loop they run."""

    # How long a holder may be absent before it is taken for gone.
    grace: ClassVar[float]
    # SQL: whether `line`, with A to Z lowered, holds the parameter.
    line_holds: ClassVar[str]

    def __init__(self, place: str, threads: int) -> None:
        # For messages, and so without a password.
        self.place = place
        self.name = f"The database {place}"
        self.process_id = os.getpid()
        self.threads = ThreadPoolExecutor(threads, "agentloop-sql")
        self.holder = new_token()
        # Those of this process's open sessions.
        self.tickets: set[int] = set()
        self._unreleased: list[tuple[str, int]] = []
        self._releasing = threading.Lock()

    @abstractmethod
    def query(self, statement: str, *parameters: object) -> list[Any]:
        """One statement, as a transaction of its own unless it stands in `transaction`."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def create_tables(self) -> None: ...

    @abstractmethod
    def show_presence(self) -> None: ...

    @abstractmethod
    def is_present(self, holder: int) -> bool: ...

    @abstractmethod
    def insert(self, conversation: int, advance: Sequence[object], batch: Batch) -> bool:
        """Run `ADVANCE` and, if it matches, insert the rows: all or nothing."""

    @abstractmethod
    def rest(self) -> None:
        """Give up what is not worth keeping, if no session is open."""

    def find(self, key: str) -> Conversation | None:
        [(version,)] = self.query("SELECT max(version) FROM agentloop_schema")
        if version != SCHEMA_VERSION:
            raise RecordError(
                f"{self.name} has version {version} of agentloop's tables, and this release knows version "
                f"{SCHEMA_VERSION}. Upgrade agentloop."
            )
        rows = self.query(f"SELECT {_CONVERSATION} FROM agentloop_conversations WHERE key = ?", key)
        return Conversation(*rows[0]) if rows else None

    def take(self, key: str, seen: Conversation | None, ticket: int) -> Conversation | None:
        """Become the holder, unless someone else has since `seen` was read."""
        self.show_presence()
        if seen:
            rows = self.query(
                "UPDATE agentloop_conversations SET holder = ?, ticket = ? WHERE id = ? AND ticket = ? "
                f"RETURNING {_CONVERSATION}",
                *(self.holder, ticket, seen.id, seen.ticket),
            )
        else:
            rows = self.query(
                "INSERT INTO agentloop_conversations (key, header, holder, ticket) VALUES (?, ?, ?, ?) "
                f"ON CONFLICT DO NOTHING RETURNING {_CONVERSATION}",
                *(key, new_header().decode().rstrip(), self.holder, ticket),
            )
        return Conversation(*rows[0]) if rows else None

    def append(self, conversation: Conversation, batch: Batch) -> bool:
        """False if the hold is lost. Safe to repeat when it is not known whether it went through."""
        leaf_id, held = batch.rows[-1].id, (conversation.id, conversation.ticket)
        advance = (batch.size, leaf_id, batch.last_number, *held, leaf_id, batch.last_number)
        made = "SELECT 1 FROM agentloop_conversations WHERE id = ? AND ticket = ? AND leaf_id = ?"
        return self.insert(conversation.id, advance, batch) or bool(self.query(made, *held, leaf_id))

    def release(self, key: str, ticket: int) -> None:
        """Never fails. If the database is away, a thread goes on trying."""
        if not self._try_release(key, ticket):
            with self._releasing:
                self._unreleased.append((key, ticket))
                if len(self._unreleased) == 1:
                    threading.Thread(target=self._release_later, daemon=True).start()

    def page_before(self, conversation: int, entry_id: str, size: int, word: str) -> list[Any]:
        """An entry and the `size` bytes before it, as (id, parent, line). A line without `word` may be None."""
        line = f"CASE WHEN NOT plain OR {self.line_holds} THEN line END" if word else "line"
        start = "(SELECT start FROM agentloop_entries WHERE conversation = ? AND id = ?)"
        return self.query(
            f"SELECT id, parent_id, {line} FROM agentloop_entries "
            f"WHERE conversation = ? AND start BETWEEN {start} - ? AND {start}",
            *([word] if word else []),
            *(conversation, conversation, entry_id, size, conversation, entry_id),
        )

    def page(self, conversation: int, start: int, end: int) -> list[Any]:
        """The (id, parent, line) of each entry that starts in a range of bytes."""
        return self.query(
            "SELECT id, parent_id, line FROM agentloop_entries "
            "WHERE conversation = ? AND start >= ? AND start < ? ORDER BY start",
            *(conversation, start, end),
        )

    def custom(self, conversation: int, kind: str) -> list[Any]:
        return self.query(
            "SELECT id, line FROM agentloop_entries WHERE kind = ? AND conversation = ? ORDER BY start",
            *(kind, conversation),
        )

    def set_header(self, held: Conversation, header: str) -> None:
        self.query(
            "UPDATE agentloop_conversations SET header = ? WHERE id = ? AND ticket = ?",
            header,
            held.id,
            held.ticket,
        )

    def _try_release(self, key: str, ticket: int) -> bool:
        # Another failure is for good, as when the tables are gone.
        with suppress(RecordError):
            try:
                self.query(
                    "UPDATE agentloop_conversations SET holder = NULL WHERE key = ? AND ticket = ?",
                    key,
                    ticket,
                )
            except Interrupted:
                return False
        return True

    def _release_later(self) -> None:
        while True:
            if not self._try_release(*self._unreleased[0]):
                time.sleep(_RELEASE_RETRY_SECONDS)
                continue
            with self._releasing:
                del self._unreleased[0]
                if not self._unreleased:
                    return self.rest()
