"""The recovery of one request: what follows each attempt, how long it waits, and what the user is told."""

import pytest
from building import error, reply, request, user

from actors.domain.classify import Verdict
from actors.domain.policies import Retry
from actors.domain.recovery.machine import (
    START,
    Accept,
    Attempt,
    Compact,
    FallBack,
    Recovery,
    Rules,
    Stop,
    Wait,
    step,
)
from actors.domain.recovery.reshaping import Reshape
from actors.domain.recovery.verdicts import judge_error
from actors.domain.results import Failure
from actors.domain.shape import ORIGINAL, WIRE_CHANGES

BUSY = error("Overloaded", 529)
TOO_LONG = error("prompt is too long: 9000 tokens > 8000 maximum", 400)
BAD_KEY = error("Invalid API key", 401)
NO_SYSTEM = error("System role not supported", 400)
NO_OPTIONS = error("Unrecognized request argument supplied: stream_options", 400)
CRASHED = error("Internal server error: 'NoneType' object is not iterable", 500)
BLOCKED = error("Sorry, you have been blocked", 403)
SMALLER = "Send the prompt again with less in it, or use a model with a larger window."


def limited(seconds):
    return error("Rate limit reached", 429, retry_after=seconds)


def follow(*replies, jitter=0.0, may_compact=True, may_fall_back=False, **retry):
    """The action after each reply, as a driver would get them."""
    rules = Rules(Retry(jitter=lambda: jitter, **retry), may_compact, may_fall_back)
    state, shape, actions = START, ORIGINAL, []
    for one in replies:
        sent = request(user("An earlier prompt."), user("Hello."), system="Be brief.", shape=shape)
        verdict = judge_error(one) if one.failed else None
        state, action = step(state, Attempt(sent, one, verdict, 1, WIRE_CHANGES), rules)
        shape = action.shape if type(action) is Reshape else shape
        actions.append(action)
    return actions


def kinds(*replies, **settings):
    return [type(action) for action in follow(*replies, **settings)]


@pytest.mark.parametrize(
    ("replies", "settings", "expected"),
    [
        ([reply("Hi.")], {}, [Accept]),
        ([BUSY] * 4, {}, [Wait, Wait, Wait, Stop]),
        ([BUSY] * 2, {"max_retries": 0}, [Stop, Stop]),
        ([TOO_LONG] * 3, {}, [Compact, Stop, Stop]),
        ([TOO_LONG, BUSY, TOO_LONG], {}, [Compact, Wait, Stop]),
        ([TOO_LONG, NO_SYSTEM, TOO_LONG], {}, [Compact, Reshape, Stop]),
        ([BAD_KEY, BUSY], {}, [Stop, Wait]),
        ([BUSY, NO_SYSTEM], {"enabled": False}, [Stop, Reshape]),
        ([limited(301), BUSY], {}, [Stop, Wait]),
        # A success renews everything, and a repair renews the retries.
        ([TOO_LONG, reply("Hi."), TOO_LONG], {}, [Compact, Accept, Compact]),
        ([BUSY, reply("Hi."), BUSY], {"max_retries": 1}, [Wait, Accept, Wait]),
        ([BUSY, TOO_LONG, BUSY], {"max_retries": 1}, [Wait, Compact, Wait]),
        # A reshape needs no retry, and renews none.
        ([NO_SYSTEM, NO_OPTIONS], {"enabled": False}, [Reshape, Reshape]),
        ([BUSY, NO_SYSTEM, BUSY], {"max_retries": 1}, [Wait, Reshape, Stop]),
        # Another model is asked when this one cannot answer, and starts with nothing used up.
        ([BAD_KEY], {"may_fall_back": True}, [FallBack]),
        ([BUSY] * 3, {"may_fall_back": True, "max_retries": 1}, [Wait, FallBack, Wait]),
        ([BUSY], {"may_fall_back": True, "enabled": False}, [FallBack]),
        ([limited(301)], {"may_fall_back": True}, [FallBack]),
        ([TOO_LONG] * 2, {"may_fall_back": True}, [Compact, Stop]),
        # A chat template's refusal may come as a fault of the server's own.
        ([CRASHED] * 2, {"max_retries": 1}, [Wait, Reshape]),
        ([error("Try again later. System role not supported", 429)], {"max_retries": 0}, [Stop]),
        ([error("Connection reset by peer")], {"max_retries": 0}, [Stop]),
        # A firewall may object to an old message.
        ([BLOCKED], {"may_fall_back": True}, [Reshape]),
    ],
)
def test_what_follows_each_attempt(replies, settings, expected):
    assert kinds(*replies, **settings) == expected


