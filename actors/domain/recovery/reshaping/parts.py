"""Name one part of a conversation by a fingerprint, and leave it out or put a note in its place."""

import json
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from attrs import evolve

from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from actors.domain.conversation.summary import PREAMBLE
from actors.domain.recovery.reshaping.changes import EXTRAS, IMAGE, SCHEMA, TEXT, THINKING
from actors.domain.recovery.reshaping.memo import by_identity

IMAGE_NOTE = Text("[An image was here. The server refused it, so you cannot see it. Say so if it matters.]")
ATTACHMENT_NOTE = Text("[An attachment was here. The server refused it, so you cannot see it.]")
MESSAGE_NOTE = Text("[A message was here. The server refused it, so you cannot read it.]")
RESULT_NOTE = Text("[The tool ran, but the server refused its result, so you cannot read it.]")
NOTHING_LEFT = (Text("[This message is not shown.]"),)


def _digest(*texts: str) -> str:
    return blake2b("\0".join(texts).encode(errors="replace"), digest_size=8).hexdigest()


def _json(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


@by_identity
def image_mark(image: Image) -> str:
    return f"{IMAGE}:{_digest(image.data)}"


def schema_mark(schema: Mapping[str, Any]) -> str:
    return f"{SCHEMA}:{_digest(_json(schema))}"


@by_identity
def _message_digest(message: Message) -> str:
    if type(message) is ToolResultMessage:  # a result that is clipped or masked is still the same one
        return _digest(message.tool_call_id, message.tool_name)
    thoughts = [_json([b.text, b.signature, b.extra]) for b in message.content if type(b) is Thinking]
    call_ids = [block.id for block in message.content if type(block) is ToolCall]
    return _digest(message.role, message.text, *thoughts, *call_ids)


def mark(kind: str, messages: Sequence[Message], position: int) -> str:
    message = messages[position]
    own = _message_digest(message)
    if kind != TEXT:
        return f"{kind}:{own}"
    if type(message) is ToolResultMessage:  # some servers use a call id again after a compaction
        return f"{kind}:{own}{_text_digest(message)}"
    # One "yes" is told from another by what it follows.
    return f"{kind}:{own}{_message_digest(messages[position - 1]) if position else ''}"


@by_identity
def _text_digest(message: Message) -> str:
    return _digest(message.text)


def has_extras(message: Message) -> bool:
    return bool(message.extra) or any(isinstance(block, Opaque) or block.extra for block in message.content)


def has_thinking(message: Message) -> bool:
    return Thinking in map(type, message.content)


def images_of(message: Message) -> list[Image]:
    return [block for block in message.content if type(block) is Image]


def with_content(message: Message, blocks: Sequence[Block]) -> Message:
    """The same object, if nothing has changed. No message is left empty."""
    content = tuple(blocks)
    return message if content == message.content else evolve(message, content=content or NOTHING_LEFT)


def without_thinking(message: Message) -> Message:
    return with_content(message, [block for block in message.content if type(block) is not Thinking])


def _without_extras(message: Message) -> Message:
    blocks = [evolve(block, extra=None) for block in message.content if not isinstance(block, Opaque)]
    if type(message) is not AssistantMessage and len(blocks) < len(message.content):
        blocks.append(ATTACHMENT_NOTE)
    return evolve(with_content(message, blocks), extra=None)


def _as_note(message: Message) -> Message:
    if type(message) is AssistantMessage:  # its calls stay, because their results do
        calls = [ToolCall(call.id, call.name, {}) for call in message.tool_calls]
        return evolve(message, content=(MESSAGE_NOTE, *calls), extra=None)
    return evolve(message, content=(MESSAGE_NOTE if message.role == "user" else RESULT_NOTE,), extra=None)


@by_identity
def _hiding(message: Message, kinds: list[str], images: list[str]) -> Message:
    if TEXT in kinds:
        return _as_note(message)
    if THINKING in kinds:
        message = without_thinking(message)
    if EXTRAS in kinds:
        message = _without_extras(message)
    blocks = [IMAGE_NOTE if type(b) is Image and image_mark(b) in images else b for b in message.content]
    return with_content(message, blocks)


def last_user_position(messages: Sequence[Message]) -> int:
    return next((at for at in reversed(range(len(messages))) if type(messages[at]) is UserMessage), 0)


def is_summary(message: Message) -> bool:
    return type(message) is UserMessage and message.text.startswith(PREAMBLE)


def without_parts(messages: Sequence[Message], hidden: frozenset[str]) -> list[Message]:
    originals = list(messages)
    if not hidden:
        return originals
    in_use = {fingerprint.partition(":")[0] for fingerprint in hidden}
    of_messages = [kind for kind in (TEXT, THINKING, EXTRAS) if kind in in_use]
    if len(originals) > 1 and is_summary(originals[0]):
        # The message that the first kept one followed has gone, so its own text must tell it.
        own = f"{TEXT}:{_message_digest(originals[1])}"
        if originals[1].role != "toolResult" and any(fingerprint.startswith(own) for fingerprint in hidden):
            hidden |= {mark(TEXT, originals, 1)}
    shown = originals.copy()
    for at, message in enumerate(originals):
        kinds = [kind for kind in of_messages if mark(kind, originals, at) in hidden]
        images = [m for m in map(image_mark, images_of(message)) if m in hidden] if IMAGE in in_use else []
        if kinds or images:
            shown[at] = _hiding(message, kinds, images)
    return shown
