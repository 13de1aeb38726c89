"""Records in SQLite and in PostgreSQL."""

import asyncio
import os
import socket
import sqlite3
import stat
import traceback
from contextlib import AsyncExitStack, ExitStack

import pytest
from places import Place, chain, opened, place_in, said, sql, worker
from support import ROOT, cli, scripted_session
from test_stores import EVERY_FIELD

import agentloop
from actors.domain.conversation.entries import CompactionEntry
from agentloop.storage.encoding import encode_entry
from agentloop.storage.sql.store import batch_of

pytestmark = pytest.mark.anyio
OURS = "conversation = (SELECT id FROM agentloop_conversations WHERE key = ?)"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def fresh(database):
    """A database that has no tables yet."""
    if database.where.startswith("sqlite"):
        yield database
        return
    schema = f"test_{database.key[:8]}"
    sql(database.where, f"CREATE SCHEMA {schema}")
    yield Place(f"{database.where}?options=-csearch_path%3D{schema}", database.key)
    sql(database.where, f"DROP SCHEMA {schema} CASCADE")


async def test_a_file_goes_in_and_comes_out_byte_for_byte(database, tmp_path):
    foreign = b'{"type": "hologram", "id": "x", "parentId": null, "half": "\\ud83d", "n": 1.50}\n'
    header, rest = (ROOT / "tests/data/record-0.1.jsonl").read_bytes().split(b"\n", 1)
    whole = header + b"\n" + foreign + rest
    (source := tmp_path / "in.jsonl").write_bytes(whole + b'{"type":"mess')
    out, named = tmp_path / "out.jsonl", (database.where, "--key", database.key)
    assert "torn write" in cli("import", source, *named).stderr
    assert cli("export", *named, out).returncode == 0
    assert (out.read_bytes(), stat.S_IMODE(out.stat().st_mode)) == (whole, 0o600)
    assert cli("show", "--json", *named).stdout == cli("show", "--json", out).stdout != ""
    with pytest.raises(agentloop.RecordError, match="already has entries"):
        await agentloop.import_record(source, database.store())
    with pytest.raises(agentloop.RecordError, match="as a new file"):
        agentloop.export_record(database.store(), source)
    async with scripted_session(record=database.store()) as session:
        assert (session.window, (await session.prompt("more")).outcome) == (3000, "answered")


