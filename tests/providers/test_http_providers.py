"""The HTTP providers against servers that misbehave."""

import json
import socket
import traceback

import anthropic
import anyio
import openai
import pytest
import structlog
from mock_server import (
    DROP,
    KEY,
    MAKE,
    OK,
    TEXT,
    WAIT_FOR_CLOSE,
    anthropic_block,
    anthropic_end,
    anthropic_event,
    every_format,
    openai_chunk,
    session_on,
    wire,
)

import agentloop

pytestmark = pytest.mark.anyio

PHOTO = agentloop.Image("AAAA", "image/png")
PING = {
    "openai": ": keep-alive\n\n",
    "anthropic": anthropic_event("ping"),
    "responses": anthropic_event("keepalive"),
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@every_format
@pytest.mark.parametrize(
    "ending",
    [
        [],
        [DROP],
        ["event: content_block_delta\ndata: {nonsense\n\n"],
        ['event: content_block_delta\ndata: {"choices": 7, "type": 7}\n\n'],
        ['event: error\ndata: {"type": "error", "error": {"type": "overloaded_error", "message": "No"}}\n\n'],
    ],
)
async def test_a_broken_stream_is_a_failed_attempt_and_is_repeated(kind, ending):
    with wire(TEXT[kind] + ending, OK[kind]) as server:
        async with session_on(kind, server.url) as session:
            assert (await session.prompt("Hi")).text == "OK"
            assert session.record.entries[1].message.stop_reason == "error"


@every_format
@pytest.mark.parametrize(
    "body",
    [
        '{"error": {"message": "%s"}}',
        'data: {"object": "error", "message": "%s"}\n\n',
        'data: {"choices": [{"finish_reason": "error", "error": {"message": "%s"}}]}\n\n',
        'error: {"message": "%s"}\n\n',
        'event: error\ndata: {"message": "%s"}\n\n',
    ],
)
async def test_an_overflow_inside_a_200_is_read_in_any_shape(kind, body):
    with wire([body % "prompt is too long"]) as server:
        async with session_on(kind, server.url, compaction=agentloop.Compaction(enabled=False)) as session:
            result = await session.prompt("Hi")
    assert (agentloop.classify(result.error).kind, len(server.bodies)) == ("overflow", 1)


@every_format
def test_an_output_cap_in_params_is_refused(kind):
    with pytest.raises(ValueError, match="Model"):
        MAKE[kind](params={"max_tokens": 200})


@every_format
async def test_only_the_loop_retries_even_with_a_users_client(kind):
    with wire(*[(500, ["oops"])] * 6) as server:
        client = anthropic.AsyncAnthropic if kind == "anthropic" else openai.AsyncOpenAI
        async with client(base_url=server.url, api_key=KEY) as own:
            provider = {"client": own, "params": {"temperature": 0.5}}
            async with session_on(kind, None, {"max_retries": 1}, provider) as session:
                assert (await session.prompt("Hi")).message.error_status == 500
            assert not own.is_closed()
    assert [body["temperature"] for body in server.bodies] == [0.5, 0.5]


@every_format
async def test_pings_count_as_life(kind):
    with wire([PING[kind], 0.1] * 15 + OK[kind]) as server:
        async with session_on(kind, server.url, {"stall_timeout": 1, "enabled": False}) as session:
            assert (await session.prompt("Hi")).outcome == "answered"


@every_format
async def test_an_abort_closes_the_connection(kind):
    with wire([*TEXT[kind], WAIT_FOR_CLOSE]) as server:
        async with session_on(kind, server.url) as session:
            session.subscribe(lambda event: event.type == "message_update" and session.abort())
            assert (await session.prompt("Hi")).outcome == "aborted"
            assert await anyio.to_thread.run_sync(server.closed.wait, 20)


@every_format
async def test_a_failure_to_connect_names_the_address_and_not_its_password(kind):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        async with session_on(kind, f"http://me:pw@{address}") as session:
            result = await session.prompt("Hi")
    assert f"http://{address}" in result.error
    assert "3 retries" in result.advice


@every_format
async def test_a_key_that_the_server_echoes_goes_nowhere(kind, tmp_path):
    log = structlog.testing.CapturingLogger()
    with wire((401, [f'{{"error": {{"message": "Bad key {KEY}"}}}}'])) as server:
        async with session_on(kind, server.url, record=tmp_path / "r", log=log, log_text=True) as session:
            result = await session.prompt("Hi")
    assert "Bad key [redacted]" in result.error
    assert result.cause.__context__ is None
    places = (result, log.calls, traceback.format_exception(result.cause), MAKE[kind](api_key=KEY))
    assert KEY not in repr(places) + (tmp_path / "r").read_text()


@every_format
async def test_an_error_is_the_servers_own_words(kind):
    with wire((400, ['{"error": {"message": "E17: too long", "code": null}}'])) as server:
        async with session_on(kind, server.url) as session:
            result = await session.prompt("Hi")
    assert result.error == "E17: too long"
    assert "overflow_guard('too long'" in result.advice


async def look(path: str):
    """Look at a file."""
    return [f"Here is {path}", PHOTO]


async def test_openai_thinking_calls_images_and_usage_go_both_ways():
    def call(index, **fields):
        return openai_chunk(
            {"tool_calls": [{"index": index, "id": fields.pop("id", None), "function": fields}]}
        )

    first = [
        openai_chunk({"reasoning_content": "Hmm."}),
        call(0, id="a", name="look", arguments='{"pa'),
        call(1, id="b", name="look", arguments='{"path": "y"}'),
        call(0, arguments='th": "x"}'),
        openai_chunk(finish="tool_calls"),
        openai_chunk(
            usage={
                "prompt_tokens": 90,
                "completion_tokens": 5,
                "prompt_tokens_details": {"cached_tokens": 80},
            }
        ),
    ]
    with wire(first, OK["openai"]) as server:
        async with session_on("openai", server.url, tools=[look], system="Be brief.") as session:
            await session.prompt("Hi", [PHOTO])
            assert session.record.context()[1].usage == agentloop.Usage(10, 5, 80)
    body = server.bodies[1]
    assert [message["role"] for message in body["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "tool",
        "user",
    ]
    _, user, assistant, result, _, images = body["messages"]
    assert (
        user["content"][1]
        == images["content"][2]
        == {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    )
    assert assistant["reasoning_content"] == "Hmm."
    assert result == {"role": "tool", "tool_call_id": "a", "content": "Here is x"}
    assert (body["max_completion_tokens"], body["stream_options"]) == (4096, {"include_usage": True})
    assert body["tools"][0]["function"]["description"] == "Look at a file."


async def test_anthropic_thinking_calls_images_and_usage_go_both_ways():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 9}
    first = [
        anthropic_event("message_start", message={"usage": usage}),
        *anthropic_block(0, {"type": "thinking"}, {"thinking": "Hmm."}, {"signature": "sig"}),
        *anthropic_block(1, {"type": "redacted_thinking", "data": "secret"}),
        *anthropic_block(
            2,
            {"type": "tool_use", "id": "a", "name": "look", "input": {}},
            {"partial_json": '{"pa'},
            {"partial_json": 'th": "x"}'},
        ),
        *anthropic_end("tool_use"),
    ]
    with wire(first, OK["anthropic"]) as server:
        provider = {
            "base_url": f"{server.url}/v1",
            "params": {"thinking": {"type": "enabled", "budget_tokens": 9000}},
        }
        async with session_on("anthropic", None, None, provider, tools=[look]) as session:
            await session.prompt("Hi")
            assert session.record.context()[1].usage == agentloop.Usage(1, 5, 80, 9)
    _, assistant, results = server.bodies[1]["messages"]
    assert assistant["content"] == [
        {"type": "thinking", "thinking": "Hmm.", "signature": "sig"},
        {"type": "redacted_thinking", "data": "secret"},
        {"type": "tool_use", "id": "a", "name": "look", "input": {"path": "x"}},
    ]
    assert results["content"][0]["content"][1]["source"] == {
        "type": "base64",
        "media_type": "image/png",
        "data": "AAAA",
    }
    assert server.bodies[1]["thinking"]["budget_tokens"] < server.bodies[1]["max_tokens"]


@every_format
async def test_a_filtered_reply_is_no_answer(kind):
    ending = {"openai": [openai_chunk(finish="content_filter")], "anthropic": anthropic_end("refusal")}
    cut = {"incomplete_details": {"reason": "content_filter"}}
    ending["responses"] = [anthropic_event("response.incomplete", response=cut)]
    with wire(TEXT[kind] + ending[kind]) as server:
        async with session_on(kind, server.url) as session:
            result = await session.prompt("Hi")
    assert (result.outcome, len(server.bodies)) == ("failed", 1)


@every_format
async def test_a_whole_reply_needs_no_closed_socket_and_no_tidy_one(kind):
    with wire([*OK[kind], WAIT_FOR_CLOSE], [*OK[kind], DROP]) as server:
        async with session_on(kind, server.url, {"stall_timeout": 10, "enabled": False}) as session:
            assert [(await session.prompt("Hi")).outcome for _ in range(2)] == ["answered"] * 2


async def test_plain_json_is_read_where_a_stream_was_asked_for():
    whole = json.dumps({"choices": [{"message": {"content": "OK"}}], "model": "m-2026"})
    with wire(["\ufeff", "\n\n", whole[:9], whole[9:]]) as server:
        async with session_on("openai", server.url) as session:
            message = (await session.prompt("Hi")).message
    assert (message.text, message.model, message.response_model) == ("OK", "m", "m-2026")


@pytest.mark.parametrize(
    ("status", "block"),
    [(200, "x" * 2**20), (200, openai_chunk({"content": "x" * 2**20})), (502, "<p>")],
    ids=["line", "deltas", "page"],
)
async def test_only_an_excerpt_is_kept_of_what_is_far_too_long(status, block, tmp_path):
    parts = [block] * 40 + [WAIT_FOR_CLOSE] if status == 200 else [block * 2**22]
    with wire((status, parts)) as server:
        options = {"record": tmp_path / "r", "model": agentloop.Model("m", 8000, 100)}
        async with session_on(
            "openai", server.url, {"enabled": False, "stall_timeout": 20}, **options
        ) as session:
            result = await session.prompt("Hi")
    assert ("32 MiB" if status == 200 else "HTTP 502: <p>") in result.error
    assert (tmp_path / "r").stat().st_size < 10_000


async def test_a_page_in_place_of_a_reply_is_shown():
    with wire(["<html>\n\n<title>Sign in</title>"]) as server:
        async with session_on("openai", server.url, {"enabled": False}) as session:
            assert "Sign in" in (await session.prompt("Hi")).error


@pytest.mark.parametrize(("status", "told", "requests"), [(500, "false", 1), (400, "true", 2)])
async def test_the_server_decides_on_a_retry_if_it_says_so(status, told, requests):
    with wire((status, ["No."], {"X-Should-Retry": told}), OK["openai"]) as server:
        async with session_on("openai", server.url) as session:
            await session.prompt("Hi")
    assert [body == server.bodies[0] for body in server.bodies] == [True] * requests


async def test_a_status_and_a_wait_hold_when_the_error_page_breaks_off():
    with wire((429, ["Slow", DROP], {"Retry-After": "7"})) as server:
        async with session_on("openai", server.url, {"enabled": False}) as session:
            message = (await session.prompt("Hi")).message
    assert (message.error_status, message.retry_after) == (429, 7)


async def test_a_reply_with_no_finish_reason_is_believed_only_of_a_server_that_never_gives_one():
    def unlabelled(text):
        return [openai_chunk({"content": text}), "data: [DONE]\n\n"]

    async def outcomes(count, *answers):
        with wire(*answers) as server:
            async with session_on("openai", server.url, {"max_retries": 1}) as session:
                return [(await session.prompt("Hi")).outcome for _ in range(count)]

    whole, cut = unlabelled("It is Oslo."), unlabelled("It is")
    assert await outcomes(2, whole, whole, unlabelled("42")) == ["answered", "answered"]
    assert await outcomes(1, cut, cut) == ["failed"]
    assert await outcomes(2, OK["openai"], whole, whole) == ["answered", "failed"]


async def test_a_paused_turn_goes_back_whole_from_a_reopened_record(tmp_path):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}}
    with wire(anthropic_block(0, search) + anthropic_end("pause_turn"), *[OK["anthropic"]] * 2) as server:
        for _ in range(2):
            async with session_on("anthropic", server.url, record=tmp_path / "r") as session:
                assert (await session.prompt("Hi")).text == "OK"
    assert [body["messages"][1]["content"][0] for body in server.bodies[1:]] == [search, search]


async def test_responses_reasoning_calls_and_images_go_both_ways(tmp_path):
    output = [
        {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"},
        {"type": "function_call", "id": "fc", "call_id": "a", "name": "look", "arguments": '{"path":"x"}'},
    ]
    with wire(
        [anthropic_event("response.completed", response={"output": output})], *[OK["responses"]] * 2
    ) as server:
        for _ in range(2):
            async with session_on(
                "responses", server.url, tools=[look], system="Be brief.", record=tmp_path / "r"
            ) as session:
                assert (await session.prompt("Hi")).text == "OK"
    for body in server.bodies[1:]:
        assert (body["instructions"], body["input"][1:3], body["tools"][0]["strict"]) == (
            "Be brief.",
            output,
            False,
        )
        assert body["input"][3]["output"][1]["image_url"] == "data:image/png;base64,AAAA"
