"""Repeat, repair or stop."""

import pytest
from support import BUSY, CALL, DONE, OVERFLOW, after_history, of_type, run, tokens

import agentloop

E17 = {"error": "acme E17: model is too long"}
GUARD = {"guards": [{"contains": "model is too long"}]}
EARLY = {"text": "Ha", "stop_reason": "length"}
FULL = {**EARLY, "usage": {"output": 4096}}
FAILED = "user assistant:error"
REPEATED = f"{FAILED} context_edit assistant:stop"
REPAIRED = f"{FAILED} context_edit compaction assistant:stop"
OMITTED = f"{FAILED} context_edit"
TOOL = "user assistant:toolUse toolResult"


@pytest.mark.parametrize(
    ("replies", "keys", "outcome", "entries"),
    [
        ([E17], GUARD, "answered", REPAIRED),
        ([E17], {}, "failed", FAILED),
        ([E17], {"guards": [{"contains": "too long", "provider": "other"}]}, "failed", FAILED),
        ([{"text": "model is too long"}], GUARD, "answered", "user assistant:stop"),
        ([{"error": "429 rate limit: queue length is 3"}], GUARD, "answered", REPEATED),
        ([{"error": "502 upstream: prompt is too long"}], {}, "answered", REPAIRED),
        ([{"text": "Ha", "error": "the input exceeds the context window"}], {}, "answered", REPAIRED),
        ([{"error": "", "status": 429}], {}, "answered", REPEATED),
        ([{"error": "429 too many tokens per minute"}], {}, "answered", REPEATED),
        ([{"error": "429 insufficient_quota"}], {}, "failed", FAILED),
        ([{"error": "500 your credit balance is empty"}], {}, "failed", FAILED),
        ([{"error": "400 the tool name is too long"}], {}, "failed", FAILED),
        ([{"text": "Ha", "cut": True}], {}, "answered", REPEATED),
        ([{"text": " \n"}], {}, "answered", REPEATED),
        ([{"thinking": "Hmm."}], {}, "answered", REPEATED),
        ([BUSY], {"retry": {"enabled": False}}, "failed", FAILED),
        ([BUSY, BUSY], {"retry": {"max_retries": 1}}, "failed", f"{OMITTED} assistant:error"),
        ([OVERFLOW], {"compaction": {"enabled": False}}, "failed", FAILED),
        ([OVERFLOW], {"compaction": {"cancel": True}}, "failed", OMITTED),
        ([OVERFLOW], {"provider": {"summaries": [{"error": "401 bad key"}]}}, "failed", OMITTED),
        ([OVERFLOW], {"provider": {"summaries": [BUSY, {"hang": True}]}}, "answered", REPAIRED),
        ([OVERFLOW, OVERFLOW], {}, "failed", f"{OMITTED} compaction assistant:error"),
        (
            [OVERFLOW, BUSY],
            {},
            "answered",
            f"{OMITTED} compaction assistant:error context_edit assistant:stop",
        ),
        (
            [BUSY, OVERFLOW],
            {},
            "answered",
            f"{OMITTED} assistant:error context_edit compaction assistant:stop",
        ),
        ([EARLY], {}, "answered", "user assistant:length context_edit compaction assistant:stop"),
        ([EARLY, EARLY], {}, "truncated", "user assistant:length context_edit compaction assistant:length"),
        ([FULL], {}, "truncated", "user assistant:length"),
        ([CALL, BUSY], {}, "answered", f"{TOOL} assistant:error context_edit assistant:stop"),
        ([CALL, OVERFLOW], {}, "answered", f"{TOOL} assistant:error context_edit compaction assistant:stop"),
        ([{"text": "Hi", "usage": {"input": 125_000}}], {}, "answered", "user assistant:stop compaction"),
    ],
)
def test_each_failure_gets_its_answer(replies, keys, outcome, entries):
    report, recorded, _ = after_history([*replies, DONE], **keys)
    assert (report.outcomes[-1], recorded) == (outcome, entries)
    assert report.tool_runs == (CALL in replies)


FIRST = "agent_start turn_start message_end:user message_end:assistant turn_end agent_end"
FRESH = "agent_start turn_start message_end:assistant"
END = "turn_end agent_end"
COMPACTION = "compaction_start:overflow compaction_end:overflow"


