"""The transport on an official SDK's client, which brings its own address, credentials and connections."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import urlencode

import anyio

from actors.domain.errors import ProviderError
from agentloop.providers.endpoints import NoKey, shown
from agentloop.providers.transport import CONNECT_SECONDS, Response, may_reuse_connection
from agentloop.wire.fields import loads
from agentloop.wire.redaction import secrets_in_headers, secrets_in_url
from agentloop.wire.sse import event

_CLOSE_SECONDS = 1


async def _chunks(response: Any, stream: Any) -> AsyncGenerator[bytes, None]:
    if stream is not None and "amazon.eventstream" in response.headers.get("content-type", ""):
        async for decoded in stream:  # Bedrock's binary framing, which its own client decodes
            yield event(decoded)
        return
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            yield chunk


def signed_in_anthropic_client(missing: NoKey) -> Any:
    """With no key, that SDK may still sign in by a profile on disk, or by a workload's identity."""
    try:
        import anthropic
    except ModuleNotFoundError:
        raise missing from None
    try:
        client = anthropic.AsyncAnthropic(timeout=anthropic.Timeout(None, connect=CONNECT_SECONDS))
    except anthropic.AnthropicError as error:
        raise NoKey(f"{missing}. Its SDK could not sign in either: {error}") from None
    if client.credentials is None:
        raise missing
    return client


class SdkClient:
    def __init__(self, client: Any, path: str, sdk: Any) -> None:
        self._client = client.with_options(max_retries=0)  # the loop alone retries
        self._path, self._sdk = path, sdk
        self._sent: Any = None

    @property
    def secrets(self) -> set[str]:
        """A client may add to each request, so the last one is asked too."""
        client = self._client
        keys = [(name, getattr(client, name, None)) for name in ("api_key", "auth_token")]
        headers = [*keys, *client.default_headers.items()]
        # The SDK puts a slash at the end of its base URL, even after a query.
        urls = [str(client.base_url).removesuffix("/"), f"?{urlencode(client.default_query)}"]
        if self._sent is not None:
            headers, urls = [*headers, *self._sent.headers.items()], [*urls, self._sent.url]
        texts = [(name, value) for name, value in headers if isinstance(value, str)]
        return {*secrets_in_headers(texts), *(secret for url in urls for secret in secrets_in_url(str(url)))}

    async def _open(self, body: bytes, headers: dict[str, str], url: str | None) -> tuple[Any, Any]:
        if not may_reuse_connection(str(self._client.base_url)):
            headers = headers | {"connection": "close"}
        options: dict[str, Any] = {"headers": headers, "follow_redirects": False}
        if self._sdk.__name__ == "openai":
            options["security"] = {"bearer_auth": True}  # and never the admin key
        try:
            stream = await self._client.post(
                url or self._path,
                body=loads(body.decode()),  # the clients for Azure, Bedrock and Vertex read it and change it
                cast_to=object,
                options=options,
                stream=True,
                stream_cls=self._sdk.AsyncStream[object],
            )
        except self._sdk.APIStatusError as refusal:
            return refusal.response, None
        return stream.response, stream

    @asynccontextmanager
    async def post(self, body: bytes, headers: dict[str, str], url: str | None) -> AsyncIterator[Response]:
        try:
            response, stream = await self._open(body, headers, url)
        except self._sdk.APIConnectionError as error:
            self._sent, cause = error.request, error.__cause__ or error
            raise ProviderError(f"Connection error: {cause!r} at {shown(str(error.request.url))}") from None
        self._sent, chunks = response.request, _chunks(response, stream)
        try:
            yield Response(str(response.url), response.status_code, response.headers, chunks)
        finally:
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                await chunks.aclose()
                await response.aclose()
