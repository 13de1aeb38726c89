"""Old tool traffic is masked and then folded, and a summary carries what notes would drop."""

import pytest
from building import call, filler, items, reply, result, turn, user

import agentloop
from actors.domain.answers import Output, complaint
from actors.domain.compaction.carrying import carry
from actors.domain.compaction.masking import (
    ANNOUNCEMENT,
    FOLD_AGE,
    MASK_AGE,
    SHORT_ARGUMENT,
    STEP,
    OldTraffic,
    commands_in,
    old_traffic,
    replacements,
    step_for,
)
from actors.domain.compaction.names import names_in
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import Text, Thinking
from actors.domain.conversation.summary import Summary, summary_message

ROOMY = 10**6
MASK = "[Masked: ask for it again if it is needed.]"
FOLD = "[Masked, with the calls around it (2 to read): recall finds them.]"


@pytest.mark.parametrize(
    ("older", "age", "masked", "folded"),
    [
        pytest.param(turn("a", 900), MASK_AGE - 1, [], [], id="recent"),
        pytest.param(turn("a", 900), MASK_AGE, [1], [], id="old"),
        pytest.param([*turn("a", 900), *turn("b", 95)], MASK_AGE - 100, [1], [], id="later turns age it"),
        pytest.param([*turn("a", 50), *turn("b", 51)], MASK_AGE, [3], [], id="no larger than a mask"),
        pytest.param(turn("a", 2 * MASK_AGE), MASK_AGE, [1], [], id="half its own size has followed"),
        pytest.param(turn("a", 2 * MASK_AGE + 1), MASK_AGE, [], [], id="not yet"),
        pytest.param(turn("a", MASK + filler(99)), MASK_AGE, [], [], id="masked already"),
        pytest.param([user(9000), *turn("a", 900)], FOLD_AGE, [], [1, 2], id="a turn is judged by itself"),
        pytest.param([user(900), reply(900)], FOLD_AGE, [], [], id="what was said is never given up"),
        pytest.param(turn("a", 900), FOLD_AGE - 1, [1], [], id="not old enough to fold"),
        pytest.param(turn("a", 900), FOLD_AGE, [], [0, 1], id="old enough"),
        pytest.param(turn("a", 2 * FOLD_AGE - 5), FOLD_AGE, [], [0, 1], id="a large turn"),
        pytest.param(turn("a", 2 * FOLD_AGE - 4), FOLD_AGE, [1], [], id="one that is larger still"),
        pytest.param(turn("a", FOLD, filler(99)), FOLD_AGE, [], [], id="folded already"),
    ],
)
def test_what_is_old(older, age, masked, folded):
    found = old_traffic(items(*older, user(age)), ROOMY, step=1)
    assert found == (OldTraffic(masked, folded) if masked or folded else None)


@pytest.mark.parametrize(("usable", "age"), [(50_000, 20_000), (1000, 2 * MASK_AGE)])
def test_a_small_window_folds_sooner(usable, age):
    found = [old_traffic(items(*turn("a", 900), user(one)), usable, 1).folded for one in (age - 1, age)]
    assert found == [[], [0, 1]]


@pytest.mark.parametrize(
    ("step", "fold", "expected"),
    [
        (5, True, OldTraffic([], [0, 1])),
        (5, False, OldTraffic([1], [])),
        (6, True, OldTraffic([1], [])),
        (900, True, OldTraffic([1], [])),
        (901, True, None),
    ],
)
def test_nothing_changes_for_less_than_a_step_and_a_fold_must_gain_one_by_itself(step, fold, expected):
    assert old_traffic(items(*turn("a", 900), user(FOLD_AGE)), ROOMY, step, fold) == expected


def test_a_turn_with_a_result_that_has_no_entry_is_left_alone():
    made, lost, later = items(*turn("a", 900), user(FOLD_AGE))
    assert old_traffic([made, lost._replace(entry_id=None), later], ROOMY, 1) is None


def test_the_step_grows_with_the_context_and_fits_the_room():
    assert [step_for(1000, ROOMY), step_for(500_000, ROOMY), step_for(1000, 30_000)] == [
        STEP,
        100_000,
        10_000,
    ]


def padded(text):
    return f"{text} {filler(900)}"


def test_a_mask_lists_each_name_that_the_model_cannot_see_before_it():
    talk = items(
        user("Mend in_prompt.py"),
        *turn("a", "in_whole_result.py"),
        *turn("b", f"{MASK[:-1]} It named: in_old_mask.py]"),
        *turn(
            "c",
            padded("in_prompt.py in_old_mask.py in_call.py in_whole_result.py new_one.py"),
            path="in_call.py",
        ),
        *turn("d", padded(f"new_one.py a/{'b' * 48} a/{'b' * 49}")),
        *turn("e", padded("Nothing.")),
        *turn("f", filler(12)),
    )
    assert replacements(talk, OldTraffic([6, 8, 10, 12], []), recall=True) == {
        6: (Text('[Masked: recall("e6") shows it. It named: in_whole_result.py new_one.py]'),),
        8: (Text(f'[Masked: recall("e8") shows it. It named: a/{"b" * 48}]'),),
        10: (Text('[Masked: recall("e10") shows it.]'),),
    }


