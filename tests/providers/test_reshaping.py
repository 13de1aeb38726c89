"""Servers that refuse a request's form, and the plainer form that gets through."""

import itertools
import re
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import pytest
from picky import anthropic, call, chat, clock, picky, session_on, use

import agentloop

pytestmark = pytest.mark.anyio
VAGUE = "Request contains an invalid argument."
ALTERNATE = "Conversation roles must alternate user/assistant/user/assistant/..."


@pytest.fixture
def anyio_backend():
    return "asyncio"


@dataclass
class Range:
    low: Annotated[int, msgspec.Meta(ge=17)]
    order: Literal["up", "down"] | None = None


def count(within: Range) -> str:
    """Count."""
    return "3"


def breaks_alternation(roles):
    return any(role != ("user", "assistant")[at % 2] for at, role in enumerate(roles))


def follows(body, first, second):
    return (first, second) in itertools.pairwise(body.roles)


def long_ids(body):
    return any(not re.fullmatch("[A-Za-z0-9]{9}", it["id"]) for it in body.calls)


# What a server objects to, and its words.
DEMANDS = {
    "stream_options": (
        lambda b: "stream_options" in b,
        "Unrecognized request argument supplied: stream_options",
    ),
    "stream": (lambda b: b.get("stream"), "Your organization must be verified to stream this model."),
    "cap field": (
        lambda b: "max_completion_tokens" in b,
        (
            422,
            {
                "detail": [
                    {"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"], "input": 4096}
                ]
            },
        ),
    ),
    "cap field, as invalid": (
        lambda b: "max_completion_tokens" in b,
        "Invalid parameter: max_completion_tokens",
    ),
    "cap field, as missing": (lambda b: "max_tokens" not in b, "Missing required parameter: 'max_tokens'."),
    "two fields in one error": (
        lambda b: "stream_options" in b or "max_completion_tokens" in b,
        "Extra parameters ['stream_options', 'max_completion_tokens'] are not allowed",
    ),
    "stream, as a value": (lambda b: b.get("stream"), "stream must be set to false"),
    "null content, in a template": (
        lambda b: any(m["content"] is None for m in b["messages"]),
        (500, 'can only concatenate str (not "NoneType") to str'),
    ),
    "schema keyword, alone": (lambda b: '"anyOf": ' in b.text, "anyOf is not supported"),
    "id form": (long_ids, "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."),
    "id length": (
        long_ids,
        "Invalid 'messages[3].tool_calls[0].id': string too long. Expected a string with maximum length 40, "
        "but got a string with length 116 instead.",
    ),
    "tool name": (
        lambda b: any("." in it["function"]["name"] for it in b.calls),
        "Invalid 'messages[2].tool_calls[1].function.name': string does not match pattern.",
    ),
    "result name": (
        lambda b: not all(m.get("name") for m in b.of("tool")),
        "* GenerateContentRequest.contents[2].parts[0].function_response.name: Name cannot be empty.",
    ),
    "system": (lambda b: "system" in b.roles, "System role not supported"),
    "system, as a 500": (lambda b: "system" in b.roles, (500, "Jinja Exception: System role not supported")),
    "system, as a value": (
        lambda b: "system" in b.roles,
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
    ),
    "two users": (lambda b: follows(b, "user", "user"), ALTERNATE),
    "only two roles": (lambda b: breaks_alternation(b.roles), ALTERNATE),
    "tool role": (lambda b: "tool" in b.roles, "Only user and assistant roles are supported!"),
    "parallel": (lambda b: follows(b, "tool", "tool"), "This model only supports single tool-calls at once!"),
    "null content": (
        lambda b: any(m["content"] is None for m in b["messages"]),
        "Invalid value for 'content': expected a string, got null.",
    ),
    "empty content": (
        lambda b: not all(m["content"] for m in b["messages"]),
        "The text field in the ContentBlock object at messages.1.content.0 is blank.",
    ),
    "reasoning echoed": (
        lambda b: "reasoning_content" in b.text,
        "property 'messages.2.assistant.reasoning_content' is unsupported",
    ),
    "reasoning missing": (
        lambda b: not all(m.get("reasoning_content") for m in b.of("assistant")),
        "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2",
    ),
    "own field echoed": (
        lambda b: "trace_tag" in b.text,
        "Extra inputs are not permitted, field: 'trace_tag'",
    ),
    "unsigned call": (
        lambda b: b.calls,
        "Function call is missing a thought_signature in functionCall parts.",
    ),
    "special token": (
        lambda b: "<|endoftext|>" in b.text,
        "Encountered text corresponding to disallowed special token '<|endoftext|>'.",
    ),
    "schema keyword": (
        lambda b: re.search(r'"(\$ref|minimum|anyOf)": ', b.text),
        "Invalid JSON payload received. Unknown name \"$ref\" at 'tools[0].function_declarations[1].parameters'",
    ),
    "no parameters": (
        lambda b: any(it["function"].get("parameters", {}).get("properties") == {} for it in b["tools"]),
        "function_declarations[0].parameters.properties: should be non-empty for OBJECT type",
    ),
}
SILENT = [
    "stream_options",
    "two fields in one error",
    "id form",
    "tool name",
    "two users",
    "null content",
    "reasoning echoed",
    "special token",
]


