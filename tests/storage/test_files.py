"""A record's file among other programs, on other systems and on poorer file systems."""

import errno
import fcntl
import json
import os
import runpy
import shutil
import stat
import sys
from types import SimpleNamespace

import pytest
from places import opened, said
from support import ROOT, scripted_session
from test_stores import EVERY_FIELD

import agentloop
from agentloop.storage.files import FileStore

pytestmark = pytest.mark.anyio


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.jsonl"


def fails(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def replace(path):
    os.replace(shutil.copy(path, f"{path}~"), path)


HARMS = {
    "replaced": replace,
    "deleted": os.remove,
    "deleted or moved": lambda path: os.rename(path, f"{path}.old"),
    "cut short": lambda path: os.truncate(path, 20),
    "added to": lambda path: path.write_bytes(path.read_bytes() + b"{}\n"),
}


@pytest.mark.parametrize("harm", HARMS)
async def test_no_prompt_is_answered_into_a_file_that_another_program_changed(path, harm):
    async with scripted_session(record=path) as session:
        await session.prompt("one")
        HARMS[harm](path)
        left = path.exists() and path.read_bytes()
        with pytest.raises(agentloop.RecordError, match=f"was {harm}"):
            await session.prompt("two")
    assert left == (path.exists() and path.read_bytes())


async def test_a_file_replaced_during_its_sync_is_noticed(path, monkeypatch):
    async with opened(FileStore(path)) as store:
        monkeypatch.setattr(os, "fsync", lambda _: replace(path))
        with pytest.raises(agentloop.RecordError, match="replaced"):
            await store.sync()


async def test_a_new_files_folder_is_synced_and_then_its_content(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file)))
    async with scripted_session(record=path) as session:
        await session.prompt("one")
        assert os.path.samestat(synced[0], path.parent.stat())
        assert (synced[-1].st_ino, synced[-1].st_size) == (path.stat().st_ino, path.stat().st_size)


async def test_a_failed_sync_is_never_followed_by_a_good_one(path, monkeypatch):
    async with opened(FileStore(path)) as store:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fails(errno.EIO))
            with pytest.raises(agentloop.RecordError, match="cannot be synced"):
                await store.sync()
        with pytest.raises(agentloop.RecordError, match="cannot be synced"):
            await store.sync()


async def test_macos_is_asked_for_a_full_sync_where_the_file_system_has_one(path, monkeypatch):
    calls = []
    async with opened(FileStore(path)) as store:
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
        for answer in (lambda _, command: calls.append(command), fails(errno.ENOTSUP)):
            monkeypatch.setattr(fcntl, "fcntl", answer)
            await store.sync()
        monkeypatch.setattr(fcntl, "fcntl", fails(errno.EIO))
        with pytest.raises(agentloop.RecordError, match="cannot be synced"):
            await store.sync()
    assert calls == [51, "fsync"]


def test_windows_locks_a_byte_that_no_reader_needs(path, monkeypatch):
    locked = set()

    def locking(file, mode, count):
        """As documented for _locking: from the current position, and EACCES if that range is locked."""
        region = os.lseek(file, 0, os.SEEK_CUR), count
        if mode == "unlock":
            return locked.remove(region)
        return fails(errno.EACCES)() if region in locked else locked.add(region)

    with monkeypatch.context() as patch:
        patch.setitem(
            sys.modules, "msvcrt", SimpleNamespace(locking=locking, LK_NBLCK="lock", LK_UNLCK="unlock")
        )
        patch.setattr(sys, "platform", "win32")
        disk = SimpleNamespace(**runpy.run_path(ROOT / "agentloop/storage/disk.py"))
    with path.open("ab", buffering=0) as first, path.open("ab") as second:
        assert disk.try_lock(first.fileno())
        first.write(b"line\n")
        assert not disk.try_lock(second.fileno())
        assert min(locked)[0] > 10**12
        disk.unlock(first.fileno())
        assert disk.try_lock(second.fileno())


async def test_a_file_system_without_locks_is_refused_by_name(path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", fails(errno.ENOLCK))
    with pytest.raises(agentloop.RecordError, match="file system without locks"):
        await FileStore(path).open()


async def test_a_file_system_without_folder_sync_is_named_and_works(path, monkeypatch):
    monkeypatch.setattr(
        os, "fsync", lambda file: stat.S_ISDIR(os.fstat(file).st_mode) and fails(errno.EINVAL)()
    )
    with pytest.warns(RuntimeWarning, match="cannot sync the folder"):
        async with scripted_session(record=path) as session:
            assert (await session.prompt("one")).outcome == "answered"


async def test_closing_frees_the_lock_though_the_descriptor_was_copied(path):
    async with opened(FileStore(path)) as store:
        copy = os.dup(store._file.fileno())
    async with opened(FileStore(path)):
        os.close(copy)


async def test_new_ids_avoid_those_of_another_program(path):
    async with opened(FileStore(path)) as store:
        await store.append([said("00000003", None), said("ffffffff", "00000003")])
    for expected in ("100000000", "100000001"):
        async with opened(store):
            assert store.new_id() == expected
            await store.append([said(expected, None)])


def test_a_file_with_every_field_of_the_second_release_opens_whole():
    assert agentloop.read_record(ROOT / "tests/data/record-0.2.jsonl").entries == EVERY_FIELD


async def test_pi_meets_no_block_or_stop_reason_that_it_does_not_know(path):
    async with opened(FileStore(path)) as store:
        await store.append(EVERY_FIELD)
    reply = json.loads(path.read_bytes().split(b"\n")[2])["message"]
    assert [block["type"] for block in reply["content"]] == ["thinking", "text", "toolCall"]
    assert reply["stopReason"] == "stop"


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"exitCode": 2}, "`make` (exit code 2):\nout"),
        ({"cancelled": True}, "`make` and cancelled it:\nout"),
        ({"truncated": True, "fullOutputPath": "/log"}, "truncated. All of it is in /log]"),
        ({"truncated": True, "fullOutputError": "no room"}, "truncated. The rest was not saved: no room]"),
        ({"truncated": True}, "out\n[This output is truncated.]"),
    ],
)
def test_a_shell_command_of_pi_says_how_it_ended(path, fields, told):
    message = {"role": "bashExecution", "command": "make", "output": "out", **fields}
    entry = {"type": "message", "id": "a", "parentId": None, "message": message}
    path.write_text('{"type":"session","version":3}\n' + json.dumps(entry))
    assert agentloop.read_record(path).context()[0].text.endswith(told)
