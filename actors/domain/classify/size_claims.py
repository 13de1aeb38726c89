"""Find the clauses that call something too large, and work out what that something is."""

import re
from functools import lru_cache
from typing import Literal

from actors.domain.classify import vocabulary as v
from actors.domain.classify.figures import largest_figure
from actors.domain.classify.reading import Reading, has

Subject = Literal["window", "conversation", "tokens", "output cap", "field", "media"]

# Limits on ids, names and descriptions end here, and limits on a message's characters start there.
_LONGEST_FIELD, _MESSAGE_SIZED = 2048, 100_000
# A wrapper's class name is only its guess at what it wraps. DashScope's code also serves for one file.
_VAGUE_NAMES = (" exceeded error ", " exceeded exception ", " bad request too large ")
_NOUNS: tuple[tuple[Subject, tuple[str, ...]], ...] = (
    ("conversation", v.CONVERSATION),
    ("conversation", v.WHOLE_REQUEST),
    ("output cap", v.OUTPUT_CAP),
    ("field", v.ONE_FIELD),
)


def _complaint_at(clause: str, excess: tuple[str, ...], status: int | None) -> int | None:
    """Where the clause says "too large", or states a bound on a size."""
    phrases = excess
    if not has(clause, phrases):
        phrases = v.BOUND
        if " at most " in clause and has(clause, v.MEDIA):
            return clause.find(" at most ")
        if not (has(clause, v.SIZE_NOUNS) and has(clause, phrases)):
            return None
        reached = has(clause, v.REACHED) and has(clause, (*v.WINDOW, " length ", "长度"))
        if not (reached or largest_figure(clause, status)):
            return None
    return min(clause.find(phrase) for phrase in phrases if phrase in clause)


def _nearest_noun(clause: str, at: int) -> Subject | None:
    """The last noun before the complaint ("the tool name is too long"), else the first after it."""
    found = [(phrase, subject) for subject, phrases in _NOUNS for phrase in phrases if phrase in clause]
    before = [(clause.rfind(phrase, 0, at + len(phrase)), subject) for phrase, subject in found]
    if before and max(before)[0] >= 0:
        return max(before)[1]
    return min(((clause.find(phrase), subject) for phrase, subject in found), default=(0, None))[1]


def _subject(clause: str, at: int, status: int | None) -> Subject | None:
    if has(clause, (" messages array too long ", " input array too long ")):
        return "conversation"
    noun = _nearest_noun(clause.replace(" file content ", " file itself  "), at)
    if noun == "output cap":  # the cap alone is a wrong setting; added to the input, it is an overflow
        return "conversation" if has(clause, v.CONVERSATION) and has(clause, v.ADDED) else noun
    if has(clause, v.WINDOW):
        # No window is counted in two digits, whatever the server calls its limit.
        is_tiny = re.search(r" \d", clause) and not largest_figure(clause, status)
        return noun if noun == "field" and is_tiny else "window"
    if has(clause, v.MEDIA) and re.search(r" too m(?:any|uch) |\d image| number of |数", clause):
        return "media"
    if re.search(r"\dx\d{3}", clause):  # an image's width and height
        return "field"
    if " string " in clause or (" expected " in clause and " length " in clause):  # a schema's complaint
        figure = largest_figure(clause, status)
        if noun is None:
            return "conversation" if figure >= _MESSAGE_SIZED else "field"
        return "field" if 0 < figure <= _LONGEST_FIELD else noun
    if noun or has(clause, v.TOKENS):
        return noun or "tokens"
    if " length " not in clause:
        return None
    # A short length of something unknown is a field's, whatever its name.
    figures = [int(figure) for figure in re.findall(r" (\d{1,12})(?= )", clause)]
    lengths = [figure for figure in figures if figure != status]
    return "field" if lengths and max(lengths) < _LONGEST_FIELD else "tokens"


@lru_cache(maxsize=1)  # several rules ask about one error
def size_claims(error: Reading) -> tuple[tuple[Subject, str], ...]:
    """What is said to be too large, with the clause that says so."""
    excess = tuple([phrase for phrase in v.EXCESS if phrase in error.words])
    if not (excess or has(error.words, v.BOUND)):
        return ()
    claims: list[tuple[Subject, str]] = []
    for clause in error.clauses:
        if len(clause) < 4 or clause.endswith(_VAGUE_NAMES):
            continue
        if (at := _complaint_at(clause, excess, error.status)) is None or has(clause, v.NOT_ABOUT_SIZE):
            continue
        if " string " in clause and " image url " in error.words:  # one image's data, however long
            claims.append(("field", clause))
        elif subject := _subject(clause, at, error.status):
            claims.append((subject, clause))
    return tuple(claims)
