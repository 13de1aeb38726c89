"""What a user is told when a request gets no further."""

from datetime import timedelta

from actors.domain.classify import UNKNOWN, Verdict, guard_phrase
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.recovery.verdicts import provider_words
from actors.domain.results import Failure

OVERFLOWED_AGAIN = "It overflowed again after the repair."
# About three centuries, which a timedelta can still hold.
_LONGEST_WAIT = 1e10


def lifts_in(seconds: float) -> str:
    return f"The limit lifts in {timedelta(seconds=round(min(seconds, _LONGEST_WAIT)))} ({seconds:,.0f} s)."


def guard_advice(text: str, provider: str | None = None) -> str:
    arguments = repr(guard_phrase(text)) + (f", provider={provider!r}" if provider else "")
    return f"If this means that the context is too long, add overflow_guard({arguments}) to on_message_end."


def hopeless(reply: AssistantMessage, verdict: Verdict) -> Failure:
    words, advice = provider_words(reply), f"Repeating it cannot help: {verdict.reason}."
    if verdict.rule in UNKNOWN and words.strip():
        return Failure(words, f"{advice} {guard_advice(words, reply.provider)}")
    return Failure(words, f"{advice} {lifts_in(verdict.retry_after)}" if verdict.retry_after else advice)


def unrepaired(reply: AssistantMessage, why: str) -> Failure:
    advice = f"{why} Send the prompt again with less in it, or use a model with a larger window."
    return Failure(provider_words(reply), advice)
