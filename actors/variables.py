"""An actor's task outlives many prompts. Its work for one of them sees that prompt's context variables."""

from collections.abc import Awaitable, Callable, Generator
from contextvars import Context
from types import CoroutineType, coroutine
from typing import Any, TypeVar

T = TypeVar("T")


@coroutine
def within(variables: Context, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await it under `variables`. A task of its own would do the same, for two more passes of the loop."""
    work: Any = awaitable if type(awaitable) is CoroutineType else awaitable.__await__()
    step: Callable[[Any], Any] = work.send
    value: object = None
    while True:
        try:
            awaited = variables.run(step, value)
        except StopIteration as returned:
            result: T = returned.value
            return result
        try:
            step, value = work.send, (yield awaited)
        except BaseException as thrown:
            step, value = work.throw, thrown
