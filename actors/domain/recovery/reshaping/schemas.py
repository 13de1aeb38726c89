"""Changes to the tools that are offered. What a schema can no longer state, its description does."""

import json
import re
from collections.abc import Mapping, Set
from typing import Any

from attrs import evolve

from actors.domain.recovery.reshaping import changes as c
from actors.domain.recovery.reshaping.memo import by_identity
from actors.domain.requests import ToolSpec

# The lowest limit on a tool's description that a server is known to have.
_DESCRIPTION_LENGTH = 1024
_SEE_INSTRUCTIONS = " [The instructions describe this tool in full.]"
# References can double a schema at each level. Past this many, one is told in words.
_MAX_REFERENCES = 200
_NAME = r"[A-Za-z0-9_.-]{1,64}"
_SAYS_NOTHING = ("$schema", "$id", "$comment", "$defs", "definitions", "title")
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number"}
# A schema with no type allows anything, and strict servers want that spelled out.
_SCALARS = [{"type": name} for name in ("string", "number", "boolean")]
_ANY_VALUE = {"anyOf": [*_SCALARS, {"type": "object"}, {"type": "array", "items": {"anyOf": _SCALARS}}]}
_Json = dict[str, Any]
_KINDS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("$defs", "definitions", "properties"), Mapping),
    **dict.fromkeys(("anyOf", "oneOf", "allOf", "enum", "required"), list),
    **dict.fromkeys(("$ref", "description"), str),
    "type": (str, list),
}


def _well_formed(schema: object) -> _Json:
    """Tools come from other people's servers too, and a malformed keyword may be why one was refused."""
    keywords = schema.items() if isinstance(schema, Mapping) else ()
    return {key: value for key, value in keywords if isinstance(value, _KINDS.get(key, object))}


class _Simplifier:
    """Keeps to type, description, properties, required, items, enums of strings, and anyOf below the top."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._definitions = {
            f"#/{place}/{name}": _well_formed(schema)
            for place in ("$defs", "definitions")
            for name, schema in _well_formed(root).get(place, {}).items()
        }
        self._references_left = _MAX_REFERENCES

    def plain(self, schema: object, within: tuple[str, ...] = (), *, top: bool = False) -> _Json:
        rest = {key: value for key, value in _well_formed(schema).items() if key not in _SAYS_NOTHING}
        if target := rest.pop("$ref", None):
            self._references_left -= 1
            if target in within or self._references_left < 0 or target not in self._definitions:
                return {"type": "object", "description": f"Another {target.rpartition('/')[2]}."}
            return self.plain(self._definitions[target] | rest, (*within, target), top=top)
        plain: _Json = {}
        for keyword in ("anyOf", "oneOf", "allOf"):
            options = [option for option in rest.get(keyword, ()) if option != {"type": "null"}]
            if len(options) == 1 and isinstance(options[0], Mapping):
                was_nullable = len(rest.pop(keyword)) > 1
                return self.plain(
                    {**options[0], **rest, **({"nullable": True} if was_nullable else {})}, within
                )
            if options and not top and keyword != "allOf":
                del rest[keyword]
                plain["anyOf"] = [self.plain(option, within) for option in options]
        plain = self._keywords(rest, within, top) | plain
        return plain if plain.keys() & {"type", "anyOf"} else plain | _ANY_VALUE

    def _keywords(self, rest: _Json, within: tuple[str, ...], top: bool) -> _Json:
        """Takes what it keeps out of `rest`, and tells the remainder in words."""
        plain: _Json = {}
        if "const" in rest:
            rest["enum"] = [rest.pop("const")]
        if kind := "object" if top else _type_of(rest):
            plain["type"] = kind
        if isinstance(rest.get("type"), str):
            del rest["type"]
        if rest.get("enum") and all(type(value) is str and value for value in rest["enum"]):
            plain["enum"] = rest.pop("enum")
        if kind == "object":
            members = {name: self.plain(it, within) for name, it in rest.pop("properties", {}).items()}
            required = [name for name in rest.pop("required", ()) if str(name) in members]
            # A tool knows its parameters only by their own names, so an odd one is told in words.
            odd = {name: members.pop(name) for name in list(members) if not re.fullmatch(_NAME, name)}
            for name, member in odd.items():
                rest[f"{'required' if name in required else 'optional'} property {name}"] = member
            plain["properties"] = members
            if required := [name for name in required if name in members]:
                plain["required"] = required
        if kind == "array":
            plain["items"] = self.plain(rest.pop("items", {}), within)
        if rest.get("additionalProperties") is False:
            del rest["additionalProperties"]
        told = [rest.pop("description", ""), f"Also: {json.dumps(rest, ensure_ascii=False)}" if rest else ""]
        return plain | {"description": " ".join(filter(None, told))} if any(told) else plain


def _type_of(schema: _Json) -> str | None:
    stated = schema.get("type")
    if isinstance(stated, list):
        return next((name for name in stated if name != "null"), None)
    if stated is None and schema.get("enum"):
        return _TYPE_NAMES.get(type(schema["enum"][0]))
    return stated or ("object" if "properties" in schema else "array" if "items" in schema else None)


@by_identity
def edited_tool(tool: ToolSpec, changes: Set[str]) -> ToolSpec:
    description, parameters = tool.description, tool.parameters
    if c.PLAIN_SCHEMAS in changes:
        parameters = _Simplifier(parameters).plain(parameters, top=True)
    takes_nothing = not (parameters.get("properties") or parameters.get("additionalProperties"))
    if c.NO_EMPTY_PARAMETERS in changes and takes_nothing:
        parameters = {}
    if c.FIT_DESCRIPTIONS in changes:
        description = description.strip() or tool.name
        if len(description) > _DESCRIPTION_LENGTH:
            description = description[: _DESCRIPTION_LENGTH - len(_SEE_INSTRUCTIONS)] + _SEE_INSTRUCTIONS
    edited = evolve(tool, description=description, parameters=parameters)
    return tool if edited == tool else edited


def long_descriptions(tools: tuple[ToolSpec, ...]) -> list[str]:
    """For the system prompt: the descriptions that `edited_tool` cuts."""
    return [f"The tool {t.name}:\n{t.description}" for t in tools if len(t.description) > _DESCRIPTION_LENGTH]


def output_in_words(schema: Mapping[str, Any]) -> str:
    stated = json.dumps(schema, ensure_ascii=False)
    return (
        f"Give your final answer as JSON alone, with no other text. It must fit this JSON Schema:\n{stated}"
    )
