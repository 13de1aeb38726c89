"""Find the credentials of a request, and remove them from a text."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

REDACTED = "[redacted]"
# A placeholder such as "x" would erase the error's own words.
_SHORTEST_SECRET = 6
_SECRET_NAME = re.compile("auth|key|token|secret|cookie|pass|sig|credential", re.IGNORECASE)
# An SDK does not show a token that it fetched by itself, but that has a form which gives it away.
_TOKEN = re.compile(
    r"(?<=Bearer )(?![A-Za-z]+\b(?![-~+/=]))[\w.~+/=-]{8,}|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
)
_SCHEMES = ("bearer", "basic")
# Any other value in a query may be a key, whatever it is called.
_PUBLIC_QUERY = ("api-version", "beta")


def secrets_in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    if parts.username is not None:
        user, password = unquote(parts.username), unquote(parts.password or "")
        pair = f"{user}:{password}"
        yield from (user, password, parts.password or "", pair, b64encode(pair.encode()).decode())
    for raw in parts.query.split("&"):
        for name, value in parse_qsl(raw, keep_blank_values=True):
            if name not in _PUBLIC_QUERY:
                yield from (value, raw.partition("=")[2])
                if _SECRET_NAME.search(name):  # with its name, even a short one is unmistakable
                    yield raw


def secrets_in_headers(headers: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in headers:
        if _SECRET_NAME.search(name):
            # A server may echo a key without its "Bearer", and a repr without its stray line break.
            yield from (word for word in value.split() if word.lower() not in _SCHEMES)
            if value.lower().startswith("basic "):
                with suppress(ValueError):
                    pair = b64decode(value[6:]).decode()
                    yield from (pair, *pair.split(":", 1))


def secrets_in_fields(value: object) -> Iterator[str]:
    """A body may hold credentials too, such as those for a server's own MCP tools."""
    if isinstance(value, dict):
        yield from secrets_in_headers((name, one) for name, one in value.items() if isinstance(one, str))
    for one in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from secrets_in_fields(one)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Each secret goes as it is, and as a URL or JSON would spell it."""
    spellings = {
        spelling
        for secret in secrets
        if len(secret) >= _SHORTEST_SECRET
        for spelling in (
            secret,
            quote(secret, safe="", errors="replace"),
            quote_plus(secret, errors="replace"),
            secret.replace("\\", "\\\\").replace('"', '\\"'),
            secret.replace("/", "\\/"),
        )
    }
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, REDACTED)
    return _TOKEN.sub(REDACTED, text)
