"""What a streaming client is sent, and when. Nothing that it has been sent can be taken back.

1. The headers wait for the first content, so an early failure is repeated unseen.
2. Text and thinking go on as they come. Other events wait for the next such delta, so that a cut always finds
   the client inside a block, which can be continued.
3. From a tool call on, and from the finish on, everything waits until the reply is accepted.
4. A stream that cannot be completed gets an error event and then a broken connection, never a tidy end.
"""

from time import monotonic

from aiohttp import web

from agentloop.proxy.upstream import Headers
from agentloop.wire.reader import Delta
from agentloop.wire.sse import Frame

# While events are held, a comment is sent this often, in seconds, to keep idle timeouts away.
KEEP_ALIVE = 15

Event = tuple[Frame, list[Delta]]


class ClientGone(Exception):
    """Not a ConnectionError, which would be taken for a failure of the upstream."""


def break_off(request: web.BaseRequest) -> None:
    """What has been written is still sent, but not the chunk that marks a body's end."""
    if request.transport:
        request.transport.close()


class Delivery:
    def __init__(self, request: web.BaseRequest) -> None:
        # What has been sent: text, and the events that are no mere delta. The last event is kept whatever it holds.
        self.outline: list[bytes | str] = []
        self.last = b""
        # The kind of the last delta that was sent, and all such kinds.
        self.last_kind = ""
        self.kinds: set[str] = set()
        # Of the current attempt.
        self.held: list[Event] = []
        self.holds_call = False
        self._ready = 0
        self._in_other = False
        self._has_text = False
        self._request = request
        self._response = web.StreamResponse()
        self._written_at = 0.0

    @property
    def has_begun(self) -> bool:
        return self._response.prepared

    @property
    def said(self) -> str:
        return "".join([part for part in self.outline if type(part) is str])

    def start_attempt(self, headers: Headers) -> None:
        self.held, self._ready, self.holds_call, self._in_other = [], 0, False, False
        self._has_text = "text" in self.kinds
        if not self.has_begun:
            self._response = web.StreamResponse(headers=headers)

    def add(self, frame: Frame, deltas: list[Delta], is_finished: bool) -> None:
        self.held.append((frame, deltas))
        # A block that only the format knows streams its own progress. Its end may be a call for the client.
        is_content = self._in_other and not frame.name.endswith(".done")
        for kind, text in deltas:
            self._in_other = kind == "other"
            if kind == "text":
                is_content = self._has_text = self._has_text or bool(text.strip())
            elif kind == "tool_call":
                self.holds_call = True
            else:
                is_content = True
        if is_content and not (is_finished or self.holds_call):
            self._ready = len(self.held)

    async def flush(self) -> None:
        if self._ready:
            await self.release(self._ready)
        elif self.has_begun and monotonic() - self._written_at > KEEP_ALIVE:
            await self._write(b": waiting\n\n")

    async def release(self, count: int) -> None:
        """Send the first `count` held events."""
        events, self._ready = self.held[:count], 0
        del self.held[:count]
        for frame, deltas in events:
            if frame.name.endswith(".done") if deltas else frame.data:
                self.outline.append(frame.raw)
            for kind, text in deltas:
                self.kinds.add(kind)
                self.last_kind = kind
                if kind == "text":
                    self.outline.append(text)
        if events:
            self.last = events[-1][0].raw
        await self._write(b"".join([frame.raw for frame, _ in events]))

    async def finish(self) -> web.StreamResponse:
        await self.release(len(self.held))
        return self._response

    async def fail(self, error_event: bytes) -> web.StreamResponse:
        await self._write(error_event)
        break_off(self._request)
        return self._response

    async def _write(self, data: bytes) -> None:
        self._written_at = monotonic()
        try:
            if not self._response.prepared:
                await self._response.prepare(self._request)
            await self._response.write(data)
        except ConnectionError:
            raise ClientGone from None
