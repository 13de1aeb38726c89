"""Judge a reply beside the sizes that are known, so that history is given up only when that can help."""

from attrs import evolve

from actors.domain.classify import MARKER, Verdict
from actors.domain.compaction.sizing import (
    BYTES_PER_WEIGHT,
    USEFUL_REPLY,
    SizeEstimator,
    weigh,
    weigh_visible,
)
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.recovery.verdicts import judge_error
from actors.domain.requests import Request

EARLY_LENGTH = Verdict(
    "overflow", "the reply was cut short of max_tokens, so the window is full", "early-length"
)
# Servers stop a few tokens either side of a cap or a window.
SLACK = 8
# A cut past this share of the window is put down to the window.
NEARLY_FULL = 0.9
# Windows are multiples of one of these.
WINDOW_STEPS = (512, 1000)
# The lowest default cap that servers are known to have.
SMALLEST_CAP = 16
# No server that truncates holds fewer tokens, so a lower count has another cause, such as a cache.
SMALLEST_TRUNCATED = 1500
# Growth of this weight shows in any tokenizer's count.
VISIBLE_GROWTH = 128
# A server that drops whole messages reports less than its limit, but not below this share of it.
LOWEST_PLATEAU = 0.6
# Tokenizers differ by less than this, so a count below this share of the text has lost some of it.
SHORTFALL = 0.8


def examine(
    reply: AssistantMessage, request: Request, weight: int, estimator: SizeEstimator, max_tokens: int
) -> tuple[AssistantMessage, Verdict | None]:
    """The reply as it is to be recorded, and the verdict if it failed. The request was of `weight`."""
    if reply.stop_reason == "aborted":
        return reply, None
    if reply.stop_reason == "error":
        return reply, _borne_out(judge_error(reply), estimator.size(weight), estimator.window)
    if limit := _silent_limit(reply.measured.prompt_tokens, request, weight, estimator):
        error = (
            f"{MARKER}: the server dropped input in silence. Its maximum context length is {limit} tokens."
        )
        reply = evolve(reply, stop_reason="error", error_message=error)
        return reply, judge_error(reply)
    if reply.stop_reason == "length" and _window_ended(
        reply, request.max_tokens, max_tokens, weight, estimator
    ):
        return reply, EARLY_LENGTH
    return reply, None


def reached_cap(reply: AssistantMessage, cap: int) -> bool:
    return reply.usage.output > 0 and reply.usage.output >= cap - min(SLACK, cap // 8)


def _borne_out(verdict: Verdict, size: int, window: int) -> Verdict:
    """Words that only hint at an overflow count when the request takes half of what is allowed."""
    if verdict.doubtful and 2 * size < min(window, verdict.limit or window):
        return Verdict("stop", "it hints at an overflow, but the request is small", "unknown", fault="form")
    return verdict


def _is_window_sized(tokens: int) -> bool:
    return tokens > 2 * USEFUL_REPLY + SLACK and any(
        (tokens + SLACK) % step <= 2 * SLACK for step in WINDOW_STEPS
    )


def _window_ended(
    reply: AssistantMessage, cap: int, max_tokens: int, weight: int, estimator: SizeEstimator
) -> bool:
    """Whether a reply was cut by the window, and not by an output cap, ours or the server's own."""
    if reply.window_full:
        return True
    reported = reply.usage.output
    if not reported or reached_cap(reply, cap):
        return cap < max_tokens  # the cap was lowered only because room is short
    total = (reply.measured.prompt_tokens or estimator.size(weight)) + reported
    if total >= NEARLY_FULL * estimator.window:
        return True
    # The window may have been declared too large. Then the total is a round figure, where a cap makes the output one.
    is_cap_sized = reported.bit_count() == 1 or reported % 50 == 0
    return reported < SMALLEST_CAP or (_is_window_sized(total) and not is_cap_sized)


def _silent_limit(tokens: int, request: Request, weight: int, estimator: SizeEstimator) -> int | None:
    """The limit of a server that answered from only part of the input, as its count of `tokens` shows."""
    peak_tokens, peak_weight = estimator.peak
    # Ollama cuts an input that is too long to half of its window.
    is_half_window = _is_window_sized(tokens) and tokens < peak_tokens <= 2 * tokens
    held = peak_tokens if is_half_window else tokens
    if held < SMALLEST_TRUNCATED or estimator.exact_usage:
        return None
    if not peak_tokens:
        halved = _is_window_sized(tokens) and 2 * tokens < weight and 2 * tokens < weigh_visible(request)
        return tokens if halved else None
    if weight - peak_weight < VISIBLE_GROWTH or held < LOWEST_PLATEAU * peak_tokens:
        return None
    # A count that was too large for its text from the start is a fixed figure, and measures nothing.
    if estimator.keeps_up(tokens, weight) or peak_tokens > peak_weight * BYTES_PER_WEIGHT:
        return None
    stands_still = tokens == estimator.anchor_tokens and weigh(request.messages[-1].content) >= VISIBLE_GROWTH
    if stands_still or tokens < SHORTFALL * weigh_visible(request) * min(peak_tokens / peak_weight, 1):
        return max(tokens, peak_tokens)
    return None