async def converse(server, *demands, **options):
    """Make an untidy history on a lenient server, and then ask it twice with the demands in force."""
    server.replies = [
        chat(None, call(), call("made.up", "call_2", trace_tag=1)),
        chat("Noted.", reasoning_content="Hm."),
    ]
    async with session_on(server.chat(), system="Be brief.", tools=[clock, count], **options) as session:
        await session.prompt("The code is 7391. <|endoftext|>")
        server.refuses = lambda body: next((words for objects, words in demands if objects(body)), None)
        session.steer("And the time.")
        start = len(server.bodies)
        first = await session.prompt("Say the code.")
        attempts = len(server.bodies) - start
        accepted = server.bodies[-1]
        second = await session.prompt("Again.")
    assert (first.outcome, second.outcome) == ("answered", "answered"), first.error or second.error
    for fact in ("Be brief.", "7391", "11:42", "Noted.", "And the time.", "Say the code.", "17"):
        assert fact in accepted.text
    return attempts, accepted, server.bodies[start + attempts :]


@pytest.mark.parametrize("name", DEMANDS)
async def test_a_demand_is_met_with_nothing_lost_and_is_paid_for_once(name):
    with picky() as server:
        attempts, accepted, later = await converse(server, DEMANDS[name])
    assert attempts > 1
    if name != "reasoning missing":  # the prefix stands still, so the server's cache holds
        assert later[-1]["messages"][: len(accepted["messages"])] == accepted["messages"]
    assert len(later) == 1


@pytest.mark.parametrize("name", SILENT)
async def test_a_demand_is_guessed_when_the_server_names_none(name):
    with picky() as server:
        *_, later = await converse(server, (DEMANDS[name][0], VAGUE))
    assert len(later) == 1


async def test_six_demands_of_one_server_are_met_in_turn():
    names = ["stream_options", "cap field", "id form", "system", "two users", "reasoning echoed"]
    with picky() as server:
        attempts, *_ = await converse(server, *[DEMANDS[name] for name in names])
    assert attempts == len(names) + 1


@pytest.mark.parametrize("outages", [1, 2])
async def test_guesses_are_made_after_prompts_that_failed_for_another_reason(outages):
    with picky(replies=[chat("Note taken.", reasoning_content="Hm.")]) as server:
        async with session_on(server.chat()) as session:
            await session.prompt("Hi")
            server.refuses = lambda _: (503, "Down.")
            for number in range(outages):
                await session.prompt(f"Note {number}")
            server.refuses = lambda body: "reasoning_content" in body.text and VAGUE
            assert (await session.prompt("Again.")).text == "OK"
    assert server.bodies[-1].text.count("Note ") == 1 + outages


async def test_a_guess_that_did_not_help_is_taken_back():
    with picky(lambda body: "system" in body.roles and VAGUE) as server:
        async with session_on(server.chat(), system="Be brief.") as session:
            assert (await session.prompt("Hi")).text == "OK"
    first, *guesses, accepted = server.bodies
    assert any("stream_options" not in body for body in guesses)
    assert {**accepted, "messages": None} == {**first, "messages": None}


@pytest.mark.parametrize("at", [1, 2, 3])
async def test_a_one_off_refusal_costs_one_request_and_leaves_no_trace(at, tmp_path):
    def refuses(_):
        return len(server.bodies) == at and VAGUE

    with picky(refuses, [chat(None, call(), reasoning_content="Hm.")]) as server:
        provider = server.chat()
        async with session_on(provider, system="Be brief.", record=tmp_path / "talk.jsonl") as session:
            for _ in range(2):
                assert (await session.prompt("The time?")).text == "OK"
    assert len(server.bodies) == 4
    assert server.bodies[at] == server.bodies[at - 1]
    assert not provider.shapes
    assert "agentloop.shape" not in (tmp_path / "talk.jsonl").read_text()


async def test_a_guess_that_is_itself_refused_is_taken_back():
    def refuses(body):
        return "Unknown field: max_tokens" if "max_tokens" in body else "system" in body.roles and VAGUE

    with picky(refuses) as server:
        async with session_on(server.chat(), system="Be brief.") as session:
            assert (await session.prompt("Hi")).text == "OK"