def test_a_listing_keeps_only_its_first_names():
    names = [f"file_{number:04}" for number in range(999)]
    changes = replacements(items(*turn("a", " ".join(names))), OldTraffic([1], []), recall=False)
    assert changes == {1: (Text(f"{MASK[:-1]} It named: {' '.join(names[:300])}]"),)}


def test_a_fold_keeps_what_was_explained_one_call_the_commands_and_the_names():
    long_name, first, last = f"a/{'b' * 60}", "F" * (ANNOUNCEMENT + 1), "L" * (ANNOUNCEMENT + 1)
    talk = items(
        user("Go."),
        reply(Thinking("Hmm."), first, call("a", "bash", command="cat in_command.py")),
        result("a", padded("in_command.py in_result.py")),
        *turn("b", "[Masked: not_this.py It named: in_mask.py]", name="bash", command="cat in_command.py"),
        reply("A" * ANNOUNCEMENT, call("c", "bash", command=f"two\nlines {long_name}")),
        result("c", 900),
        reply(
            last,
            call(
                "d",
                "edit",
                note="a b",
                edits=[{"old": "x" * SHORT_ARGUMENT, "new": "x" * (SHORT_ARGUMENT + 1)}],
                line=3,
            ),
            call("e", "bash", command="ls -l"),
        ),
        result("d", 900),
        result("e", 900),
    )
    kept = call("d", "edit", note="a b", edits=[{"old": "x" * SHORT_ARGUMENT, "new": "[Masked]"}], line=3)
    note = (
        "[Masked, with the calls around it (4 to bash, 1 to edit): make them again if they are needed."
        f" It named: in_result.py in_mask.py {long_name}"
        "\nAmong the calls, in order:\nbash: cat in_command.py\nbash: ls -l]"
    )
    assert replacements(talk, OldTraffic([], list(range(1, 10))), recall=False) == {
        **dict.fromkeys([1, 2, 3, 4, 5, 6, 9]),
        7: (Text(f"{first}\n\n{last}"), kept),
        8: (Text(note),),
    }


@pytest.mark.parametrize(("length", "is_listed"), [(SHORT_ARGUMENT, True), (SHORT_ARGUMENT + 1, False)])
def test_a_short_command_is_listed_in_the_first_fold_that_has_it(length, is_listed):
    run = [*turn("a", 900, command="a " + "b" * (length - 2)), *turn("b", 900)]
    changes = replacements(items(*run, user("More."), *run), OldTraffic([], [0, 1, 2, 3, 5, 6, 7, 8]), True)
    assert ("Among the calls" in changes[3][0].text) is is_listed
    assert (changes[7], changes[8]) == ((call("b"),), (Text(FOLD),))


@pytest.mark.parametrize(("weight", "count"), [(15, 0), (16, 4)])
def test_a_fold_that_gains_nothing_is_not_made(weight, count):
    talk = items(*turn("a", weight - 5), *turn("b", 5))
    assert len(replacements(talk, OldTraffic([], [0, 1, 2, 3]), True)) == count


def earlier(**parts):
    return Item("s", summary_message("Notes."), 9000, Summary("Notes.", **parts))


def carried(*messages, before=None, unanswered=(), window=ROOMY, spare=ROOMY):
    talk = items(*messages)
    return carry([*([before] if before else []), *talk], [talk[at] for at in unanswered], window, spare)


def test_a_summary_carries_the_users_words_in_order_and_each_once():
    before = earlier(earlier=("Use tabs.", "Be brief."), unanswered=("Old task.",))
    said = (
        user("Use spaces."),
        user("Use tabs."),
        user(),
        complaint(Output({}, int), "why"),
        user("The task."),
    )
    assert carried(*said, reply(9000), before=before, unanswered=[4]) == Summary(
        "", (), ("Be brief.", "Old task.", "Use spaces.", "Use tabs."), ("The task.",)
    )


CUT = " [... more is left out] "
LONG = "é" * 2000


