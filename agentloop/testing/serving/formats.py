"""What a wire format must do for the server."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from actors.domain.conversation.messages import Message
from agentloop.testing.scripted import Play

Json = dict[str, Any]


class Asked(NamedTuple):
    model: str
    system: str
    messages: list[Message]
    max_tokens: int
    stream: bool
    wants_usage: bool = True


class WireFormat(Protocol):
    def parse(self, body: bytes) -> Asked:
        """Raises ValueError for a body that is not a request."""

    def whole(self, asked: Asked, play: Play) -> Json: ...

    def content_events(self, asked: Asked, play: Play) -> Iterator[bytes]: ...

    def final_events(self, asked: Asked, play: Play) -> Iterator[bytes]: ...

    def error(self, status: int, text: str) -> Json: ...

    def error_event(self, status: int, text: str) -> bytes: ...


def server_sent(data: Json, name: str | None = None) -> bytes:
    heading = f"event: {name}\n" if name else ""
    return f"{heading}data: {json.dumps(data)}\n\n".encode()


def error_type(status: int) -> str:
    named = {
        401: "authentication_error",
        413: "request_too_large",
        429: "rate_limit_error",
        529: "overloaded_error",
    }
    return named.get(status, "api_error" if status >= 500 else "invalid_request_error")
