"""A record as rows in the order of its tree, for `show` and for the page."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    NoteEntry,
    OtherEntry,
    Record,
    WindowEntry,
)
from actors.domain.conversation.messages import NO_USAGE, AssistantMessage, ToolResultMessage, Usage, text_of
from actors.domain.conversation.projection import project
from agentloop.views.narration import error_of, gist
from agentloop.views.terminal import one_line

# Deeper branches are not indented further, so that output stays linear in the record.
MAX_INDENT = 8


class Row(NamedTuple):
    id: str
    kind: str
    text: str
    # "omitted", "failed", "clipped", "summarised", "other branch" or "".
    state: str
    depth: int
    starts_branch: bool


def _describe(entry: Entry, width: int) -> tuple[str, str]:
    match entry:
        case MessageEntry(message=AssistantMessage() as reply):
            return f"assistant:{reply.stop_reason}", " ".join(
                filter(None, (gist(reply, width), error_of(reply)))
            )
        case MessageEntry(message=ToolResultMessage() as result):
            return (
                "toolResult",
                f"{one_line(result.tool_name)}{' failed' * result.is_error}: {gist(result, width)}",
            )
        case MessageEntry():
            return "user", gist(entry.message, width)
        case ContextEdit():
            return (
                "context_edit",
                f"{'omits' if entry.content is None else 'replaces'} {one_line(entry.target_id)}",
            )
        case CompactionEntry():
            after = "" if entry.tokens_after is None else f" -> {entry.tokens_after:,}"
            return "compaction", f"{entry.tokens_before:,}{after} tokens: {one_line(entry.summary, width)}"
        case WindowEntry():
            return "window", f"learned {entry.window:,} tokens, declared {entry.declared:,}"
        case NoteEntry():
            return one_line(entry.kind), one_line(text_of(entry.content) or entry.preamble or "", width)
        case OtherEntry():
            return one_line(entry.kind), ""


def rows(record: Record, width: int) -> Iterator[Row]:
    branch = list(record.ancestry())
    current = {entry.id for entry in branch}
    edits = {entry.target_id: entry for entry in reversed(branch) if isinstance(entry, ContextEdit)}
    shown = {row.entry_id for row in project(record)}

    def state(entry: Entry) -> str:
        if entry.id not in current:
            return "other branch"
        if entry.id in edits and edits[entry.id].content is None:
            return "omitted"
        if entry.id in shown:
            return "clipped" if entry.id in edits else ""
        if (
            isinstance(entry, MessageEntry)
            and isinstance(entry.message, AssistantMessage)
            and entry.message.failed
        ):
            return "failed"
        return "summarised" if isinstance(entry, MessageEntry | NoteEntry | CompactionEntry) else ""

    children = defaultdict[str | None, list[Entry]](list)
    for entry in record:
        children[entry.parent_id].append(entry)

    def below(parent_id: str | None, depth: int) -> list[tuple[Entry, int, bool]]:
        """Last first: side branches are drawn, indented, before the line that goes on."""
        ordered = sorted(children.get(parent_id, ()), key=lambda child: child.id in current)[::-1]
        return [(child, min(depth + (at > 0), MAX_INDENT), at > 0) for at, child in enumerate(ordered)]

    stack = below(None, 0)
    while stack:
        entry, depth, starts_branch = stack.pop()
        yield Row(one_line(entry.id), *_describe(entry, width), state(entry), depth, starts_branch)
        stack += below(entry.id, depth)


def _usage(entry: Entry) -> Usage:
    if isinstance(entry, MessageEntry) and isinstance(entry.message, AssistantMessage):
        return entry.message.usage
    return entry.usage if isinstance(entry, CompactionEntry | OtherEntry) else NO_USAGE


def totals(record: Record) -> str:
    usage = sum(filter(lambda used: used is not NO_USAGE, map(_usage, record)), NO_USAGE)
    return (
        f"{len(record):,} entries. Tokens: {usage.input:,} input, {usage.output:,} output, "
        f"{usage.cache_read:,} read from cache, {usage.cache_write:,} written to cache."
    )


def draw(record: Record) -> Iterator[str]:
    for row in rows(record, 80):
        indent = "| " * (row.depth - row.starts_branch) + "+-" * row.starts_branch
        state = f" [{row.state}]" if row.state and row.state != "other branch" else ""
        yield f"{indent}{row.id} {row.kind}{state}  {row.text}".rstrip()
    yield totals(record)
