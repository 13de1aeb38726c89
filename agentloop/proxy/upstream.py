"""The one server that requests go to, and the headers that cross in each direction."""

from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from aiohttp import ClientResponse, ClientSession, ClientTimeout, DummyCookieJar, TCPConnector, web
from attrs import frozen
from multidict import CIMultiDict, MultiMapping
from yarl import URL

CONNECT_TIMEOUT = 10
# Some gateways' tokens and cookies are longer than aiohttp's own limit.
LONGEST_HEADER = 2**16
# These describe one connection (RFC 9110, 7.6.1), or the framing of a body on it.
_OWN_TO_A_HOP = frozenset(
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "  # noqa: SIM905
    "transfer-encoding upgrade host expect content-length".split()
)
_READABLE_CODINGS = ("gzip", "deflate", "identity")

Headers = CIMultiDict[str]


def end_to_end(headers: MultiMapping[str], but: Collection[str] = ()) -> Headers:
    """The headers that a proxy passes on. `but` holds lower-case names."""
    named = [name.strip() for value in headers.getall("Connection", ()) for name in value.lower().split(",")]
    dropped = _OWN_TO_A_HOP.union(named, but)
    return CIMultiDict([(name, value) for name, value in headers.items() if name.lower() not in dropped])


def with_readable_codings(headers: Headers) -> Headers:
    """A reply must be read to be judged, so the upstream is offered no compression that we cannot undo."""
    if offered := headers.get("Accept-Encoding"):
        codings = [c for c in offered.split(",") if c.partition(";")[0].strip().lower() in _READABLE_CODINGS]
        headers["Accept-Encoding"] = ",".join(codings).strip() or "identity"
    return headers


@frozen
class Upstream:
    url: str
    _session: ClientSession

    def send(
        self,
        request: web.BaseRequest,
        headers: Headers,
        body: bytes,
        stall_timeout: float | None = None,
        *,
        decompress: bool = True,
    ) -> AbstractAsyncContextManager[ClientResponse]:
        """To the path and query of the client's `request`. Leaving the context early closes the connection."""
        return self._session.request(
            request.method,
            URL(self.url + request.rel_url.raw_path_qs, encoded=True),
            headers=headers,
            data=body or None,
            timeout=ClientTimeout(sock_connect=CONNECT_TIMEOUT, sock_read=stall_timeout),
            auto_decompress=decompress,
            allow_redirects=False,  # the key goes to the upstream, and nowhere else
        )


@asynccontextmanager
async def open_upstream(url: str) -> AsyncIterator[Upstream]:
    # llama-server closes a connection after a stream without saying so, and a request that reuses it at once
    # is lost. Without TLS a new connection costs next to nothing.
    connector = TCPConnector(limit=0, force_close=URL(url).scheme == "http")
    async with ClientSession(
        connector=connector,
        cookie_jar=DummyCookieJar(),  # one client's cookies must not reach another's request
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=LONGEST_HEADER,
    ) as session:
        yield Upstream(str(URL(url)).rstrip("/"), session)
