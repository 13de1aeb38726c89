"""Keep other people's text from acting on a terminal, or from reordering what stands beside it."""

import re

# Control characters other than tab and line ends, and the marks that reorder text.
_ACTIVE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 100) -> str:
    words = " ".join(text[: width * 4].split())
    return inert(words[: width - 3] + "..." if len(words) > width or len(text) > width * 4 else words)


def lines_of(text: str, limit: int | None = None) -> list[str]:
    """The text with its line breaks. Print these indented, so that none can pass for a line of ours."""
    lines = inert(text[:limit]).splitlines()
    if limit is not None and len(text) > limit:
        lines.append(f"[{len(text) - limit:,} more characters]")
    return lines
