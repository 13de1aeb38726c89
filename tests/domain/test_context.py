"""From entries to the messages that a model is sent."""

import pytest
from building import call, entries, error, items, reply, result, turn, user

from actors.domain.answers import Output, complaint
from actors.domain.conversation.calls import (
    ALL_STARTED,
    NOT_APPROVED,
    NOT_STARTED,
    OUTCOME_UNKNOWN,
    CallStatus,
    check_decisions,
    on_every_branch,
    status_in,
)
from actors.domain.conversation.context import Context, Item, wrote
from actors.domain.conversation.entries import (
    BRANCH,
    CALLS,
    CompactionEntry,
    ContextEdit,
    MessageEntry,
    NoteEntry,
    OtherEntry,
    Record,
    pruned,
    span_of,
)
from actors.domain.conversation.messages import Opaque, Text, Thinking
from actors.domain.conversation.projection import project
from actors.domain.conversation.summary import PREAMBLE, Summary
from actors.domain.conversation.unanswered import Unanswered
from actors.domain.errors import SessionError

A, B, C, D = entries(user("a"), reply("b", used=(50, 1)), user("c"), reply("d", used=(60, 1)))


def edit(target_id, text=None):
    return ContextEdit(f"edit of {target_id}", None, target_id, text and (Text(text),))


def compaction(first_kept_id, summary="notes", entry_id="s"):
    text, details = (Summary(summary) if type(summary) is str else summary).render()
    return CompactionEntry(entry_id, None, text, first_kept_id, details=details)


def note(kind="custom", preamble="Note: "):
    return NoteEntry("n", None, kind, (Text("n"),), preamble)


def context_of(*branch):
    return Context(span_of(reversed(branch)))


@pytest.mark.parametrize(
    ("branch", "texts"),
    [
        ([A, B, OtherEntry("o", None, "label"), C], ["a", "b", "c"]),
        ([A, B, C, edit("e1")], ["a", "c"]),
        ([A, B, edit("e0", "first"), edit("e0", "last")], ["last", "b"]),
        ([A, B, edit("e0"), edit("e0", "back")], ["back", "b"]),
        ([A, B, C, compaction("e1"), D], ["notes", "b", "c", "d"]),
        ([A, B, compaction("s"), C], ["notes", "c"]),
        ([A, B, compaction(None), C], ["notes", "c"]),
        ([A, B, compaction("on another branch"), C], ["notes", "c"]),
        ([A, B, compaction("e0", "old", "s0"), C, compaction("e1")], ["notes", "b", "c"]),
        ([A, B, compaction("e1"), edit("s")], ["b"]),
        ([note(preamble=None), A], ["a"]),
        ([note(), edit("n", "new")], ["Note: new"]),
        ([note()], ["Note: n"]),
        ([note("branch_summary"), edit("n", "new")], ["Note: n"]),
        (entries(user("a"), error("Busy"), reply("half", stop="aborted"), reply(Thinking("Hmm."))), ["a"]),
        (entries(user(" "), user(" ", "a"), result("stray", "b")), ["a"]),
    ],
)
def test_what_a_model_is_sent(branch, texts):
    assert [message.text.removeprefix(PREAMBLE) for message in context_of(*branch).snapshot()] == texts


def test_each_row_has_its_entrys_own_text():
    failed = MessageEntry("f", None, reply("half", stop="aborted"))
    rows = project([compaction("s"), A, failed, note(), edit("e0", "new")])
    assert [(row.entry_id, row.text, row.edited) for row in rows] == [
        ("s", "notes", False),
        ("e0", "new", True),
        ("n", "n", False),
    ]


def test_a_span_holds_no_more_than_its_context_needs():
    newest_first = iter([edit("e2", "short"), compaction("e1"), C, B, A])
    assert [entry.message for entry in span_of(newest_first)[:2]] == [B.message, user()]
    assert list(newest_first) == [A]


