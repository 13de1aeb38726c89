"""Join JSON Schemas that were derived apart."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

_DEFINITIONS = "#/$defs/"
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "propertyNames", "anyOf", "oneOf", "allOf")
_HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def _nodes(schema: Any) -> Iterator[Schema]:
    """Every schema within this one. A default, or a property that is named like a keyword, is not one."""
    if isinstance(schema, list):
        for each in schema:
            yield from _nodes(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword, value in list(schema.items()):
            if keyword in _HOLD_SCHEMAS:
                yield from _nodes(value)
            elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                yield from _nodes(list(value.values()))


def adopt(root: Schema, schema: Schema) -> Schema:
    """Move the definitions of `schema` to `root`, so that it can stand inside `root`."""
    if "$defs" not in schema:
        return schema
    taken, own = root.setdefault("$defs", {}), schema["$defs"]
    for name in list(own):
        free = name
        while free in taken or (free != name and free in own):
            free += "_"
        if free != name:
            for node in _nodes(schema):
                if node.get("$ref") == _DEFINITIONS + name:
                    node["$ref"] = _DEFINITIONS + free
        taken[free] = own[name]
    del schema["$defs"]
    return schema


def inline_root(schema: Schema) -> Schema:
    """Give the root its own `type` and `properties`, in place of a reference to them."""
    if (reference := schema.pop("$ref", None)) is None:
        return schema
    definitions, name = schema.pop("$defs"), reference.removeprefix(_DEFINITIONS)
    root = definitions[name]
    if not any(node.get("$ref") == reference for node in _nodes(list(definitions.values()))):
        del definitions[name]
    return {**root, **schema, **({"$defs": definitions} if definitions else {})}
