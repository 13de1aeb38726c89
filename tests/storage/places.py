"""The places that a record can be kept in. PostgreSQL is the one that .ci/postgres starts."""

import os
import shlex
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

import pytest
from support import ROOT

from actors.domain.conversation.entries import MessageEntry
from actors.domain.conversation.messages import Text, UserMessage
from agentloop.records import store_at


class Place(NamedTuple):
    where: str
    key: str | None = None

    def store(self):
        return store_at(*self)

    def sibling(self, name):
        return Place(self.where, f"{self.key}{name}") if self.key else Place(f"{self.where}{name}")

    @property
    def arguments(self):
        return [self.where, self.key or ""]


def postgres_url():
    return os.environ.get("TEST_DATABASE_URL") or pytest.skip("needs the server that .ci/postgres starts")


def place_in(kind, folder):
    if kind == "file":
        return Place(str(folder / "chat.jsonl"))
    return Place(f"sqlite:///{folder}/chats.db" if kind == "sqlite" else postgres_url(), str(uuid.uuid4()))


def pg_ctl(*arguments):
    subprocess.run([*shlex.split(os.environ["TEST_PG_CTL"]), *arguments], check=True)


def sql(url, statement, *parameters):
    """As an administrator would, on a connection of their own."""
    if url.startswith("sqlite"):
        import sqlite3

        connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    else:
        import psycopg

        connection, statement = psycopg.connect(url, autocommit=True), statement.replace("?", "%s")
    try:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None
    finally:
        connection.close()


@asynccontextmanager
async def opened(store):
    await store.open()
    try:
        yield store
    finally:
        await store.close()


def said(entry_id, parent_id, text="words"):
    return MessageEntry(entry_id, parent_id, UserMessage((Text(text),)))


def chain(texts, parent_id=None, prefix="e"):
    entries = []
    for number, text in enumerate(texts):
        entries.append(said(f"{prefix}{number}", parent_id, text))
        parent_id = entries[-1].id
    return entries


@contextmanager
def worker(job, *arguments):
    """A process that runs one of the jobs in tests/victim.py, and is killed at the end."""
    command = [sys.executable, ROOT / "tests/victim.py", job, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()