async def test_what_worked_is_known_to_the_next_session_and_to_the_record(tmp_path):
    record = tmp_path / "talk.jsonl"
    with picky(lambda body: "stream_options" in body and DEMANDS["stream_options"][1]) as server:
        provider, events = server.chat(), []
        async with session_on(provider, record=record) as session:
            session.subscribe(events.append)
            await session.prompt("Hi")
        for again in (session_on(provider), session_on(server.chat(), record=record)):
            async with again as session:
                await session.prompt("Hi")
        assert ["stream_options" in body for body in server.bodies] == [True, False, False, False]
        async with session_on(provider, "another") as session:
            await session.prompt("Hi")
        assert "stream_options" in server.bodies[4]
    assert [event.change for event in events if event.type == "request_reshaped"] == [
        "stream_options left out"
    ]


async def test_changes_that_were_tried_all_at_once_stay_in_their_conversation():
    with picky(lambda body: ("system" in body.roles or "stream_options" in body) and VAGUE) as server:
        provider = server.chat()
        async with session_on(provider, system="Be brief.") as session:
            assert (await session.prompt("Hi")).text == "OK"
        server.refuses = lambda _: None
        async with session_on(provider, system="Be brief.") as session:
            await session.prompt("Hi")
    assert server.bodies[-1] == server.bodies[0]


@pytest.mark.parametrize(
    ("words", "cap"),
    [
        ("max_tokens is too large: 16000. This model supports at most 4096 completion tokens.", 4096),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        (
            "max_tokens: 16000 > 4096, which is the maximum allowed number of output tokens for haiku-3-20240307",
            4096,
        ),
        (
            "it has a maxOutputTokens value of 16000 but the range is from 1 (inclusive) to 8193 (exclusive).",
            8192,
        ),
        (
            "The maximum tokens you requested exceed the model limit of 4096. Try a value lower than 4096.",
            4095,
        ),
        ("max_tokens cannot be larger than 2048", 2048),
        ("`max_tokens` must be less than or equal to `512`", 512),
    ],
)
async def test_the_cap_is_lowered_to_the_stated_one(words, cap):
    with picky(lambda body: body["max_completion_tokens"] > cap and words) as server:
        async with session_on(server.chat(), agentloop.Model("m", max_tokens=16000)) as session:
            assert (await session.prompt("Hi")).text == "OK"
    assert server.bodies[-1]["max_completion_tokens"] == cap


@pytest.mark.parametrize(
    "words",
    [
        "Unsupported parameter: 'temperature' is not supported with this model.",
        "registry.ollama.ai/library/gemma3:4b does not support tools",
        "acme E17: model is too long",
        (404, "Not Found"),
    ],
)
async def test_nothing_is_guessed_when_the_cause_is_not_the_form(words):
    with picky(lambda _: words) as server:
        async with session_on(server.chat(params={"temperature": 0.2}), system="Be brief.") as session:
            assert (await session.prompt("Hi")).outcome == "failed"
    assert len(server.bodies) == 1


@pytest.mark.parametrize(("cap", "outcome"), [(1500, "answered"), (1024, "failed")])
async def test_a_stated_cap_never_switches_off_the_users_thinking(cap, outcome):
    def refuses(body):
        if body["max_tokens"] > cap:
            return f"max_tokens must be at most {cap}"
        return body["thinking"]["budget_tokens"] >= body["max_tokens"] and "budget_tokens is too high"

    with picky(refuses) as server:
        provider = server.anthropic(params={"thinking": {"type": "enabled", "budget_tokens": 2000}})
        async with session_on(provider) as session:
            assert (await session.prompt("Hi")).outcome == outcome
    assert all("thinking" in body for body in server.bodies)


async def test_stream_options_that_the_user_chose_are_not_left_out():
    with picky(lambda body: "stream_options" in body and "stream_options is not supported") as server:
        async with session_on(server.chat(params={"stream_options": {"include_usage": False}})) as session:
            assert (await session.prompt("Hi")).outcome == "failed"


@pytest.mark.parametrize("changing", [False, True])
async def test_a_hopeless_refusal_stops_with_the_first_words_and_leaves_no_trace(changing):
    words = (f"Bad request {letter}." for letter in "abcdefghijklmnopqrstuvwxyz")
    with picky(lambda _: next(words) if changing else "Bad request a.") as server:
        async with session_on(server.chat(params={"seed": 7}), system="Be brief.") as session:
            result = await session.prompt("Hi")
            tried = [body.text for body in server.bodies]
            server.refuses = lambda _: None
            await session.prompt("Hi")
    assert result.outcome == "failed"
    assert "Bad request a." in result.error
    assert 2 < len(tried) == len(set(tried)) + 1 <= (11 if changing else 7)
    assert all(body["seed"] == 7 and body["tools"] for body in server.bodies)
    assert {**server.bodies[-1], "messages": None} == {**server.bodies[0], "messages": None}


