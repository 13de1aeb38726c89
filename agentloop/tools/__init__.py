"""Make tools of plain typed functions.

functions.py    runs a function as a tool
callables.py    what a function takes, under its partials and decorators
parameters.py   the schema that the model sees, and the check of its arguments
results.py      what the model is sent of a returned value
outputs.py      typed answers
mcp/            the tools of an MCP server
"""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, TypedDict, Unpack, overload

from attrs import evolve

from actors.domain.errors import name_of
from actors.protocol import Tool

# What OpenAI and Anthropic both accept.
MAX_NAME_LENGTH = 64
TOOL_NAME = rf"\A[A-Za-z0-9_-]{{1,{MAX_NAME_LENGTH}}}\Z"

Function = Callable[..., Any]


class Options(TypedDict, total=False):
    name: str | None
    description: str | None
    concurrent: bool
    needs_approval: bool
    timeout: float | None


@cache
def _maker() -> Callable[[Function], Tool]:
    """A program with no tools does not pay for the import."""
    from agentloop.tools.functions import tool_of

    return tool_of


def _check(made: Tool) -> None:
    if not re.match(TOOL_NAME, made.spec.name):
        raise TypeError("its name must be 1 to 64 letters, digits, _ or -; use agentloop.tool(f, name=...)")
    # A function here would be true for every call, whatever it was meant to decide.
    if not isinstance(made.concurrent, bool) or not isinstance(made.needs_approval, bool):
        raise TypeError("concurrent and needs_approval are True or False")
    if made.timeout is not None and not (isinstance(made.timeout, int | float) and made.timeout > 0):
        raise TypeError(f"its timeout must be a number of seconds above 0, not {made.timeout!r}")


@overload
def tool(function: Tool | Function, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Function], Tool]: ...
def tool(function: Tool | Function | None = None, **options: Unpack[Options]) -> Any:
    """Make a tool of a function, or a changed copy of a tool. Without either, it is a decorator.

    Needed only to set an option: `open_session` takes plain functions too.

    `name`, `description`: what the model is told, in place of the function's name and docstring.
    `concurrent`: the call may overlap with other such calls of the same reply.
    `needs_approval`: the prompt pauses before the call.
    `timeout`: seconds after which the call is cancelled.
    """
    if unknown := options and options.keys() - Options.__annotations__.keys():
        raise TypeError(f"tool() has no option {min(unknown)!r}; it has {', '.join(Options.__annotations__)}")
    if function is None:
        return partial(tool, **options)
    try:
        made = function if isinstance(function, Tool) else _maker()(function)
        if options:
            name = options.pop("name", None) or made.spec.name
            description = options.pop("description", None) or made.spec.description
            made = evolve(made, spec=evolve(made.spec, name=name, description=description), **options)  # type: ignore[misc]
        _check(made)
    except (TypeError, NameError, ValueError) as error:
        label = function.spec.name if isinstance(function, Tool) else name_of(function)
        raise TypeError(f"{label} cannot be a tool: {error}") from error
    return made


def as_tools(given: Iterable[Tool | Function]) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for each in given:
        made = each if isinstance(each, Tool) else tool(each)
        if tools.setdefault(made.spec.name, made) is not made:
            raise ValueError(
                f"two tools are named {made.spec.name!r}; rename one with agentloop.tool(f, name=...)"
            )
    return list(tools.values())
