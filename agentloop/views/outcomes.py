"""How a run or a record ends, why, and what to do about it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from actors.domain.conversation.entries import CALLS, CompactionEntry, ContextEdit, MessageEntry, Record
from actors.domain.conversation.messages import AssistantMessage, ToolCall
from actors.domain.events import AgentSettled
from actors.domain.recovery import advice
from actors.domain.recovery.verdicts import judge_error, provider_words
from agentloop.views.descriptions import listed, reply_of
from agentloop.views.parts import Part, content_parts
from agentloop.views.runs import Killed, Moment
from agentloop.views.wording import OUTCOMES, VERDICTS

_RESUME = "session.resume() goes on from here."
_NEVER_FITS = "It was omitted, as a prompt is that can never fit. Send less, or use a larger window."
_DECIDE = "Decide with session.resume(approve=[...], deny={...}). A new prompt denies the waiting calls."


class Ending(NamedTuple):
    outcome: str
    headline: str
    # The reason and the advice, or the answer.
    parts: Sequence[Part] = ()
    entry_id: str | None = None


def _explained(reason: str | None, advised: str | None, pending: Iterable[ToolCall] = ()) -> list[Part]:
    calls = content_parts(tuple(pending))
    advised = advised or (_DECIDE if calls else None)
    parts = [Part("error", "Reason", reason or ""), Part("text", "Advice", advised or "")]
    return [*calls, *(part for part in parts if part.text)]


def _answer(reply: AssistantMessage | None) -> list[Part]:
    return [Part("text", "Answer", reply.text)] if reply and reply.text and not reply.failed else []


def ending_of_prompt(end: AgentSettled | Killed, entry_id: str | None, name: str = "The prompt") -> Ending:
    if isinstance(end, Killed):
        return Ending("killed", "The process was killed", _explained(None, _RESUME), entry_id)
    result = end.result
    parts = _explained(result.error, result.advice, result.pending) or _answer(result.message)
    return Ending(result.outcome, f"{name} {OUTCOMES[result.outcome]}", parts, entry_id)


def endings_of_run(told: Iterable[Moment]) -> list[Ending]:
    """How the run ended and, if that would hide one, its latest failure."""
    ends = [(what, entry_id) for _, what, entry_id in told if isinstance(what, AgentSettled | Killed)]
    if len(ends) < 2:
        return [ending_of_prompt(*end) for end in ends]
    last = ending_of_prompt(*ends[-1], "The last prompt")
    earlier = (ending_of_prompt(*end, "An earlier prompt") for end in reversed(ends))
    failed = next((ending for ending in earlier if ending.outcome == "failed"), None)
    return [last, failed] if failed and last.outcome != "failed" else [last]


def _failure(reply: AssistantMessage) -> list[Part]:
    verdict = judge_error(reply)
    if verdict.kind == "stop":
        return _explained(provider_words(reply), advice.hopeless(reply, verdict).advice)
    return _explained(provider_words(reply), f"{VERDICTS[verdict.kind]}: {verdict.reason}. {_RESUME}")


def _was_left_out(record: Record) -> bool:
    """Whether the last prompt was omitted, with no summary in its place."""
    omitted = set[str]()
    for entry in record.ancestry():
        if isinstance(entry, CompactionEntry):
            break
        if isinstance(entry, ContextEdit) and entry.content is None:
            omitted.add(entry.target_id)
        elif isinstance(entry, MessageEntry) and not ((reply := reply_of(entry)) and reply.failed):
            return entry.message.role == "user" and entry.id in omitted
    return False


def ending_of_record(record: Record) -> Ending | None:
    """A record holds no outcomes, so this is read from the end of its current branch."""
    decided: set[str] | None = None
    for entry in record.ancestry():
        if isinstance(entry, MessageEntry):
            break
        if decided is None and listed(entry, CALLS, "reply"):
            decided = set(listed(entry, CALLS, "pending"))
    else:
        return None
    reply = reply_of(entry)
    if _was_left_out(record):
        outcome, parts = "failed", _explained(provider_words(reply) if reply else None, _NEVER_FITS)
    elif reply and decided:
        outcome, parts = "paused", _explained(None, None, (c for c in reply.tool_calls if c.id in decided))
    elif reply and reply.stop_reason == "error":
        outcome, parts = "failed", _failure(reply)
    elif reply and reply.stop_reason == "aborted":
        outcome, parts = "aborted", _explained(None, _RESUME)
    elif reply and reply.stop_reason != "pause" and not reply.tool_calls:
        outcome, parts = "truncated" if reply.stop_reason == "length" else "answered", _answer(reply)
    else:
        outcome, parts = "unfinished", _explained(None, f"Unless it is still running, {_RESUME}")
    return Ending(outcome, f"The last prompt {OUTCOMES[outcome]}", parts, entry.id)
