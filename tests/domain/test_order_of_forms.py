"""The order in which plainer forms are tried, for a server that refuses them all in the same words."""

import pytest
from building import call, error, picture, reply, request, result, turn, user

from actors.domain.classify import Verdict
from actors.domain.conversation.messages import Image, Opaque, Text, Thinking
from actors.domain.conversation.summary import summary_message
from actors.domain.recovery.reshaping import next_shape, without_leftovers
from actors.domain.recovery.reshaping.complaint import Complaint
from actors.domain.recovery.reshaping.parts import image_mark, images_of, mark
from actors.domain.recovery.reshaping.reshape import UNCHANGED
from actors.domain.recovery.verdicts import judge_error
from actors.domain.requests import Messages, Request, ToolSpec
from actors.domain.shape import ORIGINAL, WIRE_CHANGES, Shape

TOOL = ToolSpec("read", "Reads.", {"type": "object", "properties": {"path": {"title": "Path"}}})
VAGUE, FILTERED = "Request contains an invalid argument.", "The prompt violates our content policy."


def described(shape, messages):
    """Its changes and its cap, and each hidden part as its kind and its position, or an image's size."""
    kinds = ("text", "thinking", "extras", "calls")
    names = {mark(kind, messages, at): f"{kind}@{at}" for kind in kinds for at in range(len(messages))}
    names |= {image_mark(one): f"image{len(one.data)}" for message in messages for one in images_of(message)}
    parts = [*sorted(shape.changes), *sorted(names.get(one, "schema") for one in shape.hidden)]
    return " ".join([*parts, *([f"cap{shape.max_tokens}"] if shape.max_tokens else [])]) or "original"


def search(
    words, messages, status=400, prompt_at=None, wire=frozenset(), shape=ORIGINAL, system="", **fields
):
    """The shapes that are tried. `words` may be a list, whose last is then repeated.

    An error with no status gets no guesses, which leaves what its words suggest.
    """
    said, tried = [words] if type(words) is str else words, ()
    while True:
        refusal = error(said[min(len(tried), len(said) - 1)], status, provider="p", model="m")
        sent = Request("reply", "m", system, Messages(messages), (TOOL,), 4096, shape=shape, **fields)
        found = next_shape(sent, refusal, judge_error(refusal), tried, prompt_at=prompt_at, wire_changes=wire)
        if found is None:
            return tried
        shape, tried = found.shape, (*tried, found)


def tries(words, messages, **fields):
    return [described(one.shape, messages) for one in search(words, messages, **fields)]


def own(*parts, **fields):
    """A reply of the model that now refuses, which shows that it took all that came before."""
    return reply(*parts, provider="p", model="m", **fields)


def sealed(number):
    return Thinking("Hmm.", f"seal {number}")


HELLO = [user("Hi.")]
CALLED = [
    user("a"),
    own(call("a")),
    result("a", "1"),
    own(call("b"), call("c")),
    result("b", "long"),
    result("c", "3"),
]
FOREIGN = [user("a"), *turn("a", "1"), user("b"), *turn("b", "2")]
SEALED = [
    user("a"),
    own(sealed(1), "b"),
    user("c"),
    own(sealed(3), Opaque("chat", {}), "d"),
    user("e"),
    own(sealed(5), call("a"), extra={"chat": {"sig": 1}}),
    result("a", "1"),
]
SHOWN = [
    user(picture(1)),
    own(call("a")),
    result("a", picture(2)),
    own(call("b")),
    result("b", picture(3), picture(100_000)),
]
LEFT = [user("a"), own(sealed(1), "b"), user("c", picture(1)), user("d")]


@pytest.mark.parametrize(
    ("words", "messages", "fields", "shapes"),
    [
        (
            "max_tokens is too large: 4096. It must be at most 2,048 for gpt-4-0613, from 1",
            HELLO,
            {},
            ["cap2048", "cap2047"],
        ),
        ("max_tokens is too large: the range is 1 to 2049 (exclusive)", HELLO, {}, ["cap2048"]),
        ("max_tokens must be less than 4096", HELLO, {}, ["cap4095"]),
        ("max_tokens exceeds the limit of 100", HELLO, {}, ["cap100", "cap99"]),
        ("400: max_tokens exceeds the limit of 99", HELLO, {}, []),
        ("max_tokens exceeds the limit of 4096", HELLO, {}, []),
        ("Unknown field max_tokens: it exceeds what we parse", HELLO, {}, ["other-cap-field"]),
    ],
)
def test_a_stated_cap_is_taken(words, messages, fields, shapes):
    assert tries(words, messages, **fields) == shapes


