"""Repeat, repair or stop: what to do about a reply.

| The reply                    | Answer                                       |
|------------------------------|----------------------------------------------|
| a transient failure          | `Repeat`, while the request has retries left |
| an overflow, or an early cut | `Repair`, once                               |
| any other failure            | `Finish` as failed                           |
| calls tools                  | `Continue`                                   |
| anything else                | `Finish`                                     |
"""

from datetime import timedelta

from attrs import evolve, frozen

from actors.domain.classify import CAP_FILLS_WINDOW, LONG_WAIT, UNKNOWN, Verdict, classify_text, guard_phrase
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.policies import Retry
from actors.domain.results import Failure, Outcome

JITTER = 0.2
EARLY_LENGTH = Verdict(
    "overflow", "the reply was cut short of max_tokens, so the window is full", "early-length"
)


@frozen
class Repeat:
    delay: float
    error: str


@frozen
class Repair:
    verdict: Verdict


@frozen
class Continue:
    pass


@frozen
class Finish:
    outcome: Outcome
    failure: Failure | None = None

    @property
    def has_answer(self) -> bool:
        return self.outcome in ("answered", "truncated")


Decision = Repeat | Repair | Continue | Finish
CONTINUE, ANSWERED, TRUNCATED, ABORTED = (
    Continue(),
    Finish("answered"),
    Finish("truncated"),
    Finish("aborted"),
)


def provider_words(message: AssistantMessage) -> str:
    return message.original_error or message.error_message or ""


def judge(message: AssistantMessage, max_tokens: int, cap: int) -> Verdict | None:
    """The verdict on a failed attempt, else None. `cap` is what the request allowed of `max_tokens`."""
    if message.stop_reason == "length":
        return EARLY_LENGTH if (message.usage.output or cap) < max_tokens else None
    return judge_error(message) if message.stop_reason == "error" else None


def judge_error(message: AssistantMessage) -> Verdict:
    report = message.error_message or "", message.error_status, message.retry_after
    verdict = classify_text(*report)
    if verdict.rule == CAP_FILLS_WINDOW:  # no summary helps, but the loop sets the cap, and can lower it
        verdict = evolve(classify_text(*report, overflow=True), reason=verdict.reason, rule=verdict.rule)
    if message.original_error is None:
        return verdict
    # A handler chose the kind, but only the provider's own words hold the figures.
    stated = classify_text(
        message.original_error, message.error_status, message.retry_after, overflow=verdict.kind == "overflow"
    )
    return evolve(
        verdict,
        limit=verdict.limit or stated.limit,
        requested=verdict.requested or stated.requested,
        retry_after=verdict.retry_after or stated.retry_after,
        in_bytes=verdict.in_bytes or stated.in_bytes,
    )


def repeat_or_stop(
    message: AssistantMessage, verdict: Verdict, retries: int, policy: Retry
) -> Repeat | Failure:
    """For a failure that no repair can help, after `retries` repeats of the same request."""
    words, stated = provider_words(message), verdict.retry_after
    if verdict.kind != "transient" and verdict.rule != LONG_WAIT:  # how long is too long is the user's choice
        return Failure(words, _advice(message, verdict))
    if not policy.enabled:
        return Failure(words, "Retries are switched off. Send the prompt again.")
    if stated and stated > policy.max_wait:
        return Failure(words, f"{_lifts(stated)} That is past max_wait ({policy.max_wait:g} s).")
    if retries >= policy.max_retries:
        return Failure(words, f"It still failed after {retries} retries. Try later, or raise max_retries.")
    backoff = policy.base_delay * 2.0 ** min(retries, 64)
    # A stated wait is believed as it stands once. If it was not enough, backoff applies as well.
    wait = backoff if stated is None else stated if retries == 0 else max(stated, backoff)
    return Repeat(min(wait + min(wait, backoff) * JITTER * policy.jitter(), policy.max_wait), words)


def decide(
    message: AssistantMessage, verdict: Verdict | None, retries: int, policy: Retry, may_repair: bool
) -> Decision:
    if verdict is None:
        if message.stop_reason == "aborted":
            return ABORTED
        if message.tool_calls:
            return CONTINUE
        return TRUNCATED if message.stop_reason == "length" else ANSWERED
    if verdict.kind == "overflow":
        return Repair(verdict) if may_repair else unrepaired(message, "Compaction is switched off.")
    answer = repeat_or_stop(message, verdict, retries, policy)
    return answer if isinstance(answer, Repeat) else Finish("failed", answer)


def unrepaired(message: AssistantMessage, why: str) -> Finish:
    """How a prompt ends when its overflow gets no repair."""
    if message.stop_reason == "length":
        return TRUNCATED
    advice = f"{why} Send the prompt again with less in it, or use a model with a larger window."
    return Finish("failed", Failure(provider_words(message), advice))


def _lifts(seconds: float) -> str:
    return f"The limit lifts in {timedelta(seconds=round(min(seconds, 1e10)))} ({seconds:,.0f} s)."


def guard_advice(text: str, provider: str | None = None) -> str:
    arguments = repr(guard_phrase(text)) + (f", provider={provider!r}" if provider else "")
    return f"If this means that the context is too long, add overflow_guard({arguments}) to on_message_end."


def _advice(message: AssistantMessage, verdict: Verdict) -> str:
    advice = f"Repeating it cannot help: {verdict.reason}."
    if verdict.rule in UNKNOWN and provider_words(message).strip():
        return f"{advice} {guard_advice(provider_words(message), message.provider)}"
    return f"{advice} {_lifts(verdict.retry_after)}" if verdict.retry_after else advice
