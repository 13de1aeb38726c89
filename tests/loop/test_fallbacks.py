import anyio
import pytest
from support import BUSY, DONE, OVERFLOW, listening, say_ok

import agentloop

pytestmark = pytest.mark.anyio


def pair(replies, summaries=(), window=128_000, **options):
    first = agentloop.ScriptedProvider(name="first", replies=list(replies), summaries=list(summaries))
    second, requests = listening(say_ok, "second")
    fallbacks = [(second, agentloop.Model("b", window))]
    return (
        agentloop.open_session(first, model=agentloop.Model("a"), fallbacks=fallbacks, **options),
        first,
        requests,
    )


@pytest.mark.parametrize(
    ("failure", "attempts"),
    [
        (BUSY, 4),
        ({**BUSY, "retry_after": 5000}, 1),
        ({"error": "401 invalid api key"}, 1),
        ({"error": "429 insufficient_quota"}, 1),
    ],
)
async def test_the_next_model_answers_when_the_first_cannot(failure, attempts):
    opening, first, _ = pair([{**failure, "times": 9}])
    events = []
    async with opening as session:
        session.subscribe(lambda event: event.type == "model_fallback" and events.append(event))
        result = await session.prompt("Hi")
    assert (result.text, result.message.provider, result.message.model, len(first.requests)) == (
        "OK",
        "second",
        "b",
        attempts,
    )
    assert [(event.model, event.error) for event in events] == [("b", failure["error"])]


@pytest.mark.parametrize(
    "failure", [OVERFLOW, {"error": "400 flagged by the content filter"}, {"error": "E17"}]
)
async def test_another_model_is_not_asked_what_it_cannot_mend(failure):
    opening, _, requests = pair([{**failure, "times": 30}])
    async with opening as session:
        assert ((await session.prompt("Hi")).outcome, requests) == ("failed", [])


@pytest.mark.parametrize(("stated", "back_after"), [(None, 300), (2000, 2000)])
async def test_the_first_is_asked_again_after_its_cool_down(stated, back_after):
    opening, _, _ = pair([{**BUSY, "retry_after": stated}, DONE], retry=agentloop.Retry(max_retries=0))
    async with opening as session:
        await session.prompt("Hi")
        await anyio.sleep(back_after - 1)
        assert (await session.prompt("Hi")).text == "OK"
        await anyio.sleep(2)
        assert (await session.prompt("Hi")).text == "Done."


async def test_a_model_that_is_cooling_down_is_the_last_resort_and_each_is_tried_once():
    bad = {"error": "401 invalid api key"}
    first = agentloop.ScriptedProvider(name="first", replies=[bad, {"text": "first"}, bad])
    second = agentloop.ScriptedProvider(name="second", replies=[{"text": "second"}, bad, bad])
    async with agentloop.open_session(
        first, model=agentloop.Model("a"), fallbacks=[(second, agentloop.Model("b"))]
    ) as session:
        answers = [(await session.prompt("Hi")).text for _ in range(3)]
    assert (answers, len(first.requests), len(second.requests)) == (["second", "first", ""], 3, 3)


async def test_the_context_is_fitted_to_the_next_model_and_holds_no_other_models_thinking():
    opening, _, requests = pair(
        [{"thinking": "Hm.", "text": "Noted.", "times": 10}, {**BUSY, "times": 9}], window=4000
    )
    async with opening as session:
        for number in range(11):
            result = await session.prompt(f"Note {number}: " + "word " * 800)
        assert (result.text, session.window) == ("OK", 4000)
    sent = ["".join(message.text for message in request.messages) for request in requests]
    assert max(map(len, sent)) < 4 * 4000
    assert all(f"Note {number}:" in "".join(sent) for number in range(11))
    assert not [
        b for r in requests for m in r.messages for b in m.content if isinstance(b, agentloop.Thinking)
    ]


async def test_a_summary_falls_back_too():
    opening, _, requests = pair([{"text": "word " * 300, "times": 2}, OVERFLOW], [{**BUSY, "times": 9}])
    async with opening as session:
        outcomes = [(await session.prompt("Hi")).outcome for _ in range(3)]
    assert (outcomes, [request.purpose for request in requests]) == (["answered"] * 3, ["summary", "reply"])


async def test_a_fallback_must_be_a_pair():
    provider = agentloop.ScriptedProvider()
    with pytest.raises(TypeError, match="pair of a provider and its Model"):
        await agentloop.open_session(provider, model=agentloop.Model("a"), fallbacks=[provider]).__aenter__()


async def test_a_prompt_that_only_the_first_model_can_hold_is_kept_for_it():
    opening, _, requests = pair([{**BUSY, "times": 4}, DONE], window=2000)
    async with opening as session:
        failed = await session.prompt("word " * 20_000)
        assert (failed.outcome, "resume()" in failed.advice, requests) == ("failed", True, [])
        assert (await session.resume()).text == "Done."
