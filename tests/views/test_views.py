"""`show` and `--html`. Text from a record stays text."""

import json
from html.parser import HTMLParser

import pytest
from support import BUSY, DONE, OVERFLOW, cli, saved, scenario, scripted_session, tokens

HOSTILE = (
    '\x1b]0;owned\x07\x9b2J\u202e</bdi></svg><script>alert(1)</script><img src=x onerror="alert(1)">{{7*7}}'
)


@pytest.fixture
def hostile(tmp_path):
    replies = [
        {"tool_calls": [{"name": HOSTILE}]},
        {"error": f"529 {HOSTILE}"},
        {"text": HOSTILE},
        OVERFLOW,
        DONE,
    ]
    steps = [{"prompt": [HOSTILE, tokens(300)]}, {"prompt": HOSTILE}]
    return saved(tmp_path, scenario(replies, steps, {"summaries": [{"text": HOSTILE}]}, description=HOSTILE))


def test_no_escape_reaches_a_terminal(hostile, tmp_path):
    record = tmp_path / "r.jsonl"
    commands = [
        ("run", hostile, "--record", record, "--log", "console", "--log-text"),
        ("show", record),
        ("show", record, "--context"),
        ("show", record, "--json"),
    ]
    for command in commands:
        done = cli(*command)
        assert (done.returncode, "owned" in done.stdout) == (0, True)
        assert not set("\x1b\x07\x9b\u202e") & set(done.stdout + done.stderr)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.classes, self.text = set(), set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= dict(attrs).keys()
        self.classes.append(dict(attrs).get("class"))

    def handle_data(self, data):
        self.text += data


def test_a_page_is_self_contained_and_holds_hostile_text_as_text(hostile, tmp_path):
    record, of_run, of_show = (tmp_path / name for name in ("r.jsonl", "run.html", "show.html"))
    assert cli("run", hostile, "--record", record, "--html", of_run).returncode == 0
    assert cli("show", record, "--html", of_show).returncode == 0
    for page in (Page(of_run), Page(of_show)):
        assert not page.tags & {"script", "img", "link"}
        assert not page.attributes & {"src", "href", "onerror"}
        assert "<script>alert(1)</script>" in page.text
        assert {"entry omitted", "entry summarised", "size", "window"} <= set(page.classes)
    assert "verdict: overflow" in Page(of_run).text
    assert cli("show", record, "--html", record).returncode == 2


@pytest.mark.anyio
async def test_show_draws_omissions_branches_and_totals(tmp_path):
    record = tmp_path / "r.jsonl"
    async with scripted_session(
        [BUSY, {**DONE, "usage": {"input": 600, "output": 7}}], record=record
    ) as session:
        await session.prompt("one")
        fork = session.record.leaf_id
        await session.prompt("two")
        await session.branch(fork)
        await session.prompt("three")
    assert cli("show", record).stdout.splitlines() == [
        "00000001 user  one",
        "00000002 assistant:error [omitted]  529 overloaded",
        "00000003 context_edit  omits 00000002",
        "00000004 assistant:stop  Done.",
        "+-00000005 user  two",
        "| 00000006 assistant:stop  Done.",
        "00000007 agentloop.branch",
        "00000008 user  three",
        "00000009 assistant:stop  Done.",
        "9 entries. Tokens: 1,800 input, 21 output, 0 read from cache, 0 written to cache.",
    ]
    context = json.loads(cli("show", "--context", "--json", record).stdout)
    assert [row["text"] for row in context] == ["one", "Done.", "three", "Done."]
