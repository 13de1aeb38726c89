"""Find the function under partials, decorators and bound methods, and what they have bound on the way.

`inspect.signature` will not do: it shows a bound keyword as a default that a caller may replace, and it
steps over a partial that `functools.wraps` has named.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple, get_type_hints

from actors.protocol import ToolContext

# A proxy object may give a new `__wrapped__` for ever.
_MAX_LAYERS = 100


class Target(NamedTuple):
    function: Callable[..., Any]
    name: str
    docstring: str
    # The programmer's choices, which are not the model's to see or change.
    bound_positions: int
    bound_keywords: frozenset[str]


def _inner(layer: Any) -> Any:
    if isinstance(layer, partial):
        return layer.func
    if inspect.ismethod(layer):
        return layer.__func__
    if hasattr(layer, "__wrapped__"):
        return layer.__wrapped__
    if inspect.isroutine(layer) or inspect.isclass(layer):
        return None
    return layer.__call__ if inspect.ismethod(layer.__call__) else None


def _docstring(layer: Any) -> str | None:
    if layer.__doc__ == partial.__doc__:  # `wraps` copies this one from a partial
        return None
    if inspect.isroutine(layer) or isinstance(layer, partial) or not inspect.ismethod(layer.__call__):
        return inspect.getdoc(layer)
    return inspect.getdoc(layer.__call__) if layer.__call__.__doc__ else inspect.getdoc(layer)


def unwrap(function: Callable[..., Any]) -> Target:
    if not callable(function):
        raise TypeError("it is not callable")
    if type(function) is FunctionType and not function.__dict__:  # as most are
        return Target(function, function.__name__, inspect.getdoc(function) or "", 0, frozenset())
    layers = [function]
    while (inner := _inner(layers[-1])) is not None:
        if len(layers) > _MAX_LAYERS:
            raise TypeError("its wrappers never end")
        layers.append(inner)
    # A decorator that states its own signature has the last word on the parameters, but frees no binding.
    stated = [not inspect.ismethod(each) and hasattr(each, "__signature__") for each in layers]
    depth = stated.index(True) if any(stated) else len(layers) - 1
    positions = sum(
        len(each.args) if isinstance(each, partial) else inspect.ismethod(each) for each in layers[:depth]
    )
    keywords = frozenset(key for each in layers if isinstance(each, partial) for key in each.keywords)
    names = [getattr(each, "__name__", "__call__") for each in layers]
    # A decorator over a partial had no name to copy, and is left with its own.
    named = [name for name, each in zip(names, layers, strict=True) if not _is_unnamed_wrapper(each)]
    name = next((name for name in named if name != "__call__"), "")
    docstring = next(filter(None, map(_docstring, layers)), "")
    return Target(layers[depth], name, docstring, positions, keywords)


def _is_unnamed_wrapper(layer: Any) -> bool:
    if not inspect.isfunction(layer) or not hasattr(layer, "__wrapped__"):
        return False
    return not hasattr(layer.__wrapped__, "__name__") or _is_unnamed_wrapper(layer.__wrapped__)


def is_async(function: Any) -> bool:
    """Whether a call returns at once, with work for the event loop. A sync decorator may block."""
    while isinstance(function, partial):
        function = function.func
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return True
    return inspect.isfunction(method := type(function).__call__) and is_async(method)


def annotation_of(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """One at a time, so that a hidden parameter or the result may have a type that only a checker imports."""
    if parameter.annotation is parameter.empty:
        return Any
    if type(parameter.annotation) is type:
        return parameter.annotation
    source = inspect.unwrap(function.__init__ if inspect.isclass(function) else function)
    names = {"ToolContext": ToolContext, "agentloop": SimpleNamespace(ToolContext=ToolContext)}
    names |= getattr(source, "__globals__", {})
    if inspect.isfunction(source):
        for name, cell in zip(source.__code__.co_freevars, source.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                names[name] = cell.cell_contents
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    return get_type_hints(holder, names, {}, include_extras=True)["it"]
