"""What the model sees now: the context as it would be sent, each message beside its row of the record."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from actors.domain.conversation.context import Context, Reader
from actors.domain.conversation.entries import SHAPE, OtherEntry, Record
from actors.domain.recovery.reshaping import with_notes
from actors.domain.shape import ORIGINAL, Shape
from agentloop.views.descriptions import Description, as_list, describe_message, reply_of
from agentloop.views.narration import gist
from agentloop.views.outline import Row
from agentloop.views.parts import Part

# More than fits on a line beside the record.
_GIST_WIDTH = 120


class Seen(NamedTuple):
    description: Description
    # None for the result of a call whose outcome the record does not hold.
    row: Row | None
    # How it differs from what the record holds.
    difference: str = ""
    # Stands in for a message that the record shows word for word, so that the page holds it once.
    gist: str | None = None


class Sight(NamedTuple):
    messages: list[Seen]
    # The changes of form that are made as these are sent.
    reshapes: list[str]


def _shapes(rows: Sequence[Row], reader: Reader | None) -> Iterator[Mapping[str, Any]]:
    for row in rows:
        if isinstance(entry := row.entry, OtherEntry) and entry.kind == SHAPE and row.is_current:
            data = entry.data or {}
            if (data.get("provider"), data.get("model")) == reader and isinstance(data.get("shape"), dict):
                yield data


def sight(record: Record, rows: Sequence[Row]) -> Sight:
    """The model is the one that was asked last."""
    last = next((reply_of(row.entry) for row in reversed(rows) if row.request), None)
    reader = (last.provider, last.model) if last else None
    shapes = list(_shapes(rows, reader))
    shape = Shape.from_json(shapes[-1]["shape"]) if shapes else ORIGINAL
    reshapes = dict.fromkeys(change for data in shapes for change in as_list(data.get("changes")))
    return Sight(list(_messages(record, rows, reader, shape)), list(reshapes))


def _messages(record: Record, rows: Sequence[Row], reader: Reader | None, shape: Shape) -> Iterator[Seen]:
    by_id = {row.entry.id: row for row in rows}
    items = Context(record.span(), reader).items()
    sent = with_notes([item.message for item in items], shape)
    for item, message in zip(items, sent, strict=True):
        row = by_id.get(item.entry_id or "")
        if row is None:
            yield Seen(describe_message(message), None, "not in the record")
        elif message.content != item.message.content:
            yield Seen(describe_message(message), row, "refused, so held back")
        elif item.summary:
            yield Seen(
                Description("repair", "Summary", "of what came before", [Part("text", "", message.text)]), row
            )
        elif row.replacement is not None:
            yield Seen(describe_message(message), row, row.state)
        else:
            yield Seen(row.description, row, gist=gist(row.description.parts, _GIST_WIDTH))
