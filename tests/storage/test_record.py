"""The record on disk."""

import codecs
import json
import os
import stat

import pytest
from support import CALL, DONE, MODEL, OVERFLOW, ROOT, STATED, cli, listening, say_ok, scripted_session, texts

import agentloop

pytestmark = pytest.mark.anyio
HEADER = {"type": "session", "version": 3, "id": "s", "timestamp": "2027-01-01T00:00:00.000Z", "cwd": "/"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chat.jsonl"


def said(role, content, **fields):
    return {"type": "message", "message": {"role": role, "content": content, **fields}}


def chain(*entries):
    """Lines of a record whose entries are e1, e2..., each the child of the one before unless it says otherwise."""
    linked = [
        {"id": f"e{n}", "parentId": f"e{n - 1}" if n > 1 else None, **e} for n, e in enumerate(entries, 1)
    ]
    return [
        json.dumps(line, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
        for line in (HEADER, *linked)
    ]


CHAT = chain(
    said("user", "one\u2028漢"), said("assistant", "two"), said("user", "three"), said("assistant", "four漢")
)
CHAT_TEXTS = ["one\u2028漢", "two", "three", "four漢"]


def context_of(path):
    return texts(agentloop.read_record(path).context())


async def go_on(path, **options):
    async with scripted_session(record=path, **options) as session:
        assert (await session.prompt("more")).outcome == "answered"


async def test_a_record_is_continued_with_its_compactions_edits_and_window(path):
    script = {"limit": 3000, "overflow_error": STATED}
    async with scripted_session(script=script, record=path) as session:
        for _ in range(4):
            await session.prompt("word " * 800)
        entries, context = session.record.entries, session.record.context()
    assert {"ContextEdit", "CompactionEntry"} <= {type(entry).__name__ for entry in entries}
    async with scripted_session(record=path) as session:
        assert (session.record.entries, session.record.context(), session.window) == (entries, context, 3000)
    async with scripted_session(record=path, model=agentloop.Model("m", 64_000)) as session:
        assert session.window == 64_000
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_a_branch_from_before_a_compaction_undoes_it_and_outlives_the_session(path):
    async with scripted_session([{"text": "OK"}, OVERFLOW, DONE], record=path) as session:
        await session.prompt("one " * 300)
        before = session.record.leaf_id
        await session.prompt("two")
        assert "Summary." in session.record.context()[0].text
        await session.branch(before)
        with pytest.raises(ValueError, match="no entry 'nope'"):
            await session.branch("nope")
    await go_on(path)
    assert context_of(path) == ["one " * 300, "OK", "more", "Done."]


async def test_a_branch_between_a_call_and_its_result_runs_no_tool():
    async with scripted_session([CALL, DONE]) as session:
        await session.prompt("one")
        await session.branch(session.record.entries[1].id)
        assert (await session.prompt("two")).outcome == "answered"
        assert "unknown" in session.record.context()[2].text


async def test_each_thing_is_written_before_it_is_acted_on_and_synced_before_the_result(path, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (fsync(file), synced.append(path.stat().st_size)))

    async def read():
        return agentloop.read_record(path).entries[-1].message.tool_calls[0].name

    async def respond(request, reply):
        assert context_of(path) == texts(request.messages)
        await (
            reply.tool_call("read") if len(request.messages) == 1 else reply.text(request.messages[-1].text)
        )

    async with agentloop.open_session(
        listening(respond)[0], model=MODEL, tools=[read], record=path
    ) as session:
        assert (await session.prompt("Go")).text == "read"
        assert synced[-1] == path.stat().st_size


async def test_another_programs_entries_are_read_by_pis_rules_and_kept(path):
    lines = chain(
        said("system", "", sections={}),
        said("user", "dropped"),
        said("user", [{"type": "text", "text": "kept \ud83d"}, {"type": "hologram", "data": {}}]),
        {"type": "compaction", "summary": "first", "firstKeptEntryId": "e3", "tokensBefore": 1},
        {"type": "custom_message", "customType": "x", "content": "note", "display": True},
        {"type": "compaction", "summary": "second", "firstKeptEntryId": "e3", "tokensBefore": 1},
        said("user", "abandoned"),
        {"type": "branch_summary", "summary": "tried", "fromId": "e7", "parentId": "e6"},
        {"type": "context_edit", "targetId": "e5", "replacement": None},
        {"type": "context_edit", "targetId": "e5", "replacement": {"content": "edited"}},
        said("oracle", {"odd": True}),
        {"type": "from_the_future", "payload": [1]},
        said("assistant", [], stopReason="error"),
        {"type": "message", "message": {"role": "bashExecution", "command": "ls", "output": "a.log"}},
    )
    path.write_bytes(b"".join(lines))
    shown = json.loads(cli("show", "--context", "--json", path).stdout)
    expected = [
        ("e6", "second"),
        ("e3", "kept \ufffd"),
        ("e5", "edited"),
        ("e8", "tried"),
        ("e11", ""),
        ("e14", ""),
    ]
    assert [(row["id"], row["text"]) for row in shown] == expected
    assert "a.log" in context_of(path)[-1]
    await go_on(path)
    assert path.read_bytes().startswith(b"".join(lines))


async def test_a_history_that_providers_would_refuse_is_mended_in_the_view(path):
    call = said("assistant", [{"type": "toolCall", "id": "a", "name": "read", "arguments": {}}])
    result = said("toolResult", [], toolCallId="a")
    path.write_bytes(
        b"".join(chain(said("user", " "), said("user", "Go"), result, call, call, result, result, call))
    )
    await go_on(path)
    roles = [message.role for message in agentloop.read_record(path).context()]
    assert roles == ["user", *["assistant", "toolResult"] * 3, "user", "assistant"]


@pytest.mark.parametrize(
    "form",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: b"\n" + data.replace(b"\n", b" \n\n\t"),
        lambda data: data.rstrip(),
        lambda data: data + bytes(300),
        lambda data: data.replace(CHAT[3], b'{"type":"mess\n' + CHAT[3]),
        lambda data: data + CHAT[4].replace(b"e4", b"e5").replace(b"four", b"f\xffur"),
    ],
)
async def test_a_file_as_editors_and_crashes_leave_it_reads_as_the_clean_one(path, form):
    data = form(b"".join(CHAT))
    path.write_bytes(data)
    assert context_of(path) == CHAT_TEXTS
    await go_on(path)
    assert context_of(path) == [*CHAT_TEXTS, "more", "Done."]
    assert path.read_bytes().startswith(data)


async def test_a_file_cut_at_any_byte_opens_and_goes_on(path):
    async with scripted_session([CALL, DONE], record=path) as session:
        await session.prompt("漢字🙂")
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        finished = max(0, whole[: length + 1].count(b"\n") - 1)
        assert len(agentloop.read_record(path).entries) == finished
        if (
            length % 10 == 0 or b"\n" in whole[max(length - 2, 0) : length + 2]
        ):  # each of these waits for a sync
            await go_on(path)
            assert path.read_bytes().startswith(whole[:length])
            assert context_of(path)[-2:] == ["more", "Done."]


DAMAGE = {
    "torn parent": ([*CHAT[:2], CHAT[2][:30] + b"\n", *CHAT[3:]], "line 3: unreadable", [0, 2, 3]),
    "bad byte": ([line.replace(b"two", b"t\xffo") for line in CHAT], "line 3: unreadable", [0, 2, 3]),
    "lost parent": ([*CHAT[:2], *CHAT[3:]], "line 3: its parent 'e2' is missing", [0, 2, 3]),
    "lost link": ([*CHAT[:3], CHAT[3].replace(b"parentId", b"parentIx"), CHAT[4]], "line 4", [0, 1, 3]),
    "bad shape": (
        [*CHAT[:3], CHAT[3].replace(b'"three"', b"3"), CHAT[4]],
        "line 4: the entry is dam",
        [0, 1, 3],
    ),
    "other case": ([line.replace(b'"user"', b'" User"') for line in CHAT], "must be spelt 'user'", [1, 3]),
    "repeated line": ([*CHAT[:3], *CHAT[2:]], "line 4: the id 'e2' is repeated", [0, 1, 2, 3]),
    "repeated id": ([line.replace(b"e3", b"e1") for line in CHAT], "line 4: the id 'e1'", [0, 1, 2, 3]),
    "cycle": ([CHAT[0], CHAT[1].replace(b"null", b'"e4"'), *CHAT[2:]], "line 2: .* cycle", [0, 1, 2, 3]),
    "lost header": (CHAT[1:], "line 1: not a session header", [0, 1, 2, 3]),
}


@pytest.mark.parametrize(("lines", "complaint", "saved"), DAMAGE.values(), ids=DAMAGE)
async def test_damage_is_named_and_repaired_into_a_new_file(path, lines, complaint, saved):
    path.write_bytes(b"".join(lines))
    with pytest.raises(agentloop.RecordError, match=f"{complaint}.*agentloop repair"):
        await go_on(path)
    out = path.with_name("saved.jsonl")
    repaired = cli("repair", path, out)
    assert (repaired.returncode, "nothing was lost" in repaired.stdout) == (0, False)
    assert context_of(out) == [CHAT_TEXTS[position] for position in saved]
    assert path.read_bytes() == b"".join(lines)


def test_a_bad_byte_is_named_even_far_behind_a_compaction(path):
    compaction = {"type": "compaction", "summary": "S", "firstKeptEntryId": "e501"}
    lines = chain(*[said("user", "word " * 40)] * 500, compaction)
    lines[400] = lines[400].replace(b"word", b"w\xe6rd")
    path.write_bytes(b"".join(lines))
    with pytest.raises(agentloop.RecordError, match="line 401: unreadable"):
        agentloop.read_record(path)


def test_a_repair_keeps_the_tail_of_a_compaction_and_overwrites_nothing(path):
    compaction = {"type": "compaction", "summary": "S", "firstKeptEntryId": "e2"}
    lines = chain(said("user", "one"), said("user", "lost"), said("user", "kept"), compaction)
    path.write_bytes(b"".join(lines[:2] + lines[3:]))
    assert (cli("show", path).returncode, cli("repair", path, path).returncode) == (2, 2)
    assert cli("repair", path, out := path.with_name("out.jsonl")).returncode == 0
    assert context_of(out)[1:] == ["kept"]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (CHAT[0].replace(b'"version": 3', b'"version": 4'), "version 4"),
        (CHAT[0].replace(b'"version": 3,', b""), "version 1"),
        (b"My own notes", "may not be a record"),
        (b"".join(CHAT).replace(b"\n", b"\r"), "CR alone"),
        (b"".join(CHAT).decode().encode("utf-16"), "UTF-16"),
        (CHAT[0] + b'{"deep":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "line 2: nested deeper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_cannot_be_read_is_refused_by_name_and_left_untouched(path, data, complaint):
    path.write_bytes(data)
    with pytest.raises(agentloop.RecordError, match=complaint):
        await go_on(path)
    assert path.read_bytes() == data


def test_a_line_past_the_limit_is_refused(path):
    path.write_bytes(CHAT[0])
    os.truncate(path, 2**32)  # sparse
    with pytest.raises(agentloop.RecordError, match="line 2: longer than the limit of 256 MiB"):
        agentloop.read_record(path)


async def test_a_second_writer_is_refused_by_any_name_and_a_reader_is_not(path):
    provider, requests = listening(say_ok)
    async with scripted_session(record=path) as session:
        await session.prompt("one")
        (alias := path.with_name("alias")).symlink_to(path)
        with pytest.raises(agentloop.RecordError, match="locked"):
            await agentloop.open_session(provider, model=MODEL, record=alias).__aenter__()
        assert context_of(path) == ["one", "Done."]
    assert not requests
    await go_on(path)


async def test_the_record_of_the_first_release_opens_whole(path):
    path.write_bytes((ROOT / "tests/data/record-0.1.jsonl").read_bytes())
    expected = json.loads((ROOT / "tests/data/record-0.1.context.json").read_bytes())
    assert json.loads(cli("show", "--context", "--json", path).stdout) == expected
    entries = agentloop.read_record(path).entries
    assert len(entries) == path.read_bytes().count(b"\n") - 1
    messages = [entry.message for entry in entries if isinstance(entry, agentloop.MessageEntry)]
    blocks = {
        block
        for message in messages
        for block in message.content
        if not isinstance(block, agentloop.ToolCall)
    }
    assert {agentloop.Thinking("Hmm.", "scripted"), agentloop.Image("AAAA", "image/png")} <= blocks
    assert "E17: limit 3000 tokens" in [getattr(message, "original_error", None) for message in messages]
    async with scripted_session(record=path) as session:
        assert session.window == 3000
        assert (await session.prompt("more")).outcome == "answered"


async def test_odd_but_accepted_values_give_a_record_that_opens(path):
    async def think(request, reply):
        await reply.thinking("Hm", signature="half \ud83d")
        await reply.text("OK")

    async with agentloop.open_session(
        listening(think)[0], model=agentloop.Model("m", 128e3), record=path
    ) as session:
        await session.prompt("Hi")
    assert context_of(path) == ["Hi", "OK"]