@pytest.mark.parametrize(
    ("replies", "settings", "waits"),
    [
        pytest.param([BUSY] * 3, {}, [2, 4, 8], id="doubles"),
        pytest.param([BUSY] * 3, {"jitter": 0.5}, [2.2, 4.4, 8.8], id="a fifth of jitter at most"),
        pytest.param([BUSY] * 3, {"jitter": 0.5, "max_wait": 5}, [2.2, 4.4, 5], id="never past max_wait"),
        pytest.param([limited(0.5)] * 3, {}, [0.5, 4, 8], id="a short stated wait is believed once"),
        pytest.param([limited(0)] * 2, {}, [0, 4], id="so is a wait of nothing"),
        pytest.param([limited(6)] * 3, {}, [6, 6, 8], id="then the longer of the two holds"),
        pytest.param([limited(100)] * 2, {"jitter": 0.5}, [100.2, 100.4], id="jitter follows the backoff"),
        pytest.param([limited(1)], {"jitter": 0.5}, [1.1], id="or the wait, if that is shorter"),
        pytest.param([limited(300)], {}, [300], id="max_wait itself is sat out"),
        pytest.param([limited(7200)], {"max_wait": 9000}, [7200], id="how long is too long is a setting"),
    ],
)
def test_the_waits(replies, settings, waits):
    assert [action.seconds for action in follow(*replies, **settings)] == pytest.approx(waits)


def test_thousands_of_retries_still_have_a_wait():
    attempt = Attempt(request(user("Hello.")), BUSY, judge_error(BUSY))
    _, action = step(Recovery(retries=5000), attempt, Rules(Retry(max_retries=9999)))
    assert action == Wait(300, "Overloaded")


@pytest.mark.parametrize(
    ("replies", "settings", "advice"),
    [
        ([BUSY] * 4, {}, "It still failed after 3 retries. Try later, or raise max_retries."),
        ([BUSY], {"enabled": False}, "Retries are switched off. Send the prompt again."),
        ([limited(7200)], {}, "The limit lifts in 2:00:00 (7,200 s). That is past max_wait (300 s)."),
        ([TOO_LONG], {"may_compact": False}, f"Compaction is switched off. {SMALLER}"),
        ([TOO_LONG] * 2, {}, f"It overflowed again after the repair. {SMALLER}"),
    ],
)
def test_a_stop_gives_the_providers_words_and_what_to_do(replies, settings, advice):
    assert follow(*replies, **settings)[-1] == Stop(Failure(replies[-1].error_message, advice))


def test_a_compaction_is_told_the_figures_and_a_fallback_the_reason():
    assert follow(TOO_LONG)[0].verdict.limit == 8000
    assert follow(BAD_KEY, may_fall_back=True)[0].failure.error == "Invalid API key"


@pytest.mark.parametrize("first", [NO_SYSTEM, CRASHED, BLOCKED])
def test_when_no_plainer_form_helps_the_first_refusal_is_reported(first):
    actions = follow(first, *[NO_OPTIONS] * 12, max_retries=0)
    assert [type(action) for action in actions[:2]] == [Reshape, Reshape]
    assert next(action for action in actions if type(action) is Stop).failure.error == first.error_message


def test_changes_of_shape_outlast_a_repair():
    first, second, _, third = follow(
        NO_SYSTEM, NO_OPTIONS, TOO_LONG, error("Streaming is not supported for this model", 400)
    )
    assert third.changes == (first.change, second.change, third.change)


