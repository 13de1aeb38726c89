"""Behaviours of real servers, each from a public bug report. The error texts are as they were reported."""

import itertools
import json
from typing import Annotated, Literal

import msgspec
import pytest
from picky import anthropic, call, chat, picky, png, session_on, stream, use

import agentloop

pytestmark = pytest.mark.anyio
PATH = '{"path": "a.log"}'


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def reading(replies, refuses=lambda _: None):
    """Ask for a file, which must be read exactly once. Gives the result and the last request."""
    runs = []

    def read_file(path: str) -> str:
        runs.append(path)
        return "contents"

    with picky(refuses, replies) as server:
        async with session_on(server.chat(), tools=[read_file]) as session:
            result = await session.prompt("Read a.log.")
    assert (result.text, runs) == ("OK", ["a.log"]), result.error
    return result, server.bodies[-1]


def fragments(*pieces, index=0, **more):
    first = {"index": index, **call("read_file", arguments=""), **more}
    rest = [{"index": index, "function": {"arguments": piece}, **more} for piece in pieces]
    return stream(*[{"tool_calls": [fragment]} for fragment in (first, *rest)], finish="tool_calls")


READ = chat(None, call("read_file", arguments=PATH))
CALLS = {
    # https://github.com/vllm-project/vllm/issues/32587
    "a special token in the name": chat(None, call("read_file<|channel|>commentary", arguments=PATH)),
    # https://github.com/anomalyco/opencode/issues/4279
    "a space before the name": chat(None, call(" read_file", arguments=PATH)),
    # https://github.com/BerriAI/litellm/issues/4537
    "empty braces before the arguments": fragments("{}", PATH[:5], PATH[5:]),
    # https://github.com/earendil-works/pi/issues/8504
    "an empty custom call beside the function": fragments(PATH[:5], PATH[5:], custom={}),
    # https://github.com/pipecat-ai/pipecat/issues/4987
    "a first call at index 1": fragments(PATH, index=1),
    # https://github.com/code-yeongyu/oh-my-openagent/issues/778
    "the name in another case": chat(None, call("ReadFile", arguments=PATH)),
}
SLIPS = {
    # https://github.com/ollama/ollama/issues/11704
    "an error under a key of its own": stream(
        {"reasoning": "Hm."},
        finish=None,
    ).replace(
        b"[DONE]", b'{"error parsing tool call": "invalid character \'c\' looking for beginning of value"}'
    ),
    # https://github.com/anomalyco/opencode/issues/17253
    "a call left in the text": chat(
        "Let me read it:<tool_call>\n<function=read_file>\n<parameter=path>\na.log\n</parameter>\n"
        "</function>\n</tool_call>"
    ),
    # https://github.com/vllm-project/vllm/issues/48645
    "the whole reply as reasoning": chat("", reasoning_content="I will read it.<｜end▁of▁sentence｜>"),
}


@pytest.mark.parametrize("name", CALLS)
async def test_a_call_with_one_reading_is_run(name):
    await reading([CALLS[name]])


@pytest.mark.parametrize("name", SLIPS)
async def test_a_slip_of_the_server_is_not_the_answer(name):
    await reading([SLIPS[name], READ])


async def test_a_parse_error_that_quotes_the_models_own_text_is_repeated():
    # https://github.com/ollama/ollama/issues/17638
    raw = json.dumps({"input": "if (prompt is too long) throw new InvalidRequest('quota exceeded')"})
    errors = [(500, {"error": f"error parsing tool call: raw='{raw}]', err=invalid character ']'"})]
    await reading([READ], lambda _: errors and errors.pop())


async def test_a_template_that_takes_text_or_thinking_beside_a_call():
    # https://github.com/ggml-org/llama.cpp/pull/19702
    words = (
        "Jinja Exception: Cannot pass both content and thinking in an assistant message with tool calls! "
        "Put the analysis message in one or the other, but not both."
    )

    def refuses(body):
        return any(m["content"] and m.get("reasoning_content") for m in body.of("assistant")) and (500, words)

    await reading([chat("Reading.", call("read_file", arguments=PATH), reasoning_content="Hm.")], refuses)


