"""Server-sent events, split so that each can be passed on byte for byte."""

import re
from typing import NamedTuple

from agentloop.wire.fields import dumps

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_USUAL_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: (.*)\n\n")
_BOM = b"\xef\xbb\xbf"


class Frame(NamedTuple):
    """An event, or a comment, which has no name and no data. `raw` includes the blank line after it."""

    raw: bytes
    name: str
    data: str


def _parse(raw: bytes) -> Frame:
    if (usual := _USUAL_EVENT.fullmatch(raw)) and b"\r" not in raw:
        return Frame(raw, (usual[1] or b"").decode(), usual[2].decode(errors="replace"))
    name, data = b"", []
    for line in raw.removeprefix(_BOM).splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
        elif field == b"error":  # llama.cpp's own field
            name = field
            data.append(value)
        elif line.startswith((b"{", b"[")):  # a gateway that fails midway writes its plain JSON error
            data.append(line)
    return Frame(raw, name.decode(errors="replace"), b"\n".join(data).decode(errors="replace"))


class Splitter:
    """Takes a stream in chunks of any size. It holds one unfinished event, so the caller bounds the bytes."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        buffer, frames, start = self._buffer, [], 0
        if not buffer and chunk.endswith(b"\n\n") and b"\r" not in chunk:  # whole events, as is usual
            return [_parse(raw + b"\n\n") for raw in chunk[:-2].split(b"\n\n")]
        searched = max(0, len(buffer) - 2)  # a blank line may begin in the chunk before
        buffer += chunk
        for end in [found.end() for found in _BLANK_LINE.finditer(buffer, searched)]:
            frames.append(_parse(bytes(buffer[start:end])))
            start = end
        del buffer[:start]
        return frames

    def flush(self) -> list[Frame]:
        """At the stream's end: the last event, if no blank line followed it."""
        rest = bytes(self._buffer)
        self._buffer.clear()
        return [_parse(rest)] if rest else []


def event(data: object, name: str | None = None) -> bytes:
    heading = b"event: %s\n" % name.encode() if name else b""
    return b"%sdata: %s\n\n" % (heading, dumps(data))
