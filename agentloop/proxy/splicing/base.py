from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from agentloop.wire.fields import Json

# What a client has been sent: the events that give its reply a structure, and between them its text.
Outline = Sequence[Json | str]


class Splice(ABC):
    """Rewrites one continuation. What was sent before it ends in text, or in thinking that is complete."""

    # What clients wait for after the finish reason, for a reply that was cut only just before it.
    last_event = b""
    # The id that the client knows its reply by, and the one that the upstream stores it under.
    ids: tuple[str, str] | None = None

    @abstractmethod
    def __init__(self, outline: Outline, last: Json) -> None:
        """`last` is the last event that was sent. Events of an unexpected shape may raise, here and below."""

    @staticmethod
    @abstractmethod
    def thinking_ends(last: Json, held: Sequence[Json]) -> int | None:
        """How many `held` events complete the thinking that `last` is part of. None if they do not."""

    @abstractmethod
    def rewrite(self, event: Json, text: str) -> Iterable[Json]:
        """`text` is the part of the event's text that the client does not have yet."""


def expect(event: Json, *kinds: str) -> None:
    if event["type"] not in kinds:
        raise ValueError(f"a stream cannot be continued after {event['type']}")


def events_of(outline: Outline, kind: str) -> list[Json]:
    return [event for event in outline if isinstance(event, dict) and event.get("type") == kind]


def count_through(events: Sequence[Json], kind: str) -> int | None:
    return next((at + 1 for at, event in enumerate(events) if event.get("type") == kind), None)
