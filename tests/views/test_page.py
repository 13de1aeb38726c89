"""What the page says. How it looks and works is tested in a browser."""

import os
from html.parser import HTMLParser

import pytest
from support import BUSY, DONE, OVERFLOW, of_type, saved, scenario, tokens
from view_samples import (
    LONG_ERROR,
    call,
    clipping_run,
    custom,
    edit,
    eventful_record,
    hostile_run,
    long_run,
    page_of,
    reply,
    result,
    saving_run,
    user,
    write_record,
)

import agentloop
from actors.domain.conversation.entries import MessageEntry, Record
from actors.domain.conversation.messages import AssistantMessage, Image, Opaque, Thinking, UserMessage
from agentloop.cli import main
from agentloop.testing.faults import FaultSpace
from agentloop.testing.scenario import load_scenario
from agentloop.views.page import record_page, run_page
from agentloop.views.sequence import HopLog


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, attributes, []

    @property
    def raw(self):
        return "".join(child if isinstance(child, str) else child.raw for child in self.children)

    @property
    def text(self):
        pieces = (child if isinstance(child, str) else child.text for child in self.children)
        return " ".join(" ".join(pieces).split()) if self.tag != "style" else ""

    def descendants(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.descendants()

    def names(self):
        return {
            self.tag,
            f"#{self.attributes.get('id')}",
            *(f".{c}" for c in self.attributes.get("class", "").split()),
        }

    def all(self, *names):
        return [each for each in self.descendants() if each.names() >= set(names)]

    def one(self, *names):
        [found] = self.all(*names)
        return found

    def texts(self, *names):
        return [each.text for each in self.all(*names)]


class Parser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.open = [Element("", {})]
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(element := Element(tag, dict(attrs)))
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


@pytest.fixture
def drawn(tmp_path):
    """The page of a scenario's run, of a list of entries, or of a record."""

    def draw(source, *options, status=0):
        if isinstance(source, dict):
            source = saved(tmp_path, source)
        elif isinstance(source, list):
            source = write_record(tmp_path, source)
        command = "show" if str(source).endswith(".jsonl") else "run"
        [page] = Parser(page_of(tmp_path, command, source, *options, status=status)).open
        return page

    return draw


def incident_titles(page):
    return page.one("#incidents").texts("a")


def test_a_page_loads_nothing_and_holds_hostile_text_as_text(drawn, tmp_path):
    record = tmp_path / "r.jsonl"
    for page in (drawn(hostile_run(), "--record", record), drawn(record)):
        elements = list(page.descendants())
        assert not {each.tag for each in elements} & {"script", "img", "link", "iframe"}
        assert not {name for each in elements for name in each.attributes} & {"src", "onerror"}
        assert {link.attributes["href"] for link in page.all("a")} <= {
            f"#{e.attributes.get('id')}" for e in elements
        }
        assert "<script>alert(1)</script>" in page.text
        assert not set("\x1b\x07\x9b\u202e") & set(page.raw)


def test_a_page_is_private_and_never_overwrites_its_input(tmp_path):
    record = eventful_record(tmp_path)
    assert page_of(tmp_path, "show", record).stat().st_mode & 0o077 == 0
    os.link(record, alias := tmp_path / "alias.html")
    before = record.read_bytes()
    assert [main(["show", str(record), "--html", str(path)]) for path in (record, alias)] == [2, 2]
    assert record.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "reason", "advice"),
    [
        ("no-guard-stops", "acme E17: model is too long", "add overflow_guard("),
        ("compaction-fails", "401 invalid api key", "Repeating it cannot help"),
    ],
)
def test_the_top_gives_the_outcome_the_reason_and_the_advice(drawn, name, reason, advice):
    card = drawn(name).one("#outcome").one(".card")
    assert card.one("h2").text == "The last prompt failed"
    assert [reason in card.texts(".part")[0], advice in card.texts(".part")[1]] == [True, True]


