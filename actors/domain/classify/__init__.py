"""Tell an overflow, a transient failure and a reason to stop apart."""

from actors.domain.classify.exceptions import ErrorReport, report_of
from actors.domain.classify.excerpts import MARKER, excerpt
from actors.domain.classify.reading import guard_phrase
from actors.domain.classify.rules import CAP_FILLS_WINDOW, LONG_WAIT, TOO_MUCH_MEDIA, UNKNOWN, classify_text
from actors.domain.classify.verdict import Fault, Kind, Verdict

__all__ = [
    "CAP_FILLS_WINDOW",
    "LONG_WAIT",
    "MARKER",
    "TOO_MUCH_MEDIA",
    "UNKNOWN",
    "ErrorReport",
    "Fault",
    "Kind",
    "Verdict",
    "classify_text",
    "excerpt",
    "guard_phrase",
    "report_of",
]
