"""Read what a message says: its blocks, and the fields that go back to a server."""

import unicodedata
from typing import Any, get_args

from msgspec import Struct, convert

from actors.domain.conversation.messages import (
    Block,
    Content,
    Extra,
    Image,
    Opaque,
    StopReason,
    Text,
    Thinking,
    ToolCall,
)

STOP_REASONS = get_args(StopReason)
_NAMES = {
    name.replace("_", "").casefold(): name
    for names in (
        ("message", "context_edit", "compaction", "branch_summary", "custom_message"),
        ("user", "assistant", "toolResult"),
        ("content", "text", "image", "thinking", "toolCall"),
        STOP_REASONS,
    )
    for name in names
}
RawContent = str | list[dict[str, Any]] | None


class Fields(Struct, rename="camel"):
    pass


class _Text(Fields):
    text: str


class _Image(Fields):
    data: str
    mime_type: str


class _Thinking(Fields):
    thinking: str = ""
    thinking_signature: str | None = None
    redacted: bool | None = None


class _ToolCall(Fields):
    id: str
    name: str
    arguments: dict[str, Any] | None = None
    malformed_arguments: str | None = None


class _Opaque(Fields):
    index: int
    format: str
    data: dict[str, Any]


class Said(Fields):
    content: RawContent = None
    opaque_blocks: tuple[_Opaque, ...] = ()
    extra: Any = None


def refuse_misspelt(*names: object) -> None:
    """An unknown name is passed over, so a known one in another case would silently lose its message."""
    for name in names:
        if not isinstance(name, str):
            raise ValueError("a `type` or a `role` is missing")
        bare = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name[:100]))).casefold()
        if (known := _NAMES.get(bare, name)) != name:
            raise ValueError(f"{name!r} must be spelt {known!r}")


def read_extra(raw: object) -> Extra:
    return raw if isinstance(raw, dict) and all(isinstance(it, dict) for it in raw.values()) else None


def _block(raw: dict[str, Any]) -> Block | None:
    extra = read_extra(raw["extra"]) if "extra" in raw else None
    match raw.get("type"):
        case "text":
            text = raw.get("text")  # most blocks are these, so the slower check is left for a bad one
            return Text(text if type(text) is str else convert(raw, _Text).text, extra)
        case "image":
            image = convert(raw, _Image)
            return Image(image.data, image.mime_type, extra)
        case "thinking":
            thought = convert(raw, _Thinking)
            return Thinking(thought.thinking, thought.thinking_signature, bool(thought.redacted), extra)
        case "toolCall":
            call = convert(raw, _ToolCall)
            return ToolCall(call.id, call.name, call.arguments or {}, call.malformed_arguments, extra)
    refuse_misspelt(raw.get("type"))
    return None


def read_blocks(raw: RawContent) -> Content:
    return (Text(raw),) if isinstance(raw, str) else tuple(filter(None, map(_block, raw or ())))


def read_content(said: Said) -> Content:
    content = read_blocks(said.content)
    for block in said.opaque_blocks:
        content = (*content[: block.index], Opaque(block.format, block.data), *content[block.index :])
    return content