@pytest.mark.parametrize(
    ("refusal", "verdict", "more"),
    [
        (error("Denied"), Verdict("stop", "why", "auth"), ""),
        (error(" "), Verdict("stop", "why", "unknown"), ""),
        (error(None), Verdict("stop", "why", "unknown"), ""),
        (
            error("Quota"),
            Verdict("stop", "why", "quota", retry_after=90),
            " The limit lifts in 0:01:30 (90 s).",
        ),
        (
            error("zorp overrun", provider="acme"),
            Verdict("stop", "why", "unknown"),
            " If this means that the context is too long, "
            "add overflow_guard('zorp overrun', provider='acme') to on_message_end.",
        ),
        (
            error("zorp overrun"),
            Verdict("stop", "why", "unknown"),
            " If this means that the context is too long, add overflow_guard('zorp overrun') to on_message_end.",
        ),
    ],
)
def test_a_guard_is_suggested_only_for_words_that_are_not_understood(refusal, verdict, more):
    _, action = step(START, Attempt(request(user("Hello.")), refusal, verdict), Rules(Retry()))
    assert action == Stop(Failure(refusal.error_message or "", f"Repeating it cannot help: why.{more}"))


def test_an_absurd_wait_is_reported_like_any_other():
    attempt = Attempt(request(user("Hello.")), BUSY, Verdict("transient", "why", "busy", retry_after=1e30))
    assert "past max_wait" in step(START, attempt, Rules(Retry()))[1].failure.advice


@pytest.mark.parametrize(
    ("handlers_words", "providers_words", "expected"),
    [
        (
            "context_length_exceeded",
            "zorp: 9000 tokens > 8000 maximum",
            ("overflow", 8000, 9000, None, False),
        ),
        (
            "context_length_exceeded",
            "Rate limit: Limit 8000, Requested 9000 tokens",
            ("overflow", 8000, 9000, None, False),
        ),
        ("context_length_exceeded", "Request body too large: 9 MB", ("overflow", None, None, None, True)),
        (
            "prompt is too long: 700 tokens > 600 maximum",
            TOO_LONG.error_message,
            ("overflow", 600, 700, None, False),
        ),
        ("Overloaded", "zorp, try again in 7 seconds", ("transient", None, None, 7, False)),
        ("Overloaded, try again in 3 seconds", "try again in 7 seconds", ("transient", None, None, 3, False)),
    ],
)
def test_a_handler_chooses_the_kind_and_the_providers_words_fill_in_the_figures(
    handlers_words, providers_words, expected
):
    verdict = judge_error(error(handlers_words, original_error=providers_words))
    assert (verdict.kind, verdict.limit, verdict.requested, verdict.retry_after, verdict.in_bytes) == expected


def test_the_user_is_shown_the_providers_words_and_not_a_handlers():
    assert follow(error("Overloaded", original_error="zorp")) == [Wait(2, "zorp")]


def test_a_cap_that_fills_the_window_is_an_overflow_because_the_loop_can_lower_it():
    words = "max_tokens is too large: 4096. The maximum context length is 4096 tokens and you sent 100 input tokens"
    verdict = judge_error(error(words, 400))
    assert (verdict.kind, verdict.rule, verdict.limit) == ("overflow", "cap-fills-window", 4096)
    assert verdict.reason == "the output cap alone fills the window"


def test_the_status_of_an_error_counts_beside_the_providers_words():
    assert judge_error(error("context_length_exceeded: 8 > 4 maximum", 413, original_error="zorp")).in_bytes


def test_only_what_the_provider_honours_is_tried_as_a_guess():
    def guess(wire_changes):
        state, vague = START, error("Bad request", 400)
        for _ in range(2):  # it is first sent again unchanged
            attempt = Attempt(request(user("Hello.")), vague, judge_error(vague), 0, wire_changes)
            state, action = step(state, attempt, Rules(Retry()))
        return action

    assert guess(frozenset({"no-cache-marks"})).change == "cache marks left out"
    assert type(guess(frozenset())) is Stop
