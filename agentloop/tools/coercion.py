"""Undo what a server's tool parser does to values: "3" for an integer, or JSON text for a list.

Only the declared type decides. Where a string is allowed, a string stays as it is.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from agentloop.tools.schemas import Schema

# Chat templates print values as Python does, and models copy them.
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
# References may go round in a circle. Real schemas reach a type within a few steps.
_MAX_STEPS = 100
_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def _json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "object")


def _target(reference: str, root: Mapping[str, Any]) -> Any:
    node: Any = root
    for step in reference.split("/")[1:]:
        node = node.get(step) if isinstance(node, Mapping) else None
    return node if reference.startswith("#") else None


def _alternatives(schemas: list[Any], root: Mapping[str, Any]) -> list[Schema] | None:
    """The typed schemas that a value may fit, or None if it may be anything."""
    waiting = list(schemas)
    found: list[Schema] = []
    for _ in range(_MAX_STEPS):
        if not waiting:
            return found
        if not isinstance(node := waiting.pop(), dict):
            return None
        branches = node.get("anyOf") or node.get("oneOf") or node.get("allOf")
        if isinstance(node.get("type"), str | list):
            found.append(node)
        elif isinstance(node.get("enum"), list):
            found.append({"type": [_json_type(choice) for choice in node["enum"]]})
        elif isinstance(node.get("$ref"), str):
            waiting.append(_target(node["$ref"], root))
        elif isinstance(branches, list):
            waiting += branches
        else:
            return None
    return None


def _allowing(kind: str, alternatives: list[Schema]) -> list[Schema]:
    # `type` is a name or a list of names, and no name is part of another.
    return [
        each
        for each in alternatives
        if kind in each["type"] or (kind == "integer" and "number" in each["type"])
    ]


def _unquoted(text: str) -> Any:
    try:
        return _PYTHON_WORDS[text] if text in _PYTHON_WORDS else msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return text


def _member(schema: Schema, key: str) -> list[Any]:
    named = schema.get("properties")
    if isinstance(named, dict) and key in named:
        return [named[key]]
    # A record that lacks the field has no say in it.
    return [] if named and not schema.get("additionalProperties") else [schema.get("additionalProperties")]


def _item(schema: Schema, index: int) -> Any:
    leading = schema.get("prefixItems")
    return leading[index] if isinstance(leading, list) and index < len(leading) else schema.get("items")


def _coerced(value: Any, schemas: list[Any], root: Mapping[str, Any]) -> Any:
    if not isinstance(value, str | float | list | dict) or not (options := _alternatives(schemas, root)):
        return value
    given = value
    if isinstance(value, str) and not _allowing("string", options):
        value = _unquoted(value)
    if isinstance(value, float) and value.is_integer() and not _allowing("number", options):
        value = int(value)
    if not (fitting := _allowing(_json_type(value), options)):
        return given
    if isinstance(value, list):
        return [_coerced(each, [_item(s, at) for s in fitting], root) for at, each in enumerate(value)]
    if isinstance(value, dict):
        return {
            key: _coerced(each, [member for s in fitting for member in _member(s, key)], root)
            for key, each in value.items()
        }
    return value


def coerced(value: Any, schema: Mapping[str, Any]) -> Any:
    return _coerced(value, [schema], schema)
