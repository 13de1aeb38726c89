"""Forms of a valid conversation that some real servers refuse, each in such a server's words."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from actors.domain.conversation.messages import Block, Image, Thinking, ToolCall
from actors.domain.requests import Request
from agentloop.testing.script import Form, Refusal
from agentloop.tools import TOOL_NAME


def _blocks(request: Request) -> Iterator[Block]:
    return (block for message in request.messages for block in message.content)


def _call_ids(request: Request, _: Refusal) -> Iterator[str]:
    for block in _blocks(request):
        if type(block) is ToolCall and not re.fullmatch("[A-Za-z0-9]{9}", block.id):
            yield f"Tool call id was {block.id} but must be a-z, A-Z, 0-9, with a length of 9."


def _tool_names(request: Request, _: Refusal) -> Iterator[str]:
    for block in _blocks(request):
        if type(block) is ToolCall and not re.match(TOOL_NAME, block.name):
            yield "Invalid 'function.name': string does not match pattern '^[a-zA-Z0-9_-]+$'."


def _repeated_roles(request: Request, _: Refusal) -> Iterator[str]:
    if any(one.role == other.role != "toolResult" for one, other in pairwise(request.messages)):
        yield "Conversation roles must alternate user/assistant/user/assistant/..."


def _reasoning(request: Request, _: Refusal) -> Iterator[str]:
    if Thinking in map(type, _blocks(request)):
        yield "Invalid `signature` in `thinking` block"


def _images(request: Request, _: Refusal) -> Iterator[str]:
    if Image in map(type, _blocks(request)):
        yield "Invalid content type. image_url is only supported by certain models."


def _output_cap(request: Request, refusal: Refusal) -> Iterator[str]:
    if refusal.max_tokens and request.max_tokens > refusal.max_tokens:
        yield (
            f"max_tokens is too large: {request.max_tokens}. This model supports at most "
            f"{refusal.max_tokens} completion tokens, whereas you provided {request.max_tokens}."
        )


def _tool_result(request: Request, refusal: Refusal) -> Iterator[str]:
    for position, message in enumerate(request.messages):
        if message.role == "toolResult" and str(refusal.contains) in message.text:
            yield f"messages.{position}: invalid content in tool_result"


_COMPLAINTS: dict[Form, Callable[[Request, Refusal], Iterator[str]]] = {
    "call-ids": _call_ids,
    "tool-names": _tool_names,
    "repeated-roles": _repeated_roles,
    "reasoning": _reasoning,
    "images": _images,
    "output-cap": _output_cap,
    "tool-result": _tool_result,
}


def complaint(request: Request, refusal: Refusal) -> str | None:
    """None when the request does not have the refused form."""
    words = next(_COMPLAINTS[refusal.form](request, refusal), None)
    return words and (refusal.error or words)
