"""Read a response's bytes into a reader, and pass on what it finds as it comes."""

import math
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio

from actors.domain.errors import ProviderError
from actors.provider import Reply
from agentloop.wire.endings import ENDLESS
from agentloop.wire.reader import Delta, ReplyReader
from agentloop.wire.sse import Splitter

# A reply may have this many bytes, for images and sealed reasoning, and more for each token of its cap: a
# stream spends about 300 bytes on a token.
_BYTES_PER_REPLY = 32 * 2**20
_BYTES_PER_TOKEN = 512
# After its finish reason, a stream has only its usage and final event to send. It gets these seconds for them.
_LAST_WORDS_SECONDS = 1.0
# Of a body with no events, so much is kept to show what it was.
_KEPT_BYTES = 2**16
_ERROR_PAGE_SECONDS = 10
_BEFORE_CONTENT = b"\xef\xbb\xbf \t\r\n"


class Body:
    """A response's chunks. Each counts as life, and together they are bounded."""

    def __init__(self, chunks: AsyncIterator[bytes], max_tokens: int, reply: Reply) -> None:
        self._chunks, self._reply = chunks, reply
        self._limit = _BYTES_PER_REPLY + _BYTES_PER_TOKEN * max_tokens
        self._size = 0

    async def next(self) -> bytes:
        """Nothing, at the end."""
        async for chunk in self._chunks:
            self._size += len(chunk)
            if self._size > self._limit:
                await self._reply.replace(())  # or the record would keep all of it
                raise ProviderError(ENDLESS.format(self._limit // 2**20))
            if chunk:
                await self._reply.ping()
                return chunk
        return b""

    async def rest(self, start: bytes = b"") -> bytes:
        data = bytearray(start)
        while chunk := await self.next():
            data += chunk
        return bytes(data)

    async def error_page(self) -> bytes:
        """As much as there is of it: the status holds even if the body breaks off, or never ends."""
        data = bytearray()
        with suppress(Exception), anyio.move_on_after(_ERROR_PAGE_SECONDS):
            while chunk := await self.next():
                data += chunk
        return bytes(data)


async def _relay(deltas: list[Delta], reply: Reply) -> None:
    for kind, text in deltas:
        if kind == "text":
            await reply.text(text)
        elif kind == "thinking":
            await reply.thinking(text)


async def _read_stream(chunk: bytes, body: Body, reader: ReplyReader, reply: Reply) -> None:
    splitter, stray, has_events = Splitter(), b"", False
    with anyio.CancelScope() as scope:
        while True:
            for frame in splitter.feed(chunk) if chunk else splitter.flush():
                await _relay(reader.feed(frame), reply)
                has_events = has_events or bool(frame.data or frame.name)
                if not has_events and len(stray) < _KEPT_BYTES and not frame.raw.lstrip().startswith(b":"):
                    stray += frame.raw
            if reader.ended or not chunk:
                break
            if reader.is_complete != (scope.deadline < math.inf):
                scope.deadline = (
                    anyio.current_time() + _LAST_WORDS_SECONDS if reader.is_complete else math.inf
                )
            try:
                chunk = await body.next()
            except Exception:
                if not reader.is_complete:
                    raise
                break
    if not has_events:
        reader.read_whole(stray)


async def receive(body: Body, reader: ReplyReader, reply: Reply) -> None:
    """The first byte tells a stream from plain JSON: servers send either for either, under any content type."""
    while (chunk := await body.next()) and not chunk.strip(_BEFORE_CONTENT):
        pass
    chunk = chunk.lstrip(_BEFORE_CONTENT)
    if chunk.startswith((b"{", b"[")):
        await _relay(reader.read_whole(await body.rest(chunk)), reply)
    else:
        await _read_stream(chunk, body, reader, reply)
