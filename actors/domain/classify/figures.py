"""The sizes that an error states."""

import re
from typing import Literal, NamedTuple

from actors.domain.classify.reading import Reading, has, phrases
from actors.domain.classify.vocabulary import BYTES, CHARACTERS, CONVERSATION, OUTPUT_CAP, TOKENS, WINDOW

# A smaller figure is an index, a version or the limit of some field.
SMALLEST_SIZE = 100

_SIZE = re.compile(r"(?:(?<![a-z\d-])|(?<= is))(\d{3,12}|\d{1,4}k)(?:(?![a-z\d])|(?=tokens))")
_LIMIT_CUES = phrases("""
    max*, limit*, context*, n ctx*, supports, range*, cache allocated, 上限, at most, up to, allowed,
    capacity, window, <, 最大, 限制, 最多, 超过, exceed, exceeds, batch size, fixed to, 超出, than, exceeding,
    but only, while only, above""")
_LIMIT_SUFFIXES = phrases("""
    maximum, max, limit, token limit*, tokens limit*, token context*, tokens of context, context*""")
# Without one of these a figure may be in characters, or be an error's number.
_IN_TOKENS = phrases("""
    token*, prompt length, input length, current length, context length, context window is*, n ctx,
    model max length, the max length, context size, context window of, context limit, model len*, seq len*,
    上下文, sequence len*""")
_NOT_A_SIZE = (
    " code ",
    " status ",
    " http ",
    " error ",
    " by ",
    " at least ",
    " length exceeded ",
    "，超出 ",
)
_OTHER_UNITS = phrases("char*, byte*, input character*")
_COMPARED = (" > ", " out of ", " than max tokens ", " exceeds max tokens ", " limit allowed ")
_EXCEEDS = phrases("exceeds, exceed, should not exceed, would exceed, must not exceed")
_USES = phrases("requested, needs, requires, uses, got")
_PREVIOUS_UNIT = re.compile(r"^ (?:(?:output|completion|context) tokens|max generation)")
_Role = Literal["limit", "size", "cap"]


class Sizes(NamedTuple):
    """In tokens. `requested` includes the output cap where only their sum is past the limit."""

    limit: int | None = None
    requested: int | None = None
    output_cap: int | None = None


def _value(figure: str) -> int:
    return int(figure.replace("k", "000"))


def largest_figure(clause: str, status: int | None) -> int:
    return max((value for value in map(_value, _SIZE.findall(clause)) if value != status), default=0)


def _role(before: str, after: str) -> _Role | None:
    """What the words around a figure make of it."""
    if before.endswith(_NOT_A_SIZE) or after.startswith(_OTHER_UNITS) or " resulting in a max" in before:
        return None
    lead = f" {_PREVIOUS_UNIT.sub('', before)} "
    if before.endswith(_COMPARED):
        return "limit"
    if after.startswith(OUTPUT_CAP) or (has(lead, OUTPUT_CAP) and not has(lead, CONVERSATION + WINDOW)):
        return "cap"
    # The words next to a figure outweigh a limit that was named earlier in the clause.
    is_input = before.endswith((" prompt ", " input ")) and not has(before[-24:], (" max", " limit", " per "))
    if is_input or before.endswith(_USES) or after.removeprefix(" tokens").startswith(_EXCEEDS):
        return "size"
    return "limit" if after.startswith(_LIMIT_SUFFIXES) or has(lead, _LIMIT_CUES) else "size"


def _figures(clause: str, status: int | None) -> list[tuple[int, _Role]]:
    parts = _SIZE.split(clause)
    figures: list[tuple[int, _Role]] = []
    for before, figure, after in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        value = _value(figure)
        leads = before == " " and not figures and not after.startswith(" > ")
        if 400 <= value < 600 and (leads or value == status) and not after.startswith(" token"):
            continue  # a status
        if before.strip() == "+" and figures:
            figures.append((figures.pop()[0] + value, "size"))
        elif after.strip() in (">", "+", "out of"):
            figures.append((value, "size"))
        elif role := _role(before, after):
            figures.append((value, role))
    return figures


def token_sizes(reading: Reading) -> Sizes:
    if not (has(reading.words, _IN_TOKENS) or re.search(r" context (?:window )?\d", reading.words)):
        return Sizes()
    figures = [
        figure
        for clause in reading.clauses
        if _SIZE.search(clause)
        and (has(clause, TOKENS) or not has(clause, CHARACTERS + BYTES))
        and has(clause, (*TOKENS, *WINDOW, " length", " limit", " max", " request", "长度", "上限"))
        for figure in _figures(clause, reading.status)
        if figure[0] >= SMALLEST_SIZE
    ]
    limit = min((value for value, role in figures if role == "limit"), default=None)
    size = max((value for value, role in figures if role == "size"), default=None)
    cap = max((value for value, role in figures if role == "cap"), default=None)
    if limit is None:
        return Sizes(None, size)
    over = [value for value, role in figures if role != "cap" and value > limit]
    if not over and size and cap and size < limit < size + cap:
        over = [size + cap]
    return Sizes(limit, max(over, default=None), cap)


def allowance(words: str) -> tuple[int, int] | None:
    """A rate limit's whole allowance, and what this one request asked of it."""
    limit = re.search(r" limit(?: of| is)? (\d{1,12}) ", words)
    requested = re.search(r" requested (\d{1,12}) ", words)
    return (int(limit[1]), int(requested[1])) if limit and requested else None
