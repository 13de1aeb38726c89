"""Which entries of a record are in the context, with their edits applied. The rules are Pi's."""

from attrs import evolve, frozen

from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    NoteEntry,
    Record,
)
from actors.domain.conversation.messages import AssistantMessage, Content, Message, Text, UserMessage, text_of

SUMMARY_PREAMBLE = "Notes on the earlier part of this conversation, which is no longer shown:\n\n"


@frozen
class Shown:
    entry_id: str
    # The entry's own text, with no preamble.
    text: str
    message: Message | None
    is_summary: bool = False
    # Whether a later edit or compaction has changed what this message was a reply to.
    outdated: bool = False


def summary_message(summary: str) -> UserMessage:
    return UserMessage((Text(SUMMARY_PREAMBLE + summary),))


def _span(record: Record) -> tuple[CompactionEntry | None, list[Entry], list[Entry]]:
    """The newest compaction, the entries that it keeps, and the entries after it; each newest first."""
    ancestry = record.ancestry()
    after: list[Entry] = []
    for compaction in ancestry:
        if type(compaction) is CompactionEntry:
            break
        after.append(compaction)
    else:
        return None, [], after
    kept: list[Entry] = []
    if compaction.first_kept_id != compaction.id:
        for entry in ancestry:
            kept.append(entry)
            if entry.id == compaction.first_kept_id:
                return compaction, kept, after
    return compaction, [], after


def _show(entry: Entry, replacement: Content | None, outdated: bool) -> Shown | None:
    if type(entry) is MessageEntry:
        message = entry.message
        if type(message) is AssistantMessage and message.failed:
            return None
        if replacement is not None:
            message = evolve(message, content=replacement)
        return Shown(entry.id, message.text, message, outdated=outdated)
    if type(entry) is NoteEntry:
        content = replacement if replacement is not None and entry.kind == "custom" else entry.content
        note = None if entry.preamble is None else UserMessage((Text(entry.preamble), *content))
        return Shown(entry.id, text_of(content), note)
    return None


def project(record: Record) -> list[Shown]:
    compaction, kept, after = _span(record)
    entries = after + kept
    edits = {entry.target_id: entry for entry in reversed(entries) if type(entry) is ContextEdit}
    omitted = {target_id for target_id, edit in edits.items() if edit.content is None}
    shown: list[Shown] = []
    outdated = False
    for position, entry in enumerate(entries):
        outdated |= position == len(after) or (type(entry) is ContextEdit and entry.content is not None)
        edit = edits.get(entry.id)
        if entry.id not in omitted and (row := _show(entry, edit.content if edit else None, outdated)):
            shown.append(row)
    if compaction and compaction.id not in omitted:
        shown.append(Shown(compaction.id, compaction.summary, summary_message(compaction.summary), True))
    return shown[::-1]
