"""Made-up errors on either side of each threshold and condition of the rules."""

import pytest

from actors.domain.classify import classify_text, excerpt, guard_phrase, report_of
from actors.domain.classify.echoes import without_echoes
from actors.domain.classify.reading import phrases, read
from agentloop import classify


@pytest.mark.parametrize(
    ("status", "text", "rule"),
    [
        # Beside a ration, only a plain statement or two sizes make an overflow.
        (429, "Too many tokens", "asks-retry"),
        (429, "The prompt exceeds the limit", "asks-retry"),
        (429, "The prompt is too long", "conversation"),
        (429, "Request too large", "conversation"),
        (429, "输入过长", "conversation"),
        (429, "The prompt has 9100 tokens, which exceeds the limit of 8192", "asks-retry"),
        (400, "The prompt has 9100 tokens, which exceeds the limit of 8192 for your account", "conversation"),
        (400, "For your account, the prompt exceeds the limit of 8192 tokens", "status-4xx"),
        (429, "The name is too long", "asks-retry"),
        (429, "Too many images", "asks-retry"),
        # One request against a whole allowance.
        (429, "Tokens per minute: Limit 1, Requested 2", "over-allowance"),
        (429, "Tokens per minute: Limit 6000, Requested 6000", "per-minute"),
        (429, "Tokens per minute: Limit 0, Requested 6000", "long-span"),
        (429, "Tokens per minute (OTPM): Limit 6000, Requested 9100", "output-allowance"),
        (429, "Output tokens per minute: Limit 6000, Requested 9100", "output-allowance"),
        (429, "Daily limit: used 90. Retry after 9s", "busy"),
        (429, "Daily limit. Try again in 9s", "busy"),
        (429, "Daily limit. Retry after 9s", "long-span"),
        (400, "The input and 9000 output tokens exceed the limit of 8192", "conversation"),
        (400, "Context: 8192 tokens. You want 9000 output tokens", "status-4xx"),
        (400, "ContextSizeExceededException: No.", "status-4xx"),
        # Figures with no complaint.
        (400, "Got 9100 input tokens. The limit is 8192", "figures"),
        (400, "Got 9100 input tokens. The limit is 8192. See the minimum", "status-4xx"),
        (400, "Got 9100 input tokens. The limit is 8192. Check the GPU", "status-4xx"),
        (400, "The cache requires a token", "invalid"),
        (400, "This requires a token, and none is available", "invalid"),
        (400, "We hit the limit of tokens", "status-4xx"),
        (400, "The maximum length is a setting of the context", "status-4xx"),
        # A field, or the conversation.
        (400, "The input array too long", "conversation"),
        (400, "The name of the prompt with this name is too long", "one-field"),
        (400, "Too long a name for a prompt with no name", "one-field"),
        (400, "The name is too long, as the prompt is too long", "one-field"),
        (400, "A prompt may hold at most 4 images", "media"),
        (400, "Too many tools in the context: 20", "one-field"),
        (400, "400 Too many tools in the context: 20", "one-field"),
        (400, "Too many tools in the context", "conversation"),
        (400, "The file exceeds the context of 8192", "conversation"),
        (400, "Invalid input: expected a length of at most 512", "one-field"),
        (400, "The input is too long, expected at most 512", "conversation"),
        (400, "string too long: maximum 100000", "conversation"),
        (400, "string too long: maximum 99999", "one-field"),
        (400, "input string too long: maximum 2048", "one-field"),
        (400, "input string too long: maximum 2049", "conversation"),
        (400, "400 input string too long", "conversation"),
        (400, "length exceeds 2048", "conversation"),
        (400, "length exceeds 2047", "one-field"),
        (400, "400 total length exceeds the limit", "conversation"),
        # Words that also stand in errors of another kind.
        (400, "Used 9100 tokens. The limit is 8192", "status-4xx"),
        (422, "Unprocessable Entity: top_k exceeds the maximum", "status-4xx"),
        (400, "Bad payload: top_k exceeds the maximum", "status-4xx"),
        (500, "Out of memory: reduce the GPU layers or the context", "status-5xx"),
        (400, "The prompt is shorter than 1024 tokens", "status-4xx"),
        (429, "Rate limit exceeded. Upgrade today, for $20 a month", "rate-limit"),
        (429, "Rate limit exceeded under our usage policy", "rate-limit"),
        (429, "Refused under our usage policy", "content"),
        (429, "超出套餐并发限制", "rate-limit"),
        (None, "Invalid response_format", "invalid"),
        (None, "The tool definition is incomplete", "unknown"),
        # Statuses and waits.
        (400, "Internal error, try again", "asks-retry"),
        (501, "Invalid thing", "invalid"),
        (502, "Invalid thing", "status-5xx"),
        (429, "Try again in 3600s", "busy"),
        (429, "Try again in 3601s", "long-wait"),
    ],
)
def test_the_rule_on_each_side_of_an_edge(status, text, rule):
    assert classify(text, status).rule == rule


