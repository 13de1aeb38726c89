"""What a provider is asked."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, TypeVar, overload

from attrs import field, frozen
from attrs.validators import gt, instance_of
from msgspec import Struct

from actors.domain.conversation.messages import Message
from actors.domain.shape import ORIGINAL, Shape

Purpose = Literal["reply", "summary"]

DEFAULT_WINDOW = 128_000
DEFAULT_MAX_TOKENS = 4096


def _or_default(max_tokens: int | None) -> int:
    return DEFAULT_MAX_TOKENS if max_tokens is None else int(max_tokens)


@frozen
class Model:
    name: str = field(validator=instance_of(str))
    context_window: int = field(default=DEFAULT_WINDOW, converter=int, validator=gt(0))
    max_tokens: int = field(default=DEFAULT_MAX_TOKENS, converter=_or_default, validator=gt(0))


@frozen
class ToolSpec:
    name: str
    description: str
    parameters: Mapping[str, Any]  # a JSON Schema


T = TypeVar("T")


class Prefix(Sequence[T]):
    """A snapshot of a list that only grows. Taking one costs the same however long the conversation is."""

    __slots__ = ("_length", "_list")

    def __init__(self, items: list[T]) -> None:
        self._list = items
        self._length = len(items)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return islice(self._list, self._length)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self._list[position] for position in range(self._length)[index]]
        return self._list[range(self._length)[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def continues(self, earlier: "Prefix[T]") -> bool:
        """Whether this is `earlier` with more at the end, so that work done on `earlier` still holds."""
        return self._list is earlier._list and self._length >= earlier._length


class Messages(Prefix[Message]):
    __slots__ = ()


@frozen
class Request:
    """For a `summary`, a provider leaves out whatever would force the reply's shape, such as a named tool."""

    purpose: Purpose
    model: str
    system: str
    messages: Messages
    tools: tuple[ToolSpec, ...]
    max_tokens: int
    # The JSON Schema of a typed answer.
    output_schema: Mapping[str, Any] | None = None
    # The plainer form that this server needs. Its changes to the messages have been made already.
    shape: Shape = ORIGINAL
    # This many messages at the start will outlast the next change to the past, so a cache should keep them apart.
    settled: int = 0


class RequestId(Struct, frozen=True, gc=False):
    purpose: Purpose
    run: int
    number: int

    def __str__(self) -> str:
        return f"{self.purpose}-{self.number}"
