"""How a summary is asked for, and what is made of the reply."""

import re

import pytest
from building import call, filler, items, reply, request, user

from actors.domain.classify import Verdict
from actors.domain.compaction.inputs import Rejection, RepairInput
from actors.domain.compaction.plans import Plan
from actors.domain.compaction.sizing import SizeEstimator, weigh, weigh_text
from actors.domain.compaction.summaries import ADVICE, EXCERPT_HEADING, SYSTEM, Summariser, size_after
from actors.domain.conversation.messages import Thinking
from actors.domain.conversation.summary import Summary
from actors.domain.policies import Compaction
from actors.domain.requests import Model
from actors.domain.results import Failure

LONG = b"x" * 10**6


def summariser(window=10_000, max_tokens=4096, density=1.0, instructions="", **learned):
    estimator = SizeEstimator(window, window, density=density)
    return Summariser(Model("writer", window, max_tokens), estimator, instructions, **learned)


def words_asked(piece):
    return int(re.search(r"in at most (\d+) words\.$", piece.request.messages[-1].text)[1])


def test_a_piece_holds_the_notes_so_far_and_the_next_of_the_transcript():
    first = summariser().next_piece(b"[user] Hi.", 0, "", 500)
    later = summariser(instructions="In French.").next_piece(b"[user] Hi. Bye.", 11, "Greeted.", 500)
    assert [(one.request.system, one.request.messages[0].text) for one in (first, later)] == [
        (SYSTEM, "<transcript>\n[user] Hi.\n</transcript>\nWrite the notes in at most 10 words."),
        (
            f"{SYSTEM}\nIn French.",
            "<notes>\nGreeted.\n</notes>\n<transcript>\nBye.\n</transcript>\n"
            "Write the updated notes in at most 10 words.",
        ),
    ]
    assert (later.request.purpose, later.request.model, later.request.tools) == ("summary", "writer", ())
    assert (later.notes, later.text, later.end) == ("Greeted.", "Bye.", 15)
    sent = weigh_text(later.request.system) + weigh(later.request.messages[0].content)
    assert later.weight == pytest.approx(sent, abs=1)


@pytest.mark.parametrize(
    ("known", "wanted", "cap", "words", "weight"),
    [
        pytest.param({}, 1000, 1000, 500, 8000, id="it fills nine tenths of the window"),
        pytest.param({"density": 2}, 1000, 1000, 500, 4000, id="dense text"),
        pytest.param({}, 4000, 2000, 1000, 7000, id="notes take a fifth at most"),
        pytest.param({"max_tokens": 301}, 1000, 301, 150, 8699, id="or the model's cap"),
        pytest.param({}, 0, 1, 10, 8999, id="never nothing"),
        pytest.param({"window": 100_000, "max_tokens": 9000}, 9000, 9000, 2000, 81_000, id="never an essay"),
        pytest.param({"terse": True}, 600, 600, 100, 8400, id="a third of the words after a failure"),
        pytest.param({"thinks": True}, 1000, 4096, 500, 4904, id="thinking gets the model's cap"),
        pytest.param({"thinks": True, "window": 4000}, 500, 2000, 250, 1600, id="up to half the window"),
        pytest.param({"filled": 5000}, 2000, 1000, 500, 3500, id="a cut reply showed a smaller window"),
        pytest.param({"filled": 300}, 2000, 200, 100, 700, id="but none is under a thousand"),
        pytest.param({"filled": 50_000}, 1000, 1000, 500, 8000, id="and it shows no larger one"),
    ],
)
def test_the_size_of_a_piece_and_of_its_notes(known, wanted, cap, words, weight):
    piece = summariser(**known).next_piece(LONG, 0, "", wanted)
    assert (piece.request.max_tokens, words_asked(piece), piece.weight) == (cap, words, weight)


def test_notes_are_far_shorter_than_their_source():
    assert words_asked(summariser().next_piece(b"x" * 1000, 0, "n" * 210, 1000)) == 100


@pytest.mark.parametrize(
    ("window", "limit", "weight"),
    [(100_000, None, 500), (100_000, 50_000, 900), (100_000, 100_000, 500)],
)
def test_a_rejected_piece_shrinks_a_little_if_a_limit_explains_it_and_else_by_half(window, limit, weight):
    writer = summariser(window, largest=1000)
    after = writer.after_rejection(writer.next_piece(LONG, 0, "", 100), Verdict("overflow", "", "", limit))
    assert weigh_text(after.next_piece(LONG, 0, "", 100).text) == weight


def test_a_rejection_teaches_the_writers_window_and_density():
    piece = summariser().next_piece(LONG, 0, "", 1000)
    after = summariser().after_rejection(piece, Verdict("overflow", "", "", 6000, 16_000))
    assert after.estimator == SizeEstimator(6000, 6000, density=2)


