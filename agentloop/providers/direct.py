"""The transport on aiohttp."""

import asyncio
import os
import ssl
import sys
from collections.abc import AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from io import BytesIO
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import anyio

from actors.domain.errors import AgentLoopError, ProviderError
from agentloop.providers.endpoints import Endpoint, shown
from agentloop.providers.transport import CONNECT_SECONDS, Response, may_reuse_connection
from agentloop.wire.redaction import secrets_in_url

_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS)
# A connection is kept only if its response is read to the end, which may trail the final event by a packet.
# Waiting any longer for that would cost more than the next handshake.
_END_OF_BODY_SECONDS = 0.05
# Gateways send cookies and traces far past aiohttp's 8 KB.
_MAX_HEADER_BYTES = 2**16
_HEADERS = {"content-type": "application/json", "accept": "application/json", "user-agent": "agentloop"}


def new_tls_context() -> ssl.SSLContext:
    has_own_bundle = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    if (sys.platform == "darwin" or sys.platform == "win32") and not has_own_bundle:
        import truststore  # there OpenSSL does not see all that the system trusts

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context()


class Tls:
    """One context for all sessions of a provider, on any event loop. Its certificates load in a thread."""

    @cached_property
    def _context(self) -> Future[ssl.SSLContext]:
        pool = ThreadPoolExecutor(1)
        context = pool.submit(new_tls_context)
        pool.shutdown(wait=False)
        return context

    async def context(self) -> ssl.SSLContext:
        if not self._context.done():  # shielded, since other sessions wait for it too
            await asyncio.shield(asyncio.wrap_future(self._context))
        return self._context.result()


def proxy_for(url: str) -> str | None:
    """aiohttp's `trust_env` would look again for each request, in a thread, and would send ~/.netrc too."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc) or proxy_bypass(parts.hostname or ""):
        return None
    if proxy.startswith("socks"):
        raise AgentLoopError(
            "a SOCKS proxy needs an SDK's client: pass client=, or set HTTPS_PROXY or NO_PROXY"
        )
    return proxy if "://" in proxy else f"http://{proxy}"


class Direct:
    def __init__(self, session: aiohttp.ClientSession, endpoint: Endpoint, tls: Tls) -> None:
        self._session, self._endpoint, self._tls = session, endpoint, tls
        self._proxy = proxy_for(endpoint.url)
        self.secrets = endpoint.secrets.union(secrets_in_url(self._proxy or ""))

    @asynccontextmanager
    async def post(self, body: bytes, headers: dict[str, str], url: str | None) -> AsyncIterator[Response]:
        url = url or self._endpoint.url
        is_secure = url.startswith("https:")
        try:
            async with self._session.post(
                url,
                data=BytesIO(body),  # which is written in pieces, so a long history holds up no other session
                headers={**_HEADERS, **self._endpoint.headers, **headers},
                ssl=await self._tls.context() if is_secure else True,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                yield Response(url, response.status, response.headers, response.content.iter_any())
                if is_secure and not response.content.is_eof():
                    with anyio.move_on_after(_END_OF_BODY_SECONDS), suppress(aiohttp.ClientError):
                        await response.content.wait_eof()
        except (aiohttp.ClientError, OSError) as error:
            raise ProviderError(
                f"Connection error: {type(error).__name__}: {error} at {shown(url)}"
            ) from None


@asynccontextmanager
async def connect(endpoint: Endpoint, tls: Tls) -> AsyncIterator[Direct]:
    """Each session has its own connection, so no pool limits how many stream at once."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(force_close=not may_reuse_connection(endpoint.url)),
        timeout=_TIMEOUT,
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
    )
    try:
        yield Direct(session, endpoint, tls)
    finally:
        with anyio.CancelScope(shield=True):
            await session.close()
