"""Schemas go out in forms that strict servers accept, and lose no meaning on the way."""

import copy

import pytest

from agentloop.wire.schemas import anthropic_output_schema, openai_output_format, tool_schema

INT, STR = {"type": "integer"}, {"type": "string"}


def holding(schema, required=("x",)):
    return {"type": "object", "properties": {"x": schema}, "required": list(required)}


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({"type": ["array", "null"]}, {"items": {}}),
        ({"enum": ["a", "b"]}, STR),
        ({"const": True}, {"type": "boolean"}),
        ({"properties": {}}, {"type": "object"}),
        (
            {"type": "array", "prefixItems": [INT, STR], "items": False},
            {"items": {"anyOf": [INT, STR]}, "maxItems": 2},
        ),
        ({"type": "array", "prefixItems": [INT]}, {"items": {}}),
        ({"type": "array", "items": [INT, INT], "maxItems": 2}, {"items": INT, "prefixItems": [INT, INT]}),
        ({"type": "object", "default": {"type": "array"}, "properties": {"enum": STR, "items": STR}}, {}),
    ],
)
def test_what_a_schema_implies_is_written_out_at_any_depth(given, added):
    schema = holding({"anyOf": [given]}) | {"$defs": {"D": given}}
    before = copy.deepcopy(schema)
    assert tool_schema(schema) == holding({"anyOf": [given | added]}) | {"$defs": {"D": given | added}}
    assert schema == before


def test_choices_of_several_types_are_typed_one_by_one():
    options = [INT | {"enum": [1, 2]}, STR | {"enum": ["all"]}]
    assert tool_schema(holding({"enum": [1, "all", 2]})) == holding({"anyOf": options})


def test_the_root_of_a_tool_is_a_plain_object():
    assert tool_schema({"$schema": "s", "required": None}) == {"type": "object", "properties": {}}
    assert tool_schema({"$ref": "#/$defs/A", "$defs": {"A": holding(INT)}}) == holding(INT)
    tree = holding({"$ref": "#/$defs/A"})
    assert tool_schema({"$ref": "#/$defs/A", "$defs": {"A": tree}}) == tree | {"$defs": {"A": tree}}
    either = tool_schema({"oneOf": [holding(INT), holding(STR)]})
    assert either["properties"] == {"x": {"anyOf": [INT, STR]}}
    assert "oneOf" in either["description"]
    assert "oneOf" not in either


@pytest.mark.parametrize(
    "schema",
    [
        holding(INT, required=()),
        holding({"type": "object", "additionalProperties": INT}),
        holding({"type": "object"}),
        holding({}),
        holding({"type": "array", "items": INT, "uniqueItems": True}),
    ],
)
def test_an_answer_is_not_strict_where_that_would_change_it(schema):
    assert openai_output_format(schema) == {"name": "answer", "schema": schema, "strict": False}


def test_a_strict_answer_has_closed_objects():
    closed = {"additionalProperties": False}
    assert openai_output_format(holding(holding(INT))) == {
        "name": "answer",
        "schema": holding(holding(INT) | closed) | closed,
        "strict": True,
    }


def test_anthropic_is_told_in_words_what_it_cannot_enforce():
    told = anthropic_output_schema(holding(INT | {"minimum": 1}))["properties"]["x"]
    assert told.keys() == {"type", "description"}
    assert '"minimum":1' in told["description"]
    assert anthropic_output_schema(holding({"type": "object", "additionalProperties": INT})) is None
