"""History as plain text, so that a piece can end anywhere and a model has no conversation to continue."""

from collections.abc import Iterator, Sequence

import msgspec

from actors.domain.compaction.sizing import BYTES_PER_WEIGHT
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import Image, Text, ToolCall, ToolResultMessage
from actors.domain.conversation.summary import PREAMBLE

NOTES_LABEL = "[earlier notes] "


def _lines(item: Item) -> Iterator[str]:
    message = item.message
    speaker = f"result of {message.tool_name}" if type(message) is ToolResultMessage else message.role
    if item.summary:
        yield NOTES_LABEL + message.text.removeprefix(PREAMBLE)
        return
    for block in message.content:
        if type(block) is Text:
            yield f"[{speaker}] {block.text}"
        elif type(block) is ToolCall:
            yield f"[assistant calls {block.name}] {msgspec.json.encode(block.arguments).decode()}"
        elif type(block) is Image:
            yield f"[{speaker} shows an image]"


def transcript_of(items: Sequence[Item]) -> bytes:
    return "\n\n".join(line for item in items for line in _lines(item)).encode()


def piece_end(transcript: bytes, start: int, weight: int) -> int:
    """End between messages, else lines, else words, so that no name or figure is split."""
    end = start + weight * BYTES_PER_WEIGHT
    if end >= len(transcript):
        return len(transcript)
    for separator in (b"\n\n[", b"\n", b" "):
        if (found := transcript.rfind(separator, (start + end) // 2, end)) > 0:
            return found + 1
    while transcript[end] & 0xC0 == 0x80:  # inside a character
        end -= 1
    return end
