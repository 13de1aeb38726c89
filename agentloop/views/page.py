"""One self-contained HTML page: the messages between the actors, the context's size, and the record."""

from importlib.resources import files
from typing import Any, NamedTuple

import jinja2

from actors.domain.conversation.entries import CompactionEntry, MessageEntry, Record
from actors.domain.conversation.messages import AssistantMessage
from agentloop.views import outline
from agentloop.views.terminal import one_line

ACTORS = ("session", "provider", "middleware", "compactor")
_IDS = ("actor", "session", "run", "request", "to")


class Hop(NamedTuple):
    """A message from one actor to another or, with the same actor at both ends, a decision."""

    source: int
    target: int
    label: str
    request: str
    failed: bool


class HopLog:
    """A logger that keeps the trace for the sequence diagram."""

    def __init__(self) -> None:
        self.hops: list[Hop] = []

    def info(self, event: str, /, **fields: Any) -> None:
        details = [
            f"{value:,} {key}" if isinstance(value, int | float) else str(value)
            for key, value in fields.items()
            if key not in (*_IDS, "text", "max_tokens") and value
        ]
        source = ACTORS.index(fields["actor"])
        target = ACTORS.index(fields.get("to", fields["actor"]))
        failed = event == "verdict" or fields.get("stop_reason") == "error"
        label = one_line(f"{event}: {', '.join(details)}" if details else event, 70)
        self.hops.append(Hop(source, target, label, fields["request"], failed))


class Point(NamedTuple):
    tokens: int
    window: int | None
    # "reply", "failed" or "compaction".
    kind: str


def _points(record: Record) -> list[Point]:
    points: list[Point] = []
    for entry in reversed(list(record.ancestry())):
        if isinstance(entry, MessageEntry) and isinstance(reply := entry.message, AssistantMessage):
            if tokens := reply.usage.prompt_tokens or entry.tokens:
                points.append(Point(tokens, entry.window, "failed" if reply.failed else "reply"))
        elif isinstance(entry, CompactionEntry) and entry.tokens_after is not None:
            points.append(Point(entry.tokens_after, None, "compaction"))
    return points


def render(title: str, record: Record, hops: list[Hop] | None = None) -> str:
    points = _points(record)
    largest = max((point.tokens for point in points), default=1)
    # A window far above every request would flatten the curve, so it runs off the top instead.
    top = max([largest, *(point.window for point in points if point.window and point.window <= 4 * largest)])
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string(source).render(
        title=one_line(title, 200),
        actors=ACTORS,
        hops=hops,
        points=points,
        top=top,
        windows=list(dict.fromkeys(point.window for point in points if point.window)),
        rows=outline.rows(record, 300),
        totals=outline.totals(record),
    )
