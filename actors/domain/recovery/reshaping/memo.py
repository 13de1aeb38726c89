"""Do work on a message once, though every request of a conversation holds that message again."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import ref

_Result = TypeVar("_Result")


def by_identity(work: Callable[..., _Result]) -> Callable[..., _Result]:
    """Keep the latest result for each first argument, while that argument lives.

    Messages cannot be hashed, so no cache of the standard library takes them.
    """
    kept: dict[int, tuple[object, tuple[Any, ...], _Result | None]] = {}

    def remembered(subject: Any, *settings: Any) -> _Result:
        key = id(subject)
        entry = kept.get(key)
        if entry is None or entry[1] != settings:
            result = work(subject, *settings)
            # Holding a result that is the subject itself would keep it alive for ever.
            entry = (
                ref(subject, lambda _: kept.pop(key, None)),
                settings,
                None if result is subject else result,
            )
            kept[key] = entry
        return subject if entry[2] is None else entry[2]

    return remembered