@pytest.mark.parametrize(
    ("replies", "events"),
    [
        ([OVERFLOW], f"{FIRST} {COMPACTION} {FRESH} {END}"),
        ([OVERFLOW, OVERFLOW], f"{FIRST} {COMPACTION} {FRESH} {END} compaction_end:overflow"),
        ([BUSY], f"{FIRST} auto_retry_start {FRESH} auto_retry_end {END}"),
        ([BUSY, {"error": "401"}], f"{FIRST} auto_retry_start {FRESH} {END} auto_retry_end"),
        ([{"text": "Hi", "usage": {"input": 140_000}}], f"{FIRST} {COMPACTION}"),
    ],
)
def test_a_retry_is_a_fresh_run_and_the_prompt_settles_last(replies, events):
    assert after_history([*replies, DONE])[2] == f"{events} agent_settled"


def test_a_successful_reply_or_a_new_prompt_renews_the_recovery():
    ok = {"text": "OK"}
    report = run([ok, OVERFLOW, CALL, OVERFLOW, ok, OVERFLOW, ok], [{"prompt": tokens(200), "times": 3}])
    assert report.outcomes == ["answered"] * 3
    assert report.entries.count("compaction") == 3


def test_each_request_has_its_own_retries():
    report = run([BUSY, CALL, BUSY, CALL, BUSY, DONE], retry={"max_retries": 1})
    assert (report.outcomes, report.tool_runs, len(report.requests)) == (["answered"], 2, 6)


def test_backoff_doubles_with_jitter_up_to_a_ceiling():
    report = run([{**BUSY, "times": 5}, DONE], retry={"max_retries": 5, "max_wait": 20})
    *doubling, capped = [event.delay for event in of_type(report, "auto_retry_start")]
    assert all(base < delay <= base * 1.2 for delay, base in zip(doubling, (2, 4, 8, 16), strict=True))
    assert capped == 20


@pytest.mark.parametrize("failure", [{"error": "429 Please try again in 45s."}, {**BUSY, "retry_after": 45}])
def test_a_stated_wait_is_kept(failure):
    assert 45 <= run([failure, DONE]).elapsed < 46


def test_a_wait_past_the_ceiling_stops_and_says_when_the_limit_lifts():
    report = run([{**BUSY, "retry_after": 7200}, DONE])
    assert (report.outcomes, report.elapsed) == (["failed"], 0)
    assert "lifts in 2:00:00" in report.results[0].advice


def test_a_wait_of_hours_is_kept_when_the_ceiling_allows_it():
    failure = {"error": "429 Please try again in 2h."}
    assert run([failure, DONE]).outcomes == ["failed"]
    assert 7200 <= run([failure, DONE], retry={"max_wait": 10_000}).elapsed < 7201


def test_a_silent_stream_is_cut_and_its_text_withdrawn():
    report = run([{"text": "Ha", "hang": True}, DONE], retry={"stall_timeout": 40})
    assert report.results[0].text == "Done."
    assert 42 <= report.elapsed < 43
    assert [event.message.text for event in of_type(report, "message_withdrawn")] == ["Ha"]


def test_an_unknown_error_shows_the_guard_that_recovers_it():
    report, _, _ = after_history([{"error": "acme E17: model is too long (9120)"}])
    assert report.results[-1].error == "acme E17: model is too long (9120)"
    assert "overflow_guard('model is too long', provider='scripted')" in report.results[-1].advice
    assert isinstance(report.results[-1].cause, agentloop.ProviderError)


def test_a_guard_keeps_the_original_words_and_the_limit_in_them():
    report, _, _ = after_history([{"error": "E17: model is too long, limit 3000 tokens"}, DONE], **GUARD)
    [failed] = of_type(report, "attempt_failed")
    assert failed.message.error_message == agentloop.MARKER
    assert failed.message.original_error == "E17: model is too long, limit 3000 tokens"
    assert failed.verdict.limit == 3000


def test_a_model_that_calls_tools_for_ever_is_stopped():
    report = run([{**CALL, "times": 20_000}], model={"context_window": 10**9})
    assert (report.outcomes, report.tool_runs) == (["failed"], 10_000)
    assert "10,000 turns" in report.results[0].error
