"""A server's error as one bounded text, whatever it is wrapped in."""

from collections.abc import Iterable
from typing import Any

from actors.domain.classify import excerpt
from actors.domain.conversation.cleaning import well_formed
from agentloop.wire.fields import dumps, loads, without
from agentloop.wire.redaction import redact

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_ENVELOPE = ("error", "type", "object", "request_id", "sequence_number")


def storable(text: str, secrets: Iterable[str] = ()) -> str:
    """Redacted first, or the cut could leave half a key."""
    return well_formed(excerpt(redact(text, secrets)))


def _inner(error: Any) -> Any:
    if isinstance(error, list) and len(error) == 1:
        error = error[0]
    if isinstance(error, dict) and isinstance(inner := error.get("error"), dict):
        # Beside an error in a 200 stand the fields of a reply, which say nothing about it.
        return inner if error.keys() & {"choices", "output", "index"} else without(error, _ENVELOPE) | inner
    return error


def describe(error: Any) -> str:
    """The server's own words first, and then its codes."""
    error = _inner(error)
    if isinstance(error, dict):
        for name in ("message", "error", "detail"):
            if isinstance(said := error.get(name), str) and said:
                codes = {key: value for key, value in error.items() if key != name and value is not None}
                return f"{said} {dumps(codes).decode()}" if codes else said
    return error if isinstance(error, str) else dumps(error).decode()


def stated_status(error: Any) -> int | None:
    """The HTTP status that an error inside a 200 gives itself."""
    if isinstance(error := _inner(error), dict):
        for name in ("status", "status_code", "code"):
            if (code := str(error.get(name))).isdecimal() and len(code) == 3 and code[0] in "45":
                return int(code)
    return None


def error_text(status: int, body: bytes, secrets: Iterable[str] = ()) -> str:
    """What a response that is not a 200 says. Its status and headers go to the classifier beside this."""
    text = body.decode("utf-8-sig", "replace").strip()
    try:
        text = describe(loads(text))
    except (ValueError, RecursionError):
        text = f"HTTP {status}: {text}".removesuffix(": ")
    return storable(text, secrets)


def error_type(status: int) -> str:
    return _TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
