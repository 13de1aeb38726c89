"""The provider actor for a server that speaks one of the wire formats."""

import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any
from urllib.parse import urljoin, urlsplit

from actors.channels import Inbox, Outbox
from actors.domain.classify import report_of
from actors.domain.conversation.messages import NO_USAGE, AssistantMessage
from actors.domain.errors import ProviderError
from actors.domain.requests import Request
from actors.domain.shape import NO_STREAM, NO_STREAM_OPTIONS, Shape
from actors.protocol import Call, ProviderOutput
from actors.provider import FunctionActor, Reply
from agentloop.providers import direct
from agentloop.providers.encoding import RequestEncoder
from agentloop.providers.endpoints import ANTHROPIC, OPENAI, NoKey, check_url, endpoint, shown
from agentloop.providers.receiving import Body, receive
from agentloop.providers.sdk import SdkClient, signed_in_anthropic_client
from agentloop.providers.transport import Response, Transport
from agentloop.providers.unlabelled import UnlabelledEnds
from agentloop.wire import CODECS
from agentloop.wire.codec import PURPOSE_HEADER, Codec
from agentloop.wire.errors import error_text, storable
from agentloop.wire.fields import Json, plain
from agentloop.wire.reader import ReplyReader
from agentloop.wire.redaction import secrets_in_fields

_CAP_FIELDS = {name for codec in CODECS.values() for name in codec.CAP_FIELDS}
_DROPPED_BY = {NO_STREAM: "stream", NO_STREAM_OPTIONS: "stream_options"}
# Only these keep the request's method and body.
_REDIRECTS = (307, 308)
_MOST_REDIRECTS = 5
# All that a verdict needs. Other headers may hold a cookie, or echo a key.
_VERDICT_HEADERS = ("retry-after", "retry-after-ms", "date", "x-should-retry")


def _redirect(response: Response) -> str | None:
    """Where to send the request again. Its key and its conversation go to no other server."""
    if not (300 <= response.status < 400 and "location" in response.headers):
        return None
    target = urljoin(response.url, response.headers["location"])
    old, new = urlsplit(response.url), urlsplit(target)
    is_upgrade = (old.scheme, new.scheme, old.port, new.port) == ("http", "https", None, None)
    is_same = old.hostname == new.hostname and (
        is_upgrade or (old.scheme, old.port) == (new.scheme, new.port)
    )
    if response.status in _REDIRECTS and is_same:
        return target
    raise ProviderError(
        f"The server redirects to {shown(target)}. If you trust that address, correct base_url.",
        response.status,
    )


def _verdict_headers(response: Response) -> dict[str, str]:
    return {name: response.headers[name] for name in _VERDICT_HEADERS if name in response.headers}


async def _report(message: AssistantMessage, request: Request, reply: Reply) -> None:
    await reply.replace(message.content)
    if message.stop_reason == "error":
        return
    model = None if message.response_model == request.model else message.response_model
    if message.extra or model:
        await reply.extra(message.extra, model=model)
    if message.stop_reason in ("length", "pause"):
        await reply.stop("full" if message.window_full else message.stop_reason)


def _checked(params: Mapping[str, Any], codec: Codec, cap_field: str | None) -> Json:
    # The loop would take a reply cut at a cap that it does not know of for a full window.
    if caps := params.keys() & _CAP_FIELDS:
        raise ValueError(f"set the output cap with Model(max_tokens=...), not with params[{min(caps)!r}]")
    if codec.HISTORY_FIELD in params:
        raise ValueError(f"the session writes {codec.HISTORY_FIELD!r}, so params cannot hold it")
    if cap_field not in (None, *codec.CAP_FIELDS):
        raise ValueError(f"cap_field is one of {codec.CAP_FIELDS}, not {cap_field!r}")
    try:
        copy: Json = plain(params)
    except (TypeError, ValueError) as error:
        raise TypeError(f"params must hold only JSON values: {error}") from None
    return copy | ({cap_field: None} if cap_field else {})


