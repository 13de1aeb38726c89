"""Short ways to write conversations of a known weight."""

from actors.domain.compaction.sizing import weigh
from actors.domain.conversation.context import Item
from actors.domain.conversation.entries import MessageEntry
from actors.domain.conversation.messages import (
    AssistantMessage,
    Image,
    Text,
    ToolCall,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from actors.domain.requests import Messages, Request


def filler(weight, letter="x"):
    """The text of a message of this weight: three for the message, and one for each four bytes."""
    return (f"{letter * 3} " * (weight - 3))[:-1] + "."


def picture(size=100):
    return Image("A" * size, "image/png")


def blocks(parts):
    """A string is a text, and a number is the filler of that weight."""
    texts = [filler(part) if type(part) is int else part for part in parts]
    return tuple(Text(part) if type(part) is str else part for part in texts)


def user(*parts):
    return UserMessage(blocks(parts))


def reply(*parts, stop="stop", used=(), **fields):
    return AssistantMessage(blocks(parts), stop, usage=Usage(*used), **fields)


def error(text, status=None, **fields):
    return reply(stop="error", error_message=text, error_status=status, **fields)


def call(call_id, name="read", **arguments):
    return ToolCall(call_id, name, arguments)


def result(call_id, *parts, name="read", failed=False):
    return ToolResultMessage(blocks(parts), call_id, name, failed)


def turn(call_id, *parts, name="read", **arguments):
    """A call and its result. With the default name and no arguments, the call weighs 5."""
    return [reply(call(call_id, name, **arguments)), result(call_id, *parts, name=name)]


def items(*messages):
    """Their ids are e0, e1 and so on."""
    return tuple(Item(f"e{at}", message, weigh(message.content)) for at, message in enumerate(messages))


def entries(*messages):
    return [MessageEntry(f"e{at}", f"e{at - 1}" if at else None, one) for at, one in enumerate(messages)]


def request(*messages, cap=4096, system="", **fields):
    return Request("reply", "m", system, Messages(list(messages)), (), cap, **fields)
