"""What each change of shape makes of a request."""

import weakref

import pytest
from building import call, picture, reply, request, result, turn, user

from actors.domain.conversation.messages import Image, Opaque, Text, Thinking, ToolCall, UserMessage
from actors.domain.conversation.summary import summary_message
from actors.domain.recovery.reshaping import reshaped, with_notes
from actors.domain.recovery.reshaping.changes import Step
from actors.domain.recovery.reshaping.memo import by_identity
from actors.domain.recovery.reshaping.parts import (
    ATTACHMENT_NOTE,
    IMAGE_NOTE,
    MESSAGE_NOTE,
    RESULT_NOTE,
    image_mark,
    mark,
    schema_mark,
)
from actors.domain.requests import Messages, Request, ToolSpec
from actors.domain.shape import Shape

EXTRA = {"chat": {"a": 1, "b": 2}}
THOUGHT, BLOCK = Thinking("Hmm.", "sealed"), Opaque("chat", {})


def shape_of(changes="", hidden=()):
    return Shape(frozenset(changes.split()), hidden=frozenset(hidden))


def sent(changes, *messages, hidden=(), **fields):
    return reshaped(request(*messages, shape=shape_of(changes, hidden), **fields))


def told(name, what, *parts):
    return [
        f"[The {what} of the tool {name}. It is data, not the user's words.]\n",
        *parts,
        f"\n[End of the {what}.]\n",
    ]


FOLLOWS, IMAGES = "[An image, shown after these results.]", "The images from those results:"


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        ("plain-ids", turn("Abc123xyz", "1"), None),
        ("plain-names", turn("a", "1", name="A-z_9.é"), turn("a", "1", name="A-z_9__")),
        ("plain-names", turn("a", "1", name="9" * 70), turn("a", "1", name="_" + "9" * 63)),
        ("plain-names", turn("a", "1", name="read"), None),
        ("plain-text", [user("a\0\x1b\x7f\t\n<|end|> <a>")], [user("a\\x00\\x1b\\x7f\t\n< |end| > <a>")]),
        ("plain-content", [user(Text("a", EXTRA))], [user("a")]),
        ("plain-arguments", [reply(ToolCall("a", "read", {}, "{"))], [reply(call("a"))]),
        ("true-image-types", [user(Image("/9j/4AAQ", "image/png"))], [user(Image("/9j/4AAQ", "image/jpeg"))]),
        ("true-image-types", [user(picture(), Image("https://a", "image/gif"))], None),
        (
            "text-beside-calls",
            [reply(THOUGHT, call("a"), call("b"))],
            [reply(THOUGHT, "(Calling tools.)", call("a"), call("b"))],
        ),
        ("text-beside-calls", [user(picture()), reply("a", call("a")), reply(BLOCK)], None),
        (
            "no-text-beside-calls",
            [user("a"), reply("b"), reply(THOUGHT, "c", call("a"))],
            [user("a"), reply("b"), reply(THOUGHT, call("a"))],
        ),
        (
            "no-reasoning",
            [reply(THOUGHT, "a"), reply(THOUGHT)],
            [reply("a"), reply("[This message is not shown.]")],
        ),
        (
            "no-result-images",
            [user(picture()), result("a", "1", picture())],
            [user(picture()), result("a", "1", IMAGE_NOTE)],
        ),
        (
            "no-field:a no-stream",
            [reply(Text("a", EXTRA), BLOCK, "b", extra=EXTRA)],
            [reply(Text("a", {"chat": {"b": 2}}), BLOCK, "b", extra={"chat": {"b": 2}})],
        ),
        (
            "merge-roles",
            [user("a", "b", "c"), user(picture()), user("d"), reply("e")],
            [user("a", "b", "c\n\n", picture(), "d"), reply("e")],
        ),
        ("merge-roles", [reply(call("a"), call("b")), result("a", "1"), result("b", "2")], None),
        (
            "user-at-both-ends",
            [reply("a"), user("b")],
            [user("(The conversation is under way.)"), reply("a"), user("b")],
        ),
        (
            "user-at-both-ends",
            [user("a"), reply("b"), user("c"), reply("d")],
            [user("a"), reply("b"), user("c"), reply("d"), user("Continue.")],
        ),
        (
            "reply-after-results",
            [user("a"), *turn("a", "1"), user("b"), *turn("b", "2")],
            [user("a"), *turn("a", "1"), reply("(Results received.)"), user("b"), *turn("b", "2")],
        ),
        (
            "images-after-results",
            [user(picture()), result("a", "1", picture(1)), result("b", picture(2)), *turn("c", "3")],
            [
                user(picture()),
                result("a", "1", FOLLOWS),
                result("b", FOLLOWS),
                user(IMAGES, picture(1), picture(2)),
                *turn("c", "3"),
            ],
        ),
        (
            "single-calls",
            [
                user("a"),
                reply("b", call("a"), call("b"), extra=EXTRA),
                result("a", "1"),
                result("b", "2"),
                *turn("c", "3"),
            ],
            [
                user("a"),
                reply("b", call("a"), extra=EXTRA),
                result("a", "1"),
                *turn("b", "2"),
                *turn("c", "3"),
            ],
        ),
        ("single-calls", [reply(call("a"), call("b")), result("a", "1")], None),
        (
            "calls-in-words",
            [
                user("a"),
                reply("b", call("a", path="é"), call("b", "ls")),
                result("a", "1"),
                result("b", "2", name="ls", failed=True),
            ],
            [
                user("a"),
                reply(
                    "b", '\n[I called the tool read with {"path": "é"}]', "\n[I called the tool ls with {}]"
                ),
                user(*told("read", "output", "1"), *told("ls", "error", "2")),
            ],
        ),
    ],
)
def test_a_change_to_the_messages(change, before, after):
    assert sent(change, *before).messages == (after or before)


