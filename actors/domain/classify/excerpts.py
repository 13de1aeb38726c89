"""Bound an error's text. The rules read only the excerpt, so the whole and the excerpt get one verdict."""

import re

from actors.domain.classify.echoes import without_copies

MARKER = "context_length_exceeded"
# An error says what it has to say at its ends. The middle of a long one is a page or an echoed request.
EDGE = 2000
LONGEST_EXCERPT = 2 * EDGE + 100
# How far to look for a page's headings, or for the end of an echoed request.
_SEARCHED = 100_000
_GAP = "\n[…]\n"
_PAGE = re.compile(r"(?i)<!doctype html|<html")
_HEADING = re.compile(r"(?i)<(?:title|h1|h2)\b[^<>]*>([^<]{1,200})")
# Half of a figure would be read as a size, and half of a key would escape redaction.
_CUT_WORD = re.compile(r"[!-~]{0,200}")


def page_headings(text: str) -> str | None:
    """Of a text that holds an HTML page: what comes before the page, and the page's headings."""
    if page := _PAGE.search(text, 0, EDGE) if "<" in text else None:
        return "\n".join([text[: page.start()], *_HEADING.findall(text, 0, _SEARCHED)[:5]])
    return None


def _after_cut(text: str) -> str:
    return _CUT_WORD.sub("", text, count=1)


def _ends(text: str) -> str:
    start, in_copy = without_copies(text[:_SEARCHED])
    text = start if in_copy else start + text[_SEARCHED:]
    if len(text) <= 2 * EDGE:
        return text
    return _after_cut(text[:EDGE][::-1])[::-1] + _GAP + _after_cut(text[-EDGE:])


def excerpt(text: str) -> str:
    """The text itself if it is short, else the parts of it that matter."""
    if len(text) <= LONGEST_EXCERPT:
        return text
    short = page_headings(text) or _ends(text)
    # The marker counts wherever it stands. Here it is put back as the echo that it most likely was.
    return f'{short}{_GAP}"input": "{MARKER}"' if MARKER not in short and MARKER in text else short