@pytest.mark.parametrize(
    ("words", "messages", "fields", "shapes"),
    [
        (
            "Unknown fields: stream_options, cache_control",
            HELLO,
            {"status": None},
            ["no-stream-options", "no-cache-marks", "no-cache-marks no-stream-options"],
        ),
        ("Streaming is not supported", HELLO, {"status": None}, ["no-stream"]),
        ("stream_options is not supported", HELLO, {"status": None}, ["no-stream-options"]),
        (
            "Unknown fields: aKey, b",
            [user(Text("a", {"chat": {"a_key": 1, "b": 2, "c": 3}}))],
            {"status": None},
            ["no-field:a_key", "no-field:b", "no-field:a_key no-field:b"],
        ),
        (
            "Roles must alternate",
            [
                own("a"),
                user("b"),
                user("c"),
                own(call("a"), call("b")),
                result("a", picture()),
                result("b", "2"),
                user("d"),
            ],
            {"status": None, "system": "Be brief."},
            [
                "merge-roles reply-after-results user-at-both-ends",
                "images-after-results merge-roles reply-after-results user-at-both-ends",
                "images-after-results merge-roles no-system reply-after-results user-at-both-ends",
                "images-after-results merge-roles reply-after-results single-calls user-at-both-ends",
                "calls-in-words merge-roles user-at-both-ends",
                "calls-in-words merge-roles no-system user-at-both-ends",
            ],
        ),
        (
            "Error in the Jinja template",
            [user("a"), user("b"), *turn("a", "1")],
            {"status": None},
            ["fill-content", "plain-schemas", "merge-roles", "calls-in-words merge-roles"],
        ),
        (
            "json_schema is not supported",
            HELLO,
            {"status": None, "output_schema": {}},
            ["output-in-words", "plain-schemas"],
        ),
        (
            "Invalid schema for response_format: too complex",
            HELLO,
            {"status": None, "output_schema": {}},
            ["schema", "plain-schemas"],
        ),
        (
            "Function name is invalid",
            [user("a"), *turn("a", "1", name="a.b")],
            {"status": None},
            ["plain-names", "name-results"],
        ),
        ("Function name is invalid", HELLO, {"status": None}, []),
        (
            "reasoning_content is missing",
            FOREIGN,
            {"status": None},
            ["fill-reasoning", "fill-content", "text-beside-calls", "calls@4", "calls@1 calls@4"],
        ),
        ("reasoning_content is missing", SEALED[:3], {"status": None}, []),
        ("content is null", FOREIGN, {"status": None}, ["fill-content", "text-beside-calls"]),
        ("content is null", SEALED[:3], {"status": None}, []),
        (
            "A thought_signature is missing",
            [
                *FOREIGN,
                own(sealed(6), call("c")),
                result("c", "3"),
                own(call("d"), extra={"chat": {}}),
                result("d", "4"),
            ],
            {"status": None},
            ["calls@4", "calls@1 calls@4", "calls@4 calls@6 calls@8", "calls@1 calls@4 calls@6 calls@8"],
        ),
        (
            "Invalid signature in a thinking block",
            SEALED,
            {"status": None},
            [
                "thinking@1 thinking@3",
                "extras@3",
                "extras@3 thinking@1 thinking@3",
                "thinking@1 thinking@3 thinking@5",
                "extras@3 extras@5",
                "extras@3 extras@5 thinking@1 thinking@3 thinking@5",
            ],
        ),
        (
            "messages.3: Invalid signature",
            SEALED,
            {"status": None},
            [
                "extras@3",
                "thinking@3",
                "thinking@1 thinking@3",
                "extras@3 thinking@1 thinking@3",
                "extras@3 extras@5",
                "thinking@1 thinking@3 thinking@5",
                "extras@3 extras@5 thinking@1 thinking@3 thinking@5",
            ],
        ),
        (
            ["messages.3: Invalid signature", "messages.1: Invalid signature"],
            SEALED,
            {"status": None},
            [
                "extras@3",
                "extras@3 thinking@1 thinking@3",
                "extras@3 extras@5",
                "extras@3 thinking@1 thinking@3 thinking@5",
                "extras@3 extras@5 thinking@1 thinking@3 thinking@5",
                "thinking@3",
                "extras@3 thinking@3",
                "thinking@1 thinking@3",
                "extras@3 extras@5 thinking@3",
                "thinking@1 thinking@3 thinking@5",
            ],
        ),
        (
            "Invalid function response",
            CALLED,
            {"status": None},
            ["calls@3", "text@4", "text@5", "text@4 text@5"],
        ),
        ("messages[2]: Invalid function response", CALLED, {"status": None}, ["calls@3", "text@2"]),
        ("Invalid function response", FOREIGN, {"status": None}, ["calls@4", "calls@1 calls@4", "text@5"]),
        ("Invalid function response", [*CALLED, own("b"), user("c")], {"status": None}, ["calls@1 calls@3"]),
    ],
)
def test_the_words_lead(words, messages, fields, shapes):
    assert tries(words, messages, **fields) == shapes