@pytest.mark.parametrize(
    ("largest", "weight", "can_shrink"), [(65, 65, True), (64, 64, False), (5, 64, False)]
)
def test_no_piece_is_smaller_than_its_instructions(largest, weight, can_shrink):
    writer = summariser(largest=largest)
    piece = writer.next_piece(LONG, 0, "", 100)
    after = writer.after_rejection(piece, Verdict("overflow", "", ""))
    assert (weigh_text(piece.text), after is not None) == (weight, can_shrink)


def judged(answer, is_stuck=False, **known):
    """What the reply to a piece of weight 1000, with a cap of 800, comes to; and what it teaches."""
    writer = summariser(largest=1000, **known)
    after, notes = writer.after_reply(writer.next_piece(LONG, 0, "", 800), answer, is_stuck)
    lessons = {name: getattr(after, name) for name in ("filled", "largest", "terse", "thinks")}
    return notes, {name: value for name, value in lessons.items() if value != getattr(writer, name)}


def cut(*parts, used=()):
    return reply(*parts, stop="length", used=used)


TERSE, THINKS = {"terse": True}, {"thinks": True}


@pytest.mark.parametrize(
    ("answer", "known", "notes", "lessons"),
    [
        pytest.param(reply(" Notes.\n", used=(0, 791)), {}, "Notes.", {}, id="whole"),
        pytest.param(reply("Notes.", used=(0, 809)), {}, "Notes.", {}, id="the cap was ignored"),
        pytest.param(reply(800, used=(0, 808)), {}, None, TERSE, id="cut, but called finished"),
        pytest.param(cut(104, used=(0, 800)), {}, None, TERSE, id="cut at the cap"),
        pytest.param(cut(401), {}, None, TERSE, id="over half the cap, with no usage"),
        pytest.param(cut(103, used=(0, 800)), {}, None, THINKS, id="the cap went on hidden thinking"),
        pytest.param(cut(Thinking("Hmm."), 700, used=(0, 800)), {}, None, THINKS, id="or on shown thinking"),
        pytest.param(cut(9, used=(0, 800)), {"max_tokens": 800}, None, TERSE, id="no larger cap is left"),
        pytest.param(
            cut(9, used=(1100, 50)), {}, None, TERSE | {"filled": 1150, "largest": 500}, id="the window"
        ),
        pytest.param(cut(400), {}, None, TERSE | {"largest": 500}, id="the window, with no usage"),
        pytest.param(cut(9, used=(0, 50)), TERSE, None, {"largest": 500}, id="the window again"),
        pytest.param(reply(500), {}, filler(500), {}, id="long, with no usage"),
        pytest.param(reply(" "), {}, None, TERSE, id="blank"),
        pytest.param(reply(Thinking("Hmm." * 500)), {}, None, TERSE, id="only thinking, and not cut"),
    ],
)
def test_a_reply_that_is_no_summary_is_asked_for_in_another_way(answer, known, notes, lessons):
    assert judged(answer, **known) == (notes, lessons)


@pytest.mark.parametrize(
    ("answer", "is_stuck", "defect"),
    [
        (reply(" "), True, "The summary was blank."),
        (reply(500, call("c")), True, "The model called a tool instead of writing a summary."),
        (reply("Wait.", stop="pause"), True, "The summary was cut short."),
        (cut(800, used=(0, 800)), False, "The summary was cut short."),
        (cut(103, used=(0, 800)), True, "The summary was cut short."),
    ],
)
def test_a_second_defect_fails_the_compaction(answer, is_stuck, defect):
    assert judged(answer, is_stuck, terse=True, max_tokens=800) == (Failure(defect, ADVICE), {})


def test_a_cut_of_the_smallest_piece_is_not_put_down_to_the_window():
    writer = summariser(largest=64, terse=True)
    _, notes = writer.after_reply(writer.next_piece(LONG, 0, "", 800), cut(9, used=(0, 50)), True)
    assert notes == Failure("The summary was cut short.", ADVICE)


def test_a_writers_density_is_learned_from_its_replies():
    piece = summariser().next_piece(LONG, 0, "", 1000)
    after, _ = summariser().after_reply(piece, reply("Notes.", used=(4000, 5)), False)
    assert (after.estimator.size(100), after.estimator.accepted) == (50, 4000)


@pytest.mark.parametrize(
    ("notes", "head"), [("", "Oldest."), (f"{EXCERPT_HEADING}First.", "First.\n[earlier notes] Oldest.")]
)
@pytest.mark.parametrize(
    ("known", "weight"), [({}, 400), ({"density": 2}, 200), ({"window": 4000, "thinks": True}, 400)]
)
def test_excerpts_stand_in_when_a_rambling_model_would_end_the_conversation(notes, head, known, weight):
    writer = summariser(terse=True, **known)
    piece = writer.next_piece(f"[earlier notes] Oldest. {filler(900)} Newest.".encode(), 0, notes, 800)
    _, excerpts = writer.after_reply(piece, cut(800, used=(0, piece.request.max_tokens)), True)
    assert excerpts.startswith(EXCERPT_HEADING + head)
    assert excerpts.endswith("Newest.")
    assert weigh_text(excerpts.removeprefix(EXCERPT_HEADING)) == weight


