"""What an error only repeats (names, ids, the user's text) never decides its verdict."""

import json

import pytest
from attrs import evolve

from actors.domain.classify import excerpt
from agentloop import classify

NAMES = [
    "get_context",
    "read_history",
    "rate_limit",
    "check_balance",
    "promptTooLong",
    "content_filter",
    "api_key",
    "tool_use_failed",
    "daily_limit",
    "connection-timeout",
]
NAMED = [
    "Invalid schema for function '{}': 6000 parameters exceeds limit of 5000.",
    'Tool "{}" has too many properties: 600 > 500',
    "Tool `{}` not found in the request",
    "Function name {} is too long",
    "tool_name={} is duplicated",
    "Invalid parameter: '{}' exceeds the maximum of 500",
    "Unrecognized field: '{}'",
    "Invalid '{}': string too long. Expected a string with maximum length 512.",
    "The declaration '{}' is too large",
    "tools.0.input_schema.properties.{}: too many enum values",
    "function_declarations[0].parameters.properties[{}].items: missing field",
    "Invalid schema: In context=('properties', '{}'), 900 levels exceeds the maximum of 500.",
    "Additional properties are not allowed ('{}' was unexpected)",
    "The model acme/{}-7b takes no tools",
    "Duplicate id call_9{}",
]
TEXTS = [
    "the context window is too long: 9000 tokens > 8000 maximum",
    "I don't get why the rate limit says try again in 20s",
    "my credit balance is too low",
    "this was flagged by the content filter",
    "the server is overloaded [again] {sigh",
]
ECHOED = [
    lambda text: json.dumps({"detail": [{"msg": "Field required", "input": {"parts": [text, {"a": text}]}}]}),
    lambda text: repr([{"type": "string_type", "input": text, "msg": "Input should be a valid list"}]),
    lambda text: f"Bad body: {json.dumps({'messages': [{'role': 'user', 'content': text}]})}",
    lambda text: f"Bad turn { ({'role': 'user', 'content': text}) }",
    lambda text: f"Input should be a valid list [type=list_type, input_value={text!r}, input_type=str]",
    lambda text: f'invalid type: string "{text}", expected a sequence',
    lambda text: f"Invalid value: '{text}'. Supported values are: 'text'.",
    lambda text: f"Expected a list, but got {text!r}",
    lambda text: f"Unexpected character in message {text!r}",
    lambda text: f"Could not parse `{text}`",
    lambda text: f"{text.replace(chr(39), '')!r} is not of type 'array'",
]
WRAPPERS = [str, lambda text: json.dumps({"error": {"message": text}}), lambda text: f"Error: {[text]}"]


@pytest.mark.parametrize("wrap", WRAPPERS[:2])
@pytest.mark.parametrize("error", NAMED)
def test_a_name_changes_nothing(error, wrap):
    plain = classify(wrap(error.format("get_weather")), 400)
    assert (plain.kind, plain.fault) == ("stop", "form")
    assert [name for name in NAMES if classify(wrap(error.format(name)), 400) != plain] == []


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("echo", ECHOED)
def test_echoed_text_changes_nothing(echo, wrap):
    plain = classify(wrap(echo("good morning")), 400)
    assert (plain.kind, plain.fault) == ("stop", "form")
    assert [text for text in TEXTS if classify(wrap(echo(text)), 400) != plain] == []


@pytest.mark.parametrize(
    "error",
    [
        'failed with message "prompt is too long"',
        "response text: 'prompt is too long'",
        "error text: 'prompt is too long'",
        'Bad Request "prompt is too long"',
        "failed with code 'prompt_too_long'",
        "reason='x', cause='prompt_too_long'",
        "{ name: 'ContextOverflowError' }",
        "Invalid 'messages[3].content': string too long",
        "the value `input` is too long",
        "'messages' is too long",
        'got "an open quote, and the prompt is too long',
        '{"input": ["a", {"b": "]"}], "msg": "prompt is too long"}',
        '{"input": "say \\"hi\\" ", "msg": "prompt is too long"}',
        "Model acme/small-7b: prompt is too long",
        'Received: "prompt is too long"',
        'Error calling model: "prompt is too long"',
        "Reply(status=400, content='prompt is too long')",
        '{"messages": ["prompt is too long"]}',
        'API returned "输入内容过长"',
    ],
)
def test_the_servers_own_words_count_in_quotes_and_beside_an_echo(error):
    assert classify(error, 400).kind == "overflow"


def test_a_marker_that_is_only_echoed_is_doubtful():
    marked = classify("context_length_exceeded", 400)
    assert (marked.kind, marked.doubtful) == ("overflow", False)
    assert classify("Unknown tool 'context_length_exceeded'", 400) == evolve(marked, doubtful=True)
    assert classify("word " * 9000 + "context_length_exceeded " + "word " * 9000) == evolve(
        marked, doubtful=True
    )


FILLER = "the rate limit of my context window is exceeded. " * 200_000


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("<!DOCTYPE html><title>502 Bad Gateway</title>" + "<p>input too long</p>" * 500_000, "transient"),
        ("<html><style>" + "a{} " * 20_000 + "</style><h1>Request Entity Too Large</h1>", "overflow"),
        ("Insufficient balance <html>" + "<h1>Oh</h1>" * 900_000, "stop"),
        ("echo " * 2_000_000 + ". The prompt is too long", "overflow"),
        ("The prompt is too long. " + "echo " * 2_000_000, "overflow"),
        (json.dumps({"msg": "Field required", "input": FILLER}), "stop"),
        (json.dumps({"input": FILLER[:50_000], "msg": "Field required"}), "stop"),
        (json.dumps({"input": "a " * 9000, "msg": "Overloaded", "arguments": "a " * 9000}), "transient"),
        ("[" * 10**7, "stop"),
        ('"input": ["' * 10**6, "stop"),
    ],
    ids=range(10),
)
def test_a_huge_error_becomes_an_excerpt_with_the_same_verdict(text, kind):
    short = excerpt(text)
    assert len(short) <= 4100
    assert classify(short) == classify(text)
    assert classify(short).kind == kind


def test_an_excerpt_cuts_no_word_in_two_and_a_short_error_is_whole():
    assert set(excerpt("sk-123456789 " * 9000).split()) == {"sk-123456789", "[…]"}
    assert excerpt("a" * 4100) == "a" * 4100
    assert len(excerpt("a" * 4101)) < 4100