async def test_a_validation_error_that_echoes_the_message():
    # https://github.com/OpenHands/OpenHands-CLI/issues/533
    def refuses(body):
        detail = [
            {
                "type": "missing",
                "loc": ["body", "messages", at, "content"],
                "msg": "Field required",
                "input": it,
            }
            for at, it in enumerate(body["messages"])
            if it.get("content") is None
        ]
        error = {
            "message": "Provider returned error",
            "code": 422,
            "metadata": {"raw": json.dumps({"detail": detail})},
        }
        return detail and (422, {"error": error})

    await reading([READ], refuses)


def rank(
    priority: Literal[1, 2, 3, 4], note: Annotated[str, msgspec.Meta(max_length=5000, pattern="x+")]
) -> str:
    """Rank a task."""
    return ""


@pytest.mark.parametrize(
    ("keyword", "words"),
    [
        # https://github.com/ollama/ollama/issues/10164
        (
            "enum",
            "json: cannot unmarshal number into Go struct field .tools.function.parameters.properties.enum "
            "of type string",
        ),
        # https://github.com/tilesprivacy/tiles/pull/235
        ("maxLength", "Failed to initialize samplers: failed to parse grammar"),
        # https://github.com/openclaw/openclaw/issues/107430
        (
            "pattern",
            "Unable to generate parser for this template. Automatic parser generation failed: "
            "JSON schema conversion failed:\nPattern must start with '^' and end with '$'",
        ),
    ],
    ids=["enum", "maxLength", "pattern"],
)
async def test_a_keyword_that_the_server_cannot_read_is_told_in_words(keyword, words):
    with picky(lambda body: f'"{keyword}": ' in body.text and words) as server:
        async with session_on(server.chat(), tools=[rank]) as session:
            assert (await session.prompt("Hi")).text == "OK"
    assert keyword in server.bodies[-1].text


async def test_one_image_to_a_request():
    # https://github.com/vllm-project/vllm/issues/13513
    error = {"object": "error", "message": "At most 1 image(s) may be provided in one request.", "code": 400}
    with picky(lambda body: len(body.blocks("image_url")) > 1 and error) as server:
        async with session_on(server.chat()) as session:
            for label in ("First", "Second", "Third"):
                assert (await session.prompt(f"{label} door.", images=[png(label)])).text == "OK"
                assert png(label).data in server.bodies[-1].text
    assert "First door." in server.bodies[-1].text


async def test_content_that_must_be_a_string():
    # https://github.com/BerriAI/litellm/issues/11273
    words = "json: cannot unmarshal array into Go struct field ChatRequest.messages.content of type string"
    with picky() as server:
        async with session_on(server.chat()) as session:
            await session.prompt("Door 7391.", images=[png("Door")])
            await session.prompt("Thanks.")
            server.refuses = lambda body: body.blocks("text") and {"error": words}
            assert (await session.prompt("Which door?")).text == "OK"
    assert "7391" in server.bodies[-1].text


async def test_a_stream_that_never_gives_a_finish_reason():
    # https://github.com/waybarrios/vllm-mlx/issues/628
    def reply(body):
        return stream({"content": "Hello."}, {}, finish=None) if body.get("stream") else chat("Hello.")

    with picky(replies=[reply] * 12) as server:
        async with session_on(server.chat()) as session:
            assert (await session.prompt("Hi")).text == "Hello."


async def test_a_prompt_of_high_risk_stops_and_spoils_no_other():
    # https://github.com/openclaw/openclaw/issues/42515
    words = "The request was rejected because it was considered high risk"
    with picky(lambda body: "poison" in body.text and words) as server:
        async with session_on(server.chat(), system="Be brief.") as session:
            assert (await session.prompt("poison")).outcome == "failed"
            assert len(server.bodies) == 1
            assert (await session.prompt("Hi")).text == "OK"


async def test_old_reasoning_state_that_is_refused_in_vague_words():
    # https://github.com/anomalyco/opencode/issues/45456
    words = (
        "Upstream request failed: [invalid_request_error] The request contains invalid parameters. "
        "Check the request body for any errors or inconsistencies."
    )
    state = [{"type": "reasoning.encrypted", "data": "c3RhbGU", "index": 0}]
    with picky(replies=[chat("It is 7391.", reasoning="Hm.", reasoning_details=state), chat()]) as server:
        async with session_on(server.chat()) as session:
            await session.prompt("Pick.")
            await session.prompt("Thanks.")
            assert "c3RhbGU" in server.bodies[-1].text
            server.refuses = lambda body: "c3RhbGU" in body.text and words
            assert (await session.prompt("Again.")).text == "OK"
    assert "7391" in server.bodies[-1].text


