"""Turn what a tool returns into what the model is sent. The tool has done its work, so odd values do not fail."""

import dataclasses
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from typing import Any

import anyio.lowlevel
import msgspec

from actors.domain.conversation.messages import Content, Image, Text

# An iterator may never end. Either limit is more than any context window holds.
MAX_ITEMS = 1_000_000
MAX_CHARACTERS = 50_000_000
CUT_SHORT = "[The tool had more to give, and was stopped here.]"
# An async generator that never waits must still let a timeout and other sessions in.
_ITEMS_BETWEEN_CHECKPOINTS = 64

_SCALARS = frozenset({str, int, float, bool, type(None)})


class _Gathered:
    def __init__(self) -> None:
        self.items: list[Any] = []
        self._characters = 0

    def takes(self, item: Any) -> bool:
        fits = len(self.items) < MAX_ITEMS and self._characters < MAX_CHARACTERS
        self.items.append(item if fits else CUT_SHORT)
        self._characters += len(item) if isinstance(item, str | bytes) else 0
        return fits


def is_deferred(value: object) -> bool:
    return inspect.isawaitable(value) or isinstance(value, AsyncIterator)


async def settled(value: Any) -> Any:
    """The value once all that needs the event loop has run."""
    while type(value) is not str and inspect.isawaitable(value):
        value = await value
    if type(value) is str or not isinstance(value, AsyncIterator):
        return value
    gathered = _Gathered()
    try:
        async for item in value:
            if not gathered.takes(item):
                break
            if len(gathered.items) % _ITEMS_BETWEEN_CHECKPOINTS == 0:
                await anyio.lowlevel.checkpoint()
    finally:
        if inspect.isasyncgen(value):
            await value.aclose()
    return gathered.items


def _plain(value: Any, check_cancelled: Callable[[], None]) -> Any:
    """Run iterators, and let pydantic's classes say what they show."""
    if type(value) in _SCALARS or isinstance(value, str | bytes | bytearray | memoryview):
        return value
    if serializer := getattr(type(value), "__pydantic_serializer__", None):
        return serializer.to_python(value, mode="json", by_alias=True, fallback=str, warnings=False)
    if dataclasses.is_dataclass(type(value)):
        members = {
            field.name: getattr(value, field.name, msgspec.UNSET) for field in dataclasses.fields(value)
        }
        value = {name: each for name, each in members.items() if each is not msgspec.UNSET}
    if isinstance(value, Mapping):
        return {key: _plain(each, check_cancelled) for key, each in value.items()}
    if isinstance(value, Iterator | range):
        gathered = _Gathered()
        for item in value:
            check_cancelled()
            if not gathered.takes(_plain(item, check_cancelled)):
                break
        return gathered.items
    if isinstance(value, Sequence | Set | ValuesView):
        return [_plain(each, check_cancelled) for each in value]
    if hasattr(type(value), "tolist"):  # NumPy's arrays print with their middle left out
        return value.tolist()
    return value


def _as_text(value: Any, check_cancelled: Callable[[], None]) -> str:
    failures: list[Exception] = []

    def unknown(part: Any) -> Any:
        try:
            plain = _plain(part, check_cancelled)
        except Exception as error:  # the tool's own, which is not to be taken for the encoder's
            failures.append(error)
            raise
        return str(part) if plain is part else plain

    if isinstance(value, str):
        return str.__str__(value)  # an enum's value, and not its name
    if isinstance(value, bytes | bytearray):
        with suppress(UnicodeDecodeError):
            return value.decode()
    try:
        # The standard library writes NaN and Infinity, where msgspec would write null.
        return json.dumps(
            msgspec.to_builtins(value, enc_hook=unknown), ensure_ascii=False, separators=(",", ":")
        )
    except Exception:
        if failures and not isinstance(failures[0], RecursionError):
            raise
    try:
        return str(value)
    except Exception:
        return f"[The tool ran, and returned a {type(value).__name__} that cannot be shown.]"


def content_of(value: Any, check_cancelled: Callable[[], None] = lambda: None) -> Content:
    if type(value) is str:
        return (Text(value),)
    with suppress(RecursionError):  # it holds itself, which its printed form shows
        value = _plain(value, check_cancelled)
    if not (isinstance(value, list) and any(isinstance(part, Text | Image) for part in value)):
        value = [value]
    return tuple(
        part if isinstance(part, Text | Image) else Text(_as_text(part, check_cancelled))
        for part in value
        if part is not None
    )
