"""A schema and a check for a type.

msgspec does both. A type that it does not know, or that carries pydantic's constraints, goes to pydantic,
which is imported only then.
"""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple, TypedDict

import msgspec

from agentloop.extras import needs_extra
from agentloop.tools.annotations import Needs, description_in, fields_of, needs_of, parts_of
from agentloop.tools.schemas import Schema, adopt, inline_root

_FIELDS = "_Fields"


class Mismatch(ValueError):
    """A value does not fit its type. The text names the field, for the model to read."""


class Validator(NamedTuple):
    schema: Schema
    # Takes JSON, so that what it returns shares nothing with the history. Raises Mismatch.
    decode: Callable[[bytes], Any]


def _pydantic() -> ModuleType:
    with needs_extra("pydantic"):
        from agentloop.tools import pydantic_types
    return pydantic_types


def _by_msgspec(annotation: Any) -> Validator:
    """A class within the type that msgspec does not know, such as a model in a Struct, is pydantic's."""
    foreign: dict[type, Validator] = {}

    def note(cls: type) -> Schema:
        foreign[cls] = foreign.get(cls) or _by_pydantic(cls)
        return {"$ref": f"#/$defs/{cls.__name__}.{list(foreign).index(cls)}"}

    schema = msgspec.json.schema(annotation, schema_hook=note)
    for at, (cls, validator) in enumerate(foreign.items()):
        schema.setdefault("$defs", {})[f"{cls.__name__}.{at}"] = adopt(schema, validator.schema)
    decoder = msgspec.json.Decoder(
        annotation, dec_hook=lambda cls, value: foreign[cls].decode(msgspec.json.encode(value))
    )

    def decode(data: bytes) -> Any:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError as error:
            raise Mismatch(error) from None

    return Validator(schema, decode)


def _by_pydantic(annotation: Any) -> Validator:
    made: Validator = _pydantic().validator_for(annotation)
    return made


def _msgspec_knows(annotation: Any) -> bool:
    try:
        msgspec.json.Decoder(annotation)
        msgspec.json.schema(annotation)
    except TypeError:
        return False
    return True


def goes_to_pydantic(annotation: Any) -> bool:
    if annotation in (str, int, float, bool, Any):
        return False
    needs = needs_of(annotation)
    if Needs.PYDANTIC_CONSTRAINT in needs:
        if Needs.MSGSPEC_CONSTRAINT in needs:
            raise TypeError(f"{annotation} has constraints of both msgspec and pydantic; use one of them")
        return True
    if needs & {Needs.MSGSPEC_CLASS, Needs.MSGSPEC_CONSTRAINT}:
        return False
    return Needs.PYDANTIC_CLASS in needs or not _msgspec_knows(annotation)


def _describe_fields(annotation: Any, schema: Schema) -> None:
    """Neither library reads a bare string in `Annotated`."""
    classes = [part for part in parts_of(annotation) if isinstance(part, type)]
    names = [cls.__name__ for cls in classes]
    for definition in (schema, *schema.get("$defs", {}).values()):
        if names.count(title := definition.get("title", "")) == 1:
            for name, field in fields_of(classes[names.index(title)]).items():
                if name in definition.get("properties", ()) and (text := description_in(field)):
                    definition["properties"][name].setdefault("description", text)


def validator_for(annotation: Any, by_pydantic: bool) -> Validator:
    schema, decode = (_by_pydantic if by_pydantic else _by_msgspec)(annotation)
    schema = inline_root(schema)
    if "$defs" in schema or schema.get("title") != _FIELDS:  # else there is no class to look into
        _describe_fields(annotation, schema)
    return Validator(schema, decode)


def fields_validator(fields: Mapping[str, Any], by_pydantic: bool) -> Validator:
    """For an object with these fields. It leaves out those that are absent or unknown."""
    make: Any = _pydantic().TypedDict if by_pydantic else TypedDict
    made = validator_for(make(_FIELDS, dict(fields)), by_pydantic)
    del made.schema["title"]
    return made
