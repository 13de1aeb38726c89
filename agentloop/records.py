"""Read a record, whether it is a running session's or a file's."""

import os

from actors.domain.conversation.context import Context
from actors.domain.conversation.entries import Entry, Record
from actors.domain.conversation.messages import Message


class RecordView:
    def __init__(self, record: Record) -> None:
        self._record = record

    @property
    def entries(self) -> list[Entry]:
        """Every entry of every branch, in the order of writing."""
        return list(self._record)

    @property
    def leaf_id(self) -> str | None:
        return self._record.leaf_id

    def context(self) -> list[Message]:
        """The messages that a model would see."""
        context = Context(self._record)
        context.close_calls()
        return list(context.snapshot())


def read_record(path: str | os.PathLike[str]) -> RecordView:
    """Needs no lock, and never changes the file."""
    from agentloop.storage.reader import load

    return RecordView(load(path).record)
