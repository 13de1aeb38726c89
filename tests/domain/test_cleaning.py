"""Messages are cleaned as they arrive, so that no provider refuses a history for ever."""

import pytest
from building import call, error, picture, reply, user

from actors.domain.conversation.cleaning import (
    EMPTY_REPLY,
    clean_content,
    clean_reply,
    parse_call,
    user_message,
    with_unique_ids,
)
from actors.domain.conversation.messages import Opaque, Text, Thinking, ToolCall, Usage

HALF, PAIR, EXTRA = "\ud83d", "\ud83d\ude00", {"chat": {"a": 1}}


def test_blank_texts_go_and_broken_characters_are_mended():
    dirty = [
        Text(""),
        Text(" \n"),
        Text(f"é{HALF}.{PAIR}", EXTRA),
        Thinking(HALF, HALF, 1, EXTRA),
        Thinking(""),
        call("c"),
    ]
    clean = (Text("é\ufffd.😀", EXTRA), Thinking("\ufffd", "\ufffd", True, EXTRA), Thinking(""), call("c"))
    assert clean_content(dirty) == clean


def test_a_users_message_is_its_text_and_then_its_images():
    assert user_message("See.", [picture(1), picture(2)]) == user("See.", picture(1), picture(2))
    assert user_message(" ", [picture()]) == user(picture())


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ((b"Hi.",), TypeError, "a message must be a str, not bytes"),
        (("See.", ["cat.png"]), TypeError, "each image must be an agentloop.Image"),
        ((" ",), ValueError, "the message is blank, and providers refuse those"),
    ],
)
def test_a_message_that_cannot_be_sent_is_refused(arguments, kind, words):
    with pytest.raises(kind, match=f"^{words}$"):
        user_message(*arguments)


@pytest.mark.parametrize(
    ("sent", "arguments"),
    [
        ('{"a": [1]}', {"a": [1]}),
        ({"a": (1,), 2: HALF}, {"a": [1], "2": "\ufffd"}),
        (" ", {}),
        ({}, {}),
    ],
)
def test_arguments_pass_through_json(sent, arguments):
    assert parse_call("c", "read", sent) == ToolCall("c", "read", arguments)


def nested(depth):
    return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize("sent", ['{"a": ', "[1]", "null", nested(101), nested(100_000)], ids=len)
def test_anything_but_an_object_of_sane_depth_is_kept_as_malformed(sent):
    assert parse_call("c", "read", sent) == ToolCall("c", "read", {}, sent)
    assert parse_call("c", "read", nested(100)).malformed is None


def test_a_call_has_a_name_and_an_id_that_can_be_sent():
    assert parse_call(HALF, "", "") == ToolCall("\ufffd", "unnamed", {})


@pytest.mark.parametrize(
    ("ids", "taken", "renamed"),
    [
        (["a", "b"], {"z"}, ["a", "b"]),
        (["a", "a", " "], set(), ["a", "call_1", "call_2"]),
        (["a", "b"], {"a", "call_3"}, ["call_4", "b"]),
        (["call_1", ""], set(), ["call_1", "call_2"]),
    ],
)
def test_ids_that_are_blank_repeated_or_taken_are_renamed(ids, taken, renamed):
    def calling(names):
        return reply("a", *[ToolCall(name, "read", {"a": 1}, "{", EXTRA) for name in names])

    assert with_unique_ids(calling(ids), taken) == calling(renamed)


@pytest.mark.parametrize(
    ("parts", "stop", "is_empty"),
    [
        ([" "], "stop", True),
        ([Thinking("Hmm.")], "stop", True),
        ([Opaque("chat", {})], "toolUse", True),
        ([], "pause", True),
        ([Opaque("chat", {})], "pause", False),
        ([call("c")], "toolUse", False),
        ([], "length", False),
        ([], "aborted", False),
    ],
)
def test_a_reply_that_says_nothing_is_an_error(parts, stop, is_empty):
    cleaned = clean_reply(reply(*parts, stop=stop))
    assert (cleaned.stop_reason, cleaned.error_message) == (
        ("error", EMPTY_REPLY) if is_empty else (stop, None)
    )


def test_counts_that_no_request_has_are_dropped():
    assert clean_reply(reply("a", used=(-1, 10**15, 10**15 + 1, 1))).usage == Usage(0, 10**15, 0, 1)
    assert clean_reply(reply("a", used=(-1, 2))).usage == Usage(0, 2)


def test_an_errors_words_are_mended_and_bounded():
    assert clean_reply(error(HALF, original_error=f"a{HALF}")) == error("\ufffd", original_error="a\ufffd")
    assert clean_reply(error(None)) == error("")
    long = clean_reply(error("a " * 10**5, original_error="b " * 10**5))
    assert max(len(long.error_message), len(long.original_error)) < 20_000