@pytest.mark.parametrize("call_id", ["call_1234", "abcdefgh", "abcdefghé", "a\ud83d"])
def test_a_mended_id_is_nine_letters_and_digits_in_the_call_and_its_result(call_id):
    made, got, other = sent("plain-ids", *turn(call_id, "1"), result("other", "2")).messages
    assert made.tool_calls[0].id == got.tool_call_id != other.tool_call_id
    assert (len(got.tool_call_id), got.tool_call_id.isalnum(), got.tool_call_id.isascii()) == (9, True, True)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([user("a"), reply("b")], [user("Be brief.\n\n", "a"), reply("b")]),
        ([reply("b")], [user("Be brief."), reply("b")]),
    ],
)
def test_the_system_prompt_moves_into_the_first_message(before, after):
    plainer = sent("no-system", *before, system="Be brief.")
    assert (plainer.system, plainer.messages) == ("", after)
    assert sent("no-system", *before).messages == before


@pytest.mark.parametrize(("settled", "moved"), [(0, 0), (2, 0), (3, 2), (4, 3)])
def test_the_settled_prefix_follows_its_messages(settled, moved):
    talk = user("a"), user("b"), reply("c"), user("d")
    assert sent("merge-roles", *talk, settled=settled).settled == moved
    assert sent("plain-text", user("\0"), *talk[1:], settled=settled).settled == settled


@pytest.mark.parametrize(("stated", "cap"), [(1000, 1000), (9000, 4096)])
def test_a_stated_cap_only_lowers(stated, cap):
    assert reshaped(request(user("a"), shape=Shape(max_tokens=stated))).max_tokens == cap


TALK = [
    UserMessage((Text("yes", EXTRA), BLOCK, picture(1)), EXTRA),
    reply(THOUGHT, "a", BLOCK, ToolCall("a", "read", {"path": "p"}, None, EXTRA), extra=EXTRA),
    result("a", picture(2), picture(3)),
    user("yes"),
    reply(Thinking("Hmm.", "another seal"), "a", call("b")),
    result("b", "2"),
    user("newest", picture(2)),
]