def test_an_unmet_expectation_and_an_earlier_failure_are_at_the_top(drawn):
    case = scenario(
        [{"error": "401 bad key"}, DONE], [{"prompt": "Go.", "times": 2}], expect={"tool_runs": 3}
    )
    top = drawn(case, status=1).one("#outcome")
    assert top.texts("h2") == [
        "Expectation not met: tool_runs",
        "The last prompt was answered",
        "An earlier prompt failed",
    ]
    assert "expected 3, got 0" in top.text
    assert "Every expectation holds" not in top.text


@pytest.mark.parametrize(
    "text", [LONG_ERROR, "a\n\n  b\n" * 20_000, "x" * 100_001], ids=["long", "lines", "one word"]
)
def test_long_text_is_there_whole(drawn, text):
    thinking = {"type": "thinking", "thinking": text}
    entries = [
        user(text),
        reply(thinking, call("read"), stop="toolUse"),
        result(text),
        reply(stop="error", errorMessage=text),
    ]
    assert [whole.raw for whole in drawn(entries).one("#record").all(".whole")] == [text] * 4


def test_the_context_stands_beside_the_record(drawn, tmp_path):
    page = drawn(eventful_record(tmp_path))
    record, context = page.one("#record"), page.one("#context")
    assert record.texts("mark") == ["summarised"] * 2 + ["clipped"] + ["other branch"] * 2 + ["omitted"]
    assert context.texts("a") == ["Summary", "User", "Reply", "Tool result", "Reply"]
    assert ("the middle is cut" in context.text, "12:00:30" in context.text) == (True, False)
    clipped = record.one("#e5")
    assert ("the middle is cut" in clipped.all("p")[0].text, "12:00:30" in clipped.one(".folded").text) == (
        True,
        True,
    )
    assert 'path: "app.log"\nlines: 60' in record.one("#e4").raw
    assert "line 15" in page.one(".torn").text
    assert "From the cache 31%" in page.one(".figures").text
    assert "by acme/spare-2" in record.one("#e13").text


def test_the_context_is_shown_as_it_is_mended(drawn):
    entries = [user("Go."), reply(call("read"), stop="toolUse"), user("Well?"), result("stray", "other")]
    context = drawn(entries).one("#context")
    assert context.texts("a") == ["User", "Reply", "User"]
    assert "Tool error from read not in the record" in context.text


def test_each_failure_and_compaction_of_a_long_run_is_linked(drawn):
    page = drawn(long_run(12))
    entries = {
        f"#{entry.attributes['id']}": entry.one("header").text for entry in page.one("#record").all(".entry")
    }
    wanted = {
        anchor for anchor, heading in entries.items() if heading.startswith(("Failed reply", "Compacted"))
    }
    assert len(wanted) > 13
    for section in ("#incidents", "#size"):
        assert wanted <= {link.attributes["href"] for link in page.one(section).all("a")}
    assert page.one("#size").texts(".x") == ["1", "50", "100"]


def test_a_run_adds_what_leaves_no_entry(drawn):
    steps = [{"prompt": tokens(600), "times": 2}, {"prompt": "Go."}]
    replies = [{"error": "429 slow down", "retry_after": 60}, {"text": "Noted.", "times": 2}, OVERFLOW]
    page = drawn(scenario(replies, steps, {"summaries": [BUSY, {"error": "401 invalid api key"}]}))
    assert [title for title in incident_titles(page) if title != "Window learned"] == [
        "Request failed",
        "Request failed",
        "Summary request failed",
        "Compaction failed",
        "The prompt failed",
    ]
    assert "Retry 1 after 60" in page.texts(".incident")[0]


def test_a_repair_that_only_clipped_is_marked(drawn, tmp_path):
    record = tmp_path / "r.jsonl"
    for page in (drawn(clipping_run(), "--record", record), drawn(record)):
        mark = page.one("#size").one("a", ".trim")
        assert "clipped" in page.one(mark.attributes["href"]).texts("mark")
        assert not page.all(".compaction")


