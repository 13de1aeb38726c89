"""The append-only tree of everything that happened.

An entry's parent is the entry before it on its branch. Edits and compactions apply only to the branch
that holds them, so branching from before one undoes it.
"""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar

from attrs import frozen

from actors.domain.conversation.messages import (
    NO_USAGE,
    AssistantMessage,
    Content,
    Message,
    Usage,
    with_content,
)


@frozen
class MessageEntry:
    id: str
    parent_id: str | None
    message: Message
    # For a reply: the size of its request and the window, as the loop saw them.
    tokens: int | None = None
    window: int | None = None


@frozen
class ContextEdit:
    id: str
    parent_id: str | None
    target_id: str
    # None omits the target.
    content: Content | None


@frozen
class CompactionEntry:
    id: str
    parent_id: str | None
    summary: str
    # The entry's own id when nothing is kept.
    first_kept_id: str | None
    tokens_before: int = 0
    tokens_after: int | None = None
    usage: Usage = NO_USAGE
    # JSON that lets the next compaction tell the parts of this summary apart.
    details: Mapping[str, Any] | None = None


@frozen
class WindowEntry:
    """A window learned from a rejection. It holds while the provider, the model and its declaration do."""

    kind: ClassVar[str] = "agentloop.window"
    id: str
    parent_id: str | None
    provider: str
    model: str
    declared: int
    window: int
    stated: bool


@frozen
class NoteEntry:
    """Something that another program put in the context, such as a branch summary or a shell command."""

    id: str
    parent_id: str | None
    kind: str
    content: Content
    # A model reads this before the content, in a user message. None hides the note from models.
    preamble: str | None = ""


@frozen
class OtherEntry:
    """An entry that adds nothing to the context."""

    id: str
    parent_id: str | None
    kind: str
    usage: Usage = NO_USAGE
    # JSON, for the kinds below.
    data: Mapping[str, Any] | None = None


Entry = MessageEntry | ContextEdit | CompactionEntry | WindowEntry | NoteEntry | OtherEntry

# The kinds of our own `custom` entries.
WINDOW = WindowEntry.kind
BRANCH = "agentloop.branch"  # no data
SHAPE = "agentloop.shape"  # provider, model, changes (for people), shape
FALLBACK = "agentloop.fallback"  # provider, model (who takes over), error
CALLS = "agentloop.calls"  # reply (an entry id); started, waiting and pending (call ids)


def emptied(entry: MessageEntry) -> MessageEntry:
    if not entry.message.content:
        return entry
    return MessageEntry(
        entry.id, entry.parent_id, with_content(entry.message, ()), entry.tokens, entry.window
    )


def _is_reply(entry: Entry) -> bool:
    return type(entry) is MessageEntry and type(entry.message) is AssistantMessage


def _has_failed(entry: Entry) -> bool:
    return type(entry) is MessageEntry and type(entry.message) is AssistantMessage and entry.message.failed


def span_of(ancestry: Iterable[Entry]) -> list[Entry]:
    """The entries that a context is built from, oldest first. `ancestry` is read no further than is needed.

    A message that failed, or that an edit replaces, is left empty, so that a span is no larger than its context.
    """
    edited: set[str] = set()
    span: list[Entry] = []
    compaction, after = None, 0
    for entry in ancestry:
        if type(entry) is ContextEdit:
            edited.add(entry.target_id)
        elif type(entry) is MessageEntry and (entry.id in edited or _has_failed(entry)):
            entry = emptied(entry)
        span.append(entry)
        if compaction is None and type(entry) is CompactionEntry:
            compaction, after = entry, len(span)
        if compaction and compaction.first_kept_id in (entry.id, None):
            return span[::-1]
    # A first kept entry that is not on the branch keeps nothing.
    return (span[:after] if compaction else span)[::-1]


def pruned(span: list[Entry]) -> list[Entry]:
    """A span that gives the same context, without the entries that have no more part in it.

    Old tool traffic can be omitted for thousands of turns before a compaction starts a new span.
    """
    edits = {entry.target_id: entry.content for entry in span if type(entry) is ContextEdit}
    # What follows the last reply says how far its calls have come.
    last = next((at for at in range(len(span) - 1, -1, -1) if _is_reply(span[at])), 0)
    gone = {
        entry.id
        for entry in span[1:last]  # the first is where a compaction keeps from
        if type(entry) is OtherEntry
        or _has_failed(entry)
        or (type(entry) is MessageEntry and edits.get(entry.id, ()) is None)
    }
    present = {entry.id for entry in span} - gone
    gone.update(
        entry.id for entry in span[1:last] if type(entry) is ContextEdit and entry.target_id not in present
    )
    return [entry for entry in span if entry.id not in gone]


class Record:
    """A whole record, for reading. A session holds only its span, and reaches the rest through a store."""

    def __init__(
        self,
        entries: MutableMapping[str, Entry] | None = None,
        leaf_id: str | None = None,
    ) -> None:
        # A mapping in order of arrival, so that a reader may decode each entry only when it is needed.
        self._entries = {} if entries is None else entries
        self._last_number = len(self._entries)
        self.leaf_id = leaf_id

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def __contains__(self, entry_id: object) -> bool:
        return entry_id in self._entries

    def new_id(self) -> str:
        while True:
            self._last_number += 1
            if (entry_id := f"{self._last_number:08x}") not in self._entries:
                return entry_id

    def append(self, entry: Entry) -> None:
        self._entries[entry.id] = entry
        self.leaf_id = entry.id

    def ancestry(self, leaf_id: str | None = None) -> Iterator[Entry]:
        """A branch, by default the current one, from its leaf back to its root."""
        entry_id = leaf_id or self.leaf_id
        while entry_id is not None:
            entry = self._entries[entry_id]
            yield entry
            entry_id = entry.parent_id

    def span(self, leaf_id: str | None = None) -> list[Entry]:
        return span_of(self.ancestry(leaf_id))