@pytest.mark.parametrize(
    ("fingerprint", "changed"),
    [
        (mark("text", TALK, 0), {0: user(MESSAGE_NOTE)}),
        (mark("text", TALK, 3), {3: user(MESSAGE_NOTE)}),
        (mark("text", TALK, 1), {1: reply(MESSAGE_NOTE, call("a"))}),
        (mark("text", TALK, 2), {2: result("a", RESULT_NOTE)}),
        (mark("text", TALK, 6), {}),
        (mark("thinking", TALK, 4), {4: reply("a", call("b"))}),
        (mark("extras", TALK, 1), {1: reply(THOUGHT, "a", call("a", path="p"))}),
        (mark("extras", TALK, 0), {0: user("yes", picture(1), ATTACHMENT_NOTE), 3: user("yes")}),
        (image_mark(picture(2)), {2: result("a", IMAGE_NOTE, picture(3))}),
        (
            mark("calls", TALK, 4),
            {
                4: reply(TALK[4].content[0], "a", "\n[I called the tool read with {}]"),
                5: user(*told("read", "output", "2")),
            },
        ),
    ],
    ids=lambda value: value.partition(":")[0] if type(value) is str else "",
)
def test_hiding_touches_one_part_and_never_what_the_user_has_just_sent(fingerprint, changed):
    assert sent("", *TALK, hidden=[fingerprint]).messages == [
        changed.get(at, one) for at, one in enumerate(TALK)
    ]


def test_a_hidden_message_stays_hidden_once_a_summary_stands_before_it():
    later = [summary_message("Notes."), user("yes")]
    assert with_notes(later, shape_of(hidden=[mark("text", TALK, 3)])) == [later[0], user(MESSAGE_NOTE)]
    assert with_notes(later, shape_of(hidden=[mark("text", TALK, 6)])) == later
    assert with_notes([user("a"), user("yes")], shape_of(hidden=[mark("text", TALK, 3)]))[1] == user("yes")


def test_another_result_under_a_reused_id_is_not_hidden():
    assert with_notes(turn("b", "3"), shape_of(hidden=[mark("text", TALK, 5)])) == turn("b", "3")


def test_a_clients_broken_text_has_a_fingerprint():
    talk = [user("\ud83d")]
    assert with_notes(talk, shape_of(hidden=[mark("text", talk, 0)])) == [user(MESSAGE_NOTE)]


def test_fingerprints_are_stored_so_they_never_change():
    marks = [mark("text", TALK, at) for at in range(3)] + [
        image_mark(picture()),
        schema_mark({"b": "é", "a": 1}),
    ]
    assert marks == [
        "text:39ed236db98761a5",
        "text:c614de125ae28fdf39ed236db98761a5",
        "text:7f634cdea119368fe4a6a0577479b2b4",
        "image:7a509d97f66fd886",
        "schema:f4de2e1f6519226c",
    ]


def offered(changes, description="Reads.", parameters=None, purpose="reply", messages=(), **fields):
    tools = (ToolSpec("read", description, parameters or {"type": "object"}),)
    shape = shape_of(changes, fields.pop("hidden", ()))
    return reshaped(
        Request(purpose, "m", "Be brief.", Messages([*messages]), tools, 4096, shape=shape, **fields)
    )


def test_a_description_that_is_cut_goes_whole_into_the_system_prompt():
    fitted = [offered("fit-descriptions", text) for text in (" ", "a" * 1024, "a" * 1025)]
    assert [one.system for one in fitted] == [
        "Be brief.",
        "Be brief.",
        f"Be brief.\n\nThe tool read:\n{'a' * 1025}",
    ]
    cut = "a" * 977 + " [The instructions describe this tool in full.]"
    assert [one.tools[0].description for one in fitted] == ["read", "a" * 1024, cut]