@pytest.mark.parametrize(
    ("texts", "spare", "kept"),
    [
        pytest.param(["a" * 388], 100, ["a" * 388], id="it just fits, with its label"),
        pytest.param(
            ["a" * 300 + "z" * 89], 100, ["a" * 240 + CUT + "a" * 35 + "z" * 89], id="else its ends stay"
        ),
        pytest.param([LONG], 159.5, ["é" * 150 + CUT + "é" * 150], id="in halves, and in whole characters"),
        pytest.param(
            [LONG, "b" * 88], 100, ["é" * 120 + CUT + "é" * 12, "b" * 88], id="the longest is cut first"
        ),
        pytest.param([LONG, "b" * 112], 100, ["é" * 120 + CUT, "b" * 112], id="to no less than its start"),
        pytest.param([LONG, "b" * 113], 100, ["b" * 113], id="and then left out"),
        pytest.param(
            ["a" * 188, "b" * 188, "c" * 188], 100, ["a" * 188, "b" * 188], id="the newest of equals goes"
        ),
        pytest.param(["a" * 999, "b" * 900], 100, ["a" * 240 + CUT], id="cut ones are equals"),
        pytest.param(["a"], -5, [], id="no room"),
    ],
)
def test_words_that_do_not_fit(texts, spare, kept):
    assert list(carried(*map(user, texts), reply(9000), spare=spare).earlier) == kept


@pytest.mark.parametrize(
    ("talk", "fields", "size"),
    [
        pytest.param([user(900), reply(9000)], {"window": 1000}, 400, id="a tenth of the window"),
        pytest.param([user(900)], {}, 1800, id="half of what is summarised"),
        pytest.param([user(900), user(9000)], {"unanswered": [1]}, 1800, id="which the pinned prompt is not"),
        pytest.param(
            [user(900)], {"before": earlier(earlier=("a" * 38, "b" * 38))}, 1800, id="beside the old ones"
        ),
    ],
)
def test_the_bytes_that_words_may_take(talk, fields, size):
    assert len(carried(*talk, **fields).earlier[-1]) + 12 == size


TRAFFIC = [
    user("of_user.py"),
    *turn("a", "read_a.py read_b.py", path="used_a.py"),
    *turn("b", "read_c.py read_a.py"),
    reply("of_answer.py " + filler(900)),
]


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({}, "older1.py older2.py used_a.py read_b.py read_c.py read_a.py"),
        ({"window": 125}, "older2.py used_a.py read_b.py read_c.py read_a.py"),
        ({"window": 50}, "used_a.py read_a.py"),
        ({"spare": 10.5}, "used_a.py read_a.py"),
        ({"spare": 10.25}, "used_a.py"),
    ],
)
def test_names_that_the_model_used_are_carried_first_and_then_the_newest(fields, names):
    assert carried(*TRAFFIC, before=earlier(names=("older1.py", "older2.py")), **fields).names == tuple(
        names.split()
    )


def test_new_names_take_a_quarter_of_what_is_summarised():
    listing = turn("a", " ".join(f"file_{number:04}" for number in range(400)))
    old = tuple(f"past_{number:04}" for number in range(50))
    assert [len(carried(*listing, before=before).names) for before in (None, earlier(names=old))] == [
        100,
        150,
    ]


COMMANDS = [
    *turn("a", FOLD[:-1] + "\nAmong the calls, in order:\nsh: do 2\nsh: do 3]"),
    *turn("b", "Not a fold.\nAmong the calls, in order:\nsh: do 9"),
    *turn("c", "Done.", name="sh", folder="here", command="do 4", why="to see"),
    *turn("d", "Done.", name="sh", command="do 1"),
    *turn("e", "Found.", name="recall", query="do 8"),
    reply(9000),
]


@pytest.mark.parametrize(("spare", "numbers"), [(ROOMY, "02341"), (18, "41"), (17, "1")])
def test_the_latest_commands_are_carried_in_a_quarter_of_the_names_room(spare, numbers):
    found = carried(*COMMANDS, before=earlier(commands=("sh: do 0", "sh: do 1")), spare=spare)
    assert found.commands == tuple(f"sh: do {number}" for number in numbers)


def test_names_get_the_room_that_commands_leave():
    before = earlier(commands=("sh: do 10",), names=tuple(f"past_{number:04}" for number in range(9)))
    assert [len(carried(reply(900), before=before, spare=size / 4).names) for size in (49, 50)] == [3, 4]


def test_names_used_in_any_call_come_before_those_only_read():
    talk = *turn("a", "Done.", path="used_a.py"), *turn("b", "read_a.py", path="used_b.py"), reply(900)
    assert carried(*talk, spare=5).names == ("used_a.py", "used_b.py")


def test_a_fold_lists_no_command_that_is_still_in_view():
    made = turn("a", 900, command="make test")
    changes = replacements(items(*made, *made, *turn("b", 900)), OldTraffic([], [2, 3, 4, 5]), True)
    assert changes[5] == (Text(FOLD),)


def test_a_name_keeps_its_accents_and_an_address_stays_whole():
    assert names_in("See docs/übersicht.md, or ask ops@example.org.") == [
        "docs/übersicht.md",
        "ops@example.org",
    ]


def test_a_clients_empty_result_holds_no_commands():
    assert commands_in(agentloop.ToolResultMessage((), "c", "read")) == []