async def test_an_import_that_fails_part_way_leaves_nothing(database, tmp_path, monkeypatch):
    async with opened(Place(str(path := tmp_path / "big.jsonl")).store()) as file:
        await file.append(chain(["x" * 2**20] * 5))
    store = database.store()
    write, pages = store.write, iter([True, False])
    with monkeypatch.context() as patch:
        patch.setattr(store, "write", lambda *it: write(*it) if next(pages) else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await agentloop.import_record(path, store)
    assert list(store.read()) == []
    await agentloop.import_record(path, store)
    assert list(store.read()) == list(file.read())


def test_reading_creates_nothing(fresh, tmp_path):
    with pytest.raises(agentloop.RecordError, match="does not exist"):
        agentloop.export_record(fresh.store(), tmp_path / "out.jsonl")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("database", ["postgres"], indirect=True)  # test_crashes.py starts on a new SQLite
def test_eight_processes_create_the_tables_at_once(fresh):
    with ExitStack() as stack:
        workers = [
            stack.enter_context(worker("contend", *fresh.sibling(tag).arguments, tag, 1, 1))
            for tag in "abcdefgh"
        ]
        for process in workers:
            process.stdout.readline()
        for process in workers:
            process.stdin.close()
        assert [process.wait(60) for process in workers] == [0] * 8


async def test_tables_of_a_later_release_are_left_alone(fresh):
    async with opened(fresh.store()):
        sql(fresh.where, "UPDATE agentloop_schema SET version = 2")
        with pytest.raises(agentloop.RecordError, match=r"version 2 .* Upgrade"):
            await fresh.sibling("2").store().open()
    assert sql(fresh.where, "SELECT count(*) FROM agentloop_conversations") == [(1,)]


async def test_the_tables_of_the_first_schema_open_whole(fresh):
    script = ROOT / f"tests/data/record-schema-1.{fresh.where.partition(':')[0]}.sql"
    for statement in script.read_text("utf-8").split(";\n\n"):
        sql(fresh.where, statement)
    async with opened(agentloop.sql_record(fresh.where, "first")) as store:
        assert await store.span("b") == EVERY_FIELD[:2]
        assert await store.custom("agentloop.window") == [EVERY_FIELD[4]]
        await store.append([said(store.new_id(), "g")])
    assert list(store.read())[:-1] == EVERY_FIELD


async def test_opening_reads_nothing_from_far_behind_the_context(database):
    async with opened(database.store()) as store:
        await store.append([*chain(["x" * 1000] * 500), CompactionEntry("last", "e499", "Summary.", "e498")])
    sql(database.where, f"DELETE FROM agentloop_entries WHERE id = 'e300' AND {OURS}", database.key)
    assert [entry.id for entry in await store.open()] == ["e498", "e499", "last"]
    with pytest.raises(agentloop.RecordError, match="'e300' is missing"):
        await store.span("e499")
    with pytest.raises(agentloop.RecordError, match="'e300' is missing"):
        [entry async for entry in store.search("last", "y")]
    await store.close()
    with pytest.raises(agentloop.RecordError, match="'e300' is missing"):
        agentloop.read_record(store)


async def test_a_writer_that_was_taken_for_gone_can_never_append(database):
    async with opened(database.store()) as first:
        await first.append([said("a", None)])
        sql(database.where, "UPDATE agentloop_conversations SET holder = 1 WHERE key = ?", database.key)
        async with opened(database.store()) as second:
            with pytest.raises(agentloop.RecordError, match="no longer this session's"):
                await first.append([said("b", "a")])
            await first.close()
            await second.append([said("b", "a", "second")])
    assert list(second.read()) == [said("a", None), said("b", "a", "second")]


async def test_a_lost_writer_does_not_take_anothers_entry_of_the_same_id_for_its_own(database):
    async with opened(database.store()) as first:
        sql(database.where, "UPDATE agentloop_conversations SET holder = 1 WHERE key = ?", database.key)
        async with opened(database.store()) as second:
            await second.append([said(second.new_id(), None)])
        with pytest.raises(agentloop.RecordError, match="no longer this session's"):
            await first.append([said(first.new_id(), None)])


async def test_an_append_whose_answer_was_lost_is_made_once(database):
    async with opened(database.store()) as store:
        for _ in range(2):
            await store.append(chain("ab"))
    assert list(store.read()) == chain("ab")


async def test_an_append_that_arrives_after_a_later_one_does_not_become_the_leaf(database):
    async with opened(database.store()) as store:
        late = batch_of([encode_entry(said(store.new_id(), None))], last_number=1)
        await store.append([acknowledged := said(store.new_id(), None)])
        assert not store.held().database.append(store.held().conversation, late)
    assert list(store.read()) == [acknowledged]


async def test_deleting_a_conversations_row_deletes_its_entries(fresh):
    async with opened(fresh.store()) as store:
        await store.append(chain("ab"))
        sql(fresh.where, "DELETE FROM agentloop_conversations WHERE key = ?", fresh.key)
        with pytest.raises(agentloop.RecordError, match="deleted"):
            await store.append([said("c", "e1")])
    assert sql(fresh.where, "SELECT count(*) FROM agentloop_entries") == [(0,)]


async def test_hundreds_of_open_conversations_share_a_few_connections(database):
    before = len(os.listdir("/dev/fd"))
    async with AsyncExitStack() as stack:
        stores = [database.sibling(number).store() for number in range(300)]
        await asyncio.gather(*[stack.enter_async_context(opened(store)) for store in stores])
        await asyncio.gather(*[store.append([said("a", None, store.key)]) for store in stores])
        assert len(os.listdir("/dev/fd")) - before < 10
    assert list(stores[7].read()) == [said("a", None, stores[7].key)]


async def test_a_busy_sqlite_is_waited_for_while_the_loop_runs(tmp_path):

    async with opened(place_in("sqlite", tmp_path).store()) as store:
        other = sqlite3.connect(tmp_path / "chats.db")
        other.execute("BEGIN IMMEDIATE")
        appending = asyncio.create_task(store.append([said("a", None)]))
        await asyncio.sleep(1.2)
        assert not appending.done()
        other.close()
        await appending
    assert [(it.name, stat.S_IMODE(it.stat().st_mode)) for it in tmp_path.iterdir()] == [("chats.db", 0o600)]


async def test_a_sqlite_file_that_is_deleted_takes_no_more_appends(tmp_path):
    async with opened(place_in("sqlite", tmp_path).store()) as store:
        (tmp_path / "chats.db").unlink()
        with pytest.raises(agentloop.RecordError, match="deleted or replaced"):
            await store.append([said("a", None)])


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("postgresql://ann:hunter2@127.0.0.1:{port}/db", "127.0.0.1:{port}/db cannot be reached"),
        ("postgres+asyncpg://127.0.0.1:{port}/db?password=hunter2", "127.0.0.1:{port}/db cannot be reached"),
        ("postgresql://ann:x@hunter2@127.0.0.1:{port}/db", "percent-encode"),
        ("postgresql://ann:hunter2/x@127.0.0.1:{port}/db", "percent-encode"),
        ("postgresql://ann:hunter2%@127.0.0.1:{port}/db", "percent-encode"),
        ("mysql://ann:hunter2@127.0.0.1:{port}/db", "must start with"),
        ("sqlite:///:memory:", "names a file"),
        ("sqlite://chats.db", "names a file"),
        ("sqlite:///{folder}/no/chats.db", "No such file"),
        ("sqlite:///{folder}/notes", "not a database"),
    ],
)
async def test_a_bad_url_is_a_clear_error_without_the_password(tmp_path, url, complaint):

    (tmp_path / "notes").write_text("My own notes. " * 20)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        names = {"port": closed.getsockname()[1], "folder": tmp_path}
        with pytest.raises(agentloop.RecordError, match=complaint.format(**names)) as caught:
            await agentloop.sql_record(url.format(**names), "key").open()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_a_url_given_as_a_path_is_not_quoted():
    url = "postgresql://ann:hunter2@127.0.0.1/db"
    with pytest.raises(agentloop.RecordError, match=r"^A database's URL needs a conversation's key[^@]*$"):
        await scripted_session(record=url).__aenter__()
    shown = cli("show", url)
    assert (shown.returncode, "--key" in shown.stderr, "hunter2" in shown.stderr) == (2, True, False)


@pytest.mark.parametrize("key", ["", "nul\0", "half \ud83d", "é" * 513], ids=["empty", "nul", "half", "long"])
def test_a_key_that_a_database_cannot_hold_is_refused(key):
    with pytest.raises(agentloop.RecordError, match="key must be"):
        agentloop.sql_record("sqlite:///unused.db", key)
