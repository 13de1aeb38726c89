"""One refused part of a conversation must not spoil the prompts after it, nor take sound parts with it."""

import pytest
from picky import PNG, anthropic, call, chat, clock, picky, png, session_on, use

import agentloop

pytestmark = pytest.mark.anyio
VAGUE = "Request contains an invalid argument."
POLICY = "The response was filtered due to the prompt triggering the content management policy."
BAD_IMAGE = "Could not process image"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def holding(needle, words):
    return lambda body: needle in body.text and words


def thought(signature):
    return {"type": "thinking", "thinking": "Hm.", "signature": signature}


@pytest.mark.parametrize("words", [BAD_IMAGE, VAGUE, (500, "illegal base64 data at input byte 4")])
async def test_only_the_broken_image_of_a_tool_is_replaced(words, tmp_path):
    def shoot(label: str) -> agentloop.Image:
        return png(label)

    shots = [call("shoot", label, f'{{"label": "{label}"}}') for label in ("Broken", "Sound")]
    with picky(holding(png("Broken").data, words), [chat(), chat(None, *shots)]) as server:
        async with session_on(server.chat(), tools=[shoot], record=tmp_path / "talk.jsonl") as session:
            await session.prompt("Look.", images=[png("Old")])
            assert (await session.prompt("Shoot.")).text == "OK"
            sent = len(server.bodies)
            await session.prompt("Look.", images=[png("New")])
    assert len(server.bodies) == sent + 1
    assert all(png(label).data in server.bodies[-1].text for label in ("Old", "Sound", "New"))
    assert "you cannot see it" in server.bodies[-1].text
    assert png("Broken").data in (tmp_path / "talk.jsonl").read_text()


@pytest.mark.parametrize(
    "words",
    [
        BAD_IMAGE,
        VAGUE,
        "image exceeds 5 MB maximum: 8259148 bytes > 5242880 bytes",
        "Invalid 'messages[0].content[1].image_url.url': string too long. "
        "Expected a string with maximum length 20971520",
    ],
)
async def test_a_prompts_own_image_fails_that_prompt_each_time_and_no_other(words):
    with picky(holding(png("Broken").data, words)) as server:
        async with session_on(server.anthropic()) as session:
            for _ in range(2):
                refused = await session.prompt("Door 7391.", images=[png("Broken")])
                assert refused.outcome == "failed"
                assert words in refused.error
                assert (await session.prompt("Which door?")).text == "OK"
    assert server.bodies[-1].text.count("Door 7391.") == 2


async def test_a_steer_does_not_make_the_prompts_own_image_an_old_one():
    with picky(holding(png("Broken").data, BAD_IMAGE)) as server:
        async with session_on(server.chat()) as session:
            session.steer("Hurry.")
            assert (await session.prompt("Look.", images=[png("Broken")])).outcome == "failed"


async def test_each_image_that_the_server_points_to_is_replaced_and_no_other():
    def refuses(body):
        wide = [at for at, block in body.blocks("image") if "Wide" in block["source"]["data"]]
        return (
            wide and f"messages.{wide[0]}.content.1.image.source.base64.data: dimensions exceed 2000 pixels"
        )

    with picky() as server:
        async with session_on(server.anthropic()) as session:
            for label in ("Sound1", "Wide1", "Sound2", "Wide2", "Sound3", "Sound4"):
                await session.prompt("Look.", images=[png(label)])
            server.refuses = refuses
            assert (await session.prompt("Compare.")).text == "OK"
    assert len(server.bodies[-1].blocks("image")) == 4


async def test_an_image_of_a_misnamed_type_gets_its_true_one():
    words = "The image was specified using the image/jpeg media type, but the image appears to be a image/png image"
    with picky(holding("image/jpeg", words)) as server:
        async with session_on(server.anthropic()) as session:
            assert (await session.prompt("Look.", images=[agentloop.Image(PNG, "image/jpeg")])).text == "OK"
    assert PNG in server.bodies[-1].text


@pytest.mark.parametrize(
    "words",
    [
        "unknown variant `image_url`, expected `text`",
        (404, "No endpoints found that support image input"),
        (
            500,
            "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj",
        ),
    ],
)
async def test_a_text_only_server_refuses_a_tools_images_once(words):
    labels = iter("ABC")

    def shoot() -> agentloop.Image:
        return png(next(labels))

    with picky(holding("image_url", words), [chat(None, call("shoot", name)) for name in "abc"]) as server:
        async with session_on(server.chat(), tools=[shoot]) as session:
            assert (await session.prompt("Shoot.")).text == "OK"
    assert len({body.text for body in server.bodies if "image_url" in body.text}) == 1


async def test_only_the_refused_one_of_several_results_is_replaced():
    def read(name: str) -> str:
        return {"a": "sound and rather long", "b": "poison", "c": "ok"}[name]

    reads = [call("read", name, f'{{"name": "{name}"}}') for name in "abc"]
    with picky(holding("poison", VAGUE), [chat(None, *reads)]) as server:
        async with session_on(server.chat(), tools=[read]) as session:
            assert (await session.prompt("Read.")).text == "OK"
    first, second, third = [message["content"] for message in server.bodies[-1].of("tool")]
    assert (first, third) == ("sound and rather long", "ok")
    assert "refused its result" in second


