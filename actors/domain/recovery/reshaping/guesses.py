"""What to try when a refusal's words lead nowhere."""

from collections.abc import Iterator, Sequence, Set
from itertools import takewhile

from actors.domain import shape as wire
from actors.domain.conversation.messages import Message
from actors.domain.recovery.reshaping import changes as c
from actors.domain.recovery.reshaping import cues
from actors.domain.recovery.reshaping.case import Case, hiding, narrowly
from actors.domain.recovery.reshaping.changes import Step, making
from actors.domain.recovery.reshaping.parts import has_extras, has_thinking, is_summary, mark, schema_mark
from actors.domain.recovery.reshaping.remedies import image_marks, results

_BAD_REQUEST = (400, 422)
# These lose nothing, so they are tried as one.
_HARMLESS = (
    c.PLAIN_IDS,
    c.PLAIN_NAMES,
    c.PLAIN_ARGUMENTS,
    c.TRUE_IMAGE_TYPES,
    c.MERGE_ROLES,
    c.USER_AT_BOTH_ENDS,
    c.IMAGES_AFTER_RESULTS,
    c.REPLY_AFTER_RESULTS,
)
_OWN_FIELDS = (wire.NO_STREAM_OPTIONS, wire.NO_CACHE_MARKS, wire.OTHER_CAP_FIELD)


def guesses(case: Case, wire_changes: Set[str]) -> Iterator[Step]:
    status = case.complaint.status
    if status is None or ((case.says(cues.SETTING) or case.says(cues.SIZE)) and not case.named):
        return
    is_vague = status in _BAD_REQUEST and not case.fits(cues.IMAGES)
    ladders = [_ladder(case, wire_changes) if is_vague else (), way_out(case) if status < 500 else ()]
    # One request has too few attempts for every guess, so prompts that fail in a row take turns.
    failed_prompts = sum(case.messages[at].role == "user" for at in _unanswered(case))
    if failed_prompts and failed_prompts % 2 == 0:
        ladders.reverse()
    for ladder in ladders:
        yield from ladder


def _ladder(case: Case, wire_changes: Set[str]) -> Iterator[Step]:
    def honoured(*changes: str) -> tuple[str, ...]:
        return tuple(change for change in changes if change in wire_changes)

    own_fields = honoured(*_OWN_FIELDS)
    yield making(*_HARMLESS, *honoured(wire.FILL_CONTENT))
    if (schema := case.request.output_schema) is not None:
        yield hiding([schema_mark(schema)])
    yield making(c.PLAIN_TEXT)
    yield from _leftovers(case)
    if not case.has_answered:  # else it has accepted these already
        yield from map(making, (*own_fields, c.NO_SYSTEM, c.PLAIN_SCHEMAS))
    yield from _reasoning(case, honoured(wire.FILL_REASONING))
    yield from narrowly(image_marks(case, case.fresh if case.has_answered else None))
    yield from results(case)
    # A server may want several things, and give the same words for each.
    everything = (*_HARMLESS, *honoured(wire.FILL_CONTENT), *own_fields, c.NO_SYSTEM)
    yield Step(tuple(it for it in everything if it not in case.request.shape.changes), unproven=True)


def _reasoning(case: Case, filling: tuple[str, ...]) -> Iterator[Step]:
    thinking, extras = case.marks(c.THINKING, case.where(has_thinking)), case.where(has_extras)
    if not thinking or not case.has_answered:
        yield making(*filling)
    # Once, it may have been stale. Twice, the server takes none.
    was_refused_before = any(mark.startswith(c.THINKING) for mark in case.request.shape.hidden)
    yield making(c.NO_REASONING) if was_refused_before else hiding(thinking)
    if extras:
        yield hiding(case.marks(c.EXTRAS, extras))
        yield hiding([*thinking, *case.marks(c.EXTRAS, extras)])


def _unanswered(case: Case) -> list[int]:
    """What earlier prompts left in the context, and no model has replied to."""
    earlier = range(case.fresh.start, case.prompt_at or 0)
    return case.where(lambda message: not is_summary(message), earlier)


def all_leftovers(messages: Sequence[Message], prompt_at: int) -> Step:
    earlier = takewhile(lambda at: messages[at].role != "assistant", reversed(range(prompt_at)))
    is_answered = any(message.role == "assistant" for message in messages[prompt_at:])
    return hiding(
        mark(c.TEXT, messages, at) for at in earlier if not (is_answered or is_summary(messages[at]))
    )


def _leftovers(case: Case) -> Iterator[Step]:
    if not (unanswered := _unanswered(case)):
        return
    yield from narrowly(image_marks(case, unanswered))
    # Hiding the first copy of a prompt that is sent again gains nothing.
    own = case.messages[case.turn.start].text if case.turn else None
    yield from narrowly(case.marks(c.TEXT, [at for at in unanswered if case.messages[at].text != own]))


def way_out(case: Case) -> Iterator[Step]:
    """A refused message may stop its own prompt. Once it has, it must not stop every later one."""
    if not _unanswered(case):
        return
    yield from _leftovers(case)
    older = range(case.fresh.start)
    yield from narrowly(case.marks(c.TEXT, case.where(bool, [at for at in case.named if at in older][:1])))
    if case.has_answered:  # it has accepted the rest
        older_suspects = [*case.where(is_summary), case.last_reply]
    else:
        older_suspects = case.where(bool, older) or case.where(is_summary)
    yield hiding(case.marks(c.THINKING, case.where(has_thinking, older_suspects)))
    yield from narrowly(case.marks(c.TEXT, older_suspects))
    yield hiding(case.marks(c.TEXT, [*older_suspects, *_unanswered(case)]))
