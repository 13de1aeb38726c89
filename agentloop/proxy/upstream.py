"""The one server that requests go to, and the headers that cross in each direction."""

from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from io import BytesIO

from aiohttp import ClientResponse, ClientSession, ClientTimeout, DummyCookieJar, TCPConnector, web
from attrs import frozen
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from agentloop.providers.direct import new_tls_context, proxy_for
from agentloop.wire.redaction import secrets_in_url

CONNECT_TIMEOUT = 10
# Some gateways' tokens and cookies are longer than aiohttp's own limit.
LONGEST_HEADER = 2**16
# These describe one connection (RFC 9110, 7.6.1), or the framing of a body on it.
_OWN_TO_A_HOP = frozenset(
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "  # noqa: SIM905
    "transfer-encoding upgrade host expect content-length".split()
)
# A longer body is written in pieces, so that the socket's buffer holds no second copy of it.
_ONE_WRITE = 2**20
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
    # Those of the HTTPS proxy on the way there, which a connection error may quote.
    secrets: list[str]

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
            data=BytesIO(body) if len(body) > _ONE_WRITE else body or None,
            timeout=ClientTimeout(sock_connect=CONNECT_TIMEOUT, sock_read=stall_timeout),
            auto_decompress=decompress,
            allow_redirects=False,  # the key goes to the upstream, and nowhere else
        )


@asynccontextmanager
async def open_upstream(url: str) -> AsyncIterator[Upstream]:
    is_secure = URL(url).scheme == "https"
    tunnel = proxy_for(url) if is_secure else None  # without TLS, it would be shown every client's key
    async with ClientSession(
        # Some local servers close a connection without saying so. Without TLS a new one costs next to nothing.
        connector=TCPConnector(
            limit=0, force_close=not is_secure, ssl=new_tls_context() if is_secure else True
        ),
        proxy=tunnel,
        cookie_jar=DummyCookieJar(),  # one client's cookies must not reach another's request
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_field_size=LONGEST_HEADER,
    ) as session:
        yield Upstream(str(URL(url)).rstrip("/"), session, list(secrets_in_url(tunnel or "")))
