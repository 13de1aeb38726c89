"""What the scripted server remembers of a request."""

from collections.abc import Mapping
from typing import Any

from actors.domain.conversation.messages import NO_USAGE, Message, Usage
from actors.domain.requests import Purpose


class Received(dict[str, Any]):
    """A request's JSON body, which is empty if it could not be read, and what became of it."""

    kind: Purpose = "reply"
    # The history, read in the same way for every format.
    messages: tuple[Message, ...] = ()
    # The input's size, tool definitions included.
    characters = 0
    tokens = 0
    # Whether it was refused for its size, its history or its form.
    rejected = False
    usage: Usage = NO_USAGE
    status = 200
    # An error's text, or how the reply ended.
    ending = ""

    def __init__(self, path: str, headers: Mapping[str, str], at: float) -> None:
        super().__init__()
        self.path = path
        self.headers = {name.lower(): value for name, value in headers.items()}
        # Seconds since the server started.
        self.at = at

    def __bool__(self) -> bool:
        return True
