"""Get the text, status and stated wait out of an exception, by its shape and without importing any SDK."""

from collections.abc import Mapping
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

from actors.domain.errors import ProviderError, sole_exception


class ErrorReport(NamedTuple):
    text: str
    status: int | None
    retry_after: float | None
    should_retry: bool | None = None


def _duration(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        if isfinite(duration := float(value)) and duration >= 0:
            return duration
    return None


def _stated_wait(headers: Mapping[str, str], now: float) -> float | None:
    lowered = {name.lower(): value for name, value in dict(headers).items()}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if (wait := _duration(lowered.get(name))) is not None:
            return wait * unit
    if "retry-after" not in lowered:
        return None
    from email.utils import parsedate_to_datetime  # slow to import, and seldom needed

    with suppress(ValueError, OverflowError):
        # The server's own date is safe from a skew between the two clocks.
        sent = parsedate_to_datetime(lowered["date"]).timestamp() if "date" in lowered else now
        return max(0.0, parsedate_to_datetime(lowered["retry-after"]).timestamp() - sent)
    return None


def _parts(error: BaseException) -> tuple[str, Any, Any]:
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    response: Any = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore, whose text already holds the code
        metadata = response.get("ResponseMetadata", {})
        return text, metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders")
    body = getattr(error, "body", None)  # openai and anthropic, whose text may lack the code
    if body is None:
        with suppress(AttributeError, RuntimeError):  # httpx raises when a stream was not read
            body = response.text
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    if isinstance(body, dict) and isinstance(said := body.get("message"), str) and said and said in text:
        # The provider's own words, once, without what the SDK puts around them.
        codes = {key: value for key, value in body.items() if key != "message" and value is not None}
        text = f"{type(error).__name__}: {said} {codes or ''}".rstrip()
    elif body and str(body) not in text:
        text = f"{text} {body}"
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    return text, status, getattr(response, "headers", None)


def report_of(
    error: str | BaseException, status: int | None, headers: Mapping[str, str] | None, now: float
) -> ErrorReport:
    """`now` is a Unix time, for a Retry-After header that gives a date."""
    text, wait = error, None
    if isinstance(error, BaseException):
        error = sole_exception(error)
        if isinstance(error, ProviderError):
            text, own_status, own_headers, wait = (
                str(error),
                error.status,
                error.headers,
                _duration(error.retry_after),
            )
        else:
            text, own_status, own_headers = _parts(error)
        status, headers = status or own_status, headers or own_headers
    if not isinstance(text, str):
        raise TypeError(f"an error must be a str or an exception, not {type(text).__name__}")
    if wait is None and headers:
        wait = _stated_wait(headers, now)
    told = {name.lower(): value for name, value in dict(headers or {}).items()}.get("x-should-retry")
    should_retry = {"true": True, "false": False}.get(str(told))
    # A 200 says only that the error arrived inside a stream.
    return ErrorReport(
        text, int(status) if isinstance(status, int) and status >= 300 else None, wait, should_retry
    )
