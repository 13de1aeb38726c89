"""JSON Schemas in the forms that strict servers accept."""

from collections.abc import Callable, Mapping
from typing import Any

from agentloop.wire.fields import Json, dumps, without

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_UNIONS = ("anyOf", "oneOf", "allOf")
_NESTED = (*_UNIONS, "prefixItems", "items", "additionalProperties")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_TYPED = {"type", "$ref", *_UNIONS}

_STRUCTURE = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"),
    *("$ref", "$defs", "definitions", "title", "description"),
}
_OPENAI_CONSTRAINTS = {
    *("pattern", "format", "minItems", "maxItems", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _NotEnforceable(Exception):
    """A server's grammar cannot describe every value that the schema allows."""


def _mapped(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Change each schema within `schema`, innermost first. Values, such as a default, are not schemas."""
    if isinstance(schema, list | tuple):
        return [_mapped(one, change) for one in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, Mapping):
            node[key] = {name: _mapped({} if one is True else one, change) for name, one in value.items()}
        elif key in _NESTED:
            node[key] = _mapped(value, change)
    return change(node)


def _is(node: Json, kind: str) -> bool:
    stated = node.get("type")
    return kind in stated if isinstance(stated, list) else stated == kind


def _typed(node: Json) -> Json:
    if "properties" in node or "items" in node or "prefixItems" in node:
        return {"type": "object" if "properties" in node else "array", **node}
    choices: dict[str, list[Any]] = {}
    for value in [node["const"]] if "const" in node else node.get("enum") or ():
        choices.setdefault(_TYPES.get(type(value), "null"), []).append(value)
    if len(choices) < 2:
        return {"type": next(iter(choices)), **node} if choices else node
    options = [{"type": kind, "enum": values} for kind, values in choices.items()]
    return without(node, ("enum",)) | {"anyOf": options}


def _with_items(node: Json) -> Json:
    """`items` must be one schema. Of a tuple it becomes any member's, which `maxItems` still bounds."""
    items, members = node.get("items"), node.get("prefixItems") or []
    if isinstance(items, list):
        node, members, items = without(node, ("items",)) | {"prefixItems": items}, items, None
    if items is False:
        node = {"maxItems": len(members), **node}
    if isinstance(items, dict):
        return node
    distinct = list({dumps(member): member for member in members}.values())
    if not distinct or node.get("maxItems") != len(members):
        return node | {"items": {}}
    return node | {"items": distinct[0] if len(distinct) == 1 else {"anyOf": distinct}}


def _explicit(node: Json) -> Json:
    node = {key: value for key, value in node.items() if value is not None or key in ("default", "const")}
    node.pop("$schema", None)
    if not node.keys() & _TYPED:
        node = _typed(node)
    return _with_items(node) if _is(node, "array") else node


def _resolved(node: Json, root: Json) -> Json:
    match str(node.get("$ref")).split("/"):
        case ["#", place, name] if isinstance(target := root.get(place, {}).get(name), dict):
            return target | without(node, ("$ref",))
    return node


def portable(schema: Mapping[str, Any]) -> Json:
    """The same schema, with the types and `items` that it implies written out, and no reference at its root."""
    root = _mapped(schema, _explicit)
    resolved = _resolved(root, root)
    if resolved is not root:
        reference, (place, name) = root["$ref"], root["$ref"].split("/")[1:]
        if dumps(reference) not in dumps(resolved):  # or it would be paid for twice
            resolved[place] = without(resolved[place], (name,))
    return {key: value for key, value in resolved.items() if value or key not in ("$defs", "definitions")}


def _described(node: Json, keywords: Json) -> Json:
    """Put into words what the server would refuse as keywords, so that the model still reads it."""
    words = f"{node.get('description', '')}\nIt must also satisfy: {dumps(keywords).decode()}".lstrip()
    return without(node, keywords) | {"description": words} if keywords else node


def tool_schema(schema: Mapping[str, Any]) -> Json:
    """A tool's parameters must be a plain object: one that has `properties`, and is no union."""
    root = portable(schema)
    unions = {key: root[key] for key in _UNIONS if key in root}
    properties: Json = {}
    for option in (option for options in unions.values() for option in options if isinstance(option, dict)):
        for name, one in _resolved(option, root).get("properties", {}).items():
            properties[name] = one if properties.get(name, one) == one else {"anyOf": [properties[name], one]}
    return _described(root, unions) | {
        "type": "object",
        "properties": properties | root.get("properties", {}),
    }


def _closed(node: Json) -> Json:
    if not node.keys() & _TYPED or "patternProperties" in node:
        raise _NotEnforceable
    if not _is(node, "object"):
        return node
    if node.get("additionalProperties", "properties" not in node) is not False:  # it has keys of any name
        raise _NotEnforceable
    return {"properties": {}, **node, "additionalProperties": False}


def _for_openai(node: Json) -> Json:
    is_known = node.keys() <= _STRUCTURE | _OPENAI_CONSTRAINTS and node.get("format", "date") in _FORMATS
    is_required = set(node.get("required", ())) == set(node.get("properties", ()))
    if not (is_known and is_required) or ("$ref" in node and len(node) > 1):
        raise _NotEnforceable
    return _closed(node)


def openai_output_format(schema: Mapping[str, Any]) -> Json:
    """Strict where the schema allows it: an object of known keys, all of them required."""
    root = portable(schema)
    try:
        return {"name": "answer", "schema": _mapped(root, _for_openai), "strict": _is(root, "object")}
    except _NotEnforceable:
        return {"name": "answer", "schema": root, "strict": False}


def _for_anthropic(node: Json) -> Json:
    node = _closed({"anyOf" if key == "oneOf" else key: value for key, value in node.items()})
    known = {*_STRUCTURE, "allOf", *(["format"] if node.get("format") in _FORMATS else [])}
    return _described(node, without(node, known))


def anthropic_output_schema(schema: Mapping[str, Any]) -> Json | None:
    """Anthropic's output is always strict. None if it could not hold every answer that the schema allows."""
    try:
        enforced: Json = _mapped(portable(schema), _for_anthropic)
    except _NotEnforceable:
        return None
    return enforced