@pytest.mark.parametrize(
    ("branch", "measured", "edited", "settled"),
    [
        ([A, B, C, D], (D.message, 12), set(), 0),
        (entries(user("a"), B.message, user("c"), reply("no usage")), (B.message, 4), set(), 0),
        ([A, B, C, edit("e2")], (B.message, 4), set(), 0),
        ([A, B, C, edit("e0", "z")], None, {"e0"}, 1),
        ([A, B, C, edit("e1", "z"), D], (D.message, 12), {"e1"}, 2),
        ([A, B, compaction("e1"), C], None, {"s"}, 1),
    ],
)
def test_usage_describes_a_context_until_its_past_is_rewritten(branch, measured, edited, settled):
    context = context_of(*branch)
    assert (context.measured, context.edited_ids, context.settled) == (measured, edited, settled)


def test_each_call_gets_one_result_in_the_order_of_the_calls():
    calls = reply(call("a"), call("b", "edit"), call("c"))
    context = Context(entries(calls, result("c", "C"), result("a"), result("c", "again"), user("Next.")))
    assert [(item.entry_id, item.message) for item in context.items()] == [
        ("e0", calls),
        ("e2", result("a", "(no output)")),
        (None, result("b", OUTCOME_UNKNOWN, name="edit", failed=True)),
        ("e1", result("c", "C")),
        ("e4", user("Next.")),
    ]
    assert context.weight == sum(item.weight for item in context.items())


def test_a_repeated_call_id_is_renamed_with_its_result():
    context = Context(
        entries(*turn("a", "1"), *turn("a", "2"), reply(call("b"), call("b")), result("b", "3"))
    )
    assert list(context.snapshot())[2:] == [
        *turn("call_2", "2"),
        reply(call("b"), call("call_3")),
        result("b", "3"),
    ]
    assert list(context.open_calls) == ["call_3"]


@pytest.mark.parametrize(
    ("provider", "model", "is_own"),
    [
        ("p", "gpt-4", True),
        ("p", "gpt-4-0613", True),
        ("p", "gpt-4-2024-08-06", True),
        ("p", "gpt-4@20240806", True),
        ("p", "gpt-4-mini", False),
        ("p", "gpt-5-0613", False),
        ("q", "gpt-4", False),
    ],
)
def test_a_model_knows_its_replies_under_a_dated_name(provider, model, is_own):
    assert wrote(("p", "gpt-4"), reply("a", provider=provider, model=model)) is is_own


EXTRA = {"chat": {"signature": "s"}}


@pytest.mark.parametrize(
    "parts",
    [
        {"content": [Thinking("Hmm."), Opaque("chat", {}), Text("a", EXTRA)]},
        {"content": ["a"], "extra": EXTRA},
    ],
)
def test_what_only_one_model_understands_goes_to_no_other(parts):
    own = reply(*parts["content"], provider="p", model="m", extra=parts.get("extra"))
    sent = [Context(entries(own), reader).snapshot()[0] for reader in (None, ("p", "m"), ("p", "other"))]
    assert sent == [own, own, reply("a", provider="p", model="m")]


COMPLAINT = complaint(Output({}, int), "why")
HELD = Summary("notes", unanswered=("task", "steer"))


@pytest.mark.parametrize(
    ("branch", "texts"),
    [
        ([], []),
        ([A, B], []),
        ([A, B, C], ["c"]),
        (entries(user("a"), *turn("c", "1"), user("b"), reply("wait", stop="pause")), ["a", "b"]),
        (entries(user("a"), reply("misfit"), COMPLAINT), ["a", COMPLAINT.text]),
        (entries(user("a"), reply("misfit"), COMPLAINT, user("b")), ["a", COMPLAINT.text, "b"]),
        ([A, compaction("s")], []),
        ([A, compaction("s", HELD)], ["task", "steer"]),
        ([A, compaction("s", HELD), C], ["task", "steer", "c"]),
        ([A, compaction("s", HELD), B], []),
    ],
)
def test_what_the_user_still_waits_on(branch, texts):
    context = context_of(*branch)
    assert [item.message.text for item in context.unanswered()] == texts
    assert context.is_unfinished is bool(texts)