@pytest.mark.parametrize(
    ("words", "messages", "fields", "shapes"),
    [
        (
            "Could not process the image",
            SHOWN,
            {"prompt_at": 0},
            ["image100000", "image3", "image100000 image3", "image100000 image2 image3"],
        ),
        ("Could not process the image in a tool message", SHOWN[:3], {}, ["images-after-results", "image2"]),
        ("Could not process the image", [user(Image("/9j/4AAQ", "image/png"))], {}, ["true-image-types"]),
        (
            "Could not process the image",
            [user(*map(picture, range(1, 6))), reply("a"), user("b")],
            {},
            ["image4 image5", "image2 image3", "image1", "image1 image2 image3 image4 image5"],
        ),
        (
            "The image has 100000 bytes",
            SHOWN,
            {},
            ["image100000", "image3", "image100000 image3", "image100000 image2 image3"],
        ),
        (
            "The image has 5 bytes",
            SHOWN,
            {},
            ["image100000", "image3", "image100000 image3", "image100000 image2 image3"],
        ),
        (
            "messages[3]: Could not process the image",
            SHOWN,
            {"system": "Be brief."},
            ["image2", "image100000", "image3", "image100000 image3", "image100000 image2 image3"],
        ),
        (
            "messages[3]: Could not process the image",
            SHOWN,
            {},
            ["image100000", "image3", "image100000 image3", "image100000 image2 image3"],
        ),
        (
            "messages.2.content.0: Could not process the image",
            [user("a"), user("b"), user(picture(1)), own(call("a")), result("a", picture(2))],
            {"prompt_at": 3},
            ["image2", "image1 image2"],
        ),
        ("This model does not support image input", [*SHOWN, user("b")], {}, ["no-result-images image1"]),
        ("This model does not support images in this format", SHOWN[:3], {}, ["image2"]),
    ],
)
def test_as_few_images_go_as_will_do(words, messages, fields, shapes):
    assert tries(words, messages, **fields) == shapes


@pytest.mark.parametrize(
    ("words", "messages", "fields", "shapes"),
    [
        (
            VAGUE,
            HELLO,
            {"wire": WIRE_CHANGES, "system": "Be brief.", "output_schema": {}},
            [
                "original",
                "schema",
                "no-stream-options",
                "no-cache-marks",
                "other-cap-field",
                "no-system",
                "plain-schemas",
                "no-cache-marks no-stream-options no-system other-cap-field",
            ],
        ),
        (
            VAGUE,
            [user("a\0"), *turn("a", "1")],
            {"status": 422},
            ["original", "plain-ids", "plain-text", "plain-schemas", "calls@1", "text@2"],
        ),
        (
            VAGUE,
            SEALED,
            {"wire": WIRE_CHANGES},
            [
                "original",
                "fill-content plain-ids",
                "thinking@1 thinking@3 thinking@5",
                "extras@3 extras@5",
                "extras@3 extras@5 thinking@1 thinking@3 thinking@5",
                "calls@5",
                "text@6",
                "fill-content no-cache-marks no-stream-options other-cap-field plain-ids",
            ],
        ),
        (
            VAGUE,
            [user("a"), own("b"), user("c")],
            {"wire": WIRE_CHANGES},
            ["original", "fill-reasoning", "no-cache-marks no-stream-options other-cap-field"],
        ),
        (
            VAGUE,
            [user("a"), reply(sealed(1), "b"), user("c"), reply("d"), user("e")],
            {"wire": {"fill-reasoning"}},
            ["original", "plain-schemas", "fill-reasoning", "thinking@1"],
        ),
        (
            VAGUE,
            SEALED[:5],
            {"shape": Shape(hidden=frozenset({mark("thinking", SEALED, 1)}))},
            [
                "thinking@1",
                "no-reasoning thinking@1",
                "extras@3 thinking@1",
                "extras@3 thinking@1 thinking@3",
            ],
        ),
        (
            VAGUE,
            SHOWN,
            {},
            [
                "original",
                "images-after-results plain-ids reply-after-results",
                "image100000",
                "image3",
                "image100000 image3",
                "calls@3",
                "text@4",
            ],
        ),
        (
            VAGUE,
            LEFT,
            {"prompt_at": 3},
            ["original", "merge-roles", "image1", "text@2", "thinking@1", "text@1", "text@1 text@2"],
        ),
        (
            VAGUE,
            [*LEFT, user("e")],
            {"prompt_at": 4},
            [
                "original",
                "image1",
                "text@3",
                "text@2",
                "text@2 text@3",
                "thinking@1",
                "text@1",
                "text@1 text@2 text@3",
                "merge-roles",
            ],
        ),
        (
            VAGUE,
            LEFT,
            {"prompt_at": 3, "status": 415},
            ["original", "image1", "text@2", "thinking@1", "text@1", "text@1 text@2"],
        ),
        (VAGUE, LEFT, {"prompt_at": 3, "status": 500}, []),
        (VAGUE, LEFT, {"prompt_at": 3, "status": None}, []),
        ("Bad temperature", LEFT, {"prompt_at": 3}, []),
        ("The zorp is too big", LEFT, {"prompt_at": 3}, []),
        ("messages[0]: bad seed", CALLED[:3], {}, ["original", "plain-ids", "calls@1", "text@2"]),
    ],
)
def test_words_that_lead_nowhere_get_guesses(words, messages, fields, shapes):
    assert tries(words, messages, **fields) == shapes


