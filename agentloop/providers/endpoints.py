"""Where a provider's requests go and what proves who sends them, from the variables that the official SDKs read."""

import os
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from attrs import field, frozen

from actors.domain.errors import AgentLoopError
from agentloop.wire.redaction import secrets_in_headers, secrets_in_url

# A local server needs no key, but some insist on the header.
_NO_KEY = "not-needed"
_ANTHROPIC_VERSION = "2023-06-01"


class NoKey(AgentLoopError):
    pass


@frozen
class Endpoint:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    secrets: frozenset[str] = field(repr=False)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _openai_headers(api_key: str | None) -> dict[str, str]:
    key = api_key or _variable("OPENAI_API_KEY")
    return {
        "authorization": key and f"Bearer {key}",
        "openai-organization": _variable("OPENAI_ORG_ID"),
        "openai-project": _variable("OPENAI_PROJECT_ID"),
    }


def _anthropic_headers(api_key: str | None) -> dict[str, str]:
    key = api_key or _variable("ANTHROPIC_API_KEY")
    token = "" if key else _variable("ANTHROPIC_AUTH_TOKEN")
    return {
        "x-api-key": key,
        "authorization": token and f"Bearer {token}",
        "anthropic-version": _ANTHROPIC_VERSION,
    }


class Vendor(NamedTuple):
    # Of its environment variables.
    prefix: str
    base_url: str
    # What its SDK puts between the base URL and an endpoint.
    version_path: str
    headers: Callable[[str | None], dict[str, str]]


OPENAI = Vendor("OPENAI", "https://api.openai.com/v1", "", _openai_headers)
ANTHROPIC = Vendor("ANTHROPIC", "https://api.anthropic.com", "/v1", _anthropic_headers)


def shown(url: str) -> str:
    """Without its user part and its query, either of which may hold a credential."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def check_url(url: str, source: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:  # the URL is not quoted: one that does not parse cannot be redacted
        raise ValueError(
            f"{source} must be a URL such as http://127.0.0.1:8080/v1, with any password percent-encoded"
        )


def _custom_headers(vendor: Vendor) -> dict[str, str]:
    lines = (line.partition(":") for line in _variable(f"{vendor.prefix}_CUSTOM_HEADERS").splitlines())
    return {name.strip().lower(): value.strip() for name, colon, value in lines if colon}


def endpoint(vendor: Vendor, path: str, base_url: str | None, api_key: str | None) -> Endpoint:
    api_key = api_key and api_key.strip()  # a key read from a file ends in a line break
    given_url = (base_url or _variable(f"{vendor.prefix}_BASE_URL")).strip()
    url, custom = given_url or vendor.base_url, _custom_headers(vendor)
    check_url(url, f"{vendor.prefix}_BASE_URL")
    headers = vendor.headers(api_key)
    if not any((headers | custom).get(name) for name in ("authorization", "x-api-key")):
        if not given_url:
            raise NoKey(f"no API key: set {vendor.prefix}_API_KEY, or give the base URL of a local server")
        headers = vendor.headers(_NO_KEY)
    headers = {name: value for name, value in (headers | custom).items() if value}
    # A custom header may be a credential under any name.
    secrets = {*secrets_in_url(url), *secrets_in_headers(headers.items()), *custom.values()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise AgentLoopError(f"the header {name} has a character that HTTP cannot carry: check the key")
    parts = urlsplit(url)
    if parts.username is not None:
        pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    base = parts.path.rstrip("/").removesuffix(vendor.version_path) + vendor.version_path
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=base + path, fragment="").geturl()
    return Endpoint(url, headers, frozenset(secrets))
