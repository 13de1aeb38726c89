"""What happened in a simulated run, in order."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from actors.domain.events import Event, MessageEnd

if TYPE_CHECKING:
    from agentloop.testing.report import Report


class Killed:
    """The scenario killed the session, which is the one thing that no event tells."""


Happening = Event | Killed


class Moment(NamedTuple):
    time: float
    what: Happening
    # The latest message at the time, if the run has made one.
    entry_id: str | None


def moments(report: "Report") -> Iterator[Moment]:
    timeline: list[tuple[float, Happening]] = [*report.timeline]
    for kill in reversed(report.kills):
        timeline.insert(kill.position, (kill.time, Killed()))
    entry_id = None
    for time, what in timeline:
        entry_id = what.entry_id if isinstance(what, MessageEnd) else entry_id
        yield Moment(time, what, entry_id)
