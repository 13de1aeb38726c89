"""What a refusal's words suggest. Each remedy proposes steps, the least lossy first.

A step that does not help is taken back, so a word that misleads costs one request and nothing else.
"""

import re
from collections.abc import Callable, Iterable, Iterator

from actors.domain import shape as wire
from actors.domain.conversation.messages import AssistantMessage, Message, Opaque, ToolResultMessage
from actors.domain.recovery.reshaping import changes as c
from actors.domain.recovery.reshaping import cues
from actors.domain.recovery.reshaping.case import Case, hiding, narrowly
from actors.domain.recovery.reshaping.changes import Step, making
from actors.domain.recovery.reshaping.complaint import plain_words
from actors.domain.recovery.reshaping.parts import (
    has_extras,
    has_thinking,
    image_mark,
    images_of,
    schema_mark,
)

# A server names one culprit at a time. After this many, the rest of their kind go together.
_IMAGES_ONE_BY_ONE = 4
_SEALS_ONE_BY_ONE = 1
# A lower figure in a complaint about the cap is the bottom of a range, an index or a code.
_LEAST_CAP = 100
# No limit on an image's bytes is lower; figures below it count pixels.
_LEAST_IMAGE_BYTES = 100_000
_OWN_FIELDS = (
    (cues.STREAM_OPTIONS, wire.NO_STREAM_OPTIONS),
    (cues.CAP_FIELD, wire.OTHER_CAP_FIELD),
    (cues.CACHE_MARKS, wire.NO_CACHE_MARKS),
)


def _stated_cap(case: Case) -> Iterator[Step]:
    words, cap = case.complaint.words, case.sent.max_tokens
    figures = {int(figure) for figure in re.findall(r"(?<= )\d{1,9}(?= )", words)} - {case.complaint.status}
    stated = max((figure for figure in figures if _LEAST_CAP <= figure <= cap), default=None)
    if stated == cap:  # it repeats what it was sent
        stated = max((figure for figure in figures if _LEAST_CAP <= figure < cap), default=cap)
    if stated:
        if f" {stated} exclusive " not in words:
            yield Step(max_tokens=stated)
        if stated < cap or case.says("less than, lower than, exclusive, <"):
            yield Step(max_tokens=stated - 1)


def _own_fields(case: Case) -> Iterator[Step]:
    """One error may name several, and stay the same until all have gone."""
    named = [change for cue, change in _OWN_FIELDS if case.fits(cue)]
    # Under its other name, a cap that is too high might only be ignored.
    if wire.OTHER_CAP_FIELD in named and case.fits(cues.CAP_TOO_HIGH) and not case.fits(cues.UNKNOWN_FIELD):
        named.remove(wire.OTHER_CAP_FIELD)
    yield from map(making, named)
    yield making(*named)


def _streaming(case: Case) -> Iterator[Step]:
    if re.search(" stream(?! options )|流式", case.complaint.words):
        yield making(wire.NO_STREAM)


def _named_fields(case: Case) -> Iterator[Step]:
    holders = [it for m in case.shown for it in (m, *m.content) if not isinstance(it, Opaque) and it.extra]
    names = {name for holder in holders for own in (holder.extra or {}).values() for name in own}
    named = [name for name in sorted(names) if plain_words(name) in case.complaint.words]
    yield from (making(c.NO_FIELD + name) for name in named)
    yield making(*[c.NO_FIELD + name for name in named])


def _roles(case: Case) -> Iterator[Step]:
    orderly: tuple[str, ...] = (c.MERGE_ROLES, c.USER_AT_BOTH_ENDS, c.REPLY_AFTER_RESULTS)
    yield making(*orderly)
    orderly += (c.IMAGES_AFTER_RESULTS,)
    yield making(*orderly)
    # Some templates count the system prompt and tool results as turns out of order.
    yield making(c.NO_SYSTEM, *orderly)
    yield making(c.SINGLE_CALLS, *orderly)
    yield making(c.CALLS_IN_WORDS, *orderly)
    yield making(c.NO_SYSTEM, c.CALLS_IN_WORDS, *orderly)


def _output_schema(case: Case) -> Iterator[Step]:
    if (schema := case.request.output_schema) is not None:
        # The fault may lie with this one schema, and then others are still worth sending.
        yield hiding([schema_mark(schema)]) if case.says(cues.ONE_SCHEMA) else making(c.OUTPUT_IN_WORDS)


def _has_calls(message: Message) -> bool:
    return type(message) is AssistantMessage and bool(message.tool_calls)


def _unsealed_calls(case: Case) -> Iterator[Step]:
    """Nobody can sign a call afterwards, but one that is told in words needs no signature."""
    unsealed = case.where(lambda m: _has_calls(m) and not has_thinking(m) and not has_extras(m))
    yield hiding(case.marks(c.CALLS, [at for at in unsealed if at in case.turn]))
    yield hiding(case.marks(c.CALLS, unsealed))
    yield hiding(case.marks(c.CALLS, case.where(_has_calls, case.turn)))
    yield hiding(case.marks(c.CALLS, case.where(_has_calls)))


