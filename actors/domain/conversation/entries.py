"""The append-only tree of everything that happened.

An entry's parent is the entry before it on its branch. Edits and compactions apply only to the branch
that holds them, so branching from before one undoes it.
"""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar

from attrs import evolve, frozen

from actors.domain.conversation.messages import NO_USAGE, Content, Message, Usage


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


def span_of(ancestry: Iterable[Entry]) -> list[Entry]:
    """The entries that a context is built from, oldest first. `ancestry` is read no further than is needed.

    A message that an edit replaces is left empty, so that a span takes no more memory than its context.
    """
    edited: set[str] = set()
    span: list[Entry] = []
    compaction, after = None, 0
    for entry in ancestry:
        if type(entry) is ContextEdit:
            edited.add(entry.target_id)
        elif entry.id in edited and type(entry) is MessageEntry and entry.message.content:
            entry = evolve(entry, message=evolve(entry.message, content=()))
        span.append(entry)
        if compaction is None and type(entry) is CompactionEntry:
            compaction, after = entry, len(span)
        if compaction and compaction.first_kept_id in (entry.id, None):
            return span[::-1]
    # A first kept entry that is not on the branch keeps nothing.
    return (span[:after] if compaction else span)[::-1]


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
