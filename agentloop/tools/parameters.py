"""What a function shows the model, and how the model's arguments become its keywords."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, NotRequired, Union, Unpack, get_args, get_origin
from weakref import WeakKeyDictionary

import msgspec

from actors.domain.errors import ToolError
from actors.protocol import ToolContext, current_call
from agentloop.tools.annotations import description_in, fields_of, is_pydantic_mark
from agentloop.tools.callables import Target, annotation_of
from agentloop.tools.coercion import coerced
from agentloop.tools.docstrings import split_docstring
from agentloop.tools.schemas import Schema, adopt
from agentloop.tools.validation import Mismatch, Validator, fields_validator, goes_to_pydantic, validator_for


class Parameters(NamedTuple):
    description: str
    schema: Schema
    # One for each library that has parameters to check.
    validators: list[Validator]
    # For `**kwargs`.
    extras: Validator | None
    contexts: list[str]
    # Every name in the signature. Those that the model is not shown cannot come in through `**kwargs`.
    declared: frozenset[str]
    # The commonest parameters, which have nothing to coerce.
    strings: frozenset[str]

    def bind(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        given, keywords = dict(arguments), {}
        try:
            if not self.strings.issuperset(given):
                given = coerced(given, self.schema)
                others = [name for name in given if name not in self.schema["properties"]]
                keywords = {name: self._extra(name, given.pop(name)) for name in others}
            encoded = msgspec.json.encode(given)
            for validator in self.validators:
                keywords |= validator.decode(encoded)
        except Mismatch as error:
            raise ToolError(f"Not run, because the arguments do not fit: {error}") from None
        for name in self.contexts:
            keywords[name] = current_call.get()
        return keywords

    def _extra(self, name: str, value: Any) -> Any:
        if self.extras is None or name in self.declared:
            known = ", ".join(self.schema["properties"]) or "none"
            raise Mismatch(f"unknown field `{name:.100}`; the fields are: {known}")
        try:
            return self.extras.decode(msgspec.json.encode(value))
        except Mismatch as error:
            raise Mismatch(f"in `{name:.100}`: {error}") from None


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _is_context(annotation.__origin__)
    if origin in (Union, UnionType):
        return all(each is NoneType or _is_context(each) for each in get_args(annotation))
    return (origin or annotation) is ToolContext


def _free_parameters(target: Target, signature: inspect.Signature) -> list[inspect.Parameter]:
    every = list(signature.parameters.values())
    positional = [each.name for each in every if each.kind < each.VAR_POSITIONAL]
    bound = target.bound_keywords.union(positional[: target.bound_positions])
    free = [each for each in every if each.name not in bound and each.kind is not each.VAR_POSITIONAL]
    for each in free:
        if each.kind is each.POSITIONAL_ONLY:
            raise TypeError(f"the parameter {each.name} cannot be passed by name")
    return free


def _field(annotation: Any, default: Any) -> Any:
    if default is inspect.Parameter.empty:
        return annotation
    # `count: int = Field(gt=0)` holds its own default, or has none.
    is_field = is_pydantic_mark(default) and type(default).__name__ == "FieldInfo"
    return Annotated[annotation, default] if is_field else NotRequired[annotation]


def _unpacked(typed_dict: Any) -> dict[str, Any]:
    return {
        name: NotRequired[annotation] if name in typed_dict.__optional_keys__ else annotation
        for name, annotation in fields_of(typed_dict).items()
    }


def _object_of(fields: Mapping[str, Any]) -> tuple[Schema, list[Validator]]:
    groups: dict[bool, dict[str, Any]] = {}
    for name, annotation in fields.items():
        bare = get_args(annotation)[0] if get_origin(annotation) is NotRequired else annotation
        groups.setdefault(goes_to_pydantic(bare), {})[name] = annotation
    validators = [fields_validator(group, by_pydantic) for by_pydantic, group in groups.items()]
    schema: Schema = {"type": "object", "properties": {}, "required": []}
    for validator in validators:
        part = adopt(schema, validator.schema)
        schema["properties"] |= part["properties"]
        schema["required"] += part.get("required", [])
    # Models write arguments in the order shown. A name that is not a parameter's is an alias.
    order = {name: at for at, name in enumerate(fields)}
    schema["properties"] = dict(
        sorted(schema["properties"].items(), key=lambda it: order.get(it[0], len(order)))
    )
    schema["required"] = [name for name in schema["properties"] if name in schema["required"]]
    return schema, validators


def _read(target: Target) -> Parameters:
    signature = inspect.signature(target.function)
    fields, contexts, extras = {}, [], None
    for parameter in _free_parameters(target, signature):
        annotation = annotation_of(parameter, target.function)
        if _is_context(annotation):
            contexts.append(parameter.name)
        elif parameter.kind is not parameter.VAR_KEYWORD:
            fields[parameter.name] = _field(annotation, parameter.default)
        elif getattr(get_origin(annotation), "_name", None) == Unpack._name:  # type: ignore[attr-defined]
            unpacked = _unpacked(get_args(annotation)[0])
            fields |= {name: each for name, each in unpacked.items() if name not in target.bound_keywords}
        elif not target.bound_keywords:  # or the model could undo a binding under another name
            extras = validator_for(annotation, goes_to_pydantic(annotation))

    schema, validators = _object_of(fields)
    if extras is None or extras.schema:
        schema["additionalProperties"] = adopt(schema, extras.schema) if extras else False
    named = {name: each for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD}
    description, documented = split_docstring(target.docstring, {*named, *fields})
    for name, shown in schema["properties"].items():
        if text := description_in(fields.get(name)) or documented.get(name):
            shown.setdefault("description", text)
        if get_origin(fields.get(name)) is NotRequired and name in named:
            with suppress(TypeError):  # a sentinel or a model, which the function supplies all the same
                shown["default"] = msgspec.to_builtins(named[name].default, str_keys=True)
    strings = frozenset(name for name, shown in schema["properties"].items() if shown.get("type") == "string")
    return Parameters(description, schema, validators, extras, contexts, frozenset(named), strings)


# Deriving a schema costs more than opening a session does.
_known: WeakKeyDictionary[object, dict[object, Parameters]] = WeakKeyDictionary()


def parameters_of(target: Target) -> Parameters:
    if not inspect.isfunction(target.function):
        return _read(target)
    forms = _known.setdefault(target.function, {})
    if (form := (target.docstring, target.bound_positions, target.bound_keywords)) not in forms:
        forms[form] = _read(target)
    return forms[form]
