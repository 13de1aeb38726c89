"""Reduce an error, however it is wrapped, to clauses of plain lower-case words.

JSON, Python reprs and proxies' prefixes need no parsing: quotes, keys and escapes only separate clauses.
"""

import re
from typing import NamedTuple

from actors.domain.classify.echoes import without_echoes
from actors.domain.classify.excerpts import EDGE, page_headings

_CLAUSE_END = re.compile(
    r"""[.?!] |[\n;{}。；]|['"], ?['"]|['"]: ?['"]|message['"]?[:=]|:(?<=Error:)|:(?<=Exception:)"""
)
# A line that a terminal wrapped goes on in the next.
_WRAP = re.compile(r"\n(?:(?<= \n)|(?=[a-z]| *\d))")
_CAMEL_HUMP = re.compile(r"[A-Z](?:(?<=[a-z].)|(?<=[A-Z].)(?=[a-z]{2}))")
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}\b)")
# The figures in gpt-4-0613 and messages[120] are parts of names, not sizes.
_NAME_JOINT = re.compile(r"[-.\[](?=\d)(?:(?<=[a-z].)|(?<=\d-))")
_STATUS = re.compile(
    r"(?:^ |\b(?:status|code|http|error|server error|client error) (?:code )?)([45]\d\d) (?!tokens)"
)
_KEPT = "<>+-|"
_TO_WORDS = bytes(
    byte if byte > 127 or chr(byte).isalnum() or chr(byte) in _KEPT else ord(" ") for byte in range(256)
).lower()


class Reading(NamedTuple):
    raw: str
    # Words between single spaces, with " | " between clauses and a space at each end.
    words: str
    status: int | None

    @property
    def clauses(self) -> list[str]:
        return self.words.split("|")


def has(words: str, phrases: tuple[str, ...]) -> bool:
    for phrase in phrases:  # noqa: SIM110 (a generator would double the cost of a verdict)
        if phrase in words:
            return True
    return False


def phrases(listing: str) -> tuple[str, ...]:
    """Parse a comma-separated list. A phrase matches whole words; with a final `*`, their beginnings."""
    listed = [phrase.strip() for phrase in listing.split(",")]
    return tuple(p if not p.isascii() else f" {p[:-1]}" if p[-1] == "*" else f" {p} " for p in listed)


def read(text: str, status: int | None) -> Reading:
    raw = without_echoes(page_headings(text) or text)
    if "\\" in raw:
        raw = re.sub(r"\\+u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), raw)
        raw = raw.replace("\\n", "\n").replace("\\", "")
    if "\n" in raw:
        raw = _WRAP.sub(" ", raw.replace("\r", ""))
    if "<4" in raw or "<5" in raw:  # a status in brackets is not a comparison
        raw = re.sub(r"<([45]\d\d)>", r" status \1. ", raw)
    if " * " in raw:  # of 32 * 256 = 8192, only the product is a size
        raw = re.sub(r"\b\d{1,12} \* \d{1,12} = ", "", raw)
    if "://" in raw:  # links to pages on billing or rate limits come with every kind of error
        raw = re.sub(r"""://[^\s'"]*""", " ", raw)
    if "/" in raw:
        raw = re.sub(r"(?<=\d{3}) ?/ ?(?=\d{3})", " out of ", raw)
    if " /" in raw:  # the path /v1/messages says nothing about messages
        raw = re.sub(r""" /[a-z][^\s'"]*""", " ", raw)
    joined = _NAME_JOINT.sub(" x", _THOUSANDS.sub("", raw.replace("’", "'")))
    spaced = _CAMEL_HUMP.sub(lambda hump: " " + hump[0], joined)
    if not spaced.isascii():  # Chinese puts no space around a figure or a Latin word
        spaced = re.sub(r"[^\x00-\x7f。；]+", r" \g<0> ", spaced)
    plain = _CLAUSE_END.sub(" | ", spaced).encode(errors="ignore").translate(_TO_WORDS).decode()
    # A minus sign matters only before a figure that stands alone.
    plain = plain.replace(" -", " \0").replace("-", " ").replace("\0", "-")
    plain = plain.removeprefix("<").replace(">", " > ").replace("<", " < ")
    words = f" {' '.join(plain.split())} "
    if status is None and (found := _STATUS.search(words)):
        status = int(found[1])
    return Reading(raw, words, status)


def guard_phrase(text: str) -> str:
    """The longest run of words with no figure in it: what stays the same from one failure to the next."""
    runs = re.findall(r"(?<!\w)[^\W\d_]+(?: [^\W\d_]+)*(?!\w)", text[:EDGE])
    own_words = [run for run in runs if not run.endswith(("Error", "Exception"))]  # not a class's name
    return max(own_words, key=len, default=text)[:80]