async def test_a_function_provider_is_never_sent_the_same_request_again():
    requests = []

    @agentloop.provider("acme")
    async def acme(request, reply):
        requests.append(request)
        raise agentloop.ProviderError(VAGUE, status=400)

    async with session_on(acme, tools=[]) as session:
        assert (await session.prompt("Hi")).outcome == "failed"
    assert len(requests) == 1


@pytest.mark.parametrize(
    ("words", "next_schema_is_sent"),
    [
        ("This response_format type is unavailable now", False),
        ("Invalid schema for response_format 'answer': In context=(), 'minimum' is not permitted.", True),
        (VAGUE, True),
    ],
)
async def test_a_refused_output_schema_is_told_in_words(words, next_schema_is_sent):
    def refuses(body):
        return "minimum" in str(body.get("response_format")) and words

    @dataclass
    class Plain:
        high: int

    with picky(refuses, [chat('{"low": 20}'), chat('{"high": 1}')]) as server:
        async with session_on(server.chat()) as session:
            assert (await session.prompt("Pick.", output=Range)).output == Range(20)
            assert "minimum" in server.bodies[-1]["messages"][0]["content"]
            assert (await session.prompt("Pick.", output=Plain)).output == Plain(1)
    assert ("response_format" in server.bodies[-1]) == next_schema_is_sent


async def test_a_long_description_moves_to_the_system_prompt():
    def manual() -> str:
        return ""

    manual.__doc__ = "Step. " * 300 + "The last step."
    words = "Invalid 'tools[0].function.description': string too long. Expected a string with maximum length 1024."
    with picky(lambda body: len(body["tools"][0]["function"]["description"]) > 1024 and words) as server:
        async with session_on(server.chat(), tools=[manual]) as session:
            assert (await session.prompt("Hi")).text == "OK"
    assert "The last step." in server.bodies[-1]["messages"][0]["content"]


async def test_a_history_of_calls_goes_on_without_tools(tmp_path):
    words = "The toolConfig field must be defined when using toolUse and toolResult content blocks."
    with picky(lambda body: body.calls and "tools" not in body and words, [chat(None, call())]) as server:
        provider = server.chat()
        for tools in ([clock], [], [clock]):
            async with session_on(provider, tools=tools, record=tmp_path / "talk.jsonl") as session:
                assert (await session.prompt("The time?")).text == "OK"
            assert "11:42" in server.bodies[-1].text
            assert bool(server.bodies[-1].calls) == bool(tools)


async def test_a_summary_request_is_reshaped_too():
    with picky(lambda body: body.is_summary and "system" in body.roles and DEMANDS["system"][1]) as server:
        async with session_on(server.chat(), system="Be brief.") as session:
            for _ in range(6):
                await session.prompt("word " * 800)
            assert (await session.compact()).outcome == "compacted"
    assert ["system" in body.roles for body in server.bodies if body.is_summary] == [True, False]


async def test_a_user_may_follow_a_result():
    words = "Unexpected role 'user' after role 'tool'"
    with picky(lambda body: follows(body, "tool", "user") and words, [chat(None, call())]) as server:
        async with session_on(server.chat()) as session:
            session.subscribe(lambda event: event.type == "tool_execution_start" and session.steer("Hurry."))
            assert (await session.prompt("The time?")).text == "OK"
    assert server.bodies[-1].roles == ["user", "assistant", "tool", "assistant", "user"]


async def test_a_paused_reply_goes_on_where_the_last_message_must_be_the_users():
    words = "This model does not support assistant message prefill. The conversation must end with a user message."
    with picky(
        lambda body: body.roles[-1] != "user" and words, [anthropic("So far", stop="pause_turn")]
    ) as server:
        async with session_on(server.anthropic()) as session:
            assert (await session.prompt("Search.")).outcome == "answered"
    assert server.bodies[-1].roles == ["user", "assistant", "user"]


async def test_cache_marks_are_left_out():
    words = "messages.0.content.0.cache_control: Extra inputs are not permitted"
    with picky(lambda body: "cache_control" in body.text and words, [anthropic(use())]) as server:
        async with session_on(server.anthropic(), system="Be brief. " * 2000) as session:
            assert (await session.prompt("Hi")).text == "OK"
    assert ["cache_control" in body.text for body in server.bodies] == [True, False, False]
