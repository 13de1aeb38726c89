"""A message as labelled pieces of text, each of them whole."""

import json
from collections.abc import Iterator
from textwrap import indent
from typing import Literal, NamedTuple, assert_never

from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Content,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
)
from agentloop.views.terminal import one_line
from agentloop.views.wording import count


class Part(NamedTuple):
    kind: Literal["text", "code", "thinking", "error"]
    label: str
    text: str


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=repr)


def arguments_of(call: ToolCall) -> str:
    """One argument a line. A text of several lines, such as a file to write, keeps its line breaks."""
    if call.malformed is not None:
        return call.malformed
    return "\n".join(
        f"{name}:\n{indent(value, '  ')}"
        if isinstance(value, str) and "\n" in value.strip()
        else f"{name}: {as_json(value)}"
        for name, value in call.arguments.items()
    )


def _part(block: Block) -> Part:
    match block:
        case Text():
            return Part("text", "", block.text)
        case Thinking(redacted=True):
            return Part("thinking", "Thinking, which the provider keeps hidden", "")
        case Thinking():
            return Part("thinking", "Thinking", block.text)
        case ToolCall():
            flaw = "" if block.malformed is None else ", with arguments that are not a JSON object"
            return Part("code", f"Calls {one_line(block.name)}{flaw}", arguments_of(block))
        case Image():
            size = count(len(block.data.rstrip("=")) * 3 // 4, "byte")
            return Part("text", f"Image: {one_line(block.mime_type)}, {size}", "")
        case Opaque():
            kind = one_line(str(block.data.get("type", "unnamed")))
            return Part(
                "code", f"Provider's own block ({one_line(block.format)}): {kind}", as_json(block.data)
            )
        case _:
            assert_never(block)


def content_parts(content: Content) -> list[Part]:
    return [part for part in map(_part, content) if part.label or part.text]


def error_parts(reply: AssistantMessage) -> Iterator[Part]:
    label = f"Error, with status {reply.error_status}" if reply.error_status else "Error"
    if reply.original_error:
        yield Part("error", label, reply.original_error)
        yield Part("error", "A handler rewrote it as", reply.error_message or "")
    elif reply.error_message:
        yield Part("error", label, reply.error_message)


def message_parts(message: Message) -> list[Part]:
    parts = content_parts(message.content)
    return [*parts, *error_parts(message)] if isinstance(message, AssistantMessage) else parts
