"""Say in one line what an event means. `run` prints these as a timeline, and `chat` as they happen."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from actors.domain import events
from actors.domain.conversation.messages import (
    AssistantMessage,
    Image,
    Message,
    Text,
    ToolCall,
    ToolResultMessage,
    Usage,
)
from actors.domain.results import PromptResult
from agentloop.views.terminal import inert, one_line

if TYPE_CHECKING:
    from agentloop.testing.report import Report


def gist(message: Message, width: int = 60) -> str:
    """A message in few words."""
    parts = [
        block.text[: width * 5]
        if isinstance(block, Text)
        else f"{block.name}()"
        if isinstance(block, ToolCall)
        else "[image]"
        for block in message.content
        if isinstance(block, Text | ToolCall | Image)
    ]
    return one_line(" ".join(parts), width)


def error_of(message: AssistantMessage, width: int = 160) -> str:
    error = one_line(message.error_message or "", width)
    return f"{one_line(message.original_error, width)} => {error}" if message.original_error else error


def explanation(result: PromptResult) -> Iterator[str]:
    if result.error is not None:
        yield one_line(result.error, 600)
    if result.advice:
        yield inert(result.advice)


def usage_line(usage: Usage) -> str:
    read = f"{usage.cache_read / (usage.prompt_tokens or 1):.0%} read from the cache"
    written = f", {usage.cache_write:,} written to it" if usage.cache_write else ""
    return f"{usage.prompt_tokens:,} tokens in ({read}{written}), {usage.output:,} out"


def recovery_line(event: events.Event) -> str | None:
    match event:
        case events.AttemptFailed(verdict=verdict):
            limit = f" (limit {verdict.limit:,})" if verdict.limit else ""
            return f"verdict: {verdict.kind}, because {verdict.reason}{limit}"
        case events.ContextEdited():
            return f"{'omitted' if event.omitted else 'clipped'} entry {one_line(event.target_id)}: {event.reason}"
        case events.RetryStart():
            what = "the summary" if event.type == "summary_retry_start" else "the request"
            return f"waiting {event.delay:.1f} s to repeat {what} (retry {event.attempt}): {one_line(event.error)}"
        case events.RequestReshaped():
            return f"sending the request in a plainer form: {one_line(event.change, 200)}"
        case events.ModelFallback():
            return (
                f"falling back to {one_line(event.provider)}/{one_line(event.model)}: {one_line(event.error)}"
            )
        case events.CompactionStart():
            return f"compacting {event.tokens:,} tokens ({event.reason})"
        case events.CompactionEnd(result=result) if result.outcome == "compacted":
            return f"compacted: {result.tokens_before:,} -> {result.tokens_after:,} tokens"
        case events.CompactionEnd(result=result):
            return f"compaction {result.outcome}" + (
                f": {one_line(result.error, 200)}" if result.error else ""
            )
    return None


def _lines(event: events.Event) -> Iterator[str]:
    match event:
        case events.MessageEnd(message=AssistantMessage() as reply):
            said = error_of(reply) if reply.stop_reason == "error" else gist(reply)
            yield f"  attempt {event.entry_id} {reply.stop_reason}: {said}"
        case events.MessageEnd(message=ToolResultMessage() as result):
            yield f"  {one_line(result.tool_name)} {'failed' if result.is_error else 'returned'}: {gist(result)}"
        case events.MessageEnd():
            yield f"user: {gist(event.message)}"
        case events.AgentSettled():
            yield f"  {event.result.outcome}"
            yield from (f"    {line}" for line in explanation(event.result))
        case _ if line := recovery_line(event):
            yield f"  {line}"


def timeline(report: "Report") -> Iterator[str]:
    for time, event in report.timeline:
        for line in _lines(event):
            yield f"{time:7.1f}s  {line}"
    for check in report.checks:
        yield inert(f"FAILED {check.name}: {check.problem}" if check.problem else f"ok {check.name}")