def inputs_of(*weights, window=10_000, ceiling=None, **fields):
    estimator = SizeEstimator(window, ceiling or window)
    return RepairInput("threshold", items(*map(user, weights)), 100, estimator, 4096, Compaction(), **fields)


def in_place(*weights, rejection=None, **known):
    """The piece that asks for notes of 1000 tokens on the first two messages."""
    inputs = inputs_of(*weights, rejection=rejection)
    conversation = request(*map(user, weights), system="Be brief.", output_schema={}, settled=3)
    return summariser(**known).in_place(
        conversation, inputs, Plan(replaced=inputs.items[:2], summary_tokens=1000)
    )


def test_a_summary_is_read_from_the_cache_by_adding_one_message():
    piece = in_place(400, 400, 400, 400, instructions="In French.")
    ask = piece.request.messages[-1]
    expected = request(*map(user, [400] * 4), ask, system="Be brief.", cap=1000, settled=3)
    assert (piece.request.messages, piece.request.system) == (expected.messages, "Be brief.")
    assert (piece.request.purpose, piece.request.output_schema, piece.request.settled) == ("summary", None, 3)
    assert ask.text.endswith(".\nIn French.\nReply with the notes only, in at most 500 words.")
    assert (piece.notes, piece.text, piece.end, piece.weight) == ("", "", 0, 1700 + weigh(ask.content))


@pytest.mark.parametrize(
    ("weights", "known", "count", "caps"),
    [
        pytest.param([3000, 3000, 1000], {}, 3, (1000, 1000), id="all of it"),
        pytest.param([3000, 3000, 1800], {}, 3, (790, 830), id="shorter notes sooner than leave the cache"),
        pytest.param([3000, 3000, 2200], {}, 2, (1000, 1000), id="else what the notes replace"),
        pytest.param(
            [3000, 3000, 1000], {"filled": 8000}, 2, (1000, 1000), id="a cut showed a smaller window"
        ),
        pytest.param([3000, 3000], {"thinks": True}, 2, (2800, 2860), id="thinking gets the room"),
    ],
)
def test_how_much_of_the_conversation_is_sent(weights, known, count, caps):
    sent = in_place(*weights, **known).request
    assert (len(sent.messages), sent.settled) == (count + 1, count)
    assert caps[0] <= sent.max_tokens <= caps[1]


def test_a_transcript_is_used_when_the_cache_cannot_be():
    assert in_place(400, 400) is None
    assert in_place(4200, 4200) is None
    assert in_place(900, 900, rejection=Rejection(Verdict("overflow", "", ""), 4096)) is None


def test_the_words_asked_for_in_place_follow_the_conversations_length():
    assert words_asked(in_place(550, 550)) == 400


def outcome(notes, kept, density=1.0, carried=Summary(""), replaced=1000, **fields):  # noqa: B008
    """The size after `notes`, which weigh that much with their frame, replace the first of two messages."""
    inputs = inputs_of(replaced, 900, **fields)
    plan = Plan(replaced=inputs.items[:1], carried=carried, summary_tokens=300, kept_tokens=kept)
    found = size_after(inputs, plan, filler(notes - 19), density)
    if isinstance(found, Failure):
        assert (
            found.advice
            == "The history is untouched. Shorten the system prompt or the prompt, or use a larger window."
        )
        return found.error
    return found


@pytest.mark.parametrize(
    ("notes", "kept", "fields", "expected"),
    [
        (200, 1000, {}, 1200),
        (200, 1000, {"density": 2}, 1400),
        (200, 1000, {"carried": Summary("", unanswered=("Counted as kept.",))}, 1224),
        (1000, 1000, {}, 2000),
        (1001, 998, {}, 1999),
        (1001, 999, {}, "The summary gains no room: 2,000 tokens in place of 2,000."),
        (
            700,
            1500,
            {"carried": Summary("", earlier=(filler(500),))},
            "The summary gains no room: 2,200 tokens in place of 2,000.",
        ),
        (128, 1000, {"replaced": 10}, 1128),
        (429, 1000, {"window": 1429}, 1429),
        (
            429,
            1000,
            {"window": 1428},
            "With its summary the context takes 1,429 tokens of a window of 1,428.",
        ),
        (
            215,
            1000,
            {"window": 1428, "density": 2},
            "With its summary the context takes 1,430 tokens of a window of 1,428.",
        ),
        (428, 1000, {"window": 1400}, 1428),
        (
            429,
            1000,
            {"window": 1400, "ceiling": 9000},
            "With its summary the context takes 1,429 tokens of a window of 1,400.",
        ),
        (429, 1000, {"window": 1400, "ceiling": 9000, "prompt_accepted": True}, 1429),
    ],
)
def test_a_summary_must_gain_room_and_not_be_why_the_context_overflows(notes, kept, fields, expected):
    assert outcome(notes, kept, **fields) == expected
