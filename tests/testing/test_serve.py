"""The scripted server, through the SDKs' own clients and over plain sockets."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import anthropic
import openai
import pytest
from support import DONE, cli, served

import agentloop

HI = [{"role": "user", "content": "Hi"}]
FULL = {
    "thinking": "Hmm.",
    "deltas": ["a", "b"],
    "tool_calls": [{"name": "read", "arguments": {"n": 1}}],
    "times": 2,
}
WAIT = {"error": "slow down", "status": 429, "retry_after": 7}
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"


@contextmanager
def clients(replies, **provider):
    with (
        agentloop.serve({"provider": {"replies": replies, **provider}}) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="k", max_retries=0) as gpt,
        anthropic.Anthropic(base_url=server.url, api_key="k", max_retries=0) as claude,
    ):
        yield server, gpt, claude


def send(url, path, body, headers=(), timeout=30):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=timeout)) as connection:
        connection.request("POST", path, json.dumps(body) if isinstance(body, dict) else body, dict(headers))
        with connection.getresponse() as response:
            return response.status, response.read().decode()


def request(path, history=HI, **fields):
    if path == RESPONSES:
        return {"model": "m", "input": history, **fields}
    return {"model": "m", "max_tokens": 9, "messages": history, **fields}


def test_chat_completions_streaming_or_not():
    with clients([FULL, WAIT]) as (server, gpt, _):
        with gpt.chat.completions.stream(model="m", messages=HI) as stream:
            streamed = stream.get_final_completion()
        for completion in (streamed, gpt.chat.completions.create(model="m", messages=HI)):
            [choice] = completion.choices
            assert (choice.message.content, choice.finish_reason) == ("ab", "tool_calls")
            assert choice.message.tool_calls[0].function.arguments == '{"n":1}'
        with pytest.raises(openai.RateLimitError) as limited:
            gpt.chat.completions.create(model="m", messages=HI)
        assert limited.value.response.headers["retry-after"] == "7"
    assert [(got.path, got["messages"], got.status) for got in server.requests] == [
        (CHAT, HI, status) for status in (200, 200, 429)
    ]


def test_anthropic_messages_streaming_or_not():
    with clients([FULL]) as (_, _, claude):
        with claude.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
            streamed = stream.get_final_message()
        for message in (streamed, claude.messages.create(model="m", max_tokens=9, messages=HI)):
            thinking, text, call = message.content
            assert (thinking.signature, text.text, call.input) == ("scripted", "ab", {"n": 1})
            assert (message.stop_reason, message.usage.input_tokens) == ("tool_use", 1)


def test_responses_streaming_or_not_and_continued_by_id():
    with clients([FULL, DONE]) as (server, gpt, _):
        with gpt.responses.stream(model="m", input="Hi") as stream:
            streamed = stream.get_final_response()
        for response in (streamed, gpt.responses.create(model="m", input="Hi")):
            call = response.output[-1]
            assert (response.output_text, call.arguments) == ("ab", '{"n":1}')
            result = [{"type": "function_call_output", "call_id": call.call_id, "output": "x"}]
            assert gpt.responses.create(model="m", input=result, previous_response_id=response.id).output_text
            assert [message.text for message in server.requests[-1].messages] == ["Hi", "ab", "x"]
        with pytest.raises(openai.BadRequestError, match="not found"):
            gpt.responses.create(model="m", input=result, previous_response_id="resp_0")


def test_a_tool_that_is_declared_custom_is_called_with_free_text():
    with clients([{"tool_calls": [{"name": "sql", "arguments": "select 1"}], "times": 2}, DONE]) as (
        _,
        gpt,
        _,
    ):
        tools = [{"type": "custom", "custom": {"name": "sql"}}]
        message = gpt.chat.completions.create(model="m", messages=HI, tools=tools).choices[0].message
        [item] = gpt.responses.create(model="m", input="Hi", tools=[{"type": "custom", "name": "sql"}]).output
        assert (message.tool_calls[0].custom.input, item.type, item.input) == (
            "select 1",
            "custom_tool_call",
            "select 1",
        )
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "1"}
        assert gpt.chat.completions.create(model="m", messages=[*HI, message, result]).choices


def test_counting_includes_tools_agrees_with_usage_and_spends_no_reply():
    tool = {"name": "read", "description": "word " * 400}
    with clients([{"text": "One"}, {"text": "Two"}]) as (_, gpt, claude):
        asked = {"model": "m", "messages": HI, "tools": [{**tool, "input_schema": {"type": "object"}}]}
        counted = claude.messages.count_tokens(**asked).input_tokens
        assert 500 < counted == claude.messages.create(**asked, max_tokens=9).usage.input_tokens < 530
        asked = {"model": "m", "input": "Hi", "tools": [{**tool, "type": "function"}]}
        counted = gpt.responses.input_tokens.count(**asked).input_tokens
        assert 500 < counted == gpt.responses.create(**asked).usage.input_tokens < 530
        assert [model.id for model in (*gpt.models.list(), *claude.models.list())] == ["scripted"] * 2


@pytest.mark.parametrize(
    ("path", "size", "said", "code"),
    [
        (CHAT, 200, "maximum context length is 100 tokens. However, your messages resulted in 200", True),
        (CHAT, 95, "you requested 104 tokens (95 in the messages, 9 in the completion)", True),
        (RESPONSES, 200, "Your input exceeds the context window of this model.", True),
        (MESSAGES, 200, "prompt is too long: 200 tokens > 100 maximum", False),
        (MESSAGES, 95, "exceed context limit: 95 + 9 > 100", False),
    ],
)
def test_an_overflow_is_worded_as_the_real_server_words_it(path, size, said, code):
    with agentloop.serve({"provider": {"limit": 100, "counts_max_tokens": True}}) as server:
        status, text = send(server.url, path, request(path, [{"role": "user", "content": "word" * size}]))
    error = json.loads(text)["error"]
    assert (status, error["type"], error.get("code") == agentloop.MARKER) == (
        400,
        "invalid_request_error",
        code,
    )
    assert said in error["message"]
    assert (server.requests[0].rejected, agentloop.classify(text, 400).kind) == (True, "overflow")


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


FUNCTION = {"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"}}
CALL, RESULT = (
    {"role": "assistant", "tool_calls": [FUNCTION]},
    {"role": "tool", "tool_call_id": "a", "content": ""},
)
ITEM = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": ""}
USE, USED = (
    {"type": "tool_use", "id": "a", "name": "read", "input": {}},
    {"type": "tool_result", "tool_use_id": "a"},
)
TEXT = {"type": "text", "text": "So."}
SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "s",
        "content": {"type": "web_search_tool_result_error"},
    },
]
PDF = {
    "type": "document",
    "source": {"type": "base64", "media_type": "application/pdf", "data": "QUJD" * 9000},
}
# A path, a history, other fields, and the complaint. None where a real server has none.
HISTORIES = [
    (CHAT, [*HI, CALL], {}, "has no result"),
    (CHAT, [*HI, RESULT], {}, "has no call"),
    (CHAT, [*HI, CALL, *HI, RESULT], {}, "must be followed by its result"),
    (CHAT, [*HI, {**CALL, "tool_calls": [FUNCTION] * 2}, RESULT], {}, "must be unique"),
    (CHAT, [*HI, {**CALL, "tool_calls": []}], {}, "tool_calls"),
    (CHAT, [*HI, {"role": "assistant", "content": None}], {}, "got null"),
    (CHAT, [], {}, "messages"),
    (CHAT, HI, {"model": None}, "model"),
    (CHAT, HI, {"max_tokens": 0}, "max_tokens"),
    (CHAT, HI, {"stream_options": {"include_usage": True}}, "only allowed"),
    (CHAT, HI, {"tools": [{"type": "function", "function": {"name": "a.b"}}]}, "function.name"),
    (CHAT, [*HI, CALL, RESULT, CALL, RESULT], {}, None),
    (CHAT, [{"role": "user", "content": ""}, {"role": "assistant", "content": ""}], {}, None),
    (CHAT, [{"role": "system", "content": "Greet."}], {"new_field": 1}, None),
    (RESPONSES, [*HI, ITEM], {}, "has no result"),
    (RESPONSES, [*HI, OUTPUT], {}, "has no call"),
    (RESPONSES, [{"type": "item_reference", "id": "x"}], {}, "not found"),
    (RESPONSES, [*HI, ITEM, *HI, OUTPUT], {}, None),
    (RESPONSES, "word" * 2000, {"truncation": "auto"}, None),
    (MESSAGES, [{"role": "user", "content": " "}], {}, "must not be empty"),
    (MESSAGES, [*HI, assistant(), *HI], {}, "must not be empty"),
    (MESSAGES, [*HI, assistant(USE)], {}, "has no result"),
    (MESSAGES, [*HI, assistant(USE), user(TEXT, USED)], {}, "must be followed by its result"),
    (MESSAGES, [*HI, *[assistant(USE), user(USED)] * 2], {}, "must be unique"),
    (MESSAGES, [*HI, assistant(USE | {"id": "a:1"}), user(USED | {"tool_use_id": "a:1"})], {}, "regex"),
    (MESSAGES, [*HI, assistant(USE), user(USED | {"is_error": True})], {}, "cannot be empty"),
    (MESSAGES, [*HI, assistant({"type": "thinking", "thinking": "a"}, TEXT), *HI], {}, "signature"),
    (MESSAGES, [user(*[TEXT | {"cache_control": {"type": "ephemeral"}}] * 5)], {}, "Found 5"),
    (MESSAGES, HI, {"max_tokens": None}, "max_tokens"),
    (MESSAGES, HI, {"tools": [{"name": "a", "input_schema": {}}] * 2}, "must be unique"),
    (MESSAGES, [*HI, assistant(USE), assistant(TEXT), user(USED, TEXT)], {}, None),
    (MESSAGES, [*HI, {"role": "system", "content": "Be brief."}], {}, None),
    (
        MESSAGES,
        [*HI, assistant(*SEARCH), *HI],
        {"tools": [{"type": "web_search_20250305", "name": "s"}]},
        None,
    ),
    (MESSAGES, [*HI, *HI, {"role": "assistant", "content": ""}], {}, None),
    (MESSAGES, [user(PDF)], {}, None),
    (MESSAGES, [user(USED)], {"thread": {"type": "continue", "previous_message_id": "m"}}, None),
]


@pytest.mark.parametrize(("path", "history", "fields", "complaint"), HISTORIES, ids=lambda _: "")
def test_it_is_as_strict_as_the_real_server_and_no_stricter(path, history, fields, complaint):
    with agentloop.serve({"provider": {"replies": [{"text": "First."}], "limit": 1000}}) as server:
        status, text = send(server.url, path, request(path, history, **fields))
        assert (status, (complaint or "First.") in text) == (400 if complaint else 200, True), text
        assert ("First." in send(server.url, path, request(path))[1]) == bool(complaint)


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
def test_a_bad_body_gets_an_error_in_json(path):
    wrong_types = [request(path, history) for history in ([1], [{"role": "user", "content": [1]}])]
    with agentloop.serve({"provider": {"replies": [DONE]}}) as server:
        for body in ("{", "[]", b"\xff", '{"a":' + "[" * 50_000, *wrong_types, request(path, tools=[1])):
            status, text = send(server.url, path, body)
            assert (status, json.loads(text)["error"]["type"]) == (400, "invalid_request_error")
        assert send(server.url, path, "x", {"content-encoding": "gzip"})[0] == 400
        assert send(server.url, path, None, {"content-length": str(2**30)})[0] == 413
        assert send(server.url, "/v1/embeddings", "{}")[0] == 404
        assert send(server.url, path, request(path, [{"role": "user", "content": "\ud83d"}]))[0] == 200


def test_concurrent_clients_each_get_the_reply_for_what_they_sent():
    replies = [{"when": {"last": f"<{n}>"}, "text": f"For {n}."} for n in range(20)]
    with clients([*replies, {"when": "<3>", "text": "Again."}]) as (_, gpt, _), ThreadPoolExecutor(8) as pool:

        def ask(*texts):
            messages = [{"role": "user", "content": text} for text in texts]
            return gpt.chat.completions.create(model="m", messages=messages).choices[0].message.content

        assert ask("<3>", "More") == "Again."
        assert list(pool.map(ask, [f"<{n}>" for n in reversed(range(20))])) == [
            f"For {n}." for n in reversed(range(20))
        ]


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
@pytest.mark.parametrize("stream", [True, False])
def test_it_cuts_drops_and_stalls(path, stream):
    mishaps = [{"cut": True}, {"drop": True}, {"drop": True, "text": None}, {"hang": True}, {"stall": 60}]
    replies = [{"text": "Half", **mishap} for mishap in (*mishaps, {"stall": 0.01})]
    body = request(path, stream=stream)
    with agentloop.serve({"provider": {"replies": replies}}) as server:
        status, cut = send(server.url, path, body)
        for error in (http.client.IncompleteRead, http.client.RemoteDisconnected):
            with pytest.raises(error):
                send(server.url, path, body)
        for _ in range(2):
            with pytest.raises(TimeoutError):
                send(server.url, path, body, timeout=0.1)
        whole = send(server.url, path, body)[1]
    ending = ("[DONE]", "response.completed", "message_stop") if stream else ("output_tokens", "total_tokens")
    assert (status, any(end in whole for end in ending), 0 < len(cut) < len(whole)) == (200, True, True)
    assert not stream or ("Half" in cut and not any(end in cut for end in ending))


def test_openai_caches_by_itself_and_anthropic_only_what_is_marked():
    long = [{"role": "user", "content": "word" * 2000}]
    with clients([DONE], cache={}) as (_, gpt, claude):
        usages = [gpt.chat.completions.create(model="g", messages=long).usage for _ in range(2)]
        assert [(u.prompt_tokens, u.prompt_tokens_details.cached_tokens) for u in usages] == [
            (2000, 0),
            (2000, 2000),
        ]
        marked = {"cache_control": {"type": "ephemeral"}}
        usages = [
            claude.messages.create(model="c", max_tokens=9, messages=long, **mark).usage
            for mark in ({}, marked, marked)
        ]
        assert [
            (u.input_tokens, u.cache_creation_input_tokens, u.cache_read_input_tokens) for u in usages
        ] == [
            (2000, 0, 0),
            (0, 2000, 0),
            (0, 0, 2000),
        ]


def test_a_request_that_names_a_fallback_is_answered_by_it():
    standby = {"provider": {"name": "standby", "replies": [DONE]}}
    with agentloop.serve({"provider": {"outages": [{}]}, "fallbacks": [standby]}) as server:
        assert [send(server.url, CHAT, request(CHAT, model=name))[0] for name in ("m", "standby")] == [
            503,
            200,
        ]


def test_leaving_the_block_ends_a_hanging_reply_and_frees_the_port():
    with agentloop.serve({"provider": {"replies": [{"hang": True}]}}) as server:
        address = "127.0.0.1", urlsplit(server.url).port
        waiting = http.client.HTTPConnection(*address, timeout=30)
        waiting.request("POST", CHAT, json.dumps(request(CHAT, stream=True)))
        response = waiting.getresponse()
    with closing(waiting), response, pytest.raises(http.client.IncompleteRead):
        response.read()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_the_command_prints_its_url_logs_each_request_and_names_a_port_in_use(tmp_path):
    with served(tmp_path, {"provider": {"replies": [WAIT]}}) as url:
        assert send(url, CHAT, request(CHAT))[0] == 429
        second = cli("serve", "wrong-window", "--port", urlsplit(url).port)
    assert (tmp_path / "serve.log").read_text() == f"1 {CHAT} reply, 1 tokens -> 429 slow down\n"
    assert (second.returncode, "in use" in second.stderr) == (2, True)
