"""What holds for any conversation under any set of changes."""

import gc
import random
import weakref

import pytest
from attrs import evolve
from support import assert_acceptable

from actors.domain.conversation.messages import ToolResultMessage, UserMessage
from actors.domain.recovery.reshaping import changes, reshaped
from actors.domain.requests import Messages, Request, ToolSpec
from actors.domain.shape import Shape
from agentloop import AssistantMessage, Image, Text, Thinking, ToolCall
from agentloop.wire import CODECS
from agentloop.wire.requests import encode_request

LOSSY = {changes.NO_TEXT_BESIDE_CALLS, changes.NO_FIELD}
KEEPING_WORDS = [it for name, it in vars(changes).items() if name.isupper() and type(it) is str and "-" in it]
KEEPING_WORDS = sorted(set(KEEPING_WORDS) - LOSSY)
TOOLS = (ToolSpec("clock", "Tell the time.", {"type": "object", "properties": {}}),)


def conversation(chance):
    """Each message has a word of its own. Also gives the lengths at which a request could be made."""
    messages, ends = [], []

    def content():
        return (Text(f"<{len(messages)}>"), *[Image("AAAA", "image/png")] * (chance.random() < 0.2))

    for turn in range(8):
        for _ in range(chance.choice([0, 1, 1, 2]) if turn and messages[-1].role != "assistant" else 1):
            messages.append(UserMessage(content()))
        ends.append(len(messages))
        calls = [ToolCall(f"call.{turn}.{n}", "made.up", {}) for n in range(chance.choice([0, 1, 3]))]
        messages.append(AssistantMessage((Thinking("Hm.", "seal"), content()[0], *calls)))
        for call in calls:
            messages.append(ToolResultMessage(content(), call.id, call.name))
    return messages, ends


def request_of(messages, *chosen, tools=TOOLS):
    return Request("reply", "m", "Be brief.", Messages(messages), tools, 100, shape=Shape(frozenset(chosen)))


@pytest.mark.parametrize("seed", range(60))
def test_any_shape_keeps_every_word_a_valid_history_and_a_still_prefix(seed):
    chance = random.Random(seed)
    messages, ends = conversation(chance)
    chosen = chance.sample(KEEPING_WORDS, chance.randint(1, 10))
    before = []
    for end in ends:
        sent = reshaped(request_of(messages[:end], *chosen))
        assert_acceptable(sent.messages)
        said = sent.system + "".join(message.text for message in sent.messages)
        places = [said.index(word) for word in ("Be brief.", *[f"<{at}>" for at in range(end)])]
        assert places == sorted(places)
        # Codecs keep their encodings by identity.
        assert all(old is new for old, new in zip(before, sent.messages, strict=False))
        before = sent.messages


def test_a_message_that_needs_no_change_is_the_same_object():
    messages, _ = conversation(random.Random(1))
    sent = reshaped(request_of(messages, changes.PLAIN_IDS)).messages
    for old, new in zip(messages, sent, strict=True):
        assert (old is new) == (old.role == "user" or (old.role == "assistant" and not old.tool_calls))


def test_reshaping_keeps_no_message_alive():
    messages, _ = conversation(random.Random(2))
    sent = reshaped(request_of(messages, *KEEPING_WORDS))
    watched = [weakref.ref(message) for message in (*messages, *sent.messages) if "<" in message.text]
    del messages, sent
    gc.collect()
    assert not any(message() for message in watched)


def plain(schema):
    tools = (evolve(TOOLS[0], parameters=schema),)
    return reshaped(request_of([], changes.PLAIN_SCHEMAS, tools=tools)).tools[0].parameters


def test_a_plain_schema_tells_in_words_what_it_drops():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}, "title": {"const": "a"}}}
    age = {"anyOf": [{"type": "integer", "minimum": 3}, {"type": "null"}], "description": "Years."}
    schema = {"properties": {"node": {"$ref": "#/$defs/Node"}, "age": age}, "$defs": {"Node": node}}
    assert plain(schema)["properties"] == {
        "node": {
            "type": "object",
            "properties": {
                "next": {"type": "object", "description": "Another Node."},
                "title": {"type": "string", "enum": ["a"]},
            },
        },
        "age": {"type": "integer", "description": 'Years. Also: {"minimum": 3, "nullable": true}'},
    }


def test_a_plain_schema_spells_out_a_value_of_any_type():
    members = plain({"properties": {"any": {}, "rows": {"type": "array"}}})["properties"]
    for schema in (members["any"], members["rows"]["items"]):
        assert {it["type"] for it in schema["anyOf"]} == {"string", "number", "boolean", "object", "array"}


def test_references_that_double_at_each_level_stay_small():
    levels = {
        f"L{n}": {"properties": {side: {"$ref": f"#/$defs/L{n + 1}"} for side in "ab"}} for n in range(60)
    }
    assert len(str(plain({"$ref": "#/$defs/L0", "$defs": levels}))) < 50_000


@pytest.mark.parametrize(
    "odd",
    [
        {"properties": [], "required": True},
        {"properties": None, "$defs": None, "anyOf": None, "description": 3},
        {
            "properties": {
                "a": True,
                "b": {"enum": 3},
                "c": {"items": [{}], "required": [[]]},
                "d": {"type": {}},
            }
        },
        {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": True}},
        {"$ref": "#/$defs/A", "$defs": {"A": {"allOf": [{"$ref": "#/$defs/A"}]}}},
    ],
)
def test_a_schema_that_is_itself_malformed_raises_nothing(odd):
    assert plain(odd)["type"] == "object"


def test_a_damaged_shape_in_a_record_is_read_as_far_as_it_goes():
    damaged = {"changes": ["no-stream", 3], "maxTokens": "many", "hidden": 7}
    assert Shape.from_json(damaged) == Shape(frozenset({"no-stream"}))


def test_only_a_summary_request_goes_without_its_tools():
    messages, _ = conversation(random.Random(3))
    reply = request_of(messages, changes.SUMMARY_WITHOUT_TOOLS, changes.NO_CALLS_WITHOUT_TOOLS)
    assert reshaped(reply) == reply
    summary = reshaped(evolve(reply, purpose="summary"))
    assert not summary.tools
    assert "toolResult" in {m.role for m in messages} - {m.role for m in summary.messages}


def test_the_settled_prefix_ends_at_the_same_message_when_others_are_merged():
    users = [UserMessage((Text(word),)) for word in "abc"]
    messages = [*users[:2], AssistantMessage((Text("OK"),)), users[2]]
    sent = reshaped(evolve(request_of(messages, changes.MERGE_ROLES), settled=3))
    assert sent.messages[sent.settled - 1] is messages[2]


def test_text_that_came_as_parts_can_go_as_a_string():
    request = request_of([UserMessage((Text("Hi", {"chat": {}}),))], changes.PLAIN_CONTENT)
    assert encode_request(CODECS["chat"], reshaped(request))["messages"][-1]["content"] == "Hi"