@pytest.mark.parametrize(
    ("status", "text", "limit", "requested"),
    [
        (None, "The context length is 8192 tokens, exceeded by the input 9100", 8192, 9100),
        (None, "Too many tokens, over the limit for input 8192", 8192, None),
        (None, "Too many tokens: we allow no more than what fits per input 8192", 8192, None),
        (None, "The prompt has too many tokens. The limit is 8192", 8192, None),
        (None, "prompt is too long: 150 tokens > 100 maximum", 100, 150),
        (None, "exceeds the context with 7000 + 2000 tokens, max 8192", 8192, 9000),
        (None, "exceeds the context tokens 7000 + 2000, max 8192", 8192, 9000),
        (None, "too many tokens for the limit: 9100 out of 8192", 8192, 9100),
        (None, "The prompt is too long: 8192 tokens and 1000 output tokens, the limit is 8192", 8192, None),
        (None, "The prompt is too long. The limit is 8192. You want 9000 output tokens", 8192, None),
        (429, "TPM tokens: Limit 60, Requested 91", 60, 91),
        (None, "The context length is 8192 tokens, exceeded with input 5000", 8192, None),
        (None, "Too many tokens for the limit: 7000 out of 8192", 8192, None),
        (None, "The prompt is too long: tokens 7000 + 2000", None, 9000),
        (None, "The prompt is too long: tokens 9100 > what we take", None, 9100),
        (None, "输入token过长。上限 8192", 8192, None),
        (None, "输入token过长。最大长度 8192", 8192, None),
        # A status is not a size, but a size may look like one.
        (400, "413 Too many tokens for the limit of 256", 256, None),
        (413, "Too many tokens (413) for the limit of 256", 256, None),
        (400, "Too many tokens (413) for the limit of 256", 256, 413),
        (400, "500 > 256 tokens: prompt is too long", 256, 500),
        (None, "500 tokens is too long for the limit of 256", 256, 500),
        (None, "600 is too many tokens for the limit of 256", 256, 600),
    ],
)
def test_the_role_of_a_figure(status, text, limit, requested):
    verdict = classify(text, status)
    assert (verdict.kind, verdict.limit, verdict.requested) == ("overflow", limit, requested)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ('{"input": "say \\"[\\" twice", "msg": "No."}', '{"input": …, "msg": "No."}'),
        ('{"input": [["a"], "b"], "arguments": "c", "msg": ""}', '{"input": …, "arguments": …, "msg": ""}'),
        ('{"input": "a", "arguments": ["b', '{"input": …, "arguments": …'),
        ("[input_value='a', input_type=str]", "[str]"),
        ("'messages' is too long for tool get_context", "'messages' is too long for tool x"),
        ("Bad for message 'a b'", "Bad for message x"),
        ("Bad user message 'a b', your message 'c d'", "Bad user message x, your message x"),
        ("Bad argument: 'a'", "Bad argument: x"),
        ("The declaration 'a' is bad", "The declaration x is bad"),
        ("class name 'ThrottlingException'", "class name 'ThrottlingException'"),
        ("The server said 'a b'", "The server said 'a b'"),
    ],
)
def test_what_is_an_echo(text, kept):
    assert without_echoes(text) == kept


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r"\u8FC7 a\nB c\'d", "过 a | b c d"),
        ("it goes \r\nOn", "it goes on"),
        ("a <400> b", "a status 400 | b"),
        ("a <503> b", "a status 503 | b"),
        ("see https://host/billing or /v1/messages now", "see https or now"),
        ("gpt-4 doesn’t \ud83d", "gpt x4 doesn t"),
        ("<a>1<2", "a > 1 < 2"),
        ("Oh <html>" + "<h1>Aa</h1>" * 6, "oh aa | aa | aa | aa | aa"),
        ("a " * 1000 + "<html>b", "a " * 1000 + "< html > b"),
        ("<html><h1>Soon</h1>" + " " * 100_000 + "<h1>Late</h1>", "| soon"),
    ],
    ids=range(10),
)
def test_the_words_that_are_read(text, words):
    assert read(text, None).words == f" {words} "


@pytest.mark.parametrize(
    ("date", "now", "wait"),
    [
        ("Thu, 01 Jan 1970 00:01:00 GMT", 15, 45),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 99, 0),
        ("Thu, 01 Jan 99999 00:01:00 GMT", 0, None),
        (f"Thu, 01 Jan {10**20} 00:01:00 GMT", 0, None),
    ],
)
def test_a_date_to_retry_at_is_read_against_the_clock(date, now, wait):
    assert report_of("", 429, {"retry-after": date}, now).retry_after == wait


def test_every_verdict_has_its_reason_and_its_wait():
    told = {"retry-after": "0", "x-should-retry": "true"}
    texts = ("prompt is too long", "Unknown tool 'context_length_exceeded'", "No.")
    verdicts = [*(classify(text, 400, told) for text in texts), classify("No.", 400)]
    assert [(verdict.reason, verdict.retry_after) for verdict in verdicts] == [
        ("it says that the conversation is too large", 0),
        ("it carries the marker context_length_exceeded", 0),
        ("the header x-should-retry says so", 0),
        ("its status blames the request", None),
    ]


def test_an_error_known_to_be_an_overflow_is_read_for_its_figures():
    verdict = classify_text("We are busy. Our limit is 8192 tokens.", overflow=True)
    assert (verdict.rule, verdict.limit) == ("marker", 8192)


def test_a_phrase_is_whole_words_or_their_beginning_or_chinese():
    assert phrases("too long,\n exceed*, 过长") == (" too long ", " exceed", "过长")


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("SomeVeryLongProviderError: E17: it is too much (9100), we say", "it is too much"),
        ("SomeVeryLongException: no room", "no room"),
        ("17", "17"),
        ("a" * 99, "a" * 80),
    ],
)
def test_a_guards_phrase_is_the_longest_run_of_the_servers_words(text, phrase):
    assert guard_phrase(text) == phrase


def test_a_long_error_that_is_mostly_a_copy_keeps_all_the_rest():
    rest = '", "msg": "' + "word " * 700 + '"}'
    assert excerpt('{"input": "' + "a" * 9000 + rest) == '{"input": …' + rest[1:]
