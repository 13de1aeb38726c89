"""Shrink messages in the model's view: clip tool results and drop images. The record keeps them whole."""

from collections.abc import Sequence

from actors.domain.compaction.sizing import BYTES_PER_WEIGHT, IMAGE_WEIGHT, MESSAGE_WEIGHT, byte_length
from actors.domain.conversation.messages import Content, Image, Text, text_of

# Images stay in a clipped result while they take no more than this share of it.
IMAGES_SHARE = 3 / 4


def how_to_recall(entry_id: str | None, recall: bool) -> str:
    """`recall` says whether the model has that tool."""
    return f'recall("{entry_id}") shows it' if recall else "ask for it again if it is needed"


def clip_text(text: str, weight: int, hint: str = "") -> str:
    """Keep the head and the tail, which is where commands and logs say the most."""
    if byte_length(text) <= weight * BYTES_PER_WEIGHT:
        return text
    note = f"\n[... the middle is left out{hint and ': '}{hint} ...]\n"
    half = max(1, (weight * BYTES_PER_WEIGHT - len(note)) // 2)
    head, tail = text[:half].encode()[:half], text[-half:].encode()[-half:]
    return head.decode(errors="ignore") + note + tail.decode(errors="ignore")


def image_bytes(content: Content) -> int:
    return sum(len(block.data) for block in content if type(block) is Image)


def without_images(content: Content, hint: str) -> Content:
    note = Text(f"[An image is left out: {hint}.]")
    return tuple(note if type(block) is Image else block for block in content)


def clip(content: Content, weight: int, hint: str) -> Content:
    images = [block for block in content if type(block) is Image]
    if len(images) * IMAGE_WEIGHT > weight * IMAGES_SHARE:
        content, images = without_images(content, hint), []
    text = clip_text(text_of(content), weight - MESSAGE_WEIGHT - len(images) * IMAGE_WEIGHT, hint)
    return (Text(text), *images) if text else tuple(images)


def fair_share(sizes: Sequence[float], budget: float) -> float:
    """The largest size to which the big ones can be cut, the small ones staying whole, within `budget`."""
    for whole, size in enumerate(sorted(sizes)):
        if size > (share := budget / (len(sizes) - whole)):
            return share
        budget -= size
    return float("inf")
