"""What a session's requests hold: the user's fields, cache marks, and bytes that were encoded once."""

import gc
import json
import weakref

import pytest
from attrs import evolve

from actors.domain import shape
from actors.domain.requests import Messages, Request, ToolSpec
from actors.domain.shape import Shape
from agentloop import AssistantMessage, Text, ToolCall, ToolResultMessage, UserMessage
from agentloop.providers.encoding import RequestEncoder
from agentloop.wire import CODECS

every = pytest.mark.parametrize("format", CODECS)
TOOL = ToolSpec("read", "Read.", {"type": "object", "properties": {}})
SCHEMA = {"type": "object", "properties": {"stars": {"type": "integer"}}, "required": ["stars"]}
MARK = {"cache_control": {"type": "ephemeral"}}
INSTRUCTION = UserMessage((Text("Summarise."),))


def talk(count, word="m"):
    return [(AssistantMessage if at % 2 else UserMessage)((Text(f"{word}{at}"),)) for at in range(count)]


def request(messages, purpose="reply", **fields):
    return evolve(Request(purpose, "m", "Be brief.", Messages(list(messages)), (TOOL,), 4096), **fields)


def sender(format="anthropic", **params):
    encoder = RequestEncoder(CODECS[format], params)

    def send(*args, now=0, accepted=True, **fields):
        body = json.loads(encoder.encode(request(*args, **fields), now))
        if accepted:
            encoder.prefixes.accepted()
        return body

    return send


def marks(body):
    system = body["system"] if isinstance(body.get("system"), list) else []
    blocks = [
        *body.get("tools", []),
        *system,
        *(b for message in body["messages"] for b in message["content"]),
    ]
    return [block.get("text") or block["name"] for block in blocks if "cache_control" in block]


def test_a_request_marks_its_end_and_where_the_one_before_it_ended():
    send, messages = sender(), talk(61)
    assert marks(send(messages[:1])) == ["Be brief.", "m0"]
    assert marks(send(messages[:31], accepted=False)) == ["Be brief.", "m0", "m30"]
    assert marks(send(messages)) == ["Be brief.", "m0", "m60"]
    assert marks(sender()(messages, system="")) == ["read", "m58", "m60"]


def test_after_a_change_to_the_past_what_had_settled_is_read():
    send, messages = sender(), talk(61)
    assert marks(send(messages, settled=9)) == ["Be brief.", "m8", "m58", "m60"]
    assert marks(send(messages[:10] + talk(61, "new")[10:])) == ["Be brief.", "m8", "new60"]


def test_a_summary_marks_only_what_it_can_read():
    send, messages = sender(), talk(9)
    for length in (3, 5, 7):
        send(messages[:length])
    assert marks(send([*messages, INSTRUCTION], "summary")) == ["Be brief.", "m6"]
    assert marks(send([*messages[:6], INSTRUCTION], "summary")) == ["Be brief.", "m4"]
    assert marks(send([*messages, INSTRUCTION], "summary", now=301)) == []
    assert marks(send([INSTRUCTION], "summary", system="Take notes.", tools=())) == []


@pytest.mark.parametrize(("theirs", "ours"), [(1, ["m8", "m18", "m20"]), (3, ["m20"]), (4, [])])
def test_the_users_own_marks_count_towards_the_four(theirs, ours):
    send = sender(tools=[{"name": "t", "type": "search", **MARK}] * theirs)
    assert marks(send(talk(21), settled=9)) == ["t"] * theirs + ours


def test_no_mark_of_ours_is_shorter_lived_than_the_users_mark_after_it():
    hour = {"type": "ephemeral", "ttl": "1h"}
    body = sender(cache_control=hour)(talk(5))
    assert (marks(body), body["system"][0]["cache_control"], body["cache_control"]) == (
        ["Be brief.", "m2"],
        hour,
        hour,
    )


FORCING = {
    "chat": {"response_format": {"type": "json_object"}, "stop": ["\n"], "tool_choice": "required"},
    "anthropic": {"output_config": {"format": {}}, "stop_sequences": ["\n"], "tool_choice": {"type": "any"}},
    "responses": {
        "text": {"format": {"type": "json_object"}},
        "tool_choice": {"type": "function", "name": "read"},
    },
}


@every
def test_a_summary_keeps_the_settings_but_for_those_that_force_a_shape(format):
    send = sender(
        format, **FORCING[format], temperature=0, tools=[{"type": "web_search", "name": "web_search"}]
    )
    reply, summary = send(talk(3)), send([*talk(3), INSTRUCTION], "summary")
    changed = {name for name in reply if reply[name] != summary.get(name)}
    assert changed == {*FORCING[format], CODECS[format].HISTORY_FIELD}
    assert [word in str(summary["tools"]) for word in ("web_search", "read")] == [True, True]
    assert not summary.keys() & FORCING[format].keys()
    assert send(talk(3)).keys() == reply.keys()


@every
def test_a_tool_choice_goes_only_beside_tools(format):
    send = sender(format, tool_choice={"type": "auto"})
    assert "tool_choice" in send(talk(3), "summary")
    assert not send(talk(3), tools=()).keys() & {"tools", "tool_choice"}


@every
def test_a_typed_answer_uses_the_formats_own_field_for_one_request(format):
    send = sender(format)
    body = send(talk(1), output_schema=SCHEMA)
    given = (body.get("output_config") or body.get("text") or {}).get("format") or body["response_format"][
        "json_schema"
    ]
    assert given["schema"] == SCHEMA | {"additionalProperties": False}
    assert "stars" not in str(send(talk(1)))


def test_a_schema_that_anthropic_cannot_enforce_goes_in_words():
    body = sender()(talk(1), output_schema={"type": "object", "additionalProperties": {"type": "integer"}})
    assert ("output_config" in body, "additionalProperties" in str(body["system"])) == (False, True)


@every
def test_each_wire_change_of_a_format_changes_its_request_and_no_other_does(format):
    def send(*args, **fields):
        return sender(format)(*args, **fields)

    codec = CODECS[format]
    messages = [
        *talk(1),
        AssistantMessage((ToolCall("a", "read", {}),)),
        ToolResultMessage((Text("x"),), "a", "read"),
    ]
    original = send(messages)
    shapes = {change: Shape(frozenset({change})) for change in shape.WIRE_CHANGES}
    assert {
        change for change in shapes if send(messages, shape=shapes[change]) != original
    } == codec.WIRE_CHANGES
    for change in codec.WIRE_CHANGES - {shape.NO_CACHE_MARKS}:
        assert codec.reshape_body(original, shapes[change]) == send(messages, shape=shapes[change])
    assert send(messages, shape=Shape(max_tokens=100))[codec.CAP_FIELDS[0]] == 100


@every
def test_a_request_is_streamed_unless_the_user_says_otherwise(format):
    assert sender(format)(talk(1))["stream"] is True
    assert not sender(format, stream=False)(talk(1)).keys() & {"stream", "stream_options"}


class Counted(dict):
    reads = 0

    def get(self, *args):
        Counted.reads += 1
        return super().get(*args)


@every
def test_a_message_is_encoded_once_and_is_not_kept_alive(format):
    send, kept, dead = sender(format), UserMessage((Text("kept", Counted(other={})),)), talk(2)
    send([*dead, kept])
    reads, gone = Counted.reads, weakref.ref(dead[0])
    del dead
    gc.collect()
    assert gone() is None
    assert "m0" not in str(send([*talk(2, "new"), kept]))
    assert Counted.reads == reads > 0
