"""What handlers may return, and the small values that cross the loop's edge."""

import functools

import pytest
from building import call, error, picture, reply, user

from actors.domain.answers import Fit, Misfit, Output, complaint, is_complaint, judge_answer
from actors.domain.conversation.messages import AssistantMessage, Opaque, Text, Thinking, ToolCall, Usage
from actors.domain.errors import HandlerError, ProviderError, name_of, sole_exception
from actors.domain.hooks import MessageEndResult, apply_handlers, flaw_of
from actors.domain.requests import Model, Prefix, RequestId
from actors.domain.shape import ORIGINAL, Shape


def replacing(message):
    return lambda event: MessageEndResult(message)


def test_each_handler_sees_what_the_one_before_left():
    seen = []
    handlers = (seen.append, replacing(reply("Second.")), seen.append)
    assert apply_handlers(handlers, reply("First."), "summary") == reply("Second.")
    assert [(event.message.text, event.purpose) for event in seen] == [
        ("First.", "summary"),
        ("Second.", "summary"),
    ]


def test_the_providers_words_are_kept_only_when_handlers_replace_them():
    rewording = (replacing(error("Mine")), replacing(error("Also mine")))
    assert apply_handlers(rewording, error("Theirs"), "reply") == error("Also mine", original_error="Theirs")
    assert apply_handlers((replacing(error("Theirs", 500)),), error("Theirs"), "reply") == error(
        "Theirs", 500
    )


def raises(event):
    raise SystemExit("no")


async def awaits(event):
    pass


def bare(event):
    return event.message


def changes_role(event):
    return MessageEndResult(user("Hi."))


@pytest.mark.parametrize(
    ("handler", "mistake"),
    [
        (raises, "raises raised SystemExit: no"),
        (awaits, "awaits is async, and must be a plain function"),
        (bare, "bare returned a bare AssistantMessage"),
        (changes_role, "changes_role returned a UserMessage where the role must stay assistant"),
    ],
)
def test_a_handlers_mistake_is_named_with_its_fix(handler, mistake):
    with pytest.raises(HandlerError) as caught:
        apply_handlers((handler,), reply("Hi."), "reply")
    assert str(caught.value).startswith(f"The message_end handler {mistake}. Return MessageEndResult(")


def test_an_interrupt_is_no_mistake_of_a_handler():
    def interrupted(event):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        apply_handlers((interrupted,), reply("Hi."), "reply")


class Shouted(Text):
    pass


NOT_JSON = {"a": {"b": object()}}


@pytest.mark.parametrize(
    ("message", "flaw"),
    [
        (reply("a", stop="done"), "the stop reason 'done', which is not one of"),
        (reply("a", error_status="500"), "a AssistantMessage whose error_status is a str"),
        (reply("a", used=(1.5,)), "a Usage whose input is a float"),
        (reply(Text(None)), "a Text whose text is a NoneType"),
        (reply("a", ToolCall("c", "read", "{}")), "a ToolCall whose arguments is a str"),
        (reply(picture()), "a Image where a Text, Thinking, ToolCall or Opaque block belongs"),
        (reply(Usage()), "a Usage where"),
        (reply(Shouted("a")), "a Shouted where"),
        (reply("a", extra=NOT_JSON), "not JSON"),
        (reply(Text("a", NOT_JSON)), "not JSON"),
        (reply(Opaque("chat", NOT_JSON)), "not JSON"),
        (reply(ToolCall("c", "read", NOT_JSON)), "not JSON"),
    ],
)
def test_a_reply_that_the_record_could_not_hold_is_refused(message, flaw):
    assert flaw in flaw_of(message)


def test_a_reply_may_hold_every_kind_of_block_in_a_list():
    content = [Thinking("Hmm."), Text("a", {"chat": {}}), call("c", path="a"), Opaque("chat", {"a": 1})]
    assert flaw_of(AssistantMessage(content, "toolUse")) is None


def test_a_complaint_gives_the_reason_and_the_schema_and_is_known_again():
    text = complaint(Output({"type": "integer"}, int), "not a number").text
    assert text.endswith('not a number\nAnswer again, with only JSON of this schema: {"type":"integer"}')
    assert is_complaint(text)
    assert not is_complaint(f"Why do you say this? {text}")


SHAPE = Shape(frozenset("ba"), 1, frozenset("dc"), frozenset("b"))


def test_a_shape_is_stored_in_a_fixed_form():
    stored = {"changes": ["a", "b"], "maxTokens": 1, "hidden": ["c", "d"], "unproven": ["b"]}
    assert (SHAPE.to_json(), Shape.from_json(stored)) == (stored, SHAPE)


@pytest.mark.parametrize("cap", [0, True, "9", 9.5, None])
def test_what_cannot_be_read_of_a_shape_is_left_out(cap):
    assert Shape.from_json({"changes": "ab", "hidden": [1, None], "maxTokens": cap}) == ORIGINAL


def test_other_conversations_get_only_what_is_proven_of_the_server():
    assert SHAPE.shared() == Shape(frozenset("a"), 1)


def test_a_snapshot_does_not_grow_with_its_list():
    growing = [1, 2, 3]
    early = Prefix(growing)
    growing.append(4)
    assert (len(early), list(early), early[-1], early[1:], repr(early)) == (
        3,
        [1, 2, 3],
        3,
        [2, 3],
        "[1, 2, 3]",
    )
    assert [early == other for other in ((1, 2, 3), growing, 3)] == [True, False, False]
    with pytest.raises(IndexError):
        early[3]
    late = Prefix(growing)
    assert [late.continues(early), late.continues(late)] == [True, True]
    assert [early.continues(late), Prefix([1, 2, 3, 4]).continues(early)] == [False, False]


def test_a_model_with_no_cap_gets_the_default():
    assert [Model("m", max_tokens=cap).max_tokens for cap in (None, 1e3)] == [4096, 1000]


def test_a_providers_error_keeps_what_it_was_given():
    raised = ProviderError("Busy", 429, 2.5, {"a": "b"})
    assert (str(raised), raised.status, raised.retry_after, raised.headers) == ("Busy", 429, 2.5, {"a": "b"})


def test_only_groups_of_one_are_unwrapped():
    pair = ExceptionGroup("two", [KeyError(), OSError()])
    assert sole_exception(ExceptionGroup("outer", [ExceptionGroup("inner", [pair])])) is pair


def test_names_for_messages():
    assert name_of(functools.partial(print)) == "functools.partial(<built-in function print>)"
    assert str(RequestId("summary", 1, 7)) == "summary-7"


def test_only_a_value_error_is_the_models_to_mend():
    numbers = Output({}, int)
    reason = "invalid literal for int() with base 10: 'x'"
    assert [judge_answer(numbers, text) for text in "7x"] == [
        Fit(7),
        Misfit(reason, complaint(numbers, reason)),
    ]
    mistake = judge_answer(Output({}, {}.__getitem__), "x")
    assert (str(mistake), type(mistake.__cause__)) == ("The answer's type raised KeyError: 'x'", KeyError)
