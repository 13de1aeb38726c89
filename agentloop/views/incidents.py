"""The failures, repairs and changes of course in a record, in order.

A run's events add what leaves no entry: waits, failed compactions, and how each prompt ended.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import Literal

from attrs import evolve, frozen

from actors.domain import events
from actors.domain.conversation.entries import FALLBACK, CompactionEntry, ContextEdit, MessageEntry
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.recovery.verdicts import judge_error, provider_words
from agentloop.views.descriptions import listed, reply_of
from agentloop.views.outcomes import ending_of_prompt
from agentloop.views.outline import Row
from agentloop.views.parts import Part
from agentloop.views.runs import Happening, Killed, Moment
from agentloop.views.terminal import one_line
from agentloop.views.wording import COMPACTION_REASONS, VERDICTS, count, duration, model_name

Kind = Literal["failure", "compaction", "trim", "change"]


@frozen
class Incident:
    kind: Kind
    title: str
    detail: str = ""
    parts: Sequence[Part] = ()
    entry_id: str | None = None
    # The latest request at the time, from 1. None on another branch.
    request: int | None = None
    # Whether it is that request's own failure, and not something that came after it.
    is_request: bool = False
    retry: str = ""


def _retry(event: events.RetryStart) -> str:
    return f"Retry {event.attempt} after {duration(event.delay)}."


def _failed_request(row: Row, reply: AssistantMessage, after: Sequence[Happening]) -> Incident:
    verdict = judge_error(reply) if reply.stop_reason == "error" else None
    reshape = retry = ""
    for event in takewhile(lambda event: not isinstance(event, events.CompactionStart), after):
        match event:
            case events.AttemptFailed():  # the loop knew more than the error's words
                verdict = event.verdict
            case events.RetryStart():
                retry = _retry(event)
            case events.RequestReshaped():
                reshape = f" Sent again in a plainer form: {event.change}."
    detail = f"{VERDICTS[verdict.kind]}: {verdict.reason}.{reshape}" if verdict else ""
    title = {"error": "Request failed", "aborted": "Request aborted"}.get(
        reply.stop_reason, "Reply cut short"
    )
    parts = [Part("error", "", words)] if (words := provider_words(reply)) else []
    return Incident("failure", title, detail, parts, row.entry.id, is_request=True, retry=retry)


def _is_repair(row: Row) -> bool:
    entry = row.entry
    return isinstance(entry, CompactionEntry) or (
        isinstance(entry, ContextEdit) and entry.content is not None
    )


def _repairs(rows: Iterable[Row]) -> Iterator[Incident]:
    """A repair is written as its edits and then, unless those were enough, its compaction."""
    edits: list[Row] = []

    def edited() -> str:
        effects = Counter(row.description.label.lower() for row in edits)
        return ", ".join(f"{count(number, 'message')} {effect}" for effect, number in effects.items())

    for row in rows:
        if isinstance(row.entry, CompactionEntry):
            detail = "; ".join(filter(None, (row.description.detail, edited())))
            yield Incident("compaction", row.description.label, detail, entry_id=row.entry.id)
            edits = []
        else:
            edits.append(row)
    if edits and isinstance(first := edits[0].entry, ContextEdit):
        yield Incident("trim", edits[0].description.label, edited(), entry_id=first.target_id)


def _recorded(rows: Iterable[Row]) -> Iterator[Incident]:
    for is_repair, group in groupby(rows, _is_repair):
        if is_repair:
            yield from _repairs(group)
            continue
        for row in group:
            tone, label, detail, parts = row.description
            if tone == "change":
                yield Incident("change", label, detail, parts, row.entry.id)


def _take(rows: deque[Row], repairs: int) -> Iterator[Row]:
    """The first rows, up to and with that many of a repair."""
    while rows and repairs:
        repairs -= _is_repair(rows[0])
        yield rows.popleft()


def _compacted(rows: Iterable[Row], end: events.CompactionEnd, entry_id: str) -> Iterator[Incident]:
    """Only a compaction's entry holds its reason and its sizes, so the event gives those of a trim."""
    why, result, found = COMPACTION_REASONS[end.reason], end.result, list(_recorded(rows))
    sizes = f"from {count(result.tokens_before, 'token')} to {result.tokens_after:,}"
    for incident in found:
        if incident.kind == "trim":
            incident = evolve(incident, title=f"{incident.title} {why}", detail=f"{sizes}; {incident.detail}")
        yield incident
    if not found and end.reason == "overflow":
        yield Incident("change", "Output cap lowered", "with the context left as it is", entry_id=entry_id)