def test_messages_that_only_a_summary_holds_have_ids_and_weights_of_their_own():
    assert context_of(compaction("s", HELD)).unanswered() == [
        Item("s+1", user("task"), 4),
        Item("s+0", user("steer"), 5),
    ]


ASKED = items(user("task"), user("first"), user("second"), user("newest"))


def test_steering_that_was_read_is_kept_apart_from_the_task():
    unanswered = Unanswered()
    for item in ASKED[:2]:
        unanswered.add(item)
    unanswered.mark_seen()
    unanswered.add(ASKED[2])
    unanswered.mark_seen()
    unanswered.add(ASKED[3])
    assert unanswered == Unanswered([ASKED[0], ASKED[3]], [ASKED[1], ASKED[2]], "e0")
    unanswered.clear()
    assert (unanswered.pending, unanswered.seen) == ([], [])


@pytest.mark.parametrize(
    ("count", "pending", "seen", "first_id"),
    [(0, [], [], None), (1, [0], [], "e0"), (2, [0, 1], [], "e1"), (4, [0, 3], [1, 2], "e3")],
)
def test_a_resumed_prompt_pins_its_first_and_last_message(count, pending, seen, first_id):
    found = Unanswered.of(Context(entries(*[item.message for item in ASKED[:count]])))
    assert found == Unanswered([ASKED[at] for at in pending], [ASKED[at] for at in seen], first_id)


def test_a_summary_is_read_back_in_its_parts_whatever_the_user_wrote():
    summary = Summary(
        "Notes.", ("a.py", "b.py"), ("one\n\n[user] two", "three"), ("four",), ("sh: a b", "sh: c d")
    )
    text, details = summary.render()
    assert Summary.parse(text, details) == summary
    assert text == (
        "Notes.\n\nPaths and names met in that part, in order:\na.py b.py"
        "\n\nThe latest one-line calls in that part, in order:\nsh: a b\nsh: c d"
        "\n\nWhat the user wrote in that part, word for word and in order:"
        "\n\n[user] one\n\n[user] two\n\n[user] three"
        "\n\nWhen these notes were written, the assistant was still working on this from the user:\n\n[user] four"
    )


def test_the_layout_of_a_summary_is_stored_in_a_fixed_form():
    layout = {"notes": [0, 6], "names": [6, 6], "commands": [6, 6], "earlier": [], "unanswered": []}
    assert Summary("Notes.").render() == ("Notes.", {"layout": layout})


@pytest.mark.parametrize("details", [None, {"readFiles": []}, {"layout": {"notes": "all"}}])
def test_another_programs_summary_is_all_notes(details):
    assert Summary.parse("Theirs.", details) == Summary("Theirs.")


def test_a_record_follows_a_branch_and_never_reuses_an_id():
    record = Record({"00000002": MessageEntry("00000002", None, user("root"))}, "00000002")
    assert record.span()[0].id in record
    for text in ("left", "right"):
        record.append(MessageEntry(record.new_id(), "00000002", user(text)))
    assert (len(record), [entry.id for entry in record]) == (3, ["00000002", "00000003", "00000004"])
    assert [entry.message.text for entry in record.span()] == ["root", "right"]
    assert [entry.message.text for entry in record.span("00000003")] == ["root", "left"]
    assert (Record().new_id(), Record({"x": A}).new_id()) == ("00000001", "00000002")


STATUS = CallStatus(("a",), ("b", "c"), ("c",))


def status(data):
    return OtherEntry("o", None, CALLS, data=data)


def test_the_status_of_calls_is_stored_in_a_fixed_form():
    assert STATUS.to_json("e1") == {"reply": "e1", "started": ["a"], "waiting": ["b", "c"], "pending": ["c"]}


