"""One compaction that fits, against providers with a true limit."""

import re

import anyio
import pytest
from support import (
    CALL,
    DONE,
    MODEL,
    OVERFLOW,
    STATED,
    after_history,
    assert_acceptable,
    listening,
    of_type,
    run,
    say_ok,
    scripted_session,
    texts,
    tokens,
)
from windows import WINDOWS, answered_within_limits

import agentloop

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("wording", [STATED, agentloop.MARKER, "the input token limit is {limit}"])
@pytest.mark.parametrize("name", WINDOWS)
def test_a_true_limit_is_met_with_no_options(name, wording):
    case = WINDOWS[name]
    answered_within_limits(
        name, agentloop.run_scenario({**case, "provider": {**case["provider"], "overflow_error": wording}})
    )


def limited(replies, steps, limit, declared=None, wording=STATED, max_tokens=500, provider=None, **keys):
    model = {"context_window": declared or limit, "max_tokens": max_tokens}
    provider = {"limit": limit, "overflow_error": wording, **(provider or {})}
    return run(replies, steps, provider, model=model, **keys)


@pytest.mark.parametrize("wording", [STATED, agentloop.MARKER])
@pytest.mark.parametrize(
    ("paste", "declared"), [(50_000, 6000), (7000, 6000), (9000, 100_000), (9500, 10_000)]
)
def test_a_paste_that_can_never_fit_costs_no_history(paste, declared, wording):
    steps = [{"prompt": tokens(800, "old")}, {"prompt": tokens(paste, "big")}, {"prompt": "Sorry."}]
    report = limited([DONE], steps, 6000, declared, wording)
    assert report.outcomes == ["answered", "failed", "answered"]
    assert [text[:3] for text in texts(report.record.context())] == ["old", "Don", "Sor", "Don"]
    assert any(
        isinstance(e, agentloop.MessageEntry) and len(e.message.text) == paste * 4
        for e in report.record.entries
    )
    needed = re.search(r"about ([\d,]+) tokens", report.results[1].error)[1]
    assert int(needed.replace(",", "")) == pytest.approx(paste, rel=0.05)
    assert wording != STATED or "6,000" in report.results[1].error


def test_a_prompt_larger_than_the_guessed_window_is_still_answered_if_it_fits():
    steps = [{"prompt": tokens(1500), "times": 2}, {"prompt": tokens(8000, "big")}]
    assert limited([DONE], steps, 10_000, 100_000, agentloop.MARKER).outcomes == ["answered"] * 3


def test_a_prompt_of_long_tokens_is_not_refused_on_an_estimate():
    report = limited([DONE], [{"prompt": tokens(7000)}], 6000, provider={"chars_per_token": 6})
    assert report.outcomes == ["answered"]


def test_a_system_prompt_that_cannot_fit_is_named():
    report = limited([DONE], [{"prompt": "Hi", "times": 2}], 3000, system=tokens(3500))
    assert (report.outcomes, len(report.requests)) == (["failed"] * 2, 2)
    assert "system prompt" in report.results[0].error


@pytest.mark.parametrize("history", [0, 3])
def test_an_output_cap_that_does_not_fit_is_lowered_with_no_summary(history):
    steps = [{"prompt": tokens(300), "times": history}, {"limit": 9000}, {"prompt": tokens(300)}]
    report = limited([DONE], steps, 100_000, max_tokens=20_000, provider={"counts_max_tokens": True})
    assert set(report.outcomes) == {"answered"}
    assert "compaction" not in report.entries


def test_a_cap_that_fills_the_window_by_itself_is_lowered_with_no_summary():
    error = "max_tokens is too large: 20000. The context length is 9000, and you sent 1200 input tokens."
    replies = [{**DONE, "times": 3}, {"error": error, "status": 400}, DONE]
    report = run(replies, [{"prompt": tokens(300), "times": 4}], model={"max_tokens": 20_000})
    assert agentloop.classify(error).kind == "stop"
    assert set(report.outcomes) == {"answered"}
    assert "compaction" not in report.entries


def test_a_reserve_larger_than_the_window_scales_down():
    compaction = {"reserve_tokens": 50_000, "keep_recent_tokens": 50_000}
    report = limited([DONE], [{"prompt": tokens(400), "times": 20}], 4000, compaction=compaction)
    assert set(report.outcomes) == {"answered"}
    assert 1 <= report.entries.count("compaction") <= 4