@pytest.mark.parametrize(
    ("words", "messages", "fields", "shapes"),
    [
        (FILTERED, LEFT[:3], {"prompt_at": 2}, []),
        (FILTERED, LEFT, {}, []),
        (FILTERED, LEFT, {"prompt_at": 3}, ["image1", "text@2", "thinking@1", "text@1", "text@1 text@2"]),
        (
            "You have been blocked",
            LEFT,
            {"prompt_at": 3, "status": 403},
            ["image1", "text@2", "thinking@1", "text@1", "text@1 text@2"],
        ),
        ("Invalid API key", LEFT, {"prompt_at": 3, "status": 403}, []),
        (
            f"messages[0]: {FILTERED}",
            LEFT,
            {"prompt_at": 3},
            ["image1", "text@2", "text@0", "thinking@1", "text@1", "text@1 text@2"],
        ),
        (
            FILTERED,
            [user("a"), own("b"), user("c"), user("c")],
            {"prompt_at": 3},
            ["text@1", "text@1 text@2"],
        ),
        (
            FILTERED,
            [summary_message("a"), *LEFT[1:]],
            {"prompt_at": 3},
            ["image1", "text@2", "thinking@1", "text@1", "text@0", "text@0 text@1", "text@0 text@1 text@2"],
        ),
        (
            FILTERED,
            [summary_message("a"), user("b"), user("c")],
            {"prompt_at": 2},
            ["text@1", "text@0", "text@0 text@1"],
        ),
        (
            FILTERED,
            [user("a"), reply("b"), user("c"), user("d")],
            {"prompt_at": 3},
            ["text@2", "text@1", "text@0", "text@0 text@1", "text@0 text@1 text@2"],
        ),
    ],
)
def test_refused_content_stops_its_own_prompt_and_no_later_one(words, messages, fields, shapes):
    assert tries(words, messages, **fields) == shapes


@pytest.mark.parametrize(
    ("words", "messages", "fields", "shapes"),
    [
        (
            ["System role not supported", "Streaming is not supported"],
            HELLO,
            {"status": None, "system": "Be brief."},
            ["no-system", "no-stream no-system"],
        ),
        (
            [
                "Unknown fields: stream_options, cache_control",
                "zorp",
                "Unknown fields: stream_options, cache_control",
            ],
            HELLO,
            {"status": None},
            ["no-stream-options", "no-cache-marks", "no-cache-marks no-stream-options"],
        ),
        (
            ["Streaming is not supported", "Unknown field: stream_options"],
            HELLO,
            {"status": None},
            ["no-stream"],
        ),
        (
            ["Streaming is not supported (id 7a)", "Streaming is not supported (id 8b)"],
            HELLO,
            {"status": None},
            ["no-stream"],
        ),
        (
            ["System role not supported", VAGUE],
            HELLO,
            {"system": "Be brief."},
            ["no-system", "no-system", "no-system plain-schemas", "plain-schemas"],
        ),
    ],
)
def test_a_step_is_kept_only_while_it_moves_the_server_on(words, messages, fields, shapes):
    assert tries(words, messages, **fields) == shapes