@pytest.mark.parametrize("words", [POLICY, VAGUE, (403, "Request blocked.")])
async def test_a_refused_prompt_stops_each_time_and_spoils_no_later_one(words, tmp_path):
    with picky(holding("poison", words)) as server:
        async with session_on(server.chat(), record=tmp_path / "talk.jsonl") as session:
            await session.prompt("The code is 7391.")
            for prompt, outcome in [("poison", "failed"), ("poison", "failed"), ("Hi", "answered")] * 2:
                assert (await session.prompt(prompt)).outcome == outcome
            assert (await session.compact()).outcome != "failed"
            await session.prompt("poison")
            await session.prompt("Hi")
        sent = len(server.bodies)
        async with session_on(server.chat(), record=tmp_path / "talk.jsonl") as session:
            assert (await session.prompt("Hi")).text == "OK"
    assert len(server.bodies) == sent + 1
    assert all("7391" in body.text for body in server.bodies[:6])


@pytest.mark.parametrize("where", ["prompt", "prompt before a steer", "result"])
async def test_a_refusal_of_content_is_never_worked_around_in_its_own_prompt(where):
    def fetch() -> str:
        return "poison"

    with picky(
        holding("poison", POLICY), [chat(), chat(None, call("fetch"))][: 1 + (where == "result")]
    ) as server:
        async with session_on(server.chat(), system="Be brief.", tools=[fetch]) as session:
            await session.prompt("The code is 7391.")
            if "steer" in where:
                session.steer("Hurry.")
            assert (await session.prompt("Fetch." if where == "result" else "poison")).outcome == "failed"
            assert sum("poison" in body.text for body in server.bodies) == 1
            assert (await session.prompt("The code?")).text == "OK"
    assert "7391" in server.bodies[-1].text
    assert "Hurry." in server.bodies[-1].text or "steer" not in where


async def test_a_reply_that_its_own_server_refuses_costs_one_prompt():
    with picky(holding("poison", POLICY), [chat(), chat("poison")]) as server:
        async with session_on(server.chat()) as session:
            prompts = ["The code is 7391.", "Speak.", "Go on.", "The code?"]
            outcomes = [(await session.prompt(prompt)).outcome for prompt in prompts]
    assert outcomes == ["answered", "answered", "failed", "answered"]
    assert all(prompt in server.bodies[-1].text for prompt in prompts)


@pytest.mark.parametrize(("words", "lost"), [(POLICY, 1), (VAGUE, 2)])
async def test_an_old_message_that_another_model_refuses_is_found(words, lost, tmp_path):
    record = tmp_path / "talk.jsonl"
    with picky() as server:
        async with session_on(server.chat(), "lenient", record=record) as session:
            for prompt in ("poison", "Note 1", "Note 2", "Note 3"):
                await session.prompt(prompt)
        server.refuses = holding("poison", words)
        async with session_on(server.chat(), "strict", system="Be brief.", record=record) as session:
            outcomes = [(await session.prompt(f"Hi {number}")).outcome for number in range(lost + 1)]
    assert outcomes == ["failed"] * lost + ["answered"]
    assert all(f"Note {number}" in server.bodies[-1].text for number in (1, 2, 3))


async def test_a_refused_prompt_does_not_come_back_in_a_summary():
    with picky(holding("poison", POLICY)) as server:
        async with session_on(server.chat()) as session:
            for prompt in ("The code is 7391.", "poison", *["word " * 800] * 6):
                await session.prompt(prompt)
            assert (await session.compact()).outcome == "compacted"
            assert (await session.prompt("The code?")).text == "OK"
    assert "7391" in server.bodies[-1].text


@pytest.mark.parametrize("words", [POLICY, VAGUE])
async def test_a_compaction_straight_after_a_refused_prompt_leaves_it_out(words):
    with picky(holding("poison", words)) as server:
        async with session_on(server.chat(), agentloop.Model("m", 12_000, 500)) as session:
            for prompt in ("The code is 7391.", *["word " * 800] * 7, "poison"):
                await session.prompt(prompt)
            assert (await session.prompt("word " * 3000)).text == "OK"
    assert any(body.is_summary for body in server.bodies)
    assert "7391" in server.bodies[-1].text


