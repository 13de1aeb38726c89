"""The schema of a typed answer, and how a reply's text becomes an instance."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from actors.domain.answers import Output
from agentloop.tools.coercion import coerced
from agentloop.tools.schemas import Schema, adopt
from agentloop.tools.validation import Mismatch, goes_to_pydantic, validator_for

# Providers take only an object as the root, so any other type goes under this key.
WRAPPER_KEY = "value"
# No line of JSON starts with a backtick, so a fence inside a string does not count.
_FENCE = re.compile(r"^[ \t]*```[\w-]*|```[ \t\r]*$", re.MULTILINE)
_MAKERS_OF_TYPES = ("typing", "types", "typing_extensions", "collections.abc")


def _json_in(text: str) -> Any:
    """The whole text, or its one code block: a server without structured output leaves the model free."""
    pieces = _FENCE.split(text)
    try:
        return msgspec.json.decode(pieces[1] if len(pieces) == 3 else text)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Mismatch(f"it must be one JSON object, with nothing around it ({error})") from None


def _build(annotation: Any) -> Output:
    try:
        if not isinstance(annotation, type) and type(annotation).__module__ not in _MAKERS_OF_TYPES:
            raise TypeError("give a type, such as a dataclass, a pydantic model or list[int]")
        own, decode = validator_for(annotation, goes_to_pydantic(annotation))
    except (TypeError, NameError) as error:
        raise TypeError(f"{annotation!r} cannot be an answer's type: {error}") from error
    schema: Schema = own
    if wrapped := own.get("type") != "object":
        schema = {"type": "object", "required": [WRAPPER_KEY], "additionalProperties": False}
        schema["properties"] = {WRAPPER_KEY: adopt(schema, own)}

    def parse(text: str) -> Any:
        if annotation is str and f'"{WRAPPER_KEY}"' not in text:
            return text
        value = _json_in(text.removeprefix("\ufeff"))
        # A model that was not held to the schema may give the value bare.
        if wrapped and not (isinstance(value, dict) and value.keys() == {WRAPPER_KEY}):
            value = {WRAPPER_KEY: value}
        try:
            value = coerced(value, schema)
            return decode(msgspec.json.encode(value[WRAPPER_KEY] if wrapped else value))
        except RecursionError:
            raise Mismatch("it is nested too deeply") from None

    return Output(schema, parse)


_cached = lru_cache(maxsize=256)(_build)


def output_of(annotation: Any) -> Output:
    """Raises TypeError for a type that has no JSON form."""
    try:
        hash(annotation)
    except TypeError:
        return _build(annotation)
    return _cached(annotation)
