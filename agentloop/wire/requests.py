"""Encode a request in any format."""

from collections.abc import Iterable, Mapping
from typing import Any

from actors.domain.conversation.messages import Message
from actors.domain.requests import Messages, Request
from actors.domain.shape import ORIGINAL, Shape
from agentloop.wire.codec import Codec
from agentloop.wire.fields import Json, dumps, plain


def pieces_of(codec: Codec, message: Message, shape: Shape) -> list[bytes]:
    return [dumps(piece) for piece in codec.encode_message(message, shape)]


def encode_request(
    codec: Codec, request: Request, params: Mapping[str, Any] | None = None, *, stream: bool = False
) -> Json:
    """A whole body, with no cache marks but those that its messages and `params` carry."""
    body = codec.reshape_body(codec.encode_settings(request, params or {}, stream), request.shape)
    history = [(message, pieces_of(codec, message, request.shape)) for message in request.messages]
    encoded: Json = plain(codec.add_history(body, history, request, None))
    return encoded


def encode_messages(codec: Codec, messages: Iterable[Message], shape: Shape = ORIGINAL) -> list[Json]:
    """The items of a body's history. Pass the results of one reply's calls together: they may share an item."""
    request = Request("reply", "", "", Messages(list(messages)), (), 1, shape=shape)
    items: list[Json] = encode_request(codec, request)[codec.HISTORY_FIELD]
    return items
