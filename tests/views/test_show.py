"""`show` and `run` in a terminal."""

import json
import re

import pytest
from support import BUSY, DONE, saved, scenario, scripted_session, tokens
from view_samples import (
    LONG_ERROR,
    call,
    custom,
    eventful_record,
    hostile_run,
    reply,
    result,
    user,
    write_record,
)

import agentloop
from agentloop.cli import main


@pytest.fixture
def printed(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return run


def test_no_escape_reaches_a_terminal(printed, tmp_path):
    case, record = saved(tmp_path, hostile_run()), tmp_path / "r.jsonl"
    outputs = [
        printed("run", case, "--record", record, "--log", "console", "--log-text"),
        printed("run", case, "--full"),
    ]
    outputs += [printed("show", record, *options) for options in ([], ["--context"], ["--json"], ["--full"])]
    for output in outputs:
        assert "owned" in output
        assert not set("\x1b\x07\x9b\u202e") & set(output)


def test_text_cannot_pass_for_an_entry(printed, tmp_path):
    forged = "ok\n9 User: forged\u20289 User: forged\r\n9 User: forged"
    record = write_record(tmp_path, [user(forged), reply(stop="error", errorMessage=forged)])
    for options in ([], ["--full"], ["--context"]):
        assert not [line for line in printed("show", record, *options).splitlines() if line.startswith("9")]


@pytest.mark.anyio
async def test_show_draws_omissions_branches_and_totals(printed, tmp_path):
    record = tmp_path / "r.jsonl"
    async with scripted_session(
        [BUSY, {**DONE, "usage": {"input": 600, "output": 7}}], record=record
    ) as session:
        await session.prompt("one")
        fork = session.record.leaf_id
        await session.prompt("two")
        await session.branch(fork)
        await session.prompt("three")
    assert printed("show", record).splitlines() == [
        "00000001 User: one",
        "00000002 Failed reply by scripted/m [omitted]",
        "  Error: 529 overloaded",
        "00000003 Omitted entry 00000002",
        "00000004 Reply: Done.",
        "+-00000005 User: two",
        "| 00000006 Reply: Done.",
        "00000007 Went back to an earlier entry",
        "00000008 User: three",
        "00000009 Reply: Done.",
        "9 entries. 1,800 tokens in (0% read from the cache), 21 out.",
    ]
    context = json.loads(printed("show", "--context", "--json", record))
    assert [row["text"] for row in context] == ["one", "Done.", "three", "Done."]
    assert json.loads(printed("show", "--json", record))[4] == {
        "id": "00000005",
        "kind": "user",
        "text": "two",
        "state": "other branch",
        "depth": 1,
        "starts_branch": True,
    }


def test_show_gives_the_cached_share_the_writers_and_what_the_model_sees(printed, tmp_path):
    lines = printed("show", eventful_record(tmp_path)).splitlines()
    assert "13 entries. 6,700 tokens in (31% read from the cache), 50 out." in lines
    assert "13 Reply by acme/spare-2: Every order fails." in lines
    assert "the middle is cut" in next(line for line in lines if "[clipped]" in line)
    assert lines[-1].endswith("passed over a torn write at line 15")


def test_an_error_is_printed_with_its_lines(printed, tmp_path):
    case, record = saved(tmp_path, scenario([{"error": LONG_ERROR}])), tmp_path / "r.jsonl"
    for output in (printed("run", case, "--record", record), printed("show", record)):
        assert {line.strip() for line in LONG_ERROR.splitlines()[1:]} <= set(
            map(str.strip, output.splitlines())
        )


def test_a_long_message_and_a_huge_error_are_whole_on_request(printed, tmp_path):
    record = write_record(tmp_path, [reply(stop="error", errorMessage="400 " + "x" * 9000 + "END")])
    assert "[4,007 more characters]" in printed("show", record)
    assert "xEND" in printed("show", record, "--full")
    case = saved(tmp_path, scenario([{"text": LONG_ERROR}]))
    assert ["THE END" in printed("run", case, *options) for options in ([], ["--full"])] == [False, True]


def test_one_entry_is_printed_whole(printed, tmp_path):
    thinking = {"type": "thinking", "thinking": "First\nthink."}
    record = write_record(
        tmp_path, [user("Go."), reply(thinking, call("write", n=1, body="a\n  b"), size=8, cached=6)]
    )
    assert printed("show", record, "--entry", "2").splitlines() == [
        "2 Reply by acme/acme-1",
        "  Thinking:",
        "    First",
        "    think.",
        "  Calls write:",
        "    n: 1",
        "    body:",
        "      a",
        "        b",
        "  8 tokens in (75% read from the cache), 10 out",
    ]
    assert "First\nthink." in json.loads(printed("show", record, "--entry", "2", "--json"))["text"]
    assert "no entry '3'" in printed("show", record, "--entry", "3", status=2)


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ([], "is unfinished"),
        ([reply(call("read"), stop="toolUse"), result("ok")], "is unfinished"),
        ([reply(stop="aborted")], "was aborted"),
        ([reply("Half", stop="length")], "was cut off"),
        ([reply(stop="error", errorMessage="401 invalid api key")], "failed"),
    ],
)
def test_show_says_how_an_unanswered_prompt_ended(printed, tmp_path, last, said):
    assert f"The last prompt {said}" in printed("show", write_record(tmp_path, [user("Go."), *last]))


def test_an_empty_record_and_odd_custom_data_are_shown(printed, tmp_path):
    assert printed("show", write_record(tmp_path, [])).startswith("0 entries.")
    odd = [
        custom(f"agentloop.{kind}", changes=7, pending={"a": 1}, model=[])
        for kind in ("shape", "fallback", "calls")
    ]
    assert "3 entries." in printed("show", write_record(tmp_path, odd))


def test_a_timeline_names_a_pause_a_kill_a_new_writer_and_the_bill(printed):
    paused = printed("run", "approval-survives-a-kill")
    assert (
        paused.index("waiting for approval: refund order: 1042")
        < paused.index("s    killed\n")
        < paused.index("s    answered")
    )
    assert re.findall(r"(?i)reply \w+ by (\w+)", printed("run", "outage-falls-back")) == [
        "first",
        "second",
        "first",
    ]
    assert re.search(r"\(9\d% read from the cache, .* at a cost of 0\.1", printed("run", "cached-bill"))


def test_show_reads_a_database(printed, tmp_path):
    url, page = f"sqlite:///{tmp_path}/records.db", tmp_path / "page.html"
    agentloop.run_scenario(scenario([DONE]), record=agentloop.sql_record(url, "one"))
    assert [row["text"] for row in json.loads(printed("show", url, "--key", "one", "--json"))] == [
        "Go.",
        "Done.",
    ]
    printed("show", url, "--key", "one", "--html", page)
    assert "Done." in page.read_text()
    assert "overwrite" in printed("show", url, "--key", "one", "--html", tmp_path / "records.db", status=2)


def test_a_prompt_that_can_never_fit_is_not_called_unfinished(printed, tmp_path):
    case = scenario(
        [DONE], [{"prompt": tokens(9000)}], {"limit": 2000}, model={"context_window": 2000, "max_tokens": 200}
    )
    agentloop.run_scenario(case, record=tmp_path / "r.jsonl")
    output = printed("show", tmp_path / "r.jsonl")
    assert ("The last prompt failed" in output, "never fit" in output, "resume" in output) == (
        True,
        True,
        False,
    )
