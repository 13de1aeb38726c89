import asyncio

import anyio
import pytest
from support import MODEL, listening, say_ok, texts

import agentloop

pytestmark = pytest.mark.anyio


async def ask(provider, **options):
    async with agentloop.open_session(provider, **{"model": MODEL, **options}) as session:
        return await session.prompt("Hi")


async def test_an_exception_is_a_failed_attempt_with_its_cause():
    bug = KeyError("choices")

    async def fail():
        raise bug

    async def in_a_task_group(request, reply):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(fail)

    result = await ask(listening(in_a_task_group)[0])
    assert (result.outcome, result.error, result.cause) == ("failed", "KeyError: 'choices'", bug)


async def test_another_tasks_cancellation_is_a_failed_attempt():
    async def await_cancelled(request, reply):
        future = asyncio.Future()
        future.cancel()
        await future

    assert (await ask(listening(await_cancelled)[0])).outcome == "failed"


async def test_pings_keep_a_long_silence_from_being_a_stall():
    async def ponder(request, reply):
        for _ in range(10):
            await anyio.sleep(200)
            await reply.ping()
        await reply.text("42")

    provider, requests = listening(ponder)
    assert ((await ask(provider)).text, len(requests)) == ("42", 1)


async def test_a_request_does_not_change_after_it_is_sent():
    provider, requests = listening(say_ok)
    async with agentloop.open_session(provider, model=MODEL, system="Be brief.") as session:
        await session.prompt("one")
        await session.prompt("two")
    assert [texts(request.messages) for request in requests] == [["one"], ["one", "OK", "two"]]
    assert (requests[0].messages[-1].text, requests[0].messages[1:]) == ("one", [])
    assert (requests[0].purpose, requests[0].system, requests[0].max_tokens) == ("reply", "Be brief.", 4096)


async def test_thinking_goes_back_only_to_the_model_that_made_it(tmp_path):
    async def think(request, reply):
        await reply.thinking("Hm")
        await reply.thinking("m.", signature="sig")
        await reply.text(" ")
        await reply.thinking(signature="secret", redacted=True)
        await reply.text("OK")

    provider, requests = listening(think)
    for name in ("m", "m", "another"):
        await ask(provider, model=agentloop.Model(name), record=tmp_path / "r.jsonl")
    thoughts = (agentloop.Thinking("Hmm.", "sig"), agentloop.Thinking("", "secret", redacted=True))
    assert requests[1].messages[1].content == (*thoughts, agentloop.Text("OK"))
    assert requests[2].messages[1].content == (agentloop.Text("OK"),)


class Actor:
    name = "homemade"

    def __init__(self, answer):
        self.answer = answer

    async def run(self, inbox, outbox):
        async for call in inbox:
            if self.answer(call, outbox) == "return":
                return


def end(call, outbox):
    outbox.send(agentloop.End(call.request_id, agentloop.AssistantMessage((agentloop.Text("OK"),))))


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (lambda call, outbox: 1 / 0, "died: ZeroDivisionError"),
        (lambda call, outbox: "return", "returned"),
        (lambda call, outbox: None, "did not end reply-1"),
        (lambda call, outbox: outbox.send("OK"), "sent a str"),
        (lambda call, outbox: outbox.send(agentloop.End(call.request_id, "OK")), "End with a str"),
        (lambda call, outbox: (end(call, outbox), end(call, outbox)), "already ended"),
    ],
)
async def test_an_actor_that_dies_or_breaks_the_protocol_is_named(answer, said):
    async def prompt_twice():
        await session.prompt("one")
        await session.prompt("two")

    async with agentloop.open_session(Actor(answer), model=MODEL) as session:
        with pytest.raises(agentloop.ActorError, match=f"'homemade'.*{said}"):
            await prompt_twice()


async def test_an_actors_reply_is_credited_to_it():
    message = (await ask(Actor(end))).message
    assert (message.text, message.provider, message.model) == ("OK", "homemade", "m")


async def test_what_is_not_a_provider_is_refused_with_the_fix():
    async def generator(request, reply):
        yield "OK"

    with pytest.raises(TypeError, match="must not yield"):
        agentloop.provider("acme")(generator)
    with pytest.raises(TypeError, match=r"@agentloop\.provider"):
        await ask(say_ok)


async def test_an_abort_does_not_wait_for_a_function_that_cannot_be_cancelled():
    async def stubborn(request, reply):
        with anyio.CancelScope(shield=True):  # as a wait on a thread is
            await anyio.sleep(60)
        await reply.text("OK")

    async with agentloop.open_session(listening(stubborn)[0], model=MODEL) as session:
        asyncio.get_running_loop().call_later(1, session.abort)
        assert (await session.prompt("one")).outcome == "aborted"
        assert anyio.current_time() < 3
        assert (await session.prompt("two")).text == "OK"
