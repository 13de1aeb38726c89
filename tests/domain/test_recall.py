"""What `recall` finds, and how it shows it."""

import pytest
from building import call, entries, picture, reply, result, user

from actors.domain.conversation.entries import CompactionEntry, ContextEdit, NoteEntry, OtherEntry
from actors.domain.conversation.messages import Text
from actors.domain.conversation.recall import Search

NOTHING = "Nothing that has left the context matches. Try fewer words."
MORE = "[There is more: ask again with page={}.]"
OMIT = ContextEdit("x", None, "e0", None)


def search(query, branch, page=1, characters=400, in_view=()):
    found = Search(query, page, characters, set(in_view))
    for entry in reversed(branch):
        if not found.is_done:
            found.read(entry)
    return found.result()


def shown(*arguments, **options):
    """The parts of the result, after its first line."""
    return search(*arguments, **options)[0].text.removeprefix("Newest first.\n\n").split("\n\n")


def test_matches_come_newest_first_with_who_said_them():
    branch = entries(
        user("The KEY?"),
        reply(call("a", "grep", word="key"), call("b", "ls")),
        result("a", "key=7", name="grep"),
        reply("A key."),
        user("Thanks."),
    )
    assert search(" Key ", branch) == (
        Text(
            "Newest first.\n\n[assistant, id e3]\nA key.\n\n[result of grep, id e2]\nkey=7\n\n"
            "[assistant, calling grep, ls, id e1]\nkey\n\n[user, id e0]\nThe KEY?"
        ),
    )


@pytest.mark.parametrize(
    ("branch", "is_found"),
    [
        pytest.param([*entries(user("key")), ContextEdit("x", None, "e0", (Text("z"),))], True, id="clipped"),
        pytest.param([*entries(result("a", "key")), OMIT], True, id="a folded result"),
        pytest.param([*entries(reply(call("a", word="key"))), OMIT], True, id="a folded call"),
        pytest.param([*entries(user("key")), OMIT], False, id="a prompt that never fitted"),
        pytest.param([*entries(reply("key")), OMIT], False, id="an answer that was taken back"),
        pytest.param(
            [*entries(reply(call("a", word="key"), stop="length")), OMIT], False, id="a cut attempt"
        ),
        pytest.param(
            [
                *entries(user("key")),
                CompactionEntry("s", None, "", None, details={"summarised": ["e0"]}),
                OMIT,
            ],
            True,
            id="omitted because it was summarised",
        ),
        pytest.param(
            [CompactionEntry("s", None, "key", None), OtherEntry("o", None, "key")], False, id="no message"
        ),
        pytest.param(entries(reply("key", stop="aborted")), False, id="a failed reply"),
        pytest.param(entries(reply(call("a", "recall", query="key"))), False, id="an earlier search"),
        pytest.param(entries(result("a", "key", name="recall")), False, id="its result"),
        pytest.param([NoteEntry("n", None, "custom", (Text("key"),))], True, id="a note"),
        pytest.param([NoteEntry("n", None, "custom", (), "key")], True, id="its preamble"),
        pytest.param([NoteEntry("n", None, "custom", (Text("key"),), None)], False, id="a hidden note"),
        pytest.param([NoteEntry("e0", None, "custom", (Text("key"),)), OMIT], False, id="an omitted note"),
    ],
)
def test_only_what_was_part_of_the_conversation_is_found(branch, is_found):
    assert (shown("key", branch) != [NOTHING]) is is_found


def test_what_the_model_can_see_is_not_shown_again():
    assert shown("key", entries(user("key"), user("key")), in_view=["e1"]) == ["[user, id e0]\nkey"]


def test_all_the_words_in_any_order_count_only_when_the_phrase_is_nowhere():
    branch = entries(user("a Red door"), user("The DOOR is RED"), user("a blue door"), user("red"))
    assert shown("red door", branch) == ["[user, id e0]\na Red door"]
    assert shown("red door", branch[1:]) == ["[user, id e1]\nThe DOOR is RED"]


def test_a_query_is_no_pattern_and_a_store_filters_by_its_longest_word():
    assert shown("a.c (", entries(user("abc ("), user("( a.c"))) == ["[user, id e1]\n( a.c"]
    assert Search("to the configuration file", 1, 400, set()).needle == "configuration"
    assert shown("a" * 1000 + "b", entries(user("a" * 1000)), characters=1000) != [NOTHING]


@pytest.mark.parametrize("query", ["red door", "door red"])
@pytest.mark.parametrize(
    ("count", "page", "numbers", "last"),
    [
        (4, 1, [3, 2, 1, 0], []),
        (5, 1, [4, 3, 2, 1], [MORE.format(2)]),
        (5, 2, [0], []),
        (9, 2, [4, 3, 2, 1], [MORE.format(3)]),
        (4, 2, [], ["Nothing more that has left the context matches. Try fewer words."]),
    ],
)
def test_four_matches_make_a_page(query, count, page, numbers, last):
    expected = [f"[user, id e{number}]\nred door" for number in numbers]
    assert shown(query, entries(*[user("red door")] * count), page) == expected + last


def test_a_search_stops_once_it_knows_that_there_is_another_page():
    found, done = Search("key", 1, 400, set()), []
    for entry in entries(*[user("key")] * 5):
        found.read(entry)
        done.append(found.is_done)
    assert done == [False, False, False, False, True]


@pytest.mark.parametrize(
    ("query", "text", "excerpt"),
    [
        ("key", "0123456789key0123456789", "...6789key0123..."),
        ("key", "0key0123456789", "0key0123456..."),
        ("key", "0123456789key0", "...3456789key0"),
        ("key", "01234key01234", "...1234key0123..."),
        ("a longer phrase", "0123a longer phrase", "...a longer ph..."),
        ("key z", "z123456789key0123456789", "...789key01234..."),
    ],
)
def test_an_excerpt_is_centred_on_its_match(query, text, excerpt):
    assert shown(query, entries(user(text)), characters=11) == [f"[user, id e0]\n{excerpt}"]


@pytest.mark.parametrize(("gap", "count"), [(9, 1), (10, 2)])
def test_matches_share_the_page_and_near_ones_an_excerpt(gap, count):
    parts = shown("key", entries(user("-" * 99 + "key" + "-" * gap + "key" + "-" * 99)), characters=80)
    assert [len(part.splitlines()[1].strip(".")) for part in parts] == [80 // count] * count


def test_an_id_gives_the_whole_entry_page_by_page():
    branch = entries(user("older"), result("a", "0123456789ab", picture()), user("It names e1."))
    heading = "[result of read, id e1]\n"
    assert search("e1", branch, 1, 6) == (Text(f"{heading}012345\n\n{MORE.format(2)}"), picture())
    assert search("e1", branch, 2, 6) == (Text(f"{heading}6789ab"),)
