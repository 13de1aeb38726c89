"""Exceptions of any shape keep their words, their status and their wait."""

from datetime import timedelta
from email.message import Message
from types import SimpleNamespace
from urllib.error import HTTPError

import aiohttp
import anthropic
import botocore.exceptions
import httpx2
import openai
import pytest

from actors.domain.classify import report_of
from agentloop import ProviderError, classify

REQUEST = httpx2.Request("POST", "http://127.0.0.1/")
WAIT = {"Retry-After": "20"}


def failure(text="No.", cause=None, **attributes):
    error = Exception(text)
    vars(error).update(attributes)
    error.__cause__ = cause
    return error


def raised_while_handling(handled, text):
    error = RuntimeError(text)
    error.__context__ = handled
    return error


def limited():
    return openai.RateLimitError(
        "No.", response=httpx2.Response(429, headers=WAIT, request=REQUEST), body=None
    )


def mail_headers():
    headers = Message()
    headers["Retry-After"] = "20"
    return headers


class Treacherous(Exception):
    status_code, headers = 429, WAIT

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        raise ValueError(name)

    def __str__(self):
        raise ValueError


LIMITED = {
    "openai": limited(),
    "own headers": failure(status_code=429, headers=WAIT),
    "an empty response": failure(status_code=429, headers=WAIT, response=SimpleNamespace(headers={})),
    "empty own headers": failure(headers={}, response=SimpleNamespace(status_code=429, headers=WAIT)),
    "litellm": failure(status_code=429, litellm_response_headers=WAIT),
    "other names": failure(http_status=429, response_headers=WAIT),
    "a numeric code": failure(code=429, retry_after=20),
    "a timedelta": failure(status_code="429", retry_after=timedelta(seconds=20)),
    "pairs of bytes": failure(status=429, headers=[(b"retry-after", b"20")]),
    "aiohttp": aiohttp.ClientResponseError(None, (), status=429, headers=WAIT),
    "urllib": HTTPError("http://127.0.0.1/", 429, "No.", mail_headers(), None),
    "botocore": botocore.exceptions.ClientError(
        {"ResponseMetadata": {"HTTPStatusCode": 429, "HTTPHeaders": WAIT}}, "Converse"
    ),
    "a cause": failure("The call failed", failure("The step failed", limited())),
    "an argument": RuntimeError(limited()),
    "an attribute": failure(original_exception=limited()),
    "a quoted context": raised_while_handling(limited(), "The call failed: No."),
    "a group": ExceptionGroup("both", [limited(), failure()]),
    "the outer one first": failure(
        status_code=429, headers=WAIT, cause=ProviderError("", 400, None, {"retry-after": "1"})
    ),
    "the outer wait first": failure(retry_after=20, cause=ProviderError("", 429, 1)),
    "odd values": failure(status_code=object(), status="failed", code=7, headers=3, body=3, cause=limited()),
    "raising attributes": Treacherous(),
    "ours": ProviderError("No.", 429, headers=WAIT),
}


@pytest.mark.parametrize("shape", LIMITED)
def test_the_status_and_the_wait_are_found(shape):
    verdict = classify(LIMITED[shape])
    assert (verdict.rule, verdict.retry_after) in (("asks-retry", 20), ("rate-limit", 20))
    assert report_of(LIMITED[shape], None, None, 0).status == 429


def test_the_words_are_found():
    too_long = httpx2.Response(400, text="prompt is too long", request=REQUEST)
    unread = httpx2.Response(503, stream=httpx2.ByteStream(b""), request=REQUEST)
    in_stream = SimpleNamespace(status_code=200, headers={}, request=REQUEST)
    ring = failure()
    ring.__cause__ = ring
    cases = [
        (
            openai.BadRequestError("No.", response=unread, body={"code": "context_length_exceeded"}),
            "overflow",
        ),
        (openai.APITimeoutError(REQUEST), "transient"),
        (anthropic.APIStatusError("No.", response=in_stream, body={"type": "overloaded_error"}), "transient"),
        (httpx2.HTTPStatusError("No.", request=REQUEST, response=too_long), "overflow"),
        (httpx2.HTTPStatusError("No.", request=REQUEST, response=unread), "transient"),
        (httpx2.ReadError(""), "transient"),
        (failure(body=b"\xff prompt is too long"), "overflow"),
        (failure(body={}, response=too_long), "overflow"),
        (failure(cause=ValueError("prompt is too long")), "overflow"),
        (failure(cause=ValueError("prompt is too long"), status_code=400), "stop"),
        (raised_while_handling(ValueError("prompt is too long"), "a bug"), "stop"),
        (ring, "stop"),
        (KeyError("choices"), "stop"),
    ]
    assert [classify(error).kind for error, _ in cases] == [kind for _, kind in cases]


def test_the_text_is_the_servers_words_once():
    body = {"error": {"message": "It broke.", "code": "E1", "param": None}}
    ours = ProviderError("Mine.")
    ours.__cause__ = ValueError("a secret")
    texts = {
        "Exception: It broke. {'code': 'E1'}": failure(f"Error code: 400 - {body}", body=body),
        "Exception: It broke.": failure("400 It broke.", body={"message": "It broke."}),
        "Exception: No. {'message': 'It broke.'}": failure(body={"message": "It broke."}),
        "Exception: No.": failure(body="No.", cause=failure()),
        "Exception: No. Caused by ValueError": failure(cause=ValueError()),
        "Treacherous": Treacherous(),
        "Mine.": ExceptionGroup("one", [ours]),
    }
    assert [report_of(error, None, None, 0).text for error in texts.values()] == list(texts)


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("for url 'https://me:hunter2@host/v1'", "for url 'https://…host/v1'"),
        ("for url 'https://host/v1?key=hunter2' again", "for url 'https://host/v1?…' again"),
        ("for url 'https://me:hunter2@host/v1?key=hunter2'", "for url 'https://…host/v1?…'"),
        ("Illegal header value b'Bearer hunter2\\n'", "Illegal header value …"),
    ],
)
def test_a_credential_that_a_client_quotes_is_left_out(said, kept):
    assert report_of(failure(cause=OSError(said)), None, None, 0).text.endswith(f"OSError: {kept}")


@pytest.mark.parametrize("error", [ProviderError("page " * 10**6), failure(body="page " * 10**6)], ids="12")
def test_the_text_is_bounded(error):
    assert len(report_of(error, None, None, 0).text) <= 4100


def test_what_the_caller_states_outweighs_the_exception():
    assert report_of(limited(), 503, {"retry-after": "3"}, 0)[1:3] == (503, 3)
    assert report_of(limited(), None, {"server": "x"}, 0).retry_after == 20
    assert [report_of("", status, None, 0).status for status in (299, 300, 599, 600)] == [
        None,
        300,
        599,
        None,
    ]


def test_only_a_text_or_an_exception_is_an_error():
    with pytest.raises(TypeError, match="not dict"):
        classify({"message": "No."})