def _stale_seals(case: Case) -> Iterator[Step]:
    thinking, extras = case.where(has_thinking), case.where(has_extras)
    kinds = [(c.THINKING, thinking), (c.EXTRAS, extras)]
    if not case.says(cues.REASONING):
        kinds.reverse()
    if case.pointed < _SEALS_ONE_BY_ONE:
        for kind, sealed in kinds:
            yield hiding(case.marks(kind, [at for at in case.named if at in sealed][:1]))
    # A server needs the seals of the running turn most, and those are the least likely to be stale.
    for end in (case.turn.start, len(case.messages)):
        each = [case.marks(kind, [at for at in sealed if at < end]) for kind, sealed in kinds]
        yield from map(hiding, [*each, each[0] + each[1]])


def image_marks(case: Case, among: Iterable[int] | None = None, least_size: int = 0) -> list[str]:
    images = [image for at in case.where(images_of, among) for image in images_of(case.shown[at])]
    return [image_mark(image) for image in images if len(image.data) >= least_size]


def _images(case: Case) -> Iterator[Step]:
    everywhere = image_marks(case)
    yield making(c.TRUE_IMAGE_TYPES)
    if case.says(cues.IN_A_RESULT):
        yield making(c.IMAGES_AFTER_RESULTS)
    if (case.says(cues.TEXT_ONLY) or case.fits(cues.CONTENT_AS_PARTS)) and not case.says(cues.ONE_IMAGE):
        from_users = image_marks(case, case.where(lambda message: message.role != "toolResult"))
        yield Step((c.NO_RESULT_IMAGES,), hiding(from_users).hidden)
        return
    if sizes := [int(n) for n in re.findall(r"(\d{1,12}) bytes", case.complaint.words)]:
        yield hiding(image_marks(case, least_size=max(min(sizes), _LEAST_IMAGE_BYTES)))
    if case.pointed < _IMAGES_ONE_BY_ONE and (named := case.where(images_of, case.named)):
        yield from narrowly(image_marks(case, named[:1]))
    if case.has_answered:
        yield from narrowly(image_marks(case, case.fresh))
        yield hiding(everywhere)
    else:
        yield from narrowly(everywhere)


def _result_marks(case: Case, among: Iterable[int]) -> list[str]:
    """Those of the longest results last, so that they are tried first."""
    results = case.where(lambda message: type(message) is ToolResultMessage, among)
    return case.marks(c.TEXT, sorted(results, key=lambda at: len(case.messages[at].text)))


def results(case: Case) -> Iterator[Step]:
    """A server may refuse as a result what it takes as plain text."""
    callers = case.where(_has_calls)
    if case.last_reply in callers:
        yield hiding(case.marks(c.CALLS, [case.last_reply]))
    if not case.has_answered or case.last_reply not in callers:
        yield hiding(case.marks(c.CALLS, callers))
    yield from narrowly(_result_marks(case, case.named) or _result_marks(case, case.fresh))


def _template(case: Case) -> Iterator[Step]:
    yield from map(making, (wire.FILL_CONTENT, c.PLAIN_SCHEMAS))
    yield from _roles(case)


def _each_of(*changes: str) -> Callable[[Case], Iterable[Step]]:
    return lambda _: map(making, changes)


_REMEDIES: tuple[tuple[cues.Cue, Callable[[Case], Iterable[Step]]], ...] = (
    (cues.CAP_TOO_HIGH, _stated_cap),
    (cues.CALL_IDS, _each_of(c.PLAIN_IDS)),
    (cues.TOOL_NAMES, _each_of(c.PLAIN_NAMES, wire.NAME_RESULTS)),
    (cues.ARGUMENTS, _each_of(c.PLAIN_ARGUMENTS)),
    (cues.ODD_TEXT, _each_of(c.PLAIN_TEXT)),
    (cues.REASONING_MISSING, _each_of(wire.FILL_REASONING)),
    (cues.CONTENT_MISSING, _each_of(wire.FILL_CONTENT, c.TEXT_BESIDE_CALLS)),
    (cues.CONTENT_AS_PARTS, _each_of(c.PLAIN_CONTENT)),
    (cues.SYSTEM_ROLE, _each_of(c.NO_SYSTEM)),
    (cues.PARALLEL_CALLS, _each_of(c.SINGLE_CALLS)),
    (cues.DESCRIPTIONS, _each_of(c.FIT_DESCRIPTIONS)),
    (cues.OUTPUT_SCHEMA, _output_schema),
    (cues.EMPTY_PARAMETERS, _each_of(c.NO_EMPTY_PARAMETERS)),
    (cues.TOOL_SCHEMAS, _each_of(c.PLAIN_SCHEMAS)),
    (cues.UNKNOWN_FIELD, _named_fields),
    (cues.REASONING_FIELD, _each_of(c.NO_REASONING)),
    (cues.STREAMING, _streaming),
    (cues.CONTENT_BESIDE_CALLS, _each_of(c.NO_TEXT_BESIDE_CALLS)),
    (cues.ROLE_ORDER, _roles),
    (cues.TOOLS, lambda _: [making(c.SUMMARY_WITHOUT_TOOLS, c.NO_CALLS_WITHOUT_TOOLS)]),
    (cues.STALE_SEAL, _stale_seals),
    (cues.SEAL_MISSING, _unsealed_calls),
    (cues.IMAGES, _images),
    (cues.TOOL_ROLE, _each_of(c.CALLS_IN_WORDS)),
    (cues.TEMPLATE, _template),
    (cues.RESULTS, results),
)


def remedies(case: Case) -> Iterator[Step]:
    yield from _own_fields(case)
    for cue, remedy in _REMEDIES:
        if case.fits(cue):
            yield from remedy(case)