def _unrecorded(event: Happening, entry_id: str | None) -> Incident | None:
    match event:
        case events.RetryStart(type="summary_retry_start"):
            return Incident(
                "failure", "Summary request failed", _retry(event), [Part("error", "", event.error)], entry_id
            )
        case events.CompactionEnd(result=result) if result.outcome != "compacted":
            parts = [Part("error", "", result.error)] if result.error else []
            return Incident("failure", f"Compaction {result.outcome}", "", parts, entry_id)
        case events.AgentSettled(result=result) if result.outcome not in ("answered", "paused"):
            ending = ending_of_prompt(event, entry_id)
            return Incident("failure", ending.headline, "", ending.parts if result.error else (), entry_id)
        case Killed():
            return Incident("failure", ending_of_prompt(event, entry_id).headline, entry_id=entry_id)
    return None


def _around(first: Row, rest: Sequence[Row], after: Sequence[Happening]) -> Iterator[Incident]:
    """What happened from one message to the next: `rest` is what was recorded, and `after` what was told."""
    reply = reply_of(first.entry)
    if reply and (reply.failed or (reply.stop_reason == "length" and first.state == "omitted")):
        yield _failed_request(first, reply, after)
    rows, edits = deque([first, *rest]), 0
    for event in after:
        match event:
            case events.ContextEdited(omitted=False):
                edits += 1
            case events.CompactionEnd(result=result) if result.outcome == "compacted":
                yield from _compacted(
                    _take(rows, edits + (result.summary is not None)), event, first.entry.id
                )
                edits = 0
            case _ if told := _unrecorded(event, first.entry.id):
                while rows and not _is_repair(rows[0]):
                    yield from _recorded([rows.popleft()])
                yield told
    yield from _recorded(rows)


def _by_message(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group: list[Row] = []
    for row in rows:
        if group and (isinstance(row.entry, MessageEntry) or row.entry.parent_id != group[-1].entry.id):
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def incidents(rows: Iterable[Row], told: Iterable[Moment] = ()) -> Iterator[Incident]:
    after = defaultdict[str | None, list[Happening]](list)
    for _, what, entry_id in told:
        after[entry_id].append(what)
    for what in after[None]:  # before the record's first message
        if early := _unrecorded(what, None):
            yield evolve(early, request=0)
    request = 0
    # The model that the next request is expected to go to. None when an entry has named a new one.
    asked: tuple[str, str] | None = None
    for group in _by_message(rows):
        first, *rest = group
        if first.request and (reply := reply_of(first.entry)):
            if asked not in (None, (reply.provider, reply.model)):
                writer = f"to {one_line(model_name(reply.provider, reply.model))}"
                yield Incident("change", "Model changed", writer, entry_id=first.entry.id, request=request)
            request, asked = first.request, (reply.provider, reply.model)
        if any(row.is_current and listed(row.entry, FALLBACK, "model") for row in group):
            asked = None
        for incident in _around(first, rest, after.get(first.entry.id, ())):
            yield evolve(incident, request=request if first.is_current else None)


def repeats(found: Iterable[Incident]) -> Iterator[list[Incident]]:
    """Requests that fail alike, one after another, go together, so that they bury nothing else."""

    def likeness(incident: Incident) -> object:
        is_numbered = incident.is_request and incident.request
        return (incident.title, incident.detail, incident.parts) if is_numbered else object()

    return (list(group) for _, group in groupby(found, likeness))
