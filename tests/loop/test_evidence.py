"""History is given up only when the sizes bear it out, and a reply is an answer only when it is one."""

import pytest
from support import DONE, MODEL, OVERFLOW, listening, scripted_session

import agentloop

pytestmark = pytest.mark.anyio


def size_of(request):
    return sum(len(message.text) for message in request.messages) // 4 + 10


def compactions(session):
    return sum(isinstance(entry, agentloop.CompactionEntry) for entry in session.record.entries)


async def notes(session, count, words=400):
    return {(await session.prompt(f"<{number}> " + "word " * words)).outcome for number in range(count)}


@pytest.mark.parametrize(
    ("reason", "input", "output", "is_overflow"),
    [
        ("length", 1500, 1024, False),  # the server's own cap
        ("length", 1500, 128, False),
        ("length", 1500, 777, False),
        ("length", 1500, 73, False),  # the rest went on thinking that is not reported
        ("length", 1500, 4092, False),
        ("length", 1500, 3, True),  # no cap is so low
        ("length", 1500, 548, True),  # together they make a window of 2,048
        ("full", 1500, 1024, True),
    ],
)
async def test_a_cut_reply_costs_history_only_if_the_window_cut_it(reason, input, output, is_overflow):
    async def respond(request, reply):
        await reply.text("OK")
        if request.messages[-1].text == "Write." and len(requests) == 4:
            await reply.usage(input, output)
            await reply.stop(reason)

    provider, requests = listening(respond)
    async with agentloop.open_session(provider, model=MODEL) as session:
        await notes(session, 3)
        result = await session.prompt("Write.")
        assert (result.outcome, compactions(session)) == (
            ("answered", 1) if is_overflow else ("truncated", 0)
        )


@pytest.mark.parametrize("reported", [lambda sizes: 2_400_000 if len(sizes) == 9 else sizes[-1], sum])
async def test_a_count_beyond_the_bytes_is_not_believed(reported):
    async def respond(_, reply):
        await reply.text("OK")
        await reply.usage(reported([size_of(request) for request in requests]), 1)

    provider, requests = listening(respond)
    async with agentloop.open_session(provider, model=MODEL) as session:
        await notes(session, 50)
        assert compactions(session) == 0


@pytest.mark.parametrize(
    "count",
    [
        pytest.param(lambda sizes: min(sum(sizes), 4096), id="by tokens"),
        pytest.param(lambda sizes: sum(sizes) if sum(sizes) <= 4096 else 2050, id="to half, as Ollama does"),
        pytest.param(
            lambda sizes: max(sum(sizes[at:]) for at in range(len(sizes)) if sum(sizes[at:]) <= 4096),
            id="by messages",
        ),
    ],
)
async def test_a_server_that_truncates_in_silence_is_found_out(count):
    async def respond(request, reply):
        await reply.text("OK")
        await reply.usage(count([len(message.text) // 4 + 3 for message in request.messages]), 1)

    provider, requests = listening(respond)
    async with agentloop.open_session(provider, model=agentloop.Model("m", max_tokens=500)) as session:
        assert await notes(session, 30, words=330) == {"answered"}
        assert 3500 < session.window <= 4096
    assert max(map(size_of, requests[-15:])) < 4096


@pytest.mark.parametrize(
    "count",
    [
        pytest.param(
            lambda request, turn: size_of(request) * (100 - turn % 2 * 12) // 100, id="two tokenizers"
        ),
        pytest.param(lambda request, turn: len(request.messages[-1].text) // 4, id="the cache left out"),
        pytest.param(lambda request, turn: size_of(request), id="thinking left out"),
        pytest.param(lambda request, turn: 2048, id="a fixed figure"),
    ],
)
async def test_a_count_that_falls_for_another_reason_is_no_truncation(count):
    async def respond(request, reply):
        await reply.thinking("hm " * 3000)
        await reply.text("OK")
        await reply.usage(count(request, len(requests)), 1)

    provider, requests = listening(respond)
    async with agentloop.open_session(provider, model=MODEL) as session:
        assert await notes(session, 25) == {"answered"}
        assert (compactions(session), session.window) == (0, 128_000)


async def test_a_stray_word_in_an_error_costs_no_history():
    async with scripted_session([{"text": "OK"}, {"error": "too many tokens"}]) as session:
        await notes(session, 2)
        assert (compactions(session), session.window) == (0, 128_000)


async def test_a_tiny_requests_rejection_lowers_the_window_only_when_it_comes_again():
    async with scripted_session([{"text": "OK"}, OVERFLOW, {"text": "OK"}, OVERFLOW, DONE]) as session:
        await notes(session, 2, words=5)
        assert session.window == 128_000
        await notes(session, 1, words=5)
        assert session.window == 2048


async def test_a_guessed_window_is_tried_again_also_across_sessions(tmp_path):
    windows = []
    for number in range(110):
        replies = [OVERFLOW, DONE] if number == 8 else [DONE]
        async with scripted_session(replies, record=tmp_path / "r.jsonl") as session:
            await notes(session, 1)
            windows.append(session.window)
    assert (windows[8] < 5000, windows[40] < 5000, windows[-1]) == (True, True, 128_000)


async def test_a_paused_reply_is_sent_back_and_is_not_the_answer():
    search = agentloop.Opaque("acme", {"type": "search"})

    async def respond(request, reply):
        if request.messages[-1].role == "assistant":
            return await reply.text("Found.")
        await reply.block(search)
        return await reply.stop("pause")

    provider, requests = listening(respond)
    async with agentloop.open_session(provider, model=MODEL) as session:
        assert (await session.prompt("Look.")).text == "Found."
    assert requests[1].messages[-1].content == (search,)


@pytest.mark.parametrize("label", ["m-20260514", "another-name"])
async def test_a_model_gets_its_thinking_back_whatever_the_server_calls_it(label):
    thought, requests = agentloop.Thinking("Hm.", "sealed"), []

    class Actor:
        name = "acme"

        async def run(self, inbox, outbox):
            async for call in inbox:
                requests.append(call.request)
                reply = agentloop.AssistantMessage(
                    (thought, agentloop.Text("OK")), provider="acme", model=label
                )
                outbox.send(agentloop.End(call.request_id, reply))

    async with agentloop.open_session(Actor(), model=MODEL) as session:
        await notes(session, 2)
    assert requests[1].messages[1].content[0] == thought


@pytest.mark.parametrize(
    "content",
    [
        agentloop.Text(5),
        agentloop.ToolCall("c", "f", {"x": object()}),
        agentloop.ToolCall(1, "f", {}),
        agentloop.Opaque("f", 3),
    ],
)
async def test_a_handlers_bad_block_is_its_own_mistake(content):
    def spoil(event):
        if len(session.record.entries) == 1:
            return agentloop.MessageEndResult(message=agentloop.AssistantMessage((content,)))
        return None

    async with scripted_session(on_message_end=[spoil]) as session:
        with pytest.raises(agentloop.HandlerError):
            await session.prompt("Hi")
        assert (await session.prompt("Hi")).outcome == "answered"
