"""The verdict on a reply that is an error, once the handlers have had their say."""

from attrs import evolve

from actors.domain.classify import CAP_FILLS_WINDOW, Verdict, classify_text
from actors.domain.conversation.messages import AssistantMessage


def provider_words(message: AssistantMessage) -> str:
    return message.original_error or message.error_message or ""


def judge_error(message: AssistantMessage) -> Verdict:
    circumstances = message.error_status, message.retry_after, message.should_retry
    text = message.error_message or ""
    verdict = classify_text(text, *circumstances)
    if verdict.rule == CAP_FILLS_WINDOW:  # no summary helps, but the loop sets the cap, and can lower it
        sizes = classify_text(text, *circumstances, overflow=True)
        verdict = evolve(sizes, reason=verdict.reason, rule=verdict.rule)
    if message.original_error is None:
        return verdict
    # A handler chose the kind, but only the provider's own words hold the figures.
    stated = classify_text(message.original_error, *circumstances, overflow=verdict.kind == "overflow")
    return evolve(
        verdict,
        limit=verdict.limit or stated.limit,
        requested=verdict.requested or stated.requested,
        retry_after=verdict.retry_after or stated.retry_after,
        in_bytes=verdict.in_bytes or stated.in_bytes,
    )
