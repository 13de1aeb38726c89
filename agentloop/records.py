"""Read a record, whether it is a running session's, a file's or a database's."""

import os
from collections.abc import Sequence

from actors.domain.conversation.context import Context
from actors.domain.conversation.entries import Entry, Record, span_of
from actors.domain.conversation.messages import Message
from actors.store import Store


class RecordView:
    def __init__(
        self, source: Record | Store, leaf_id: str | None = None, span: Sequence[Entry] = ()
    ) -> None:
        """With a store come its leaf and that leaf's span, so that only `entries` has to read it."""
        self._source = source
        self._leaf_id = leaf_id
        self._span = span

    @property
    def _record(self) -> Record:
        return self._source if isinstance(self._source, Record) else self._source.read()

    @property
    def entries(self) -> list[Entry]:
        """Every entry of every branch, in the order of writing. A session's record is read for this."""
        return list(self._record)

    @property
    def leaf_id(self) -> str | None:
        return self._source.leaf_id if isinstance(self._source, Record) else self._leaf_id

    def context(self) -> list[Message]:
        """The messages that a model would see."""
        span = span_of(self._source.ancestry()) if isinstance(self._source, Record) else self._span
        context = Context(Record({entry.id: entry for entry in span}, self.leaf_id))
        context.close_calls()
        return list(context.snapshot())


def read_record(path: str | os.PathLike[str]) -> RecordView:
    """Needs no lock, and never changes the file."""
    from agentloop.storage.reader import load

    return RecordView(load(path).record)
