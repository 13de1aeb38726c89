"""What a wire format must do, as a client and as a server. A codec is a module with these names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from attrs import frozen

from actors.domain.conversation.messages import AssistantMessage, Message
from actors.domain.requests import Request
from actors.domain.shape import Shape
from agentloop.wire.fields import Json
from agentloop.wire.reader import ReplyReader

# Tells a summary request from a reply request, which no wire format does.
PURPOSE_HEADER = "x-agentloop-purpose"

# A message, and its JSON in the pieces that the format's history is made of.
Encoded = tuple[Message, Sequence[bytes]]
# Cuts a block's text into the deltas that stream it.
Split = Callable[[str], Iterable[str]]


@frozen
class Asked:
    """A client's request. Its `max_tokens` is 0 if it states none, and its purpose is always "reply"."""

    request: Request
    # The body's history as it came. Leading system items are in `request.system`, and in no message.
    items: Sequence[Json]
    # For each message, the items that it came from. Neighbours may share one.
    sources: Sequence[range]
    stream: bool
    # Whether a stream is to report its usage.
    wants_usage: bool = True
    # Whether part of the history is stored on the server.
    stateful: bool = False


class Stream(NamedTuple):
    """A reply's events. A stream that is cut, hangs or fails has `content` and no `final`."""

    content: list[bytes]
    final: list[bytes]


class Codec(Protocol):
    # The key of this format's `extra` fields and `Opaque` blocks.
    NAME: str
    # The endpoint, below /v1.
    PATH: str
    # The field of a body that holds the conversation.
    HISTORY_FIELD: str
    # The fields that may hold the output cap, the usual one first.
    CAP_FIELDS: tuple[str, ...]
    # The changes of a `Shape` that make a difference to this format's requests.
    WIRE_CHANGES: frozenset[str]

    # A client's side. `agentloop.wire.requests` puts these together.

    def encode_settings(self, request: Request, params: Mapping[str, Any], stream: bool) -> Json:
        """The body, with none of the request's messages. `params` are the user's own fields."""

    def encode_message(self, message: Message, shape: Shape) -> list[Json]:
        """A message's pieces. They do not depend on its neighbours, so they can be kept."""

    def add_history(
        self, body: Json, history: Sequence[Encoded], request: Request, cached: int | None
    ) -> Json:
        """The body with these messages in it, as `msgspec.Raw`.

        `cached` counts the leading messages that the server is believed to have cached. With None, no cache
        marks are added.
        """

    def reshape_body(self, body: Json, shape: Shape) -> Json:
        """A copy of a body with the changes of `shape` that are this format's, and its lower cap."""

    def reader(self, body: Mapping[str, Any]) -> ReplyReader:
        """A reader for the reply to this body, streamed or whole."""

    # A server's side.

    def decode_request(self, body: Any) -> Asked:
        """Unknown blocks become `Opaque`, and unknown fields `extra`. Raises ValueError for a bad body."""

    def write_reply(self, asked: Asked, message: AssistantMessage) -> Json:
        """A whole reply. A call's `malformed` text is written in place of its arguments, where it can be."""

    def write_stream(self, asked: Asked, message: AssistantMessage, split: Split = ...) -> Stream:
        """The same reply as events, with its usage where real streams put it."""

    def error_body(self, status: int, text: str) -> Json:
        """A text with the marker, or one from `overflow_text`, gets the format's code for an overflow."""

    def error_event(self, status: int, text: str) -> bytes:
        """An error inside a stream, which the format's official SDK raises."""

    def overflow_text(self, limit: int | None = None, requested: int | None = None) -> str:
        """An overflow in the words of the format's own vendor, which clients recognise."""
