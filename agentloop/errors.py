"""Judge providers' errors, and teach the loop a wording that it does not know."""

import time
from collections.abc import Mapping

from attrs import evolve, frozen

from actors.domain.classify import MARKER, Verdict, classify_text, report_of
from actors.domain.hooks import MessageEndEvent, MessageEndHandler, MessageEndResult


def classify(
    error: str | BaseException, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Verdict:
    """Say whether an error is an overflow, transient, or a reason to stop.

    `error` is a text, or an exception of any SDK or framework, which is read with those that it wraps. The
    clock is used only for a Retry-After date that comes without the server's own Date.
    """
    return classify_text(*report_of(error, status, headers, time.time()))


@frozen
class OverflowGuard:
    phrase: str
    provider: str | None

    def __call__(self, event: MessageEndEvent) -> MessageEndResult | None:
        message = event.message
        ours = message.stop_reason == "error" and self.provider in (None, message.provider)
        if ours and self.phrase in (message.error_message or ""):
            return MessageEndResult(message=evolve(message, error_message=MARKER))
        return None


def overflow_guard(phrase: str, provider: str | None = None) -> MessageEndHandler:
    """A handler that marks as an overflow any error that contains `phrase`, from `provider` if one is named."""
    if not isinstance(phrase, str) or not phrase.strip():
        raise ValueError("overflow_guard needs a phrase: a blank one would turn every error into an overflow")
    return OverflowGuard(phrase, provider)
