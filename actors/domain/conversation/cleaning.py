"""Clean messages as they arrive, so that no history is one that a provider refuses for ever."""

import json
from collections.abc import Iterable, Mapping, Set
from typing import Any

import msgspec
from attrs import evolve

from actors.domain.classify import excerpt
from actors.domain.conversation.messages import (
    NO_USAGE,
    AssistantMessage,
    Block,
    Content,
    Image,
    Text,
    Thinking,
    ToolCall,
    Usage,
    UserMessage,
    with_content,
)

# Far deeper than any real arguments, and well within what JSON readers take.
MAX_ARGUMENT_DEPTH = 100
# No request has this many tokens. A larger figure is noise, which JSON readers may refuse.
MAX_COUNT = 10**15
EMPTY_REPLY = "The model sent an empty reply."
NO_OUTPUT = (Text("(no output)"),)


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace half ones, which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def clean_content(blocks: Iterable[Block]) -> Content:
    cleaned: list[Block] = []
    for block in blocks:
        if type(block) is Text:
            if not is_blank(block.text):
                cleaned.append(block if block.text.isascii() else Text(well_formed(block.text), block.extra))
        elif type(block) is Thinking:
            signature = block.signature and well_formed(block.signature)
            cleaned.append(Thinking(well_formed(block.text), signature, bool(block.redacted), block.extra))
        else:
            cleaned.append(block)
    return tuple(cleaned)


def user_message(text: str, images: Iterable[Image] = ()) -> UserMessage:
    if not isinstance(text, str):
        raise TypeError(f"a message must be a str, not {type(text).__name__}")
    content = clean_content([Text(text)])
    for image in images:
        if not isinstance(image, Image):
            raise TypeError("each image must be an agentloop.Image")
        content += (image,)
    if not content:
        raise ValueError("the message is blank, and providers refuse those")
    return UserMessage(content)


def _nests_within(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    children = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_nests_within(child, depth - 1) for child in children)


def parse_call(call_id: str, name: str, arguments: Mapping[str, Any] | str) -> ToolCall:
    """Arguments pass through JSON, so the record can always hold them and nobody else can change them."""
    if not isinstance(arguments, str):
        arguments = json.dumps(dict(arguments), ensure_ascii=False) if arguments else ""
    call_id, name, arguments = well_formed(call_id), well_formed(name) or "unnamed", well_formed(arguments)
    if is_blank(arguments):
        return ToolCall(call_id, name, {})
    try:
        parsed = msgspec.json.decode(arguments)
    except (msgspec.DecodeError, RecursionError):
        parsed = None
    if isinstance(parsed, dict) and _nests_within(parsed, MAX_ARGUMENT_DEPTH):
        return ToolCall(call_id, name, parsed)
    return ToolCall(call_id, name, {}, malformed=arguments)


def with_unique_ids(message: AssistantMessage, taken: Set[str]) -> AssistantMessage:
    """Rename the call ids that are blank, repeated or already `taken`."""
    content, own, number = list(message.content), set(), len(taken)
    for position, block in enumerate(message.content):
        if type(block) is ToolCall:
            call_id = block.id
            while is_blank(call_id) or call_id in taken or call_id in own:
                number += 1
                call_id = f"call_{number}"
            own.add(call_id)
            if call_id != block.id:
                content[position] = ToolCall(
                    call_id, block.name, block.arguments, block.malformed, block.extra
                )
    return with_content(message, tuple(content)) if number > len(taken) else message


def says_something(content: Content) -> bool:
    for block in content:  # noqa: SIM110 (a third of the time of any())
        if type(block) is Text or type(block) is ToolCall:
            return True
    return False


def is_sendable(reply: AssistantMessage) -> bool:
    """Whether a reply goes back to the model. A paused one may hold nothing but the server's own blocks."""
    return not reply.failed and (
        says_something(reply.content) or (reply.stop_reason == "pause" and bool(reply.content))
    )


def _counted(usage: Usage) -> Usage:
    counts = usage.input, usage.output, usage.cache_read, usage.cache_write
    if all(0 <= count <= MAX_COUNT for count in counts):
        return usage
    return Usage(*[count if 0 <= count <= MAX_COUNT else 0 for count in counts])


def clean_reply(message: AssistantMessage) -> AssistantMessage:
    content = clean_content(message.content)
    if content != message.content:
        message = evolve(message, content=content)
    if message.usage is not NO_USAGE and (usage := _counted(message.usage)) is not message.usage:
        message = evolve(message, usage=usage)
    if message.stop_reason == "error":
        original = message.original_error and excerpt(well_formed(message.original_error))
        return evolve(
            message, error_message=excerpt(well_formed(message.error_message or "")), original_error=original
        )
    if message.stop_reason in ("stop", "toolUse", "pause") and not is_sendable(message):
        return evolve(message, stop_reason="error", error_message=EMPTY_REPLY)
    return message
