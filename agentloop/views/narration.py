"""Say in a line what an event means. `run` prints these as a timeline, and `chat` as they happen."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from actors.domain import events
from actors.domain.compaction import masking
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.results import PromptResult
from agentloop.views.descriptions import describe_message
from agentloop.views.parts import Part, arguments_of
from agentloop.views.runs import Happening, Killed, moments
from agentloop.views.terminal import inert, lines_of, one_line
from agentloop.views.wording import COMPACTION_REASONS, VERDICTS, model_name, price
from agentloop.views.wording import usage_line as usage_line

if TYPE_CHECKING:
    from agentloop.testing.report import Report

WIDTH = 80
# Above any error that the loop records. Another program's record may hold a whole web page as one.
ERROR_LIMIT = 5000


def gist(parts: Iterable[Part], width: int) -> str:
    """What was said or called, in one line."""
    said = ""
    for kind, label, text in parts:
        if kind != "thinking" and len(said) <= width * 4:
            start = text[: width * 4 + 1]
            said += f" / {label} ({start})" if label and start else f" / {label or start}"
    return one_line(said.removeprefix(" / "), width)


def in_full(parts: Iterable[Part], limit: int | None = None) -> Iterator[str]:
    """Indented, so that no text can pass for the start of another message."""
    for _, label, text in parts:
        if label:
            yield f"  {label}{':' if text else ''}"
        yield from (f"    {line}" for line in lines_of(text, limit))


def in_short(heading: str, parts: Iterable[Part], width: int) -> Iterator[str]:
    """One line, and then any error, which is what a reader is looking for."""
    parts = list(parts)
    said = gist((part for part in parts if part.kind != "error"), width)
    yield f"{heading}: {said}" if said else heading
    for part in parts:
        if part.kind == "error":
            first, *rest = lines_of(part.text, ERROR_LIMIT) or [""]
            yield f"  {part.label}: {first}"
            yield from (f"    {line}" for line in rest)


def explanation(result: PromptResult) -> Iterator[str]:
    yield from lines_of(result.error or "")
    for call in result.pending:
        yield f"waiting for approval: {one_line(call.name)} {one_line(arguments_of(call), 200)}".rstrip()
    yield from lines_of(result.advice or "")


def recovery_line(event: events.Event) -> str | None:
    match event:
        case events.AttemptFailed(verdict=verdict):
            limit = f" (limit {verdict.limit:,})" if verdict.limit else ""
            return f"{VERDICTS[verdict.kind].lower()}: {verdict.reason}{limit}"
        case events.ContextEdited() if event.reason != masking.REASON:  # masks come by the dozen
            return f"{'omitted' if event.omitted else 'clipped'} entry {one_line(event.target_id)}: {event.reason}"
        case events.RetryStart():
            what = "the summary" if event.type == "summary_retry_start" else "the request"
            return f"waiting {event.delay:.1f} s to repeat {what} (retry {event.attempt}): {one_line(event.error)}"
        case events.RequestReshaped():
            return f"sending the request in a plainer form: {one_line(event.change, 200)}"
        case events.ModelFallback():
            return f"falling back to {one_line(model_name(event.provider, event.model))}: {one_line(event.error)}"
        case events.CompactionStart():
            return f"compacting {event.tokens:,} tokens {COMPACTION_REASONS[event.reason]}"
        case events.CompactionEnd(result=result) if result.outcome == "compacted":
            return f"compacted: {result.tokens_before:,} -> {result.tokens_after:,} tokens"
        case events.CompactionEnd(result=result):
            why = f": {one_line(result.error, ERROR_LIMIT)}" if result.error else ""
            return f"compaction {result.outcome}{why}"
    return None


def _lines(event: Happening, full: bool, writer: str) -> Iterator[str]:
    match event:
        case events.MessageEnd(message=message):
            tone, label, detail, parts = describe_message(message)
            if isinstance(message, AssistantMessage):  # later lines speak of it by its id
                detail = f"{one_line(event.entry_id)} {writer}"
            heading = f"{label} {detail}".rstrip()
            lines = [heading, *in_full(parts)] if full else in_short(heading, parts, WIDTH)
            yield from (line if tone == "user" else f"  {line}" for line in lines)
        case Killed():
            yield "  killed"
        case events.AgentSettled():
            yield f"  {event.result.outcome}"
            yield from (f"    {line}" for line in explanation(event.result))
        case events.RetryStart(type="summary_retry_start") if full:  # no entry holds this error
            yield f"  {recovery_line(event)}"
            yield from (f"  {line}" for line in in_full([Part("error", "Error", event.error)]))
        case _ if line := recovery_line(event):
            yield f"  {line}"


def timeline(report: "Report", full: bool = False) -> Iterator[str]:
    width, last_writer = max(len(f"{report.elapsed:.1f}"), 7), ""
    for time, event, _ in moments(report):
        writer = ""  # named only when it changes
        if isinstance(event, events.MessageEnd) and isinstance(event.message, AssistantMessage):
            writer = describe_message(event.message).detail
            writer, last_writer = writer if writer != last_writer else "", writer
        for number, line in enumerate(_lines(event, full, writer)):
            yield f"{'':{width}}   {line}" if number else f"{time:{width}.1f}s  {line}"
    yield usage_line(report.usage) + ("" if report.cost is None else f", at a cost of {price(report.cost)}")
    for check in report.checks:
        yield inert(f"FAILED {check.name}: {check.problem}" if check.problem else f"ok {check.name}")