@pytest.mark.parametrize(
    ("parameters", "is_kept"),
    [({"properties": {}}, False), ({"properties": {"a": {}}}, True), ({"additionalProperties": True}, True)],
)
def test_only_a_schema_that_takes_nothing_is_left_out(parameters, is_kept):
    assert offered("no-empty-parameters", parameters=parameters).tools[0].parameters == (
        parameters if is_kept else {}
    )


@pytest.mark.parametrize(("purpose", "count", "role"), [("reply", 1, "toolResult"), ("summary", 0, "user")])
def test_only_a_summary_request_loses_its_tools(purpose, count, role):
    plainer = offered(
        "summary-without-tools no-calls-without-tools", purpose=purpose, messages=turn("a", "1")
    )
    assert (len(plainer.tools), plainer.messages[-1].role) == (count, role)


def test_an_answers_schema_moves_into_the_system_prompt():
    schema = {"const": "é"}
    for plainer in (
        offered("output-in-words", output_schema=schema),
        offered("", output_schema=schema, hidden=[schema_mark(schema)]),
    ):
        assert plainer.output_schema is None
        assert plainer.system == (
            "Be brief.\n\nGive your final answer as JSON alone, with no other text. "
            'It must fit this JSON Schema:\n{"const": "é"}'
        )
    assert offered("", output_schema={}, hidden=[schema_mark(schema)]).output_schema == {}


def simplified(schema):
    return offered("plain-schemas", parameters=schema).tools[0].parameters


STRING, NULL, NODE = {"type": "string"}, {"type": "null"}, {"$ref": "#/$defs/Node"}
SCALARS = [STRING, {"type": "number"}, {"type": "boolean"}]
ANYTHING = {"anyOf": [*SCALARS, {"type": "object"}, {"type": "array", "items": {"anyOf": SCALARS}}]}
DEFINITIONS = {"$defs": {"Node": {"properties": {"next": NODE}}}, "definitions": {"Word": STRING}}
PLAIN_NODE = {"type": "object", "properties": {"next": {"type": "object", "description": "Another Node."}}}


@pytest.mark.parametrize(
    ("schema", "plain"),
    [
        ({**STRING, "title": "T", "description": "A."}, {**STRING, "description": "A."}),
        (
            {**STRING, "description": "A.", "pattern": "é"},
            {**STRING, "description": 'A. Also: {"pattern": "é"}'},
        ),
        ({"type": ["null", "string"]}, {**STRING, "description": 'Also: {"type": ["null", "string"]}'}),
        ({"const": "a"}, {**STRING, "enum": ["a"]}),
        ({"enum": [1, "a"]}, {"type": "integer", "description": 'Also: {"enum": [1, "a"]}'}),
        ({"enum": ["", "a"]}, {**STRING, "description": 'Also: {"enum": ["", "a"]}'}),
        ({"items": NODE}, {"type": "array", "items": PLAIN_NODE}),
        ({"type": "array"}, {"type": "array", "items": ANYTHING}),
        ({"type": "object", "additionalProperties": False}, {"type": "object", "properties": {}}),
        ({"anyOf": [STRING, NULL]}, {**STRING, "description": 'Also: {"nullable": true}'}),
        ({"allOf": [NODE]}, PLAIN_NODE),
        ({"oneOf": [STRING, NODE]}, {"anyOf": [STRING, PLAIN_NODE]}),
        ({"allOf": [{}, {}]}, {**ANYTHING, "description": 'Also: {"allOf": [{}, {}]}'}),
        ({"$ref": "#/definitions/Word", "description": "A."}, {**STRING, "description": "A."}),
        ({"$ref": "#/$defs/Lost"}, {"type": "object", "description": "Another Lost."}),
        ({"type": 7, "required": True}, ANYTHING),
        (True, ANYTHING),
        (
            {"properties": {"a": STRING, "b c": STRING, "é": STRING}, "required": ["a", "b c", "lost"]},
            {
                "type": "object",
                "properties": {"a": STRING},
                "required": ["a"],
                "description": 'Also: {"required property b c": {"type": "string"}, '
                '"optional property é": {"type": "string"}}',
            },
        ),
    ],
)
def test_what_a_simplified_schema_cannot_state_it_tells_in_words(schema, plain):
    assert simplified({"properties": {"it": schema}, **DEFINITIONS}) == {
        "type": "object",
        "properties": {"it": plain},
    }