def test_a_large_result_is_clipped_in_the_models_view_only():
    log = ["START", tokens(40_000, "log"), "END"]
    report = limited([CALL, DONE], [{"prompt": "Read"}], 8000, tools={"read": {"result": log}})
    assert report.entries == ["user", "assistant:toolUse", "toolResult", "context_edit", "assistant:stop"]
    seen = report.record.context()[2].text
    assert (seen[:5], seen[-3:], "left out" in seen) == ("START", "END", True)
    assert len(report.record.entries[2].message.text) == 160_008


@pytest.mark.parametrize(
    "summary",
    [{"text": ""}, {"text": "  "}, {"text": "The go", "stop_reason": "length"}, CALL, {"text": tokens(5000)}],
)
def test_a_bad_summary_never_replaces_history(summary):
    report, entries, _ = after_history([OVERFLOW, DONE], provider={"summaries": [{**summary, "times": 50}]})
    assert (report.outcomes[-1], entries) == ("failed", "user assistant:error context_edit")
    assert "summary" in report.results[-1].error


def test_a_failing_threshold_compaction_is_tried_once_a_prompt():
    replies = [{**CALL, "times": 5}, DONE]
    steps = [{"prompt": tokens(5000)}, {"prompt": tokens(2700)}]
    report = limited(
        [{"text": "OK"}, *replies], steps, 10_000, provider={"summaries": [{"error": "401", "times": 9}]}
    )
    assert report.outcomes == ["answered"] * 2
    assert len(of_type(report, "compaction_start")) == 1