@pytest.mark.parametrize(
    ("text", "words", "index"),
    [
        ("toolCallId\\nsee https://a.b/stream", " tool call id see ", None),
        ("messages[120] > 8,192 in gpt-4, 不支持", " messages x120 > 8192 in gpt x4 不支持 ", 120),
        ('["body", "input", 3]', " body input 3 ", 3),
        ("my-vision-model is busy", " is busy ", None),
    ],
)
def test_a_complaint_is_read_as_plain_words_without_the_models_name(text, words, index):
    complaint = Complaint(error(text, model="my-vision-model"))
    assert (complaint.words, complaint.index) == (words, index)


@pytest.mark.parametrize(
    ("messages", "prompt_at", "hidden"),
    [
        ([*LEFT, user("e")], 4, "text@2 text@3"),
        ([summary_message("a"), user("b"), user("c")], 2, "text@1"),
        (LEFT, 2, None),
        ([*LEFT, *turn("a", "1")], 3, None),
    ],
)
def test_a_refused_transcript_loses_what_earlier_prompts_left_unanswered(messages, prompt_at, hidden):
    found = without_leftovers(messages, prompt_at, ORIGINAL)
    assert (found and described(found.shape, messages)) == hidden
    if found:
        assert found.change.endswith("replaced by a note")
        assert without_leftovers(messages, prompt_at, found.shape) is None


def test_the_last_guess_holds_for_its_own_conversation_alone():
    assert search(VAGUE, HELLO, wire=WIRE_CHANGES)[-1].shape.shared() == ORIGINAL


def test_a_vague_refusal_is_sent_again_unchanged_once_in_a_request():
    said = [VAGUE, "Bad request", "Something is off", "Bad request"]
    changes = [one.change for one in search(said, HELLO, wire=WIRE_CHANGES)]
    assert (changes[0], changes.count(UNCHANGED)) == (UNCHANGED, 1)


def test_a_request_is_reshaped_ten_times_at_most():
    assert len(tries(VAGUE, FOREIGN, wire=WIRE_CHANGES, system="Be brief.", output_schema={})) == 10


def test_a_stated_size_in_bytes_points_to_the_large_images_together():
    shown = [user("a"), own(call("a")), result("a", picture(100_000), picture(100_001), picture(3))]
    assert tries("The image has 100000 bytes", shown)[0] == "image100000 image100001"


def test_after_four_images_that_are_pointed_to_the_rest_go_together():
    shown = [*(user(picture(size)) for size in range(1, 8)), own("a"), user("b")]
    said = [f"messages[{at}]: Could not process the image" for at in range(5)]
    assert [len(shape.split()) for shape in tries(said, shown)[:5]] == [1, 2, 3, 4, 7]


def test_a_model_that_has_not_answered_may_object_to_any_image():
    assert "image1" in tries(VAGUE, [user(picture(1)), reply("a"), user("b")])


def test_what_was_accepted_is_no_suspect_on_the_way_out():
    talk = [user("a", picture(1)), own(sealed(1), "b"), user("c"), own(sealed(3), "d"), user("e"), user("f")]
    assert tries(FILTERED, talk, prompt_at=5) == ["text@4", "thinking@3", "text@3", "text@3 text@4"]


def test_a_summary_is_no_leftover_of_a_failed_prompt():
    assert tries(FILTERED, [summary_message("a"), user("b")], prompt_at=1) == []


def test_a_garbled_reply_is_no_fault_of_the_form():
    refusal, asked = error("Error in the Jinja template", 500), request(user("a"), user("b"))
    found = [next_shape(asked, refusal, Verdict("transient", "", rule), ()) for rule in ("garbled", "other")]
    assert [one is None for one in found] == [True, False]


def test_what_is_hidden_already_is_no_suspect():
    hidden = Shape(hidden=frozenset(image_mark(picture(size)) for size in range(1, 7)))
    talk = [user(*map(picture, range(1, 9))), reply("a"), user("b")]
    first = search("Could not process the image", talk, shape=hidden)[0]
    assert first.change == "1 image replaced by a note"


def test_a_servers_own_block_has_no_fields_to_leave_out():
    talk = [user("a"), own(Opaque("chat", {"b": 1}), "c", extra={"chat": {"b": 1}}), user("d")]
    assert tries("Unknown field: b", talk, status=None) == ["no-field:b"]