@pytest.mark.parametrize("words", [POLICY, VAGUE])
async def test_a_refused_prompt_that_an_overflow_follows_blocks_no_summary(words):
    def refuses(body):
        if (tokens := len(body.text) // 4) > 12_000:
            return f"prompt is too long: {tokens} tokens > 12000 maximum"
        return "poison" in body.text and words

    with picky(refuses) as server:
        async with session_on(server.chat(), agentloop.Model("m", max_tokens=500)) as session:
            for prompt in ("The code is 7391.", *["word " * 800] * 7, "poison"):
                await session.prompt(prompt)
            assert (await session.prompt("word " * 4500)).text == "OK"
    assert "7391" in server.bodies[-1].text


async def test_an_outage_that_names_a_vision_model_costs_no_image():
    errors = [(500, "acme-vision is unavailable")] * 4 + [(503, "No image worker is free.")] * 4
    with picky() as server:
        async with session_on(server.chat(), "acme-vision") as session:
            await session.prompt("Look.", images=[png("Door")])
            server.refuses = lambda _: errors and errors.pop()
            outcomes = [(await session.prompt("Again.")).outcome for _ in range(3)]
    assert outcomes == ["failed", "failed", "answered"]
    assert all(png("Door").data in body.text for body in server.bodies)


async def test_a_note_for_one_yes_does_not_replace_another():
    with picky() as server:
        async with session_on(server.chat()) as session:
            await session.prompt("yes")
            server.refuses = lambda body: body.text.count('"yes"') > 1 and POLICY
            await session.prompt("yes")
            assert (await session.prompt("Hi")).text == "OK"
    assert server.bodies[-1]["messages"][0]["content"] == "yes"


async def test_a_note_is_for_its_own_conversation():
    with picky(holding("poison", POLICY)) as server:
        provider = server.chat()
        for _ in range(2):
            async with session_on(provider) as session:
                await session.prompt("poison")
                await session.prompt("Hi")
            server.refuses = lambda _: None
    assert "poison" in server.bodies[-1].text


@pytest.mark.parametrize(("stale", "kept"), [("b", "acde"), ("abc", "de")])
async def test_only_stale_thinking_is_left_out(stale, kept):
    def refuses(body):
        found = [at for at, block in body.blocks("thinking") if block["signature"] in stale]
        return found and f"messages.{found[0]}.content.0: Invalid `signature` in `thinking` block"

    replies = [anthropic(thought(seal), "OK") for seal in "abc"]
    with picky(replies=[*replies, anthropic(thought("d"), use()), anthropic(thought("e"), "OK")]) as server:
        async with session_on(server.anthropic()) as session:
            for number in range(5):
                server.refuses = refuses if number >= 3 else lambda _: None
                assert (await session.prompt("Think.")).text == "OK"
    assert "".join(block["signature"] for _, block in server.bodies[-1].blocks("thinking")) == kept


async def test_a_thinking_model_takes_over_in_the_middle_of_a_turn():
    def refuses(body):
        if body["model"] == "first":
            return len(body["messages"]) > 1 and (402, "Insufficient Balance")
        return body.blocks("tool_use") and "Expected `thinking` or `redacted_thinking`, but found `tool_use`."

    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    with picky(refuses, [anthropic(use())]) as server:
        fallbacks = [(server.anthropic(params=thinking), agentloop.Model("second"))]
        async with session_on(server.anthropic(), "first", tools=[clock], fallbacks=fallbacks) as session:
            assert (await session.prompt("The time?")).text == "OK"
    assert "11:42" in server.bodies[-1].text
    assert server.bodies[-1]["thinking"] == thinking["thinking"]


async def test_a_servers_own_blocks_are_left_out_once_it_refuses_them():
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    words = "messages.1.content.1: Invalid `encrypted_content` in `search_result` block"
    with picky(holding("srvtoolu_1", words), [anthropic(thought("a"), found, "It is 7391.")]) as server:
        async with session_on(server.anthropic()) as session:
            await session.prompt("Search.")
            assert (await session.prompt("Again.")).text == "OK"
    assert "7391" in server.bodies[-1].text
    assert server.bodies[-1].blocks("thinking")


async def test_too_many_images_cost_old_images_and_no_words():
    with picky(lambda body: len(body.blocks("image")) > 3 and "Too many images in request: 4 > 3") as server:
        async with session_on(server.anthropic()) as session:
            for number in range(6):
                assert (await session.prompt("word " * 200, images=[png(f"N{number}")])).text == "OK"
                assert png(f"N{number}").data in server.bodies[-1].text
    assert not any(body.is_summary for body in server.bodies)


@pytest.mark.parametrize(
    ("params", "named"), [({}, "box_1"), ({"container": {"skills": []}}, {"id": "box_1", "skills": []})]
)
async def test_a_turn_goes_on_in_the_servers_container_and_the_next_does_not(params, named, tmp_path):
    box = {"container": {"id": "box_1", "expires_at": "2030-01-01T00:00:00Z"}}
    options = {"record": tmp_path / "talk.jsonl", "tools": [agentloop.tool(clock, needs_approval=True)]}
    with picky(replies=[anthropic(use()) | box, anthropic("Done.") | box]) as server:
        async with session_on(server.anthropic(params=params), **options) as session:
            await session.prompt("Run it.")
        async with session_on(server.anthropic(params=params), **options) as session:
            assert (await session.resume(approve=["toolu_1"])).text == "Done."
            await session.prompt("Thanks.")
    chosen = params.get("container")
    assert [body.get("container") for body in server.bodies] == [chosen, named, chosen]
