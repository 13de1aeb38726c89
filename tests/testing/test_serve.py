"""`agentloop serve`, through our providers and through the SDKs' own clients, over real sockets."""

import http.client
import json
from urllib.parse import urlsplit

import anthropic
import anyio
import openai
import pytest
from support import BUSY, CALL, DONE, OVERFLOW, scenario, served
from windows import WINDOWS

import agentloop
from agentloop.testing.runner import session_options

PROVIDERS = [agentloop.openai_provider, agentloop.anthropic_provider]
HI = [{"role": "user", "content": "Hi"}]
MISHAPS = scenario(
    [
        {**CALL, "thinking": "Hmm."},
        {"text": "Ha", "cut": True},
        {"text": "Ha", "hang": True},
        {"text": "Ha", **BUSY},
        {"error": "slow down", "status": 429, "retry_after": 0.01},
        {"text": ""},
        {"tool_calls": [{"name": "read", "arguments": '{"cut'}]},
        {"text": "Ha", **OVERFLOW},
        {"deltas": ["Do", "ne."]},
        {"error": "acme E17: model is too long"},
        {"text": "Long", "stop_reason": "length", "usage": {"output": 4096}},
    ],
    [{"prompt": "Go.", "times": 3}],
    retry={"base_delay": 0.001, "max_retries": 5, "stall_timeout": 2},
)


def shape(entries):
    return [(type(e).__name__, getattr(getattr(e, "message", None), "stop_reason", None)) for e in entries]


async def play(provider, case):
    loaded = agentloop.load_scenario(case)
    async with agentloop.open_session(provider, **session_options(loaded)) as session:
        prompts = [step.prompt.text for step in loaded.steps if step.prompt for _ in range(step.times)]
        return [(await session.prompt(prompt)).outcome for prompt in prompts], session.record.entries


@pytest.mark.parametrize("make", PROVIDERS)
@pytest.mark.parametrize("case", [*WINDOWS.values(), MISHAPS], ids=[*WINDOWS, "mishaps"])
def test_a_provider_over_http_does_what_the_in_process_one_does(tmp_path, case, make):
    expected = agentloop.run_scenario(case)
    with served(tmp_path, case) as url:
        outcomes, entries = anyio.run(play, make(base_url=url), case)
    assert (outcomes, shape(entries)) == (expected.outcomes, shape(expected.record.entries))
    assert len((tmp_path / "serve.log").read_text().splitlines()) == len(expected.requests)


FULL = {
    "thinking": "Hmm.",
    "deltas": ["a", "b"],
    "tool_calls": [{"name": "read", "arguments": {"n": 1}}],
    "times": 2,
}
WAIT = {"error": "slow down", "status": 429, "retry_after": 7}


def test_the_openai_client_reads_it_streaming_or_not(tmp_path):
    with (
        served(tmp_path, scenario([FULL, WAIT])) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client,
    ):
        with client.chat.completions.stream(model="m", messages=HI) as stream:
            streamed = stream.get_final_completion()
        for completion in (streamed, client.chat.completions.create(model="m", messages=HI)):
            [choice] = completion.choices
            assert (choice.message.content, choice.finish_reason) == ("ab", "tool_calls")
            assert choice.message.tool_calls[0].function.arguments == '{"n":1}'
        with pytest.raises(openai.RateLimitError) as limited:
            client.chat.completions.create(model="m", messages=HI)
        assert limited.value.response.headers["retry-after"] == "7"
        assert [model.id for model in client.models.list()] == ["scripted"]


def test_the_anthropic_client_reads_it_streaming_or_not(tmp_path):
    with served(tmp_path, scenario([FULL])) as url, anthropic.Anthropic(base_url=url, api_key="k") as client:
        with client.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
            streamed = stream.get_final_message()
        for message in (streamed, client.messages.create(model="m", max_tokens=9, messages=HI)):
            thinking, text, call = message.content
            assert (thinking.signature, text.text, call.input) == ("scripted", "ab", {"n": 1})
            assert (message.stop_reason, message.usage.input_tokens) == ("tool_use", 1)


def post(url, body, headers=()):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    try:
        connection.request("POST", "/v1/chat/completions", body, dict(headers))
        response = connection.getresponse()
        return response.status, json.loads(response.read())["error"]["message"]
    finally:
        connection.close()


def test_it_refuses_what_real_providers_refuse_and_spends_no_reply(tmp_path):
    call = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "read", "arguments": "{}"}}]}
    result = {"role": "tool", "tool_call_id": "a", "content": "x"}
    histories = {
        "has no result": [*HI, call],
        "has no call": [*HI, result],
        "must be followed by its result": [*HI, call, *HI, result],
        "must be unique": [*HI, call, result, call, result],
        "must not be empty": [{"role": "user", "content": " "}],
    }
    with served(tmp_path, scenario([WAIT, DONE])) as url:
        for complaint, messages in histories.items():
            status, said = post(url, json.dumps({"messages": messages}))
            assert (status, complaint in said) == (400, True)
        assert [post(url, body)[0] for body in ("{", "[]", b"\xff", '{"a":' + "[" * 50_000)] == [400] * 4
        assert post(url, None, {"content-length": str(2**30)})[0] == 413
        assert post(url, json.dumps({"messages": HI})) == (429, "slow down")
