"""Which entries of a span are in the context, with their edits applied. The rules are Pi's."""

from collections.abc import Sequence

from msgspec import Struct

from actors.domain.conversation.entries import CompactionEntry, ContextEdit, Entry, MessageEntry, NoteEntry
from actors.domain.conversation.messages import (
    AssistantMessage,
    Content,
    Message,
    Text,
    UserMessage,
    text_of,
    with_content,
)
from actors.domain.conversation.summary import Summary, summary_message


class Shown(Struct, frozen=True, gc=False):
    entry_id: str
    # The entry's own content, with no preamble.
    content: Content
    message: Message | None
    summary: Summary | None = None
    # Whether a later edit or compaction has changed what this message was a reply to.
    outdated: bool = False
    edited: bool = False

    @property
    def text(self) -> str:
        return text_of(self.content)

    @property
    def is_summary(self) -> bool:
        return self.summary is not None


def _show(entry: Entry, replacement: Content | None, outdated: bool) -> Shown | None:
    if type(entry) is MessageEntry:
        message = entry.message
        if type(message) is AssistantMessage and message.failed:
            return None
        if replacement is not None:
            message = with_content(message, replacement)
        return Shown(entry.id, message.content, message, None, outdated, replacement is not None)
    if type(entry) is NoteEntry:
        content = replacement if replacement is not None and entry.kind == "custom" else entry.content
        note = None if entry.preamble is None else UserMessage((Text(entry.preamble), *content))
        return Shown(entry.id, content, note)
    return None


def project(span: Sequence[Entry]) -> list[Shown]:
    """`span` comes from `span_of`."""
    edits = {entry.target_id: entry.content for entry in span if type(entry) is ContextEdit}
    omitted = {target_id for target_id, content in edits.items() if content is None}
    shown: list[Shown] = []
    compaction, outdated = None, False
    for entry in reversed(span):
        if compaction is None and type(entry) is CompactionEntry:
            compaction, outdated = entry, True
        outdated |= type(entry) is ContextEdit and entry.content is not None
        if entry.id not in omitted and (row := _show(entry, edits.get(entry.id), outdated)):
            shown.append(row)
    if compaction and compaction.id not in omitted:
        text = compaction.summary
        shown.append(
            Shown(
                compaction.id, (Text(text),), summary_message(text), Summary.parse(text, compaction.details)
            )
        )
    return shown[::-1]
