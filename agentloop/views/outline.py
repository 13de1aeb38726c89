"""A record as rows in the order of its tree, each with what has become of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    NoteEntry,
    Record,
)
from actors.domain.conversation.messages import NO_USAGE, Usage
from actors.domain.conversation.projection import project
from agentloop.views.descriptions import Description, Effect, as_list, describe, effect_of, reply_of, usage_of
from agentloop.views.parts import Part

# Deeper branches are not indented further, so that output stays linear in the record.
MAX_INDENT = 8

State = Effect | Literal["failed", "summarised", "other branch", ""]


class Row(NamedTuple):
    entry: Entry
    description: Description
    state: State
    # What the model sees in place of the entry's own content.
    replacement: Sequence[Part] | None
    # For a reply on the current branch: which request it ended, from 1.
    request: int | None
    depth: int
    starts_branch: bool

    @property
    def is_current(self) -> bool:
        return self.state != "other branch"


def _walk(record: Record, current: set[str]) -> Iterator[tuple[Entry, int, bool]]:
    children = defaultdict[str | None, list[Entry]](list)
    for entry in record:
        children[entry.parent_id].append(entry)

    def below(parent_id: str | None, depth: int) -> list[tuple[Entry, int, bool]]:
        """Last first: side branches are drawn, indented, before the line that goes on."""
        ordered = sorted(children.get(parent_id, ()), key=lambda child: child.id in current)[::-1]
        return [(child, min(depth + (at > 0), MAX_INDENT), at > 0) for at, child in enumerate(ordered)]

    stack = below(None, 0)
    while stack:
        entry, depth, _ = top = stack.pop()
        yield top
        stack += below(entry.id, depth)


def rows(record: Record) -> Iterator[Row]:
    entries = {entry.id: entry for entry in record}
    branch = list(record.ancestry())
    current = {entry.id for entry in branch}
    edits = {entry.target_id: entry for entry in reversed(branch) if isinstance(entry, ContextEdit)}
    shown = {row.entry_id for row in project(record.span())}
    # A summary's own entry cannot cover what lies among the kept ones, so edits omit those.
    in_summaries = {
        one
        for entry in branch
        if isinstance(entry, CompactionEntry)
        for one in as_list((entry.details or {}).get("summarised"))
    }

    def fate(entry: Entry) -> tuple[State, Sequence[Part] | None]:
        if entry.id not in current:
            return "other branch", None
        if entry.id in in_summaries and entry.id not in shown:
            return "summarised", None
        if (edit := edits.get(entry.id)) and (edit.content is None or entry.id in shown):
            return effect_of(edit, entry), None if edit.content is None else describe(edit, entries).parts
        if entry.id in shown or not isinstance(entry, MessageEntry | NoteEntry | CompactionEntry):
            return "", None
        return "failed" if (reply := reply_of(entry)) and reply.failed else "summarised", None

    requests = 0
    for entry, depth, starts_branch in _walk(record, current):
        is_request = entry.id in current and reply_of(entry) is not None
        requests += is_request
        yield Row(
            entry,
            describe(entry, entries),
            *fate(entry),
            requests if is_request else None,
            depth,
            starts_branch,
        )


def total_usage(record: Record) -> Usage:
    return sum((usage for usage in map(usage_of, record) if usage is not NO_USAGE), NO_USAGE)
