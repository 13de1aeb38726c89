"""Changes to one message, which depend on no other."""

import re
from base64 import b32encode, b64decode
from collections.abc import Callable, Set
from hashlib import blake2b

from attrs import evolve

from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Extra,
    Image,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResultMessage,
)
from actors.domain.recovery.reshaping import changes as c
from actors.domain.recovery.reshaping.memo import by_identity
from actors.domain.recovery.reshaping.parts import IMAGE_NOTE, with_content, without_thinking

# The strictest known servers take ids of exactly nine letters and digits, and names of up to 64 characters.
_ID_LENGTH = 9
_NAME_LENGTH = 64
_CALLING = Text("(Calling tools.)")
_IMAGE_TYPES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"RIFF": "image/webp",
}


def _plain_id(call_id: str) -> str:
    if len(call_id) == _ID_LENGTH and call_id.isascii() and call_id.isalnum():
        return call_id
    return b32encode(blake2b(call_id.encode(errors="replace")).digest())[:_ID_LENGTH].decode()


def _plain_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (plain if re.match("[A-Za-z_]", plain) else f"_{plain}")[:_NAME_LENGTH]


def _plain_text(text: str) -> str:
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]", lambda odd: f"\\x{ord(odd[0]):02x}", text)
    return re.sub(r"<([|｜][^\s<>]{1,40}[|｜])>", r"< \1 >", text)


def _true_type(image: Image) -> str:
    start = b64decode(image.data[:8]) if re.match(r"[A-Za-z0-9+/]{8}", image.data) else b""
    return next((name for magic, name in _IMAGE_TYPES.items() if start.startswith(magic)), image.mime_type)


def _each(message: Message, kind: type, edit: Callable[..., Block]) -> Message:
    return with_content(message, [edit(block) if type(block) is kind else block for block in message.content])


def _plain_ids(message: Message) -> Message:
    if type(message) is ToolResultMessage:
        return evolve(message, tool_call_id=_plain_id(message.tool_call_id))
    return _each(message, ToolCall, lambda call: evolve(call, id=_plain_id(call.id)))


def _plain_names(message: Message) -> Message:
    if type(message) is ToolResultMessage:
        return evolve(message, tool_name=_plain_name(message.tool_name))
    return _each(message, ToolCall, lambda call: evolve(call, name=_plain_name(call.name)))


def _text_beside_calls(message: Message) -> Message:
    if type(message) is not AssistantMessage or message.text or not message.tool_calls:
        return message
    first = message.content.index(message.tool_calls[0])
    return with_content(message, (*message.content[:first], _CALLING, *message.content[first:]))


def _no_text_beside_calls(message: Message) -> Message:
    if type(message) is not AssistantMessage or not message.tool_calls:
        return message
    return with_content(message, [block for block in message.content if type(block) is not Text])


def _no_result_images(message: Message) -> Message:
    return _each(message, Image, lambda _: IMAGE_NOTE) if type(message) is ToolResultMessage else message


def _without_fields(message: Message, names: Set[str]) -> Message:
    def kept(extra: Extra) -> Extra:
        return extra and {
            form: {k: v for k, v in own.items() if k not in names} for form, own in extra.items()
        }

    blocks = [b if isinstance(b, Opaque) else evolve(b, extra=kept(b.extra)) for b in message.content]
    return evolve(with_content(message, blocks), extra=kept(message.extra))


_EDITS: dict[str, Callable[[Message], Message]] = {
    c.PLAIN_IDS: _plain_ids,
    c.PLAIN_NAMES: _plain_names,
    c.PLAIN_ARGUMENTS: lambda message: _each(message, ToolCall, lambda call: evolve(call, malformed=None)),
    c.PLAIN_TEXT: lambda message: _each(
        message, Text, lambda text: evolve(text, text=_plain_text(text.text))
    ),
    c.PLAIN_CONTENT: lambda message: _each(message, Text, lambda text: Text(text.text)),
    c.TRUE_IMAGE_TYPES: lambda message: _each(
        message, Image, lambda it: evolve(it, mime_type=_true_type(it))
    ),
    c.TEXT_BESIDE_CALLS: _text_beside_calls,
    c.NO_TEXT_BESIDE_CALLS: _no_text_beside_calls,
    c.NO_REASONING: without_thinking,
    c.NO_RESULT_IMAGES: _no_result_images,
}


def edits_among(changes: Set[str]) -> frozenset[str]:
    return frozenset(change for change in changes if change in _EDITS or change.startswith(c.NO_FIELD))


@by_identity
def edited(message: Message, edits: frozenset[str]) -> Message:
    result = message
    for name, edit in _EDITS.items():
        if name in edits:
            result = edit(result)
    if fields := {name.removeprefix(c.NO_FIELD) for name in edits.difference(_EDITS)}:
        result = _without_fields(result, fields)
    return message if result == message else result
