import json

import pytest
from support import cli

from agentloop import classify

# (rule, status, text). Wordings follow what providers send; the expected verdicts are model-labelled.
SAMPLES = [
    ("marker", 429, "rate limit; context_length_exceeded"),
    ("over-allowance", 429, "Request too large on tokens per min (TPM): Limit 6000, Requested 9100."),
    ("over-allowance", 429, "Too large on \r\ntokens per min: Limit 6000, Requested \r\n9100."),
    ("output-allowance", 429, "Too large on output tokens per minute (OTPM): Limit 1000, Requested 4096."),
    (
        "cap-fills-window",
        400,
        "max_tokens is too large: 9000. Context length is 8192; you sent 120 input tokens.",
    ),
    ("overflow-code", 500, "context shift is disabled"),
    ("overflow-code", 400, '{"type": "exceed_context_size_error"}'),
    ("overflow-code", None, "ContextWindowExceededError: see the logs"),
    ("credit-code", 429, "{'type': 'insufficient_quota'}"),
    ("long-span", 429, "Too many tokens per day, please wait."),
    ("long-wait", 429, "Token rate limit exceeded. Please retry after 86400 seconds."),
    ("long-span", 429, "Quota exceeded for metric: requests, limit: 0. Please retry in 20s."),
    ("per-minute", 429, "Over your limit of 9,000 input tokens per minute. Reduce the prompt length."),
    ("per-minute", 429, "On tokens per min (TPM): Limit 6000, Used 5900, Requested 700."),
    ("per-minute", 429, '{"message": "over the tpm limit", "code": "insufficient_quota"}'),
    ("long-span", 403, "The endpoint is disabled by a rate limit of 0."),
    ("conversation", None, "达到对话长度上限"),
    ("conversation", 500, 'upstream: {"error": "{\\"message\\": \\"prompt is too long\\"}"}'),
    ("conversation", 401, "This model supports only 128K context."),
    ("conversation", None, "(Request-ID 7) the input token count exceeds the limit"),
    ("conversation", 400, "input length and `max_tokens` exceed context limit"),
    ("conversation", 400, "Invalid 'messages[3].content': string too long. Expected at most 1048576."),
    ("conversation", 400, "输入内容过长，请减少后重试"),
    ("conversation", 400, "\\u5bf9\\u8bdd\\u592a\\u957f"),
    ("conversation", None, "<html><title>413 Request Entity Too Large</title></html>"),
    ("conversation", None, "Current length of row(9100) is larger than the max_length(8192)"),
    ("conversation", 400, "Invalid 'messages': array too long."),
    ("media", 400, "too many images: 120 > 100"),
    ("figures", None, "Prompt has 9,100 tokens, but the context size is 8,192 tokens"),
    ("figures", None, "Job requires 9 pages (8 available). Total cache allocated is 8 * 256 = 2048 tokens"),
    ("figures", 422, "Request requires 9100 tokens; the maximum is 8192"),
    ("no-room", 400, "max_tokens must be at least 1, got -212."),
    ("no-credit", 500, "Insufficient balance"),
    ("no-credit", 402, "You requested up to 9000 tokens, but can only afford 120."),
    ("no-credit", 429, "余额不足，请充值"),
    ("no-credit", 402, "Prompt tokens limit exceeded: 9100 > 800"),
    ("no-such-model", None, "APIConnectionError: model 'tiny' not found"),
    ("rate-limit", None, "ThrottlingException: Too many tokens, please wait before trying again."),
    ("rate-limit", None, "429 rate limit: queue length is 12"),
    ("rate-limit", 429, "Rate limit, tokens per day: Limit 9000, Used 8990. Try again in 40s."),
    ("one-field", 400, "ContextWindowExceededError: Invalid 'messages[1].tool_calls[0].id': string too long"),
    ("one-field", 400, "max_tokens=90000 cannot be greater than max_model_len=8192"),
    ("one-field", 400, "The maximum tokens you requested exceeds the model limit of 4096"),
    ("one-field", 400, "messages.4.content.0.image: image exceeds 5 MB maximum"),
    ("one-field", 400, "input size exceeds limit 2048x2048"),
    ("one-field", 401, "JWT token too long"),
    ("one-field", None, "File content (9100 tokens) exceeds maximum allowed tokens (8000)"),
    ("one-field", 400, "Length of stop (16) exceeds the limit max_model_len(8)"),
    ("one-field", None, "The response hit the length limit."),
    ("status-413", None, "413 status code (no body)"),
    ("busy", 400, "The model is overloaded"),
    ("busy", None, "系统繁忙，请稍后再试"),
    ("denied", None, "ConnectError: certificate verify failed"),
    ("garbled", 400, "Failed to call a function."),
    ("content-hint", 500, "Blocked for safety"),
    ("content", 502, "Output may contain inappropriate content"),
    ("connection", None, "context deadline exceeded"),
    ("connection", 503, "upstream connect error. reset reason: overflow"),
    ("asks-retry", 429, ""),
    ("asks-retry", 400, "Encountered a server error, please try again"),
    ("invalid", None, "APIConnectionError: json: cannot unmarshal array"),
    ("status-4xx", 400, "budget_tokens: Input should be greater than or equal to 1024"),
    ("status-4xx", 400, "max_tokens: Input should be less than or equal to 8192"),
    ("status-4xx", 400, "A schema in the request exceeds the allowed nesting depth"),
    ("invalid", 400, "Invalid request: messages must be alternating"),
    ("invalid", 400, "Invalid value for timeout"),
    ("status-4xx", None, "400 status code (no body)"),
    ("status-4xx", 400, "small-20240307 only takes text input"),
    ("part-refused", 500, "image input is not supported"),
    ("status-5xx", None, "503"),
    ("server-fault", None, "The server had an error"),
    ("unknown", None, "acme E17: model is too long"),
    ("unknown", None, "model is too long (path: /v1/messages)"),
]


