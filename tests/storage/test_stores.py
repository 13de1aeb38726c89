"""What every store promises, on each of them."""

import asyncio
import json
import multiprocessing
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from places import Place, chain, opened, said, worker

import agentloop
from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    MessageEntry,
    OtherEntry,
    WindowEntry,
    span_of,
)
from actors.domain.conversation.messages import (
    AssistantMessage,
    Image,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from actors.store import MemoryStore

pytestmark = pytest.mark.anyio
X = {"acme": {"odd": [1, None, "\0"]}}
EVERY_FIELD = [
    MessageEntry("a", None, UserMessage((Text("nul \0 \u2028 🙂", X), Image("AAAA", "image/png", X)), X)),
    MessageEntry(
        "b",
        "a",
        AssistantMessage(
            (
                Opaque("acme", {"n": 1}),
                Thinking("Hm", "sig", True, X),
                Opaque("acme", {}),
                Text("So"),
                ToolCall("c1", "read", {"path": "x"}, "{", X),
                Opaque("acme", {"n": 3}),
            ),
            "pause",
            "p",
            "m",
            Usage(1, 2, 3, 4),
            "E",
            500,
            1.5,
            "was",
            False,
            True,
            "m-2027",
            X,
        ),
        10,
        20,
    ),
    MessageEntry("c", "b", ToolResultMessage((Text("long"), Opaque("acme", {})), "c1", "read", True, X)),
    ContextEdit("d", "c", "c", (Opaque("acme", {}), Text("short"))),
    WindowEntry("e", "d", "p", "m", 9000, 3000, True),
    OtherEntry("f", "e", "agentloop.shape", Usage(5), {"changes": ["x"]}),
    CompactionEntry("g", "f", "Summary.", "a", 9, 3, Usage(7, 1), {"reason": "overflow"}),
]


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def found(store, leaf_id, needle):
    return [entry.id async for entry in store.search(leaf_id, needle)]


async def test_every_field_comes_back(place):
    store = place.store()
    assert await store.open() == []
    await store.append(EVERY_FIELD)
    await store.sync()
    assert await store.custom("agentloop.shape") == [EVERY_FIELD[5]]
    await store.close()
    assert list(store.read()) == EVERY_FIELD
    assert await store.open() == span_of(reversed(EVERY_FIELD))
    assert await store.custom("agentloop.window") == [EVERY_FIELD[4]]
    assert await store.custom("agentloop.calls") == []
    await store.close()


async def test_a_batch_with_an_entry_that_is_not_json_writes_nothing(place):
    async with opened(place.store()) as store:
        with pytest.raises(agentloop.RecordError, match="cannot be recorded"):
            await store.append([said("a", None), OtherEntry("b", "a", "agentloop.x", data={"x": object()})])
        await store.append([said("c", None, "half \ud83d")])
    assert list(store.read()) == [said("c", None, "half \ufffd")]


async def test_spans_are_those_of_the_tree_in_memory(place):
    rng, memory, entries = random.Random(3), MemoryStore(), []
    for number in range(300):
        parent_id = rng.choice(entries[-rng.choice([1, 1, 1, 60]) :]).id if entries else None
        if entries and rng.random() < 0.04:
            kept = rng.choice([parent_id, rng.choice(entries).id, f"e{number}", None])
            entries.append(CompactionEntry(f"e{number}", parent_id, "Summary.", kept))
        else:
            entries.append(said(f"e{number}", parent_id, "é" * rng.choice([1, 300, 300, 300, 70_000])))
    await memory.append(entries)
    async with opened(place.store()) as store:
        await store.append(entries[:100])
        await store.append(entries[100:])
        for entry in entries[::-15]:
            assert await store.span(entry.id) == await memory.span(entry.id)
            assert await found(store, entry.id, "É") == await found(memory, entry.id, "É")
        for unknown in ("nope", "nul\0"):
            with pytest.raises(KeyError):
                await store.span(unknown)


@pytest.mark.parametrize(
    ("text", "needle"),
    [
        ("An ORDER id", "order ID"),
        ('say "hi"\tto C:\\dir\nnow', '"HI"\tto c:\\dir\n'),
        ("ÉCOLE ΟΔΟΣ", "école οδος"),
        ("Straße 5", "STRASSE"),
        ("STRASSE 5", "straße"),
        ("300 \u212a", "300 k"),
        ("\x1b[1mbold \0 100%_", "\x1b[1MBOLD \0 100%_"),
        ("İZMİR ılık", "izmir ILIK"),
        ("izmir", "İZMİR"),
        ("漢字🙂", "字🙂"),
    ],
)
async def test_a_search_drops_no_match_and_most_else(place, text, needle):
    call = AssistantMessage((ToolCall("c", "t", {"a": {"b": text}}),))
    second = UserMessage((Text("first"), Text(text)))
    entries = [
        said("a", None, text),
        said("b", "a", "something else"),
        MessageEntry("c", "b", call),
        MessageEntry("d", "c", second),
        ContextEdit("e", "d", "b", None),
        said("other branch", "a", text),
    ]
    async with opened(place.store()) as store:
        await store.append(entries)
        assert await found(store, "e", needle) == ["e", "d", "c", "a"]


async def test_a_search_reads_another_programs_escapes_and_late_parents(place, tmp_path):
    def line(entry_id, parent_id, text):
        entry = {"type": "message", "id": entry_id, "parentId": parent_id, "message": {"role": "user"}}
        return json.dumps(entry).replace('"user"', f'"user", "content": "{text}"')

    lines = [line("b", "a", r"\u00c9\u0041\/b \ud83d"), line("a", None, "éa/b"), line("c", "b", "no")]
    path = tmp_path / "chat.jsonl"
    path.write_text("\n".join(['{"type":"session","version":3}', *lines]), "utf-8")
    if place.key:
        await agentloop.import_record(path, place.store())
    async with opened(place.store()) as store:
        assert await found(store, "c", "éa/b") == ["b", "a"]
        assert [entry.id for entry in await store.span("c")] == ["a", "b", "c"]


async def test_memory_follows_the_context_when_opening_and_searching(place):
    async with opened(place.store()) as store:
        await store.append(chain(["needle " + "x" * 50_000] * 600))
        await store.append([CompactionEntry("last", "e599", "Summary.", "e599")])
    tracemalloc.start()
    try:
        async with opened(store):
            assert tracemalloc.get_traced_memory()[1] < 2e6
            assert len(await found(store, "last", "needle")) == 601
            assert tracemalloc.get_traced_memory()[1] < 15e6  # of 30 MB
    finally:
        tracemalloc.stop()


async def test_no_id_is_given_twice(place):
    ids = []
    for _ in range(3):
        async with opened(place.store()) as store:
            store.new_id()  # one that is never used
            ids.append(store.new_id())
            await store.append([said(ids[-1], None)])
    assert len(set(ids)) == 3


async def test_a_second_writer_is_refused_and_the_first_is_unharmed(place):
    async with opened(place.store()) as store, opened(place.sibling("2").store()):
        for second in (place.store(), store):
            with pytest.raises(agentloop.RecordError, match="locked"):
                await second.open()
        await store.append([said("a", None)])
        assert agentloop.read_record(place.store()).leaf_id == "a"
    with pytest.raises(agentloop.RecordError, match="not open"):
        await store.append([said("b", "a")])


@pytest.mark.parametrize("fork", ["", "fork"])
async def test_a_hold_ends_with_its_process_even_if_a_child_lives_on(place, fork):
    with worker("hold", *place.arguments, fork) as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(agentloop.RecordError, match="locked"):
            await place.store().open()
        holder.kill()
        holder.wait()
        async with opened(place.store()) as store:
            await store.append([said("a", None)])


def test_a_process_that_never_closes_its_record_exits(place):
    with worker("hold", *place.arguments) as holder:
        assert holder.communicate(timeout=60) == ("held\n", None)
        assert holder.returncode == 0


async def test_an_open_that_is_cancelled_at_any_moment_holds_nothing(place):
    cancelled = 0
    for step in range(30):
        store = place.store()
        opening = asyncio.create_task(store.open())
        await asyncio.sleep(step / 10_000)
        opening.cancel()
        try:
            await opening
            await store.close()
        except asyncio.CancelledError:
            cancelled += 1
        async with opened(place.store()):
            pass
    assert cancelled


async def add(store, entry):
    async with opened(store):
        await store.append([entry])
        await store.sync()


def test_one_store_serves_one_event_loop_after_another(place):
    store = place.store()
    asyncio.run(add(store, said("a", None)))
    agentloop.run_virtual(add, store, said("b", "a"))
    assert [entry.id for entry in store.read()] == ["a", "b"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_records_of_its_own_and_none_of_its_parents(place):
    mine, theirs = place.store(), place.sibling("2").store()

    async def child():
        with pytest.raises(agentloop.RecordError, match="not open in this process"):
            await mine.append([said("stolen", None)])
        await mine.close()
        with pytest.raises(agentloop.RecordError, match="locked"):
            await mine.open()
        await add(theirs, said("b", None))

    asyncio.run(mine.open())
    process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(child()))
    process.start()
    process.join(60)
    asyncio.run(mine.append([said("a", None)]))
    asyncio.run(mine.close())
    assert (process.exitcode, mine.read().leaf_id, theirs.read().leaf_id) == (0, "a", "b")


async def test_a_store_needs_none_of_the_threads_that_tools_use(place):
    release, loop = threading.Event(), asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    busy = asyncio.gather(asyncio.to_thread(release.wait), anyio.to_thread.run_sync(release.wait))
    try:
        await asyncio.wait_for(add(place.store(), said("a", None)), 30)
    finally:
        release.set()
        await busy


async def test_a_relative_path_holds_when_the_working_folder_changes(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with opened(Place(place.where.replace(f"{tmp_path}/", ""), place.key).store()) as store:
        (gone := tmp_path / "gone").mkdir()
        monkeypatch.chdir(gone)
        gone.rmdir()
        await store.append([said("a", None)])
        await store.sync()
        await add(place.sibling("2").store(), said("b", None))
    assert store.read().leaf_id == place.store().read().leaf_id == "a"