class HttpProvider:
    def __init__(
        self,
        format: str,
        name: str,
        base_url: str | None,
        api_key: str | None,
        client: Any,
        params: Mapping[str, Any],
        cap_field: str | None,
    ) -> None:
        codec = CODECS[format]
        params = _checked(params, codec, cap_field)
        if client is not None and not iscoroutinefunction(getattr(client, "post", None)):
            raise TypeError(
                f"client must be an async client such as AsyncOpenAI, not {type(client).__name__}"
            )
        if base_url:
            check_url(base_url := str(base_url), "base_url")
        self.name = name
        # No reshape may leave out a field that the user chose.
        chosen = {change for change, field in _DROPPED_BY.items() if params.get(field)}
        self.wire_changes = codec.WIRE_CHANGES - chosen
        # The shape that worked for each model, which its sessions share.
        self.shapes: dict[str, Shape] = {}
        self._codec, self._vendor = codec, ANTHROPIC if format == "anthropic" else OPENAI
        self._base_url, self._api_key, self._client = base_url, api_key, client
        self._params = params
        self._tls = direct.Tls()
        self._unlabelled = UnlabelledEnds()

    def __repr__(self) -> str:
        return f"<{self._codec.NAME} provider {self.name!r}>"

    async def run(self, inbox: Inbox[Call], outbox: Outbox[ProviderOutput]) -> None:
        async with AsyncExitStack() as stack:
            encoder = RequestEncoder(self._codec, self._params)
            stack.callback(encoder.close)
            respond = partial(self._respond, await self._connect(stack), encoder)
            await FunctionActor(self.name, respond).run(inbox, outbox)

    async def _connect(self, stack: AsyncExitStack) -> Transport:
        client, path, sdk_name = self._client, self._codec.PATH, self._vendor.prefix.lower()
        if client is None:
            try:
                address = endpoint(self._vendor, path, self._base_url, self._api_key)
            except NoKey as missing:
                if self._vendor is not ANTHROPIC:
                    raise
                client = await stack.enter_async_context(signed_in_anthropic_client(missing))
            else:
                return await stack.enter_async_context(direct.connect(address, self._tls))
        return SdkClient(client, self._vendor.version_path + path, import_module(sdk_name))

    def _secrets(self, transport: Transport) -> set[str]:
        return {*transport.secrets, *secrets_in_fields(self._params)}

    async def _respond(
        self, transport: Transport, encoder: RequestEncoder, request: Request, reply: Reply
    ) -> None:
        reader = self._codec.reader(encoder.settings(request))
        try:
            headers = await self._exchange(transport, encoder, request, reader, reply)
            self._unlabelled.judge(request.model, reader)
            message = reader.end(self._secrets(transport) if reader.reason is None or reader.error else ())
            await _report(message, request, reply)
            if message.error_message is None:
                return
            failure = ProviderError(message.error_message, message.error_status, headers=headers)
        except ProviderError as error:
            failure = ProviderError(
                storable(str(error), self._secrets(transport)), error.status, headers=error.headers
            )
        except Exception as error:
            text, status, wait, *_ = report_of(error, None, None, time.time())
            failure = ProviderError(storable(text, self._secrets(transport)), status, wait)
        finally:
            if (usage := reader.usage) != NO_USAGE:  # also of a reply that failed or was aborted
                await reply.usage(usage.input, usage.output, usage.cache_read, usage.cache_write)
        # Raised out here, because a library's exception holds the request's headers and must not be chained.
        raise failure

    async def _exchange(
        self,
        transport: Transport,
        encoder: RequestEncoder,
        request: Request,
        reader: ReplyReader,
        reply: Reply,
    ) -> dict[str, str]:
        data, url = encoder.encode(request, time.monotonic()), None
        for _ in range(_MOST_REDIRECTS):
            async with transport.post(data, {PURPOSE_HEADER: request.purpose}, url) as response:
                if url := _redirect(response):
                    continue
                body, headers = Body(response.chunks, request.max_tokens, reply), _verdict_headers(response)
                if response.status >= 300:
                    text = error_text(response.status, await body.error_page(), self._secrets(transport))
                    raise ProviderError(text, response.status, headers=headers)
                encoder.prefixes.accepted()
                await receive(body, reader, reply)
                return headers
        raise ProviderError(
            f"The server redirects in a circle, by way of {shown(url or '')}.", response.status
        )