@pytest.mark.parametrize("long_replies", [False, True])
async def test_a_model_that_cannot_finish_a_summary_does_not_end_the_conversation(long_replies):
    async def ramble(request, reply):
        """Like a small local model, it writes until its cap or the end of its window, with no error."""
        if (size := len(request.system + "".join(texts(request.messages))) // 4) > 1024:
            raise agentloop.ProviderError(STATED.format(requested=size, limit=1024))
        wanted, word = (
            (10**6, "blah") if request.purpose == "summary" else (250 if long_replies else 1, "yes ")
        )
        written = max(1, min(wanted, request.max_tokens, 1024 - size))
        await reply.text(word * written)
        await reply.usage(size, written)
        await reply.stop("length" if written < wanted else "stop")

    async with agentloop.open_session(listening(ramble)[0], model=MODEL) as session:
        assert {(await session.prompt(f"Fact {n}. " + "word " * 150)).outcome for n in range(12)} == {
            "answered"
        }
        summary = session.record.context()[0].text
    assert "Fact 0." in summary
    assert "blah" not in summary


async def test_the_size_follows_reported_usage_with_the_cache_and_drops_it_after_a_compaction(tmp_path):
    async def cached(request, reply):
        await reply.text("OK")
        if request.purpose == "reply":
            await reply.usage(input=10, output=20_000, cache_read=3000, cache_write=500)

    provider, options = listening(cached)[0], {"model": MODEL, "record": tmp_path / "r.jsonl"}
    async with agentloop.open_session(provider, **options) as session:
        await session.prompt("漢字" * 1000)
    async with agentloop.open_session(provider, **options) as session:
        assert session.tokens == pytest.approx(3515, abs=5)
        await session.compact()
    async with agentloop.open_session(provider, **options) as session:
        assert session.record.context()[-1].usage.cache_read == 3000
        assert session.tokens < 1000


async def test_old_images_leave_first_when_there_are_too_many_bytes():
    def images_in(request):
        return sum(isinstance(b, agentloop.Image) for message in request.messages for b in message.content)

    async def two_at_most(request, reply):
        if images_in(request) > 2:
            raise agentloop.ProviderError("Request Entity Too Large", status=413)
        await reply.text("OK")

    provider, requests = listening(two_at_most)
    photo = agentloop.Image("A" * 50_000, "image/png")
    async with agentloop.open_session(provider, model=MODEL) as session:
        outcomes = [(await session.prompt(f"Photo {n}", [photo] * n)).outcome for n in (1, 1, 2, 3, 0)]
        assert outcomes == ["answered", "answered", "answered", "failed", "answered"]
        assert session.window == MODEL.context_window
    assert images_in(requests[3]) == 2
    assert requests[-1].messages[0].text.startswith("Photo 1")


async def test_a_hook_can_supply_the_summary():
    seen = []

    async def hook(event):
        await anyio.sleep(1)
        seen.append(event)
        return agentloop.BeforeCompactResult(summary="Mine.")

    provider, requests = listening(say_ok)
    async with agentloop.open_session(provider, model=MODEL, before_compact=hook) as session:
        await session.prompt("word " * 500)
        result = await session.compact()
    assert (result.outcome, result.summary, len(requests)) == ("compacted", "Mine.", 1)
    assert (seen[0].reason, seen[0].messages[0].role) == ("manual", "user")
    assert result.tokens_after < result.tokens_before


@pytest.mark.parametrize("hook", [lambda event: "Mine.", lambda event: 1 / 0])
async def test_a_broken_hook_is_named(hook):
    async with scripted_session(before_compact=hook) as session:
        await session.prompt("word " * 500)
        with pytest.raises(agentloop.HandlerError, match="BeforeCompactResult"):
            await session.compact()


async def test_an_empty_conversation_has_nothing_to_compact():
    async with scripted_session() as session:
        assert "nothing to compact" in (await session.compact()).error


async def test_another_provider_writes_summaries_in_pieces_that_fit_its_own_window():
    summariser, requests = listening(say_ok, "small")
    options = {
        "summary_provider": summariser,
        "summary_model": agentloop.Model("tiny", 1000),
        "compaction": agentloop.Compaction(instructions="Keep dates."),
    }
    async with scripted_session(**options) as session:
        await session.prompt(" ".join(f"w{n}x" for n in range(3000)))
        assert (await session.compact("Write in French.")).outcome == "compacted"
        assert session.window == MODEL.context_window
    read = " ".join(request.messages[0].text for request in requests)
    assert all(f"w{n}x" in read for n in range(3000))
    assert all(len(r.system + r.messages[0].text) / 4 + r.max_tokens <= 1000 for r in requests)
    assert requests[0].system.endswith("Keep dates.\nWrite in French.")
    assert "<notes>\nOK" in requests[1].messages[0].text


async def test_a_dense_prompt_just_past_the_limit_is_not_blamed_on_the_cap():
    async def digits_cost_a_token(request, reply):
        text = "".join(texts(request.messages))
        if (size := len(text) // 4 + text.count("7") * 3 // 4) > 8192:
            raise agentloop.ProviderError(STATED.format(requested=size, limit=8192))
        await reply.text("OK")
        await reply.usage(size)

    async with agentloop.open_session(
        listening(digits_cost_a_token)[0], model=agentloop.Model("m", 8192)
    ) as session:
        await session.prompt("word" * 5000)
        assert (await session.prompt("7" * 3250)).outcome == "answered"


async def test_dropping_images_is_not_trusted_to_free_enough_tokens():
    script = {"limit": 9000, "overflow_error": STATED}  # whose images cost nothing
    async with scripted_session(script=script) as session:
        photos = [agentloop.Image("AAAA", "image/png")] * 5
        outcomes = [(await session.prompt("word" * 2500, photos * (n == 0))).outcome for n in range(4)]
    assert outcomes == ["answered"] * 4


async def test_a_long_task_keeps_its_image_and_outlasts_any_amount_of_steering(tmp_path):
    photo, rounds = agentloop.Image("AAAA", "image/png"), iter(range(40))

    async def read():
        session.steer("Also mind this. " * 50)
        return "log " * 200

    async def work(request, reply):
        wants_tool = request.purpose == "reply" and next(rounds, None) is not None
        await (reply.tool_call("read") if wants_tool else reply.text("OK"))

    provider, requests = listening(work)
    options = {"model": agentloop.Model("m", 6000), "tools": [read], "record": tmp_path / "r.jsonl"}
    async with agentloop.open_session(provider, **options) as session:
        assert (await session.prompt("Copy this.", [photo])).outcome == "answered"
        assert agentloop.read_record(options["record"]).context() == session.record.context()
    replies = [request for request in requests if request.purpose == "reply"]
    assert len(replies) < len(requests)
    for request in replies:
        assert_acceptable(request.messages)
        assert agentloop.UserMessage((agentloop.Text("Copy this."), photo)) in request.messages