@pytest.mark.parametrize(
    ("window", "rejected", "top"),
    [(1_000_000, 0, "4,000"), (15_000, 0, "4,000"), (5000, 0, "5,000"), (None, 10**30, "4,000")],
)
def test_neither_a_wrong_window_nor_one_huge_request_flattens_the_chart(drawn, window, rejected, top):
    replies = [reply("ok", size=size, window=window) for size in (1000, 3900)]
    chart = drawn([user("Go."), *replies, reply(stop="error", size=rejected)]).one("#size")
    assert chart.texts(".y")[-1] == top
    assert ("above the scale" in chart.text) == (top == "4,000")


def test_the_diagram_numbers_requests_as_the_record_does(drawn, tmp_path):
    case, record = (
        scenario([{"text": "Hi."}, BUSY, DONE], [{"prompt": "Go.", "times": 2}]),
        tmp_path / "r.jsonl",
    )
    drawn(case, "--record", record)
    page = drawn(case, "--record", record)
    assert page.one("#actors").texts("summary") == [
        "Request 4 went as planned",
        "Requests 5 to 6 with a failure",
    ]
    assert page.texts(".each") == ["Requests 2 5"]


def test_labels_are_not_internal_names(drawn, tmp_path):
    other = [user("Go."), custom("agentloop.branch"), {"type": "model_change"}, edit("1", "Other words.")]
    for source in ("guard-recovers", "wrong-window", eventful_record(tmp_path)):
        words = drawn(source).text
        for name in (
            "toolResult",
            "toolUse",
            "context_edit",
            "agentloop.",
            "sized",
            "Repaired",
            "reply-",
            "settled",
        ):
            assert name not in words
    assert drawn(other).one("#record").texts("b")[1:] == [
        "Went back to an earlier entry",
        "Model changed",
        "Replaced",
    ]


def test_a_pause_a_decision_and_a_kill_are_shown(drawn):
    page = drawn("approval-survives-a-kill")
    assert page.texts(".incident") == [
        "After request 1 Paused for approval of refund",
        "After request 1 Approved refund",
        "After request 1 The process was killed",
    ]
    assert ("The process is killed" in page.one("#actors").text, "aborted" in page.text) == (True, False)
    assert "A simulated run of 2 days" in page.one("#outcome").text


def test_a_paused_prompt_shows_the_calls_that_wait_until_they_are_decided(drawn, tmp_path):
    calls = [{"name": name, "arguments": {"order": 7}} for name in ("refund", "read", "close")]
    tools = {name: {"result": "ok", "needs_approval": name != "read"} for name in ("refund", "read", "close")}
    record = tmp_path / "r.jsonl"
    for page in (drawn(scenario([{"tool_calls": calls}], tools=tools), "--record", record), drawn(record)):
        card = page.one(".card")
        assert card.one("h2").text.endswith("prompt waits for approval")
        assert card.texts(".code") == ["Calls refund order: 7", "Calls close order: 7"]
    step = {"resume": True, "approve": ["refund"]}
    for page in (drawn(scenario([DONE], [step], tools=tools), "--record", record), drawn(record)):
        assert page.texts(".incident")[-1] == "After request 1 Approved refund; denied close"
        assert page.all(".card", ".answered")


def test_a_run_that_ends_in_a_kill_says_so_at_the_top(drawn):
    steps = [{"prompt": "One."}, {"prompt": "Two.", "during": {"on": "message_update", "kill": True}}]
    assert drawn(scenario([DONE], steps)).one(".card").one("h2").text == "The process was killed"


def test_a_fallback_and_the_way_back_are_shown(drawn, tmp_path):
    record = tmp_path / "r.jsonl"
    for page in (drawn("outage-falls-back", "--record", record), drawn(record)):
        assert incident_titles(page) == ["1", "2", "3", "4", "Fell back", "Model changed"]
        writers = [entry.one("bdi").text for entry in page.one("#record").all(".reply")]
        assert writers == ["by second", "by second", "by first"]