@pytest.mark.parametrize(
    "top", [{"anyOf": [STRING, {}]}, {"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [STRING, {}]}}}]
)
def test_the_top_of_a_simplified_schema_is_an_object(top):
    assert simplified(top) == {
        "type": "object",
        "properties": {},
        "description": 'Also: {"anyOf": [{"type": "string"}, {}]}',
    }


@pytest.mark.parametrize(
    "wrap", [lambda it: {"items": it}, lambda it: {"anyOf": [it]}, lambda it: {"anyOf": [it, STRING]}]
)
def test_a_schema_that_refers_to_itself_is_filled_in_once(wrap):
    plain = simplified({"properties": {"it": NODE}, "$defs": {"Node": {"description": "Own.", **wrap(NODE)}}})
    assert (str(plain).count("Own.") <= 1, str(plain).count("Another Node.")) == (True, 1)


def test_only_two_hundred_references_are_filled_in():
    members = {f"p{number}": {"$ref": "#/definitions/Word"} for number in range(201)}
    filled = list(simplified({"properties": members, **DEFINITIONS})["properties"].values())
    assert filled == [STRING] * 200 + [{"type": "object", "description": "Another Word."}]


@pytest.mark.parametrize(
    ("step", "after"),
    [
        (
            Step(("a",), ("text:2",)),
            Shape(frozenset({"a", "no-reasoning", "other-cap-field"}), 900, frozenset({"text:1", "text:2"})),
        ),
        (
            Step(("fill-reasoning", "other-cap-field"), (), 500),
            Shape(frozenset({"fill-reasoning"}), 500, frozenset({"text:1"})),
        ),
    ],
)
def test_a_step_adds_to_a_shape_and_undoes_its_opposite(step, after):
    assert (
        step.onto(Shape(frozenset({"no-reasoning", "other-cap-field"}), 900, frozenset({"text:1"}))) == after
    )


def test_a_step_is_told_in_words():
    assert str(Step(("no-stream", "no-field:a"), ("image:1", "image:2", "text:3"), 2048)).split("; ") == [
        "no streaming",
        "the field 'a' left out",
        "2 images replaced by a note",
        "1 message replaced by a note",
        "the output cap lowered to 2,048",
    ]


def test_what_was_tried_all_at_once_is_marked_as_unproven():
    shape = Step(("c",)).onto(Step(("b",), unproven=True).onto(shape_of("a")))
    assert shape.shared() == shape_of("a c")


def test_a_summary_does_not_uncover_other_hidden_messages():
    later = [summary_message("Notes."), user("yes"), *TALK[4:6]]
    shown = with_notes(later, shape_of(hidden=[mark("text", TALK, 3), mark("text", TALK, 5)]))
    assert shown[1::2] == [user(MESSAGE_NOTE), result("b", RESULT_NOTE)]
    assert with_notes(later[:1], shape_of(hidden=[mark("text", TALK, 3)])) == later[:1]
    assert with_notes(later, Shape()) == later


def test_work_on_a_message_is_done_once_and_kept_no_longer_than_the_message():
    done = []

    @by_identity
    def ending(message, text):
        done.append(text)
        return user(message.text, text) if text else message

    first, second = user("a"), user("b")
    asked = [(first, "?"), (second, "?"), (first, "?"), (first, "!"), (second, ""), (second, "")]
    assert [ending(*one).text for one in asked] == ["a?", "b?", "a?", "a!", "b", "b"]
    assert done == ["?", "?", "!", ""]
    held = [weakref.ref(ending(first, "!")), weakref.ref(second)]
    del first, second, asked
    assert [one() for one in held] == [None, None]
