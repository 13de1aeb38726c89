"""A record as lines for a terminal."""

from collections.abc import Iterable, Iterator

from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    Record,
    WindowEntry,
)
from actors.domain.conversation.projection import project
from agentloop.views.descriptions import reply_of, usage_of
from agentloop.views.narration import WIDTH, gist, in_full, in_short
from agentloop.views.outcomes import ending_of_record
from agentloop.views.outline import Row, rows, total_usage
from agentloop.views.parts import Part, content_parts
from agentloop.views.terminal import one_line
from agentloop.views.wording import count, usage_line

# Of a row's text in JSON.
_JSON_WIDTH = 300


def _seen_parts(row: Row) -> Iterable[Part]:
    return row.description.parts if row.replacement is None else row.replacement


def _heading(row: Row, with_detail: bool = True) -> str:
    _, label, detail, _ = row.description
    state = f"[{row.state}]" if row.state not in ("", "other branch", "failed") else ""
    return " ".join(filter(None, (one_line(row.entry.id), label, detail * with_detail, state)))


def whole_entry(row: Row) -> Iterator[str]:
    yield _heading(row)
    yield from in_full(_seen_parts(row))
    if row.replacement is not None:
        yield "  The original, which the model no longer sees:"
        yield from in_full(row.description.parts)
    if (usage := usage_of(row.entry)).prompt_tokens or usage.output:
        yield f"  {usage_line(usage)}"


def tree(record: Record, full: bool = False) -> Iterator[str]:
    writer = None
    for row in rows(record):
        is_reply = reply_of(row.entry) is not None
        # A reply's writer is named only when it changes.
        heading = _heading(row, not is_reply or row.description.detail != writer)
        writer = row.description.detail if is_reply else writer
        first, *rest = whole_entry(row) if full else in_short(heading, _seen_parts(row), WIDTH)
        yield "| " * (row.depth - row.starts_branch) + "+-" * row.starts_branch + first
        yield from ("| " * row.depth + line for line in rest)
    if (ending := ending_of_record(record)) and ending.outcome != "answered":
        yield f"{ending.headline}."
        yield from in_full(part for part in ending.parts if part.kind != "error")  # the error is just above
    yield f"{count(len(record), 'entry', 'entries')}. {usage_line(total_usage(record))}."


def context(record: Record) -> Iterator[str]:
    for shown in project(record.span()):
        if message := shown.message:
            yield f"{one_line(shown.entry_id)} {'summary' if shown.is_summary else message.role}"
            yield from in_full(
                [Part("text", "", shown.text)] if shown.is_summary else content_parts(message.content)
            )


def _kind(entry: Entry) -> str:
    match entry:
        case MessageEntry():
            return f"assistant:{reply.stop_reason}" if (reply := reply_of(entry)) else entry.message.role
        case ContextEdit():
            return "context_edit"
        case CompactionEntry():
            return "compaction"
        case WindowEntry():
            return "window"
    return entry.kind


def row_json(row: Row, full: bool = False) -> dict[str, object]:
    _, _, detail, parts = row.description
    said = (
        "\n".join(filter(None, (piece for part in parts for piece in part[1:])))
        if full
        else gist(parts, _JSON_WIDTH)
    )
    text = said if reply_of(row.entry) else ": ".join(filter(None, (detail, said)))
    place = {"state": row.state, "depth": row.depth, "starts_branch": row.starts_branch}
    return {"id": row.entry.id, "kind": _kind(row.entry), "text": text, **place}
