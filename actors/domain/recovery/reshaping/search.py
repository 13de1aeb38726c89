"""Choose the next shape to try.

The search is depth first. A step that changes the server's complaint is kept, and the new complaint is
worked on. A step that leaves the complaint as it was is taken back, and so is one that leads to a complaint
that nothing mends. So the shape that succeeds holds only steps that made a difference.

A refusal that passes by itself would seem to be mended by whatever was tried next, so no guess is made until
the server has said the same thing twice.
"""

from collections.abc import Iterable, Set
from functools import partial

from attrs import evolve

from actors.domain import shape as wire
from actors.domain.classify import Verdict
from actors.domain.conversation.messages import AssistantMessage, ToolResultMessage
from actors.domain.recovery.reshaping.case import Case
from actors.domain.recovery.reshaping.changes import Step
from actors.domain.recovery.reshaping.complaint import Complaint
from actors.domain.recovery.reshaping.cues import FIREWALL
from actors.domain.recovery.reshaping.guesses import guesses, way_out
from actors.domain.recovery.reshaping.parts import has_thinking
from actors.domain.recovery.reshaping.remedies import remedies
from actors.domain.recovery.reshaping.reshape import UNCHANGED, Refused, Reshape
from actors.domain.recovery.reshaping.sending import as_sent
from actors.domain.requests import Request
from actors.domain.shape import WIRE_CHANGES, Shape

# Room for a server with five separate demands, and as many wrong turns.
MAX_RESHAPES = 10
# How a server reports an exception in its chat template. Higher statuses are those of gateways and outages.
_TEMPLATE_STATUSES = (500, 501)
_FORBIDDEN = 403


def search(
    request: Request,
    refusal: AssistantMessage,
    verdict: Verdict,
    tried: tuple[Reshape, ...],
    prompt_at: int | None,
    wire_changes: Set[str],
) -> Reshape | None:
    complaint = Complaint(refusal)
    # A firewall in front of a server refuses content too, in the words of a denied key.
    is_content = verdict.fault == "content" or (complaint.status == _FORBIDDEN and complaint.says(FIREWALL))
    if len(tried) >= MAX_RESHAPES or not (is_content or _may_blame_the_form(refusal, verdict)):
        return None
    latest = Refused(request.shape, complaint, is_content, ())
    path = tried[-1].path if tried else ()
    if is_news := not any(latest.complaint.repeats(earlier.complaint) for earlier in path):
        path += (latest._replace(changes=tried[-1].changes if tried else ()),)
    may_be_a_fluke = is_news and all(reshape.change != UNCHANGED for reshape in tried)
    spent = {reshape.shape for reshape in tried} | {path[0].shape}
    while path:
        refused = path[-1]
        pointed = sum(earlier.complaint.gist == refused.complaint.gist for earlier in path[:-1])
        case = Case(evolve(request, shape=refused.shape), refused.complaint, prompt_at, pointed)
        first_new = partial(_first_new, case, path, spent, wire_changes or WIRE_CHANGES)
        if refused.is_content:  # no other form of the same words is tried on a content filter
            return first_new(way_out(case))
        if remedy := first_new(remedies(case)):
            return remedy
        if guess := first_new(guesses(case, wire_changes)):
            return Reshape(refused.shape, UNCHANGED, path) if may_be_a_fluke else guess
        path = path[:-1]
    return None


def _may_blame_the_form(refusal: AssistantMessage, verdict: Verdict) -> bool:
    """A failure that passes by itself would seem to be mended by whatever was tried last."""
    if verdict.kind == "transient":
        return refusal.error_status in _TEMPLATE_STATUSES and verdict.rule != "garbled"
    return verdict.fault != "unavailable"


def _was_sent(shape: Shape, spent: Set[Shape]) -> bool:
    return any(evolve(other, unproven=shape.unproven) == shape for other in spent)


def _first_new(
    case: Case, path: tuple[Refused, ...], spent: Set[Shape], wire_changes: Set[str], steps: Iterable[Step]
) -> Reshape | None:
    for proposed in steps:
        step = _effective(proposed, case, wire_changes)
        if step and not _was_sent(shape := step.onto(case.request.shape), spent):
            return Reshape(shape, str(step), path)
    return None


def _effective(step: Step, case: Case, wire_changes: Set[str]) -> Step | None:
    """The step without those of its changes that would alter nothing in this request."""

    def outcome(step: Step) -> object:
        sent = as_sent(evolve(case.request, shape=step.onto(case.request.shape)))
        on_the_wire = {change for change in sent.shape.changes & wire_changes if _alters(change, sent)}
        return sent.system, list(sent.messages), sent.tools, sent.output_schema, sent.max_tokens, on_the_wire

    if not (step.changes or step.hidden or step.max_tokens):
        return None
    whole = outcome(step)
    if whole == outcome(Step()):
        return None
    for change in step.changes:
        fewer = step._replace(changes=tuple(other for other in step.changes if other != change))
        if outcome(fewer) == whole:
            step = fewer
    return step


def _alters(wire_change: str, sent: Request) -> bool:
    replies = (message for message in sent.messages if type(message) is AssistantMessage)
    match wire_change:
        case wire.NO_STREAM_OPTIONS:
            return wire.NO_STREAM not in sent.shape.changes
        case wire.FILL_REASONING:
            return not all(map(has_thinking, replies))
        case wire.FILL_CONTENT:
            return not all(reply.text for reply in replies)
        case wire.NAME_RESULTS:
            return ToolResultMessage in map(type, sent.messages)
    return True
