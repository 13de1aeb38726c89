"""A client's request for a model's reply. Its history is not parsed unless something has to change."""

import zlib
from hashlib import sha256
from typing import Any

import msgspec
from aiohttp import web
from attrs import frozen

from agentloop.proxy.upstream import Headers, end_to_end, with_readable_codings
from agentloop.wire import codec_for
from agentloop.wire.codec import Codec
from agentloop.wire.fields import Json, dumps, loads, plain, without
from agentloop.wire.redaction import secrets_in_headers, secrets_in_url

_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
# Each names one request, so it is neither a credential nor true of a request that has been changed.
_IDEMPOTENCY = ("idempotency-key", "x-idempotency-key")
_OF_THE_BODY = (*_IDEMPOTENCY, "content-encoding", "content-md5", "content-digest", "digest")
# With one key, these choose whose account it is.
_ACCOUNT = ("openai-organization", "openai-project")
# These change with every response, and say nothing of who is asking.
_BALANCER_COOKIES = ("AWSALB", "__cf", "_cfuvid")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GRAMMARS = ("grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex", "guided_grammar")


@frozen
class Call:
    request: web.BaseRequest
    codec: Codec
    # What goes upstream if nothing has to change.
    headers: Headers
    raw: bytes
    # The body, not compressed.
    json: bytes
    # All of its fields but the history.
    fields: Json

    @property
    def streams(self) -> bool:
        return bool(self.fields.get("stream"))

    @property
    def appends_upstream(self) -> bool:
        """A stored conversation takes in the input of each request that it accepts, even if the reply fails."""
        return bool(self.fields.get("conversation") or self.fields.get("thread"))

    @property
    def has_alternatives(self) -> bool:
        return self.fields.get("n") not in (None, 1)

    @property
    def wants_media(self) -> bool:
        """Sound and pictures come in fields that the codec does not count as content."""
        return self.fields.get("modalities") not in (None, ["text"])

    @property
    def lets_server_shorten(self) -> bool:
        fields = self.fields
        return fields.get("truncation") == "auto" or any(
            map(fields.get, ("context_management", "transforms"))
        )

    @property
    def is_constrained(self) -> bool:
        """Whether the reply must follow a schema or a grammar from its first character."""
        fields = self.fields
        nested = [_field(fields.get(name), "format") for name in ("text", "output_config")]
        formats = [fields.get("response_format"), fields.get("output_format"), *nested]
        return any(f and _field(f, "type") != "text" for f in formats) or any(map(fields.get, _GRAMMARS))

    def body(self) -> Json:
        return _parse(self.json)

    def headers_for_another_body(self) -> Headers:
        return end_to_end(self.headers, but=_OF_THE_BODY)

    def secrets(self) -> list[str]:
        query = secrets_in_url(f"?{self.request.rel_url.raw_query_string}")
        return [*secrets_in_headers(end_to_end(self.headers, but=_IDEMPOTENCY).items()), *query]

    def scope(self) -> bytes:
        """Names the credential, the endpoint and the model. No key can be read back from it."""
        account = [self.headers.get(name) for name in _ACCOUNT]
        secrets = sorted(secret for secret in self.secrets() if not secret.startswith(_BALANCER_COOKIES))
        named = [
            [secret.rstrip(";") for secret in secrets],
            account,
            self.request.rel_url.raw_path,
            self.fields.get("model"),
        ]
        return sha256(ascii(named).encode()).digest()


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _parse(data: bytes) -> Json:
    try:
        return msgspec.json.decode(data, type=Json)
    except msgspec.ValidationError:
        raise
    except ValueError:  # such as half a surrogate pair, which JavaScript writes when it cuts a string
        return msgspec.convert(plain(loads(data.decode("utf-8-sig"))), Json)


def _fields_of(data: bytes, codec: Codec) -> Json:
    try:
        return _parse(dumps(without(_split(data), [codec.HISTORY_FIELD])))
    except ValueError:
        return without(_parse(data), [codec.HISTORY_FIELD])


def read_call(request: web.BaseRequest, raw: bytes, limit: int) -> Call | None:
    """None for any other request, and for one that cannot be read: the upstream is the judge of those."""
    if request.method != "POST" or (codec := codec_for(request.path)) is None:
        return None
    try:
        is_plain = request.headers.get("Content-Encoding", "identity") == "identity"
        data = raw if is_plain else zlib.decompressobj(_GZIP_OR_ZLIB).decompress(raw, limit)
        fields = _fields_of(data, codec)
    except (ValueError, RecursionError, zlib.error):
        return None
    if fields.get("background"):  # the reply is fetched later, by other requests
        return None
    return Call(request, codec, with_readable_codings(end_to_end(request.headers)), raw, data, fields)
