"""What the providers on official SDKs share: the client's life, liveness, errors and secrets."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import anyio
from attrs import field, frozen

from actors.channels import Inbox, Outbox
from actors.domain.classify import report_of
from actors.domain.errors import ProviderError, sole_exception
from actors.domain.requests import Request
from actors.protocol import Call, ProviderOutput
from actors.provider import FunctionActor, Reply
from agentloop.providers.wire import PURPOSE_HEADER

# Local servers need no key, but the SDKs insist on one.
NO_KEY = "not-needed"
CONNECT_TIMEOUT = 10
_KEPT_BYTES = 8192
# A model's own text cannot match, because its quotes and line breaks are escaped.
_ERROR_EVENT = re.compile(
    r'''(?m)^(?:event: ?error|error:)|"error"\s*:\s*["{]|"(?:object|type)"\s*:\s*"error"'''
)
_SECRET_HEADER = re.compile("auth|key|token|secret", re.IGNORECASE)


def headers_for(client: Any, request: Request) -> dict[str, str]:
    # llama-server closes a connection after a stream without saying so, and a request that reuses it at once
    # is lost. Without TLS a new connection costs next to nothing.
    reuse = {"Connection": "close"} if client.base_url.scheme == "http" else {}
    return {PURPOSE_HEADER: request.purpose, **reuse}


def _watch_bytes(response: Any, reply: Reply) -> bytearray:
    """Ping on every chunk, and keep the end of the body: both SDKs drop what they do not recognise."""
    read, tail = response.aiter_bytes, bytearray()

    async def read_and_ping(*args: Any, **kwargs: Any) -> AsyncIterator[bytes]:
        async for chunk in read(*args, **kwargs):
            await reply.ping()
            tail.extend(chunk[-_KEPT_BYTES:])
            del tail[:-_KEPT_BYTES]
            yield chunk

    response.aiter_bytes = read_and_ping  # both SDKs read the body through this method
    return tail


def _error_in(tail: bytearray) -> str | None:
    """The server's own words, when a stream that failed holds an error in a shape that the SDK passed over."""
    events = re.split(r"\r?\n\r?\n", tail.decode(errors="replace"))
    return next((event for event in reversed(events) if _ERROR_EVENT.search(event)), None)


def _without_secrets(text: str, client: Any) -> str:
    headers = [value for name, value in client.default_headers.items() if _SECRET_HEADER.search(name)]
    secrets = [getattr(client, name, None) for name in ("api_key", "auth_token")]
    for secret in (*secrets, client.base_url.password, *headers):
        # A server may echo a key without its "Bearer", and a repr without its stray line break.
        for part in secret.split() if isinstance(secret, str) else ():
            if len(part) >= 6:  # a placeholder such as "x" would erase the error's own words
                text = text.replace(part, "[redacted]")
    return text


def _failure(error: BaseException, client: Any) -> ProviderError:
    text, status, retry_after, _ = report_of(error, None, None, time.time())
    if error.__cause__ and status is None:
        url = client.base_url.copy_with(userinfo=b"", query=None)
        text = f"{text} {error.__cause__!r} at {url}"
    return ProviderError(_without_secrets(text, client), status, retry_after)


@frozen(eq=False)
class SdkProvider(ABC):
    name: str
    base_url: str | None = field(repr=False)
    api_key: str | None = field(repr=False)
    client: Any = field(repr=False)
    params: Mapping[str, Any] = field(repr=False)

    def __attrs_post_init__(self) -> None:
        # The loop would take a reply cut at a cap that it does not know of for a full window.
        if caps := self.params.keys() & {"max_tokens", "max_completion_tokens"}:
            raise ValueError(f"set the output cap with Model(max_tokens=...), not with params[{min(caps)!r}]")

    @abstractmethod
    def new_client(self) -> Any: ...

    @abstractmethod
    async def open_stream(self, client: Any, request: Request) -> Any:
        """The SDK's stream of events, as plain dicts: its typed models cost more than the rest of a turn."""

    @abstractmethod
    async def relay(self, events: AsyncIterator[Any], reply: Reply) -> None: ...

    async def run(self, inbox: Inbox[Call], outbox: Outbox[ProviderOutput]) -> None:
        async with AsyncExitStack() as stack:
            client = self.client or await stack.enter_async_context(self.new_client())
            respond = partial(self._respond, client.with_options(max_retries=0))  # the loop alone retries
            await FunctionActor(self.name, respond).run(inbox, outbox)

    async def _respond(self, client: Any, request: Request, reply: Reply) -> None:
        try:
            stream = await self.open_stream(client, request)
            tail = _watch_bytes(stream.response, reply)
            try:
                return await self.relay(stream, reply)
            except ValueError as error:  # JSON that does not parse, or does not have the format's shape
                raise ProviderError(
                    _error_in(tail) or f"The server sent a malformed event: {error}"
                ) from None
            except ProviderError as error:
                raise ProviderError(_error_in(tail) or str(error)) from None
            finally:
                with anyio.move_on_after(1, shield=True):
                    await stream.close()
        except Exception as error:
            failure = _failure(sole_exception(error), client)
        # Raised out here, because the SDK's exception holds the request's headers and must not be chained.
        raise failure