@pytest.mark.parametrize(
    ("later", "found"),
    [
        ([], ("e1", STATUS)),
        (
            [*entries(result("a", "1")), OtherEntry("o", None, "label", data={"a": 1}), status(None)],
            ("e1", STATUS),
        ),
        ([status({"reply": "e1", "started": ["b"]})], ("e1", CallStatus(("b",)))),
        ([status({"waiting": ["b"]})], ("", CallStatus((), ("b",)))),
        ([D], ("", ALL_STARTED)),
        ([OtherEntry("o", None, BRANCH)], ("", ALL_STARTED)),
    ],
)
def test_a_call_counts_as_started_unless_the_newest_status_says_that_it_waits(later, found):
    assert status_in([B, status(STATUS.to_json("e1")), *later]) == found


def test_a_call_that_another_branch_started_waits_no_more():
    elsewhere = [
        status({"reply": "e1", "started": ["c"]}),
        status({"reply": "e9", "started": ["b"]}),
        status({"reply": "e1"}),
        status(None),
    ]
    assert on_every_branch("e1", CallStatus(("a",), ("b", "c"), ("b", "c")), elsewhere) == CallStatus(
        (), ("b",), ("b",)
    )


@pytest.mark.parametrize(
    ("approve", "deny", "problem"),
    [
        (["a", "b", "z"], {"y": ""}, "no such call is pending: 'y', 'z'"),
        (["a", "b"], {"b": ""}, "a call cannot be both approved and denied: 'b'"),
        (["a"], {}, "every pending call must be approved or denied: 'b'"),
    ],
)
def test_each_pending_call_needs_exactly_one_decision(approve, deny, problem):
    check_decisions(["a", "b"], ["a"], {"b": "No."})
    with pytest.raises(SessionError, match=f"^Nothing was run, because {problem}.$"):
        check_decisions(["a", "b"], approve, deny)


def test_a_blank_call_id_is_replaced():
    assert list(Context(entries(*turn("", "1"))).snapshot()) == turn("call_1", "1")


def test_a_call_with_no_result_is_told_whether_it_started():
    context = Context(entries(reply(call("a"), call("b"), call("c"), call("d")), result("d", "Done.")))
    assert [message.text for message in context.so_far()[1:]] == ["Done."]
    context.close_calls(STATUS)
    assert [message.text for message in context.so_far()[1:]] == [
        OUTCOME_UNKNOWN,
        NOT_STARTED,
        NOT_APPROVED,
        "Done.",
    ]


@pytest.mark.parametrize(
    ("messages", "misfits"),
    [
        (
            [user("a"), reply("bad"), COMPLAINT, *turn("c", "1"), reply("bad"), COMPLAINT],
            ["e1", "e2", "e5", "e6"],
        ),
        ([user("a"), reply("bad"), COMPLAINT, reply("good")], []),
        ([user("a"), reply("bad"), COMPLAINT, reply("good"), user("b")], []),
    ],
)
def test_the_answers_that_did_not_fit_are_those_of_the_unfinished_prompt(messages, misfits):
    assert Context(entries(*messages)).misfits() == misfits


FAILED, LABEL = MessageEntry("f", None, reply("half", stop="aborted")), OtherEntry("o", None, "label")


@pytest.mark.parametrize(
    ("span", "left"),
    [
        pytest.param([A, LABEL, FAILED, edit("f"), B], [A, B], id="what adds nothing"),
        pytest.param(
            [A, B, C, edit("e1"), edit("e2", "z"), D], [A, C, edit("e2", "z"), D], id="what is omitted"
        ),
        pytest.param([A, edit("gone"), FAILED, B, C], [A, B, C], id="an edit of what has gone"),
        pytest.param([A, edit("e0"), B], None, id="not the entry that a compaction keeps from"),
        pytest.param([edit("gone"), A, B], None, id="whatever its kind"),
        pytest.param([A, B, LABEL, C, edit("gone"), C], None, id="nor what follows the last reply"),
        pytest.param([A, LABEL, C], None, id="if there is one"),
    ],
)
def test_a_span_is_pruned_of_entries_that_have_no_part_in_its_context(span, left):
    assert pruned(span) == (left or span)
    assert Context(pruned(span)).items() == Context(span).items()


def test_a_span_does_not_hold_a_failed_replys_text():
    assert [entry.message.text for entry in span_of([FAILED, B, A])] == ["a", "b", ""]
