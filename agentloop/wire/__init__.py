"""The wire formats: one codec for each, used in both directions, with no I/O."""

from agentloop.wire import anthropic, chat, responses
from agentloop.wire.codec import Codec

CODECS: dict[str, Codec] = {chat.NAME: chat, anthropic.NAME: anthropic, responses.NAME: responses}


def codec_for(path: str) -> Codec | None:
    """The format of an endpoint, such as /v1/messages, below any prefix."""
    path = path.rstrip("/")
    if "/threads/" in path:  # OpenAI's assistants keep their own messages there
        return None
    return next((codec for codec in CODECS.values() if path.endswith(codec.PATH)), None)