@pytest.mark.parametrize(("rule", "status", "text"), SAMPLES)
def test_each_sample_meets_its_rule(rule, status, text):
    assert classify(text, status).rule == rule


@pytest.mark.parametrize(
    ("text", "limit", "requested"),
    [
        ("400 prompt is too long: 9,100 tokens > 8,192 maximum", 8192, 9100),
        ("maximum context length is 512 tokens. You requested 700 tokens (572 in the messages)", 512, 700),
        ("input length and `max_tokens` exceed context limit: 7000 + 2000 > 8192", 8192, 9000),
        (
            "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 4000 and 512 `max_new_tokens`",
            4096,
            4512,
        ),
        ('{"type":"exceed_context_size_error","code":400,"n_prompt_tokens":1500,"n_ctx":1024}', 1024, 1500),
        ("<400> Range of input length should be [1, 30720]", 30720, None),
        ("400 <400> Range of input length should be [1, 30720]", 30720, None),
        ("input and `max_tokens` exceed context limit: 7000 + 2000 >\n 8192", 8192, 9000),
        ("exceeds the context window: prompt (700 tokens) + max tokens (8000) exceeds 8192", 8192, 8700),
        ("The prompt exceeds the maximum allowed input (8192 tokens)", 8192, None),
        (
            "Request needs 9000 context tokens (7000 prompt + 2000 max generation), but the max is 8192",
            8192,
            9000,
        ),
        ("Input is too long: input_size(9100) was not less than maxTokens(8192)", 8192, 9100),
        ("The message's token count is over the limit (9100 / 8192)", 8192, 9100),
        ("input exceeds context window 8,192", 8192, None),
        ("input tokens exceed the limit of 8192 (2013)", 8192, None),
        (
            "You passed 7193 input tokens and requested 1000 output tokens. The context length is only 8192 "
            "tokens, resulting in a maximum input length of 7192 tokens.",
            8192,
            8193,
        ),
        ("tokens per minute (TPM): Limit 6000, Requested 9100", 6000, 9100),
        ("prompt too long; exceeded max context length by 1200 tokens", None, None),
        ("invalid params, context window exceeds limit (2013)", None, None),
        ("too many tokens: 1999 + 50 > 2048", 2048, None),
        ("Context length exceeded: 9,100 tokens", None, None),
        ("input characters limit is 400000", None, None),
        ("Request payload size exceeds the limit: 20971520 bytes.", None, None),
    ],
)
def test_only_figures_in_tokens_are_read(text, limit, requested):
    verdict = classify(text)
    assert (verdict.kind, verdict.limit, verdict.requested) == ("overflow", limit, requested)


NOON = "Sun, 03 Jan 2027 12:00:00 GMT"


