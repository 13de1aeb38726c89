"""Make the stream that continues a cut reply read as the rest of the stream that was cut."""

from agentloop.proxy.splicing.anthropic import MessagesSplice
from agentloop.proxy.splicing.base import Outline, Splice
from agentloop.proxy.splicing.chat import ChatSplice
from agentloop.proxy.splicing.responses import ResponsesSplice

__all__ = ["SPLICES", "Outline", "Splice"]

# By the name of the codec. A format with none is recovered until its first content, and not after.
SPLICES: dict[str, type[Splice]] = {
    "chat": ChatSplice,
    "anthropic": MessagesSplice,
    "responses": ResponsesSplice,
}
