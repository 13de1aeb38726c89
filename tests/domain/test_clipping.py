"""Text that is made smaller: clips, names and transcripts."""

from math import inf

import pytest
from building import call, items, picture, reply, result, user

from actors.domain.compaction.clipping import clip, clip_text, fair_share, how_to_recall, image_bytes
from actors.domain.compaction.names import all_text, first_that_fit, names_in
from actors.domain.compaction.sizing import weigh
from actors.domain.compaction.transcripts import piece_end, transcript_of
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import Text, Thinking
from actors.domain.conversation.summary import Summary, summary_message

GAP = "\n[... the middle is left out ...]\n"
DIGITS = "0123456789" * 10


@pytest.mark.parametrize(
    ("text", "weight", "clipped"),
    [
        (DIGITS, 25, DIGITS),
        (DIGITS, 10, f"012{GAP}789"),
        (f"<{DIGITS}>", 10, f"<01{GAP}89>"),
        (DIGITS, 0, f"0{GAP}9"),
        ("日本語" * 10, 11, f"日{GAP}語"),
    ],
)
def test_a_clip_keeps_the_head_and_the_tail_in_whole_characters(text, weight, clipped):
    assert clip_text(text, weight) == clipped


@pytest.mark.parametrize(
    ("recall", "hint"), [(True, 'recall("e7") shows it'), (False, "ask for it again if it is needed")]
)
def test_a_clipped_result_has_the_weight_asked_for_and_says_how_to_get_the_rest(recall, hint):
    content = clip((Text(DIGITS), Text(DIGITS)), 40, how_to_recall("e7", recall))
    assert (len(content), weigh(content)) == (1, 40)
    assert f"\n[... the middle is left out: {hint} ...]\n" in content[0].text


def test_images_stay_while_they_take_at_most_three_quarters_of_a_clip():
    content = (Text("Look."), picture(1), picture(2), Text(DIGITS * 99))
    kept, dropped = clip(content, 3200, "hint"), clip(content, 3199, "hint")
    assert (kept[1:], image_bytes(kept), weigh(kept)) == ((picture(1), picture(2)), 3, 3200)
    assert dropped == (Text("Look." + "[An image is left out: hint.]" * 2 + DIGITS * 99),)
    assert clip((picture(),), 2000, "hint") == (picture(),)


@pytest.mark.parametrize(
    ("sizes", "budget", "share"),
    [([500, 10, 900, 20], 230, 100), ([500, 900], 100, 50), ([50, 50], 100, inf), ([], 0, inf)],
)
def test_the_large_share_what_the_small_leave(sizes, budget, share):
    assert fair_share(sizes, budget) == share


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Open src/app.py, then read_config. Again: src/app.py.", ["src/app.py", "read_config"]),
        (
            "parseHeader .gitignore build/output/ MAX_INDEX",
            ["parseHeader", ".gitignore", "build/output", "MAX_INDEX"],
        ),
        ("Ordinary sentences, 1234.5678 and SHOUTING...", []),
        ("INV-20391 594caf4 fix-login-redirect, well-known", ["INV-20391", "594caf4", "fix-login-redirect"]),
        ("abc.py abcd.py abc.py...", ["abcd.py"]),
        (f"a/{'b' * 198} a/{'b' * 199}", [f"a/{'b' * 198}"]),
    ],
)
def test_a_name_has_parts(text, names):
    assert names_in(text) == names


def test_a_messages_text_includes_its_calls_arguments_unquoted():
    message = reply(Thinking("Hmm."), "Said.", call("c", path='a "b"', edits=[{"old": "x\ny", "line": 3}]))
    assert all_text(message) == 'Said.\na "b"\nx\ny'


@pytest.mark.parametrize(("characters", "count"), [(3, 0), (4, 1), (7, 1), (8, 2), (10, 3)])
def test_names_are_taken_in_order_with_a_space_each(characters, count):
    assert first_that_fit(["abc", "def", "g"], characters) == ["abc", "def", "g"][:count]


def test_a_transcript_names_each_speaker_and_leaves_out_thinking():
    earlier = Item("s", summary_message("Notes."), 9, Summary("Notes."))
    talk = items(
        user("See.", picture()), reply(Thinking("Hmm."), "Yes.", call("c", path="é")), result("c", "Text.")
    )
    assert transcript_of([earlier, *talk]).decode().split("\n\n") == [
        "[earlier notes] Notes.",
        "[user] See.",
        "[user shows an image]",
        "[assistant] Yes.",
        '[assistant calls read] {"path":"é"}',
        "[result of read] Text.",
    ]


@pytest.mark.parametrize(
    ("rest", "piece"),
    [
        pytest.param("twenty bytes, no more"[:20], "twenty bytes, no mor", id="all of it"),
        pytest.param("0123456789\n\n[a\nb c defghij", "0123456789\n", id="between messages"),
        pytest.param("0123456789a\nb\nc d efghij", "0123456789a\nb\n", id="else lines"),
        pytest.param("012345678\nab c defghij k", "012345678\nab c ", id="else words, sooner than lose half"),
        pytest.param("0123456789 abcdefghijk", "0123456789 ", id="half is enough"),
        pytest.param("0123456789" * 3, "0123456789" * 2, id="else anywhere"),
        pytest.param("a" + "日" * 9, "a" + "日" * 6, id="but inside a character"),
    ],
)
def test_where_a_piece_of_twenty_bytes_ends(rest, piece):
    transcript = f"Sent already. {rest}".encode()
    assert transcript[14 : piece_end(transcript, 14, 5)].decode() == piece
