"""The size of each request against the window. Every position is a percentage, from the left or the top."""

from collections.abc import Iterable, Sequence
from itertools import count, groupby
from typing import NamedTuple

from actors.domain.conversation.entries import CompactionEntry, MessageEntry
from agentloop.views.descriptions import reply_of
from agentloop.views.incidents import Incident
from agentloop.views.outline import Row

# A window or a rejected request further above the accepted ones than this would flatten their curve.
HEADROOM = 1.5
# As many labels as fit on a phone.
MAX_TICKS = 5
# With more requests than this, a dot for each would merge into the line.
MAX_DOTS = 60
# Where the marks go that have no size.
ABOVE_PLOT = -8


class Size(NamedTuple):
    request: int
    tokens: int
    cached: int
    window: int | None
    failed: bool


class Tick(NamedTuple):
    at: float
    value: int


class Mark(NamedTuple):
    x: float
    y: float
    incident: Incident


class Chart(NamedTuple):
    # SVG points or paths.
    line: str
    cached: str
    window: str
    dots: list[tuple[float, float]]
    marks: list[Mark]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    # Each window, and whether it is on the scale.
    windows: dict[int, bool]
    largest: int
    top: int


def _sizes(rows: Iterable[Row]) -> Iterable[Size]:
    for row in rows:
        if row.request and isinstance(entry := row.entry, MessageEntry) and (reply := reply_of(entry)):
            tokens = reply.usage.prompt_tokens or entry.tokens or 0
            if tokens > 0:
                cached = min(max(reply.usage.cache_read, 0), tokens)
                yield Size(row.request, tokens, cached, entry.window, reply.failed)


def _step(span: int) -> int:
    """The smallest round number that divides `span` into few enough parts."""
    steps: Iterable[int] = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return next(step for step in steps if step * MAX_TICKS >= span)


def _highest(sizes: Sequence[Size]) -> int:
    accepted = max([size.tokens for size in sizes if not size.failed] or [size.tokens for size in sizes])
    others = {size.tokens for size in sizes} | {size.window or 0 for size in sizes}
    return max(value for value in others if value / HEADROOM <= accepted)


def chart(rows: Sequence[Row], incidents: Iterable[Incident]) -> Chart | None:
    sizes = list(_sizes(rows))
    if not sizes:
        return None
    last = max(row.request or 0 for row in rows)
    y_step, x_step = _step(highest := _highest(sizes)), _step(last)
    top = highest + highest // 12  # so that what is above the scale stands clear of what is on it

    def x(request: float) -> float:
        """Half a step is left at each end, where what came before the first or after the last is marked."""
        return round(100 * (request - 0.5) / last, 2)

    def y(tokens: int) -> float:
        return round(100 - 100 * min(max(tokens, 0), top) / top, 1)

    window = ""
    for tokens, group in groupby(sizes, lambda size: size.window):
        if tokens and tokens <= top:
            stretch = list(group)
            window += f"M{x(stretch[0].request - 0.5)} {y(tokens)}H{x(stretch[-1].request + 0.5)}"

    curve: dict[float, int] = {size.request: size.tokens for size in sizes}
    after = {row.entry.id: row.entry.tokens_after for row in rows if isinstance(row.entry, CompactionEntry)}
    marks: dict[tuple[str, int, int], Mark] = {}
    for incident in incidents:
        if (request := incident.request) is None or (incident.kind == "failure" and not incident.is_request):
            continue
        if incident.is_request:
            mark = Mark(x(request), y(curve.get(request, 0)), incident)
        elif incident.kind == "change":
            mark = Mark(x(request + 0.5), ABOVE_PLOT, incident)
        else:
            tokens = after.get(incident.entry_id or "") or curve.get(request + 1) or curve.get(request, 0)
            mark = Mark(x(request + 0.5), y(tokens), incident)
            curve[request + 0.5] = tokens
        # Marks on the same spot would only hide one another.
        marks.setdefault((incident.kind, round(mark.x * 2), round(mark.y / 4)), mark)

    numbers = range(1, last + 1) if x_step <= 2 else [1, *range(x_step, last + 1, x_step)]
    accepted = [size for size in sizes if not size.failed]
    cached = ""
    if any(size.cached for size in accepted):
        cached = " ".join(f"{x(size.request)},{y(size.cached)}" for size in accepted)
        cached += f" {x(accepted[-1].request)},100 {x(accepted[0].request)},100"
    return Chart(
        line=" ".join(f"{x(request)},{y(tokens)}" for request, tokens in sorted(curve.items())),
        cached=cached,
        window=window,
        dots=[(x(s.request), y(s.tokens)) for s in accepted] if last <= MAX_DOTS else [],
        marks=list(marks.values()),
        x_ticks=[Tick(x(number), number) for number in numbers],
        y_ticks=[Tick(y(tokens), tokens) for tokens in range(0, top + 1, y_step)],
        windows={size.window: size.window <= top for size in sizes if size.window},
        largest=max(size.tokens for size in sizes),
        top=top,
    )