@pytest.mark.parametrize(
    ("text", "headers", "seconds"),
    [
        ("Please try again in 1m2.5s.", None, 62.5),
        ("try again in 250ms", None, 0.25),
        ("Please wait 8 seconds", None, 8),
        ("Your limit resets in ~30s.", None, 30),
        ("Waiting for 10 seconds.", None, 10),
        ('{"reset_seconds": 90}', None, 90),
        ("resets in 2 hours", None, 7200),
        ('{"retryDelay": "35s"}', None, 35),
        ("请30秒后重试", None, 30),
        ("请2分钟后重试", None, 120),
        ("Please wait one minute", None, 60),
        ("Try again in a minute", None, 60),
        ("More will be available in 5s", None, 5),
        ('{"retry_after_ms": 1500}', None, 1.5),
        ("try again in 9s", {"Retry-After": "4"}, 4),
        ("", {"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ("", {"retry-after": NOON.replace(":00 ", ":45 "), "date": NOON}, 45),
        ("", {"retry-after": "nan"}, None),
        ("", {"retry-after": "inf"}, None),
        ("", {"retry-after": "-1"}, None),
        ("retrying 1/5 in 200ms", None, None),
    ],
)
def test_a_stated_wait_is_read(text, headers, seconds):
    assert classify(text, 429, headers).retry_after == seconds


@pytest.mark.parametrize(
    ("status", "text", "fault"),
    [
        (400, "Your organization must be verified to stream this model.", "form"),
        (403, "PermissionDeniedError: streaming is not allowed for this key", "form"),
        (400, "The request violates the schema", "form"),
        (400, "Invalid safety_settings", "form"),
        (400, "Tool names are case-sensitive", "form"),
        (400, "The tool was not found for this model", "form"),
        (404, "No endpoints found that support image input", "form"),
        (500, "Conversation roles must alternate user/assistant", "form"),
        (400, "invalid_request_error: Your credit balance is too low", "unavailable"),
        (400, "Your access was terminated due to violation of our usage policies", "unavailable"),
        *((status, "No.", "unavailable") for status in (401, 402, 403, 404, 405, 407, 410)),
        (503, "Blocked by the content filter. Please try again later.", "content"),
        (None, "APIError: Output blocked by content filtering policy", "content"),
        (None, "No.", None),
    ],
)
def test_a_stop_says_whose_fault_it_is(status, text, fault):
    verdict = classify(text, status)
    assert (verdict.kind, verdict.fault) == ("stop", fault)


@pytest.mark.parametrize(
    ("status", "text", "header", "expected"),
    [
        (500, "No.", "false", ("stop", "unavailable", "should-retry")),
        (400, "No.", "True", ("transient", None, "should-retry")),
        (400, "No.", "false", ("stop", "form", "status-4xx")),
        (500, "No.", "true", ("transient", None, "status-5xx")),
        (500, "No.", "maybe", ("transient", None, "status-5xx")),
        (400, "prompt is too long", "false", ("overflow", None, "conversation")),
        (400, "Blocked by the content filter", "true", ("stop", "content", "content")),
        (400, "Failed to call a function.", "false", ("transient", None, "garbled")),
    ],
)
def test_the_header_x_should_retry(status, text, header, expected):
    verdict = classify(text, status, {"X-Should-Retry": header})
    assert (verdict.kind, verdict.fault, verdict.rule) == expected


def test_the_command_explains_a_verdict_and_judges_lines():
    assert "overflow_guard('model is too long')" in cli("classify", "E17: model is too long").stdout
    lines = '\ufeff{"text": "try again in 3s", "status": 429}\r\n\n{"text": "\\ud83d", "status": null}\n'
    first, second = map(json.loads, cli("classify", "--jsonl", input=lines).stdout.splitlines())
    assert list(first) == ["kind", "reason", "limit", "requested", "retry_after"]
    assert (first["kind"], first["retry_after"], second["kind"]) == ("transient", 3, "stop")
    refused = cli("classify", "--jsonl", input='{"text": "a"}\n{"txt": "a"}\n')
    assert refused.returncode == 2
    assert "line 2" in refused.stderr


def test_the_command_names_a_fault_and_a_doubt():
    assert "fault: unavailable" in cli("classify", "Nope", "--status", "401").stdout
    assert "doubtful: " in cli("classify", "Your message is too big").stdout
