"""Look through a type for what only one library would enforce, so that the other never drops it."""

import dataclasses
import sys
import typing
from collections.abc import Iterator
from enum import Enum, auto
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import attrs
import msgspec

from actors.protocol import ToolContext


class Needs(Enum):
    MSGSPEC_CLASS = auto()
    MSGSPEC_CONSTRAINT = auto()
    PYDANTIC_CLASS = auto()
    PYDANTIC_CONSTRAINT = auto()


def is_pydantic_mark(value: object) -> bool:
    """A `Field`, a validator or a constraint from annotated-types. Telling one takes no import."""
    packages = {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
    return bool(packages & {"pydantic", "annotated_types"}) or hasattr(value, "__get_pydantic_core_schema__")


def _is_model(part: object) -> bool:
    return isinstance(part, type) and hasattr(part, "__pydantic_fields__")


def _is_typed_dict(cls: type) -> bool:
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def fields_of(cls: object) -> dict[str, Any]:
    """The annotations of a class that is decoded field by field."""
    if not isinstance(cls, type):
        return {}
    if _is_model(cls):
        return {name: field.rebuild_annotation() for name, field in cls.__pydantic_fields__.items()}  # type: ignore[attr-defined]
    is_record = dataclasses.is_dataclass(cls) or attrs.has(cls) or issubclass(cls, msgspec.Struct | tuple)
    return get_type_hints(cls, include_extras=True) if is_record or _is_typed_dict(cls) else {}


def _children(part: Any) -> list[Any]:
    origin = get_origin(part)
    if origin is Annotated:
        return [part.__origin__]
    if origin in (Literal, typing.ClassVar):
        return []
    if origin is not None:
        return [origin, *get_args(part)]
    if isinstance(part, type):
        return list(fields_of(part).values())
    # A type alias, a NewType or a TypeVar.
    return [
        getattr(part, name) for name in ("__value__", "__supertype__", "__bound__") if hasattr(part, name)
    ]


def parts_of(annotation: Any, into_models: bool = True) -> Iterator[Any]:
    """The type and every type within it, each once."""
    waiting, seen = [annotation], {}
    while waiting:
        if id(part := waiting.pop()) not in seen:
            seen[id(part)] = part  # kept, or its id could be used again
            yield part
            if into_models or not _is_model(part):
                waiting += _children(part)


def _marks(part: Any) -> tuple[Any, ...]:
    return part.__metadata__ if get_origin(part) is Annotated else ()


def _has_meta(part: Any) -> bool:
    return any(isinstance(mark, msgspec.Meta) for mark in _marks(part))


def _class_needs(cls: type) -> Iterator[Needs]:
    if issubclass(cls, ToolContext):
        raise TypeError("a ToolContext must be a parameter of its own, or the model could make one up")
    if hasattr(cls, "__get_pydantic_core_schema__") or _is_model(cls):
        # msgspec hands over a class that it does not know, but would fill a dataclass itself.
        yield Needs.PYDANTIC_CONSTRAINT if dataclasses.is_dataclass(cls) else Needs.PYDANTIC_CLASS
    elif fields_of(cls):
        members = [member for base in cls.__mro__ for member in vars(base).values()]
        members += [field.default for field in getattr(cls, "__dataclass_fields__", {}).values()]
        members += getattr(cls, "__struct_defaults__", ())
        members += [field.default for field in getattr(cls, "__attrs_attrs__", ())]
        if hasattr(cls, "__pydantic_config__") or any(map(is_pydantic_mark, members)):
            yield Needs.PYDANTIC_CONSTRAINT
        # Before Python 3.12, pydantic refuses the standard library's TypedDict.
        old_typed_dict = sys.version_info < (3, 12) and typing.is_typeddict(cls)
        if old_typed_dict or attrs.has(cls) or issubclass(cls, msgspec.Struct):
            yield Needs.MSGSPEC_CLASS


def needs_of(annotation: Any) -> set[Needs]:
    needs: set[Needs] = set()
    for part in parts_of(annotation, into_models=False):
        if _has_meta(part):
            needs.add(Needs.MSGSPEC_CONSTRAINT)
        if any(map(is_pydantic_mark, _marks(part))):
            needs.add(Needs.PYDANTIC_CONSTRAINT)
        if isinstance(part, type):
            needs.update(_class_needs(part))
        if _is_model(part) and any(map(_has_meta, parts_of(part))):
            raise TypeError(f"pydantic would ignore the msgspec.Meta in {part.__name__}; use pydantic.Field")
    return needs


def description_in(annotation: Any) -> str | None:
    """From `Annotated[T, "text"]` or `Annotated[T, Doc("text")]`, also where that is optional."""
    texts = [getattr(mark, "documentation", mark) for mark in _marks(annotation)]
    if found := [text for text in texts if isinstance(text, str)]:
        return found[-1]
    inner = [each for each in get_args(annotation) if each is not type(None)]
    wraps_one = get_origin(annotation) in (typing.Union, typing.Required, typing.NotRequired)
    return description_in(inner[0]) if wraps_one and len(inner) == 1 else None
