"""Encode the requests of one session. A message is encoded once, however often it is sent."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import ref

from actors.domain.conversation.messages import Message
from actors.domain.requests import Request
from actors.domain.shape import NO_STREAM, ORIGINAL
from agentloop.providers.prefixes import StoredPrefixes
from agentloop.wire.codec import Codec
from agentloop.wire.fields import Json, dumps
from agentloop.wire.requests import pieces_of


class _Kept(NamedTuple):
    pieces: list[bytes]
    fingerprint: int
    # Drops this entry when its message dies, before another object can get the same id.
    watch: object


class RequestEncoder:
    def __init__(self, codec: Codec, params: Mapping[str, Any]) -> None:
        self._codec, self._params = codec, params
        self._kept: dict[int, _Kept] = {}
        self._shape = ORIGINAL
        self._settings: tuple[object, Json] = (None, {})
        self.prefixes = StoredPrefixes()

    def settings(self, request: Request) -> Json:
        """Kept too, since a hundred tools cost more than a turn's new messages."""
        key = (request.model, request.tools, request.max_tokens, request.output_schema, request.shape)
        if request.purpose == "summary" or key != self._settings[0]:
            stream = self._params.get("stream", True) and NO_STREAM not in request.shape.changes
            body = self._codec.encode_settings(request, self._params, stream)
            self._settings = (
                key if request.purpose == "reply" else None,
                self._codec.reshape_body(body, request.shape),
            )
        return self._settings[1]

    def encode(self, request: Request, now: float) -> bytes:
        if request.shape.changes != self._shape.changes:
            self._kept.clear()
        self._shape, find = request.shape, self._kept.get
        messages = list(request.messages)
        kept = [find(id(message)) or self._keep(message) for message in messages]
        if request.purpose == "reply" and len(self._kept) > len(kept):
            # A record in memory keeps alive the messages that have left the context.
            for key in self._kept.keys() - map(id, messages):
                self._kept.pop(key, None)
        cached = self.prefixes.longest(request, [one.fingerprint for one in kept], now)
        history = list(zip(messages, [one.pieces for one in kept], strict=True))
        return dumps(self._codec.add_history(self.settings(request), history, request, cached))

    def close(self) -> None:
        self._kept.clear()

    def _keep(self, message: Message) -> _Kept:
        pieces, key, kept = pieces_of(self._codec, message, self._shape), id(message), self._kept
        kept[key] = _Kept(pieces, hash(tuple(pieces)), ref(message, lambda _: kept.pop(key, None)))
        return kept[key]