def test_a_reshape_is_shown_with_its_change(drawn):
    page = drawn("refused-call-ids")
    refused, kept = page.texts(".incident")
    change = refused.partition("Sent again in a plainer form: ")[2].partition(".")[0]
    assert ("ids" in change, "Reshape kept" in kept, kept.endswith(change)) == (True, True, True)
    assert f"sent in a plainer form: {change}." in page.one("#context").text


def test_a_result_that_the_server_refuses_is_shown_as_held_back(drawn, tmp_path):
    @agentloop.provider("acme")
    async def picky(request, reply):
        if any("contents" in message.text for message in request.messages):
            raise agentloop.ProviderError("messages.2: invalid content in tool_result", status=400)
        await (reply.text("Done.") if len(request.messages) > 1 else reply.tool_call("read"))

    agentloop.run_scenario(scenario([]), provider=picky, record=tmp_path / "r.jsonl")
    page = drawn(tmp_path / "r.jsonl")
    assert page.one("#context").texts("mark") == ["refused, so held back"]
    assert ["contents" in page.one(section).text for section in ("#record", "#context")] == [True, False]


def test_masks_that_lower_the_bill_are_shown_with_the_cache(drawn):
    page = drawn(saving_run())
    assert set(incident_titles(page)) == {"Masked to lower the bill"}
    masked = page.one(page.one("#size").all("a", ".trim")[0].attributes["href"])
    assert (masked.texts("mark"), "START" in masked.one(".folded").text) == (["masked"], True)
    assert page.one("#context").texts("mark") == page.one("#record").texts("mark")
    assert page.one("#size").all("polygon", ".cached")


def test_the_figures_are_the_reports(drawn):
    report = agentloop.run_scenario("cached-bill")
    figures = dict(zip(*map(drawn("cached-bill").one(".figures").texts, ("dt", "dd")), strict=True))
    assert figures["Tokens in"] == f"{report.usage.prompt_tokens:,}"
    assert figures["From the cache"] == f"{int(100 * report.usage.cache_read / report.usage.prompt_tokens)}%"
    assert float(figures["Cost"]) == pytest.approx(report.cost, abs=1e-4)


def test_images_hidden_thinking_and_a_providers_own_blocks_are_named(tmp_path):
    content = (
        Thinking("", "sig", redacted=True),
        Opaque("anthropic", {"type": "server_tool_use", "q": "tides"}),
    )
    messages = (
        UserMessage((Image("AAAAAA==", "image/png"),)),
        AssistantMessage(content, provider="acme", model="a", response_model="a-2027"),
    )
    entries = {
        str(at): MessageEntry(str(at), str(at - 1) if at else None, m) for at, m in enumerate(messages)
    }
    (path := tmp_path / "page.html").write_text(record_page("r", Record(entries, "1")))
    said = Parser(path).open[0].one("#record").text
    for words in (
        "image/png, 4 bytes",
        "keeps hidden",
        "(anthropic): server_tool_use",
        "tides",
        "by acme/a-2027",
    ):
        assert words in said


@pytest.mark.parametrize("name", ["guard-recovers", "wrong-window", "approval-survives-a-kill"])
def test_the_page_agrees_with_the_report_under_seeded_faults(tmp_path, name):
    clean = load_scenario(name)
    space = FaultSpace(clean, agentloop.run_scenario(clean))
    for run in range(20):
        hops = HopLog()
        report = agentloop.run_scenario(space.apply(space.draw(1, run)), log=hops)
        (path := tmp_path / "page.html").write_text(run_page(name, report, hops))
        [page] = Parser(path).open
        assert page.all(".card", f".{report.outcomes[-1]}"), run
        linked = {link.attributes["href"] for link in page.one("#incidents").all("a")}
        for entry in page.one("#record").all(".entry"):
            if entry.one("header").text.startswith(
                ("Failed reply", "Aborted reply", "Compacted", "Fell back")
            ):
                assert f"#{entry.attributes['id']}" in linked, run
        assert incident_titles(page).count("The process was killed") == len(report.kills), run
        settled = [event.result.outcome for event in of_type(report, "agent_settled")]
        assert incident_titles(page).count("The prompt failed") == settled.count("failed"), run
