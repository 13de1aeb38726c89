"""Shrink messages in the model's view: clip tool results and drop images. The record keeps them whole."""

from collections.abc import Sequence

from actors.domain.compaction.sizing import BYTES_PER_WEIGHT, IMAGE_WEIGHT, MESSAGE_WEIGHT, byte_length
from actors.domain.conversation.messages import Content, Image, Text, text_of

CLIP_NOTE = "\n[... the middle is left out to fit the context ...]\n"
IMAGE_NOTE = Text("[An image is left out here to fit the context.]")


def clip_text(text: str, weight: int) -> str:
    """Keep the head and the tail, which is where commands and logs say the most."""
    if byte_length(text) <= weight * BYTES_PER_WEIGHT:
        return text
    half = max(1, (weight * BYTES_PER_WEIGHT - len(CLIP_NOTE)) // 2)
    head, tail = text[:half].encode()[:half], text[-half:].encode()[-half:]
    return head.decode(errors="ignore") + CLIP_NOTE + tail.decode(errors="ignore")


def image_bytes(content: Content) -> int:
    return sum(len(block.data) for block in content if type(block) is Image)


def without_images(content: Content) -> Content:
    return tuple(IMAGE_NOTE if type(block) is Image else block for block in content)


def clip(content: Content, weight: int) -> Content:
    images = [block for block in content if type(block) is Image]
    if len(images) * IMAGE_WEIGHT > weight * 3 // 4:
        content, images = without_images(content), []
    text = clip_text(text_of(content), weight - MESSAGE_WEIGHT - len(images) * IMAGE_WEIGHT)
    return (Text(text), *images) if text else tuple(images)


def fair_share(sizes: Sequence[float], budget: float) -> float:
    """The largest size to which the big ones can be cut, the small ones staying whole, within `budget`."""
    for whole, size in enumerate(sorted(sizes)):
        if size > (share := budget / (len(sizes) - whole)):
            return share
        budget -= size
    return float("inf")