def shoot() -> agentloop.Image:
    return png("Shot")


def search(query: str, limit: int = 5) -> str:
    return ""


def _requires_too_little(body):
    schema = body["tools"][-1]["function"]["parameters"]
    return schema.get("additionalProperties") is False and len(schema["required"]) < len(schema["properties"])


# The first reply, what the server then objects to, and its words.
HISTORIES = {
    # https://github.com/BerriAI/litellm/issues/6053
    "a user's message beside a result": (
        chat(None, call("shoot")),
        lambda body: ("tool", "user") in itertools.pairwise(body.roles),
        "messages.2.content: Conversation blocks and tool result blocks cannot be provided in the same turn.",
    ),
    # https://github.com/earendil-works/pi/issues/3108
    "a call with no name": (
        chat(None, call("")),
        lambda body: not all(it["function"]["name"] for it in body.calls),
        "400 status code (no body)",
    ),
    # https://github.com/QwenLM/Qwen3/issues/1894
    "a template that wants arguments as a mapping": (
        chat(None, call("search", arguments='{"query": "a"}')),
        lambda body: body.calls,
        "TypeError: Can only get item pairs from a mapping.",
    ),
    # https://github.com/MiniMax-AI/MiniMax-M2/issues/76
    "a call that the server has forgotten": (
        chat(None, call("search", arguments='{"query": "a"}')),
        lambda body: body.calls,
        "invalid params, tool result's tool id(call_function_g094w5htkglv_1) not found (2013)",
    ),
    # https://github.com/vllm-project/vllm/issues/16245
    "a template that takes only strings": (
        chat(None, call("shoot")),
        lambda body: body.blocks("text"),
        'can only concatenate str (not "list") to str',
    ),
    # https://github.com/anomalyco/opencode/issues/13737
    "a strict validator": (
        chat(),
        _requires_too_little,
        "Invalid schema for function 'search': In context=(), 'required' is required to be supplied and to be an "
        "array including every key in properties. Missing 'limit'.",
    ),
    # https://github.com/Gentleman-Programming/gentle-ai/issues/4595
    "reasoning that is sealed for another caller": (
        chat("OK", reasoning_details=[{"type": "reasoning.encrypted", "data": "c3RhbGU"}]),
        lambda body: "c3RhbGU" in body.text,
        "encrypted_content was not issued to this caller",
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
async def test_a_history_that_the_server_cannot_take_goes_on(name):
    first, objects, words = HISTORIES[name]
    with picky(lambda body: objects(body) and words, [first]) as server:
        async with session_on(server.chat(), tools=[shoot, search]) as session:
            for prompt in ("The code is 7391.", "The code?"):
                assert (await session.prompt(prompt)).text == "OK"
    assert "7391" in server.bodies[-1].text
    assert "refused its result" not in server.bodies[-1].text


async def test_a_parameter_with_brackets_in_its_name():
    # https://github.com/beautyfree/appstore-connect-mcp/issues/2
    class Filters(msgspec.Struct):
        app: str = msgspec.field(name="filter[app]")

    def list_builds(where: Filters) -> str:
        return f"Builds of {where.app}."

    words = (
        "tools.14.custom.input_schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"
    )
    asks = anthropic(use("list_builds") | {"input": {"where": {"filter[app]": "Maps"}}})
    with picky(lambda body: '"filter[app]": {' in json.dumps(body["tools"]) and words, [asks]) as server:
        async with session_on(server.anthropic(), tools=[list_builds]) as session:
            assert (await session.prompt("List.")).text == "OK"
    assert "filter[app]" in str(server.bodies[-1]["tools"])
    assert "Builds of Maps." in server.bodies[-1].text


async def test_a_servers_own_item_with_a_field_that_it_does_not_take_back():
    # https://github.com/can1357/oh-my-pi/issues/3201
    def response(*items):
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "OK"}]}
        return {"object": "response", "status": "completed", "output": [*items, said]}

    searched = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}}
    words = "Unknown parameter: 'input[1].action'."
    with picky(lambda body: '"action"' in body.text and words, [response(searched), response()]) as server:
        async with session_on(server.responses()) as session:
            for prompt in ("Search.", "Again."):
                assert (await session.prompt(prompt)).text == "OK"
    assert len(server.bodies) > 2
