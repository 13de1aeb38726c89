"""What carries a request's bytes to a server: our own connection, or the user's SDK client."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

# Nothing else is timed here, because the loop watches for stalls.
CONNECT_SECONDS = 10


class Response(NamedTuple):
    url: str
    status: int
    # Names are matched in any case.
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class Transport(Protocol):
    @property
    def secrets(self) -> Collection[str]:
        """Every credential that the last request carried."""

    def post(
        self, body: bytes, headers: dict[str, str], url: str | None
    ) -> AbstractAsyncContextManager[Response]:
        """Sends once, to its own endpoint or to `url`. It neither retries nor follows a redirect."""


def may_reuse_connection(url: str) -> bool:
    # llama-server closes a connection after a stream without saying so, and a request that reuses it at once
    # is lost. Without TLS a new connection costs next to nothing.
    return url.startswith("https:")
