"""Make tools of plain typed functions. msgspec derives the schema and checks the arguments."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, get_type_hints
from weakref import WeakKeyDictionary

import anyio.to_thread
import msgspec

from actors.domain.conversation.messages import Content, Image, Text
from actors.domain.errors import ToolError, name_of
from actors.domain.requests import ToolSpec
from actors.protocol import Tool

# What OpenAI and Anthropic both accept.
TOOL_NAME = r"\A[A-Za-z0-9_-]{1,64}\Z"


class InvalidArguments(ToolError):
    pass


class _Signature(NamedTuple):
    arguments: type[msgspec.Struct]
    schema: dict[str, Any]
    takes_extras: bool
    description: str


# Deriving a schema costs more than opening a session does.
_signatures: WeakKeyDictionary[object, _Signature] = WeakKeyDictionary()


def _unwrapped(function: Callable[..., Any]) -> Any:
    while isinstance(function, partial):
        function = function.func
    return function


def _read_signature(function: Callable[..., Any]) -> _Signature:
    source = _unwrapped(function)
    hints = get_type_hints(source if inspect.isroutine(source) else source.__call__, include_extras=True)
    # What a partial has bound is the programmer's choice, and not the model's to see or change.
    bound = function.keywords if isinstance(function, partial) else {}
    fields, takes_extras = [], False
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise TypeError(f"the parameter {name} cannot be passed by name")
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_extras = not bound
        elif parameter.kind is not parameter.VAR_POSITIONAL and name not in bound:
            default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
            if type(default).__hash__ is None:  # msgspec refuses a mutable default
                default = msgspec.field(default_factory=partial(lambda value: value, default))
            fields.append((name, hints.get(name, Any), default))
    arguments = msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=not takes_extras)
    _, definitions = msgspec.json.schema_components([arguments])
    schema = definitions.pop("_Arguments")
    del schema["title"]
    schema |= {"$defs": definitions} if definitions else {}
    return _Signature(arguments, schema, takes_extras, inspect.getdoc(source) or "")


def _signature(function: Callable[..., Any]) -> _Signature:
    key = function.__func__ if inspect.ismethod(function) else function
    if not inspect.isfunction(key):
        return _read_signature(function)
    if key not in _signatures:
        _signatures[key] = _read_signature(function)
    return _signatures[key]


def _content(value: object) -> Content:
    if isinstance(value, str):
        return (Text(value),)
    if value is None:
        return ()
    if isinstance(value, Text | Image):
        return (value,)
    if isinstance(value, list | tuple) and any(isinstance(part, Text | Image) for part in value):
        return tuple(block for part in value for block in _content(part))
    try:
        return (Text(msgspec.json.encode(value, enc_hook=str).decode()),)
    except (TypeError, ValueError):  # the tool has done its work, so the model must not hear that it failed
        return (Text(str(value)),)


def tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    concurrent: bool = False,
    needs_approval: bool = False,
    timeout: float | None = None,
) -> Tool:
    """Needed only to override the name or the description: `open_session` takes plain functions too."""
    name = name or getattr(_unwrapped(function), "__name__", "")
    try:
        if not re.match(TOOL_NAME, name or ""):
            raise TypeError(
                "its name must be 1 to 64 letters, digits, _ or -; use agentloop.tool(f, name=...)"
            )
        signature = _signature(function)
    except (TypeError, NameError, ValueError) as error:
        raise TypeError(f"{name_of(function)} cannot be a tool: {error}") from error
    is_async = inspect.iscoroutinefunction(function)

    async def run(arguments: Mapping[str, Any]) -> Content:
        try:
            # Decoded afresh, so that a tool which changes its arguments cannot change the history.
            encoded = msgspec.json.encode(arguments)
            checked = msgspec.structs.asdict(msgspec.json.decode(encoded, type=signature.arguments))
        except msgspec.ValidationError as error:
            raise InvalidArguments(error) from None
        if signature.takes_extras:
            checked = msgspec.json.decode(encoded) | checked
        if is_async:
            return _content(await function(**checked))
        value = await anyio.to_thread.run_sync(partial(function, **checked), abandon_on_cancel=True)
        return _content(await value if inspect.isawaitable(value) else value)

    spec = ToolSpec(str(name), description or signature.description, signature.schema)
    return Tool(spec, run, concurrent, needs_approval, timeout)


def as_tools(given: Iterable[Tool | Callable[..., Any]]) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for each in given:
        made = each if isinstance(each, Tool) else tool(each)
        if tools.setdefault(made.spec.name, made) is not made:
            raise ValueError(
                f"two tools are named {made.spec.name!r}; rename one with agentloop.tool(f, name=...)"
            )
    return list(tools.values())
