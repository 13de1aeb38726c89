"""Get the text, status and stated wait out of an exception, by its shape and without importing any SDK.

Nothing here raises for an odd exception: an attribute that fails, or has the wrong type, counts as absent.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from math import isfinite
from typing import Any, NamedTuple

from actors.domain.classify.excerpts import excerpt
from actors.domain.errors import ProviderError, sole_exception

# A framework over an SDK over an HTTP client makes about five. Causes can also form a ring.
_DEEPEST_CAUSE = 10
_STATUS_NAMES = ("status_code", "status", "http_status", "code", "HTTPStatusCode")
_HEADERS_NAMES = ("headers", "response_headers", "litellm_response_headers", "HTTPHeaders")
# HTTP clients quote the URL, with its user part and its query, and any header's value that they refuse.
_CREDENTIALS = (r"""(://)[^/\s'"]*@""", r"""(://[^\s'"?]*\?)[^\s'"]+""", r"""(header value:? )b?['"].*""")


class ErrorReport(NamedTuple):
    text: str
    status: int | None
    retry_after: float | None
    should_retry: bool | None = None


def _field(holder: object, name: str) -> Any:
    try:
        return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    except Exception:
        return None


def _text(value: object) -> str:
    try:
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    except Exception:
        return ""


def _duration(value: Any) -> float | None:
    with suppress(Exception):
        seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
        if isfinite(seconds) and seconds >= 0:
            return seconds
    return None


def _failing_status(value: object) -> int | None:
    """A 200 says only that the error arrived inside a stream."""
    with suppress(ValueError):
        if isinstance(value, int | str) and 300 <= int(value) < 600:
            return int(value)
    return None


def _lowered(headers: Any) -> dict[str, str]:
    """From a mapping or from pairs, of text or of bytes."""
    try:
        pairs = headers.items() if hasattr(headers, "items") else headers or ()
        return {_text(name).lower(): _text(value) for name, value in pairs}
    except Exception:
        return {}


def _stated_wait(headers: dict[str, str], now: float) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if name in headers and (wait := _duration(headers[name])) is not None:
            return wait * unit
    if "retry-after" not in headers:
        return None
    from email.utils import mktime_tz, parsedate_tz  # slow to import, and seldom needed

    until, sent = parsedate_tz(headers["retry-after"]), parsedate_tz(headers.get("date", ""))
    with suppress(ValueError, OverflowError):
        # The server's own date is safe from a skew between the two clocks.
        return until and max(0.0, mktime_tz(until) - (mktime_tz(sent) if sent else now))
    return None


def _cause(error: BaseException) -> BaseException | None:
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions[0]
    held = (error.__cause__, _field(error, "original_exception"), *(_field(error, "args") or ()))
    if cause := [value for value in held if isinstance(value, BaseException)]:
        return cause[0]
    # An exception that was merely being handled is a cause only if this one quotes it.
    handled = error.__context__
    return handled if handled is not None and _text(handled) in _text(error) else None


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The exception and what it wraps. A `ProviderError` is its author's last word."""
    for _ in range(_DEEPEST_CAUSE):
        yield error
        if isinstance(error, ProviderError) or (cause := _cause(error)) is None:
            return
        error = cause


def _holders(error: BaseException) -> tuple[object, ...]:
    response = _field(error, "response")
    return error, response, _field(response, "ResponseMetadata")  # the last is botocore's


def _words(error: BaseException) -> str:
    if isinstance(error, ProviderError):
        return _text(error)
    name = type(error).__name__
    text = f"{name}: {_text(error)}".removesuffix(": ")
    # The text of openai's and anthropic's exceptions may lack the code, and that of httpx's the whole body.
    bodies = _field(error, "body"), _field(_field(error, "response"), "text")
    body = next((body for body in bodies if isinstance(body, str | bytes | dict | list) and body), "")
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    if isinstance(body, dict) and isinstance(said := body.get("message"), str) and said and said in text:
        # The provider's own words, once, without what the SDK puts around them.
        codes = {key: value for key, value in body.items() if key != "message" and value is not None}
        text = f"{name}: {said} {_text(codes or '')}".rstrip()
    elif _text(body) not in text:
        text = f"{text} {_text(body)}"
    text = excerpt(text)
    for credential in _CREDENTIALS:
        text = re.sub(credential, r"\1…", text)
    return text


def _read_exception(error: BaseException) -> tuple[str, int | None, float | None, dict[str, str]]:
    """The outermost exception that states a thing is believed."""
    text, status, wait, headers = "", None, None, dict[str, str]()
    for link in _chain(sole_exception(error)):
        if not text:
            text = _words(link)
        elif status is None and (words := _words(link)) not in text:
            text = f"{text} Caused by {words}"
        for holder in _holders(link):
            for name in _STATUS_NAMES:
                status = status or _failing_status(_field(holder, name))
            for name in _HEADERS_NAMES:
                headers = _lowered(_field(holder, name)) | headers
        wait = _duration(_field(link, "retry_after")) if wait is None else wait
    return text, status, wait, headers


def report_of(
    error: str | BaseException, status: int | None, headers: Mapping[str, str] | None, now: float
) -> ErrorReport:
    """The text is an excerpt if it was long. `now` is a Unix time, for a Retry-After that gives a date."""
    if isinstance(error, BaseException):
        text, own_status, wait, told = _read_exception(error)
    elif isinstance(error, str):
        text, own_status, wait, told = error, None, None, {}
    else:
        raise TypeError(f"an error must be a str or an exception, not {type(error).__name__}")
    if headers:
        told |= _lowered(headers)
    should_retry = {"true": True, "false": False}.get(told.get("x-should-retry", "").lower())
    wait = _stated_wait(told, now) if wait is None else wait
    return ErrorReport(excerpt(text), _failing_status(status) or own_status, wait, should_retry)
