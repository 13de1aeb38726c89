"""One request to the upstream, read to its end."""

import asyncio
import time

from aiohttp import (
    ClientConnectorError,
    ClientError,
    ClientPayloadError,
    ClientResponse,
    ClientResponseError,
    ConnectionTimeoutError,
)
from attrs import define, evolve, field, frozen

from actors.domain.classify import report_of
from actors.domain.conversation.cleaning import clean_reply
from actors.domain.conversation.messages import AssistantMessage, Opaque
from actors.domain.hooks import apply_handlers
from actors.domain.requests import Purpose
from agentloop.providers.unlabelled import UnlabelledEnds
from agentloop.proxy.admission import read_at_most
from agentloop.proxy.call import Call
from agentloop.proxy.continuation import Continuation
from agentloop.proxy.delivery import Delivery
from agentloop.proxy.settings import MIB, Settings
from agentloop.proxy.splicing import SPLICES
from agentloop.proxy.upstream import Headers, Upstream, end_to_end
from agentloop.wire.endings import CALL_IN_TEXT, MALFORMED, STREAM_CUT
from agentloop.wire.errors import error_text, storable
from agentloop.wire.fields import dumps
from agentloop.wire.reader import Delta, ReplyReader
from agentloop.wire.sse import Frame, Splitter

# A token takes about 250 bytes of a stream, so this is several times the longest reply of any model.
LONGEST_REPLY = 256 * MIB
# After its finish reason, a stream has only its usage and final event to send. It gets these seconds.
LAST_WORDS = 5
# The seconds to wait for the body's end after the final event. Only a connection that ends can be reused.
LINGER = 0.25
_EVENT_STARTS = (b"data:", b"event:", b":")
_BEFORE_CONTENT = b"\xef\xbb\xbf \t\r\n"
# A server that is too busy has not begun on the request. After any other 5xx it may have.
_TURNED_AWAY = (503, 529)
_MEDIA = [Delta("other")]


class _TooLong(Exception):
    pass


@frozen
class Outcome:
    reply: AssistantMessage
    # None if no response came.
    status: int | None = None
    headers: Headers = field(factory=Headers)
    # The response, unless it was a stream or broke off.
    body: bytes | None = None
    # The server ended the response in the format's own way, with a reply or with an error.
    is_whole: bool = False
    # The server may have begun to work on the request.
    was_taken: bool = True


@define
class Attempt:
    """A `delivery` gets the events as they come. Without one, nothing reaches the client."""

    call: Call
    settings: Settings
    upstream: Upstream
    unlabelled: UnlabelledEnds
    delivery: Delivery | None = None
    continuation: Continuation | None = None
    purpose: Purpose = "reply"
    # For the client's response.
    notes: dict[str, str] = field(factory=dict)
    _reader: ReplyReader = field(init=False)

    async def run(self, headers: Headers, body: bytes, streams: bool) -> Outcome:
        self._reader = self.call.codec.reader(self.call.fields)
        # A reply that is not streamed is silent until it is whole, so only its client can say when to give up.
        stall_timeout = self.settings.retry.stall_timeout if streams else None
        status, received, was_taken = None, Headers(), True
        try:
            async with self.upstream.send(self.call.request, headers, body, stall_timeout) as response:
                status, received = response.status, end_to_end(response.headers, but=["content-encoding"])
                return self._guarded(await self._read(response, received))
        except (ClientPayloadError, ClientResponseError) as error:
            # Their texts hold the status that the parser would answer with, which would pass for the upstream's.
            text = f"Connection error: the response broke off, or was not HTTP ({type(error).__name__})."
        except (ClientError, TimeoutError) as error:
            text = f"Connection error: {type(error).__name__}: {error}"
            was_taken = not isinstance(error, ClientConnectorError | ConnectionTimeoutError)
        except _TooLong:
            text = f"The reply is over the proxy's limit of {LONGEST_REPLY // MIB} MiB."
        except ValueError as error:
            text = f"{STREAM_CUT} It could not be continued: {error}."
        secrets = [*self.call.secrets(), *self.upstream.secrets]
        reply = _failed(self._reader.end(), storable(text, secrets), status, received)
        return self._guarded(Outcome(reply, status, received, was_taken=was_taken))

    def _guarded(self, outcome: Outcome) -> Outcome:
        return evolve(outcome, reply=apply_handlers(self.settings.guards, outcome.reply, self.purpose))

    async def _read(self, response: ClientResponse, headers: Headers) -> Outcome:
        status, start = response.status, await response.content.readany()
        first = start.lstrip(_BEFORE_CONTENT)
        # Servers send either for either, under any content type.
        is_labelled = "event-stream" in response.content_type and not first.startswith(b"{")
        is_events = is_labelled or first.startswith(_EVENT_STARTS)
        if status < 300 and is_events:
            await self._read_events(start, response, headers)
            return self._outcome(status, headers, None)
        if (rest := await read_at_most(response.content, LONGEST_REPLY)) is None:
            raise _TooLong
        body = start + rest
        if status >= 300:
            text = error_text(status, body, self.call.secrets())
            reply = _failed(AssistantMessage(()), text, status, headers)
            was_taken = status >= 500 and status not in _TURNED_AWAY
            return Outcome(reply, status, headers, body, is_whole=True, was_taken=was_taken)
        self._reader.read_whole(body)
        return self._from_whole(status, headers, body)

    async def _read_events(self, chunk: bytes, response: ClientResponse, headers: Headers) -> None:
        reader, delivery, splitter, size = self._reader, self.delivery, Splitter(), 0
        if delivery:
            delivery.start_attempt(Headers(headers, **self.notes))
        try:
            async with asyncio.timeout(None) as deadline:
                while chunk:
                    if (size := size + len(chunk)) > LONGEST_REPLY:
                        raise _TooLong
                    self._take(splitter.feed(chunk))
                    if reader.reason is not None or reader.ended:
                        deadline.reschedule(self._last_moment())
                    if delivery and not reader.ended:
                        await delivery.flush()
                    chunk = await response.content.readany()
        except (ClientError, TimeoutError):
            if not (reader.ended or self._is_complete):
                raise
        self._take(splitter.flush())
        if self._is_complete and not reader.ended and (splice := SPLICES.get(self.call.codec.NAME)):
            self._take(splitter.feed(splice.last_event))

    def _last_moment(self) -> float | None:
        now = asyncio.get_running_loop().time()
        return now + LINGER if self._reader.ended else now + LAST_WORDS if self._is_complete else None

    def _take(self, frames: list[Frame]) -> None:
        reader, delivery, continuation = self._reader, self.delivery, self.continuation
        for frame in frames:
            deltas = reader.feed(frame)
            if delivery is None or (continuation and reader.error):
                continue
            if continuation:
                for spliced in continuation.feed(frame, deltas, reader.is_complete or reader.ended):
                    delivery.add(*spliced, reader.is_complete)
            elif deltas or not self.call.wants_media:
                delivery.add(frame, deltas, reader.is_complete)
            else:
                delivery.add(frame, _MEDIA, reader.is_complete or reader.ended)

    def _from_whole(self, status: int, headers: Headers, body: bytes) -> Outcome:
        """A client that asked for a stream gets one, even from a server that cannot stream."""
        reader, codec = self._reader, self.call.codec
        if self.delivery is None or (reply := reader.end()).failed:
            return self._outcome(status, headers, body)
        stream = codec.write_stream(codec.decode_request(self.call.body()), reply)
        headers["Content-Type"] = "text/event-stream"
        self.delivery.start_attempt(Headers(headers, **self.notes))
        self._reader = codec.reader(self.call.fields)
        self._take(Splitter().feed(b"".join([*stream.content, *stream.final])))
        self._reader = reader
        return self._outcome(status, headers, None)

    @property
    def _is_complete(self) -> bool:
        """The reader follows only the first of several alternatives, and the others may be longer."""
        return self._reader.ended if self.call.has_alternatives else self._reader.is_complete

    def _outcome(self, status: int, headers: Headers, body: bytes | None) -> Outcome:
        call, reader = self.call, self._reader
        self.unlabelled.judge("", reader)
        reply = reader.end(call.secrets() if reader.error else ())
        if reply.failed and (body is None) == call.streams and self._speaks_for_itself(reply):
            reply = evolve(reply, stop_reason="stop", error_message=None)
        elif not (reply.failed or self._is_complete) and call.has_alternatives:
            reply = _failed(reply, STREAM_CUT, status, headers)
        elif not self._may_be_empty(reply):
            reply = clean_reply(reply)
        if reply.failed:
            reply = _failed(reply, reply.error_message or "", reply.error_status, headers)
        elif self.continuation:
            self.continuation.check(reply)
        if body is None and not (call.streams or reply.failed):  # a server that can only stream
            body = dumps(call.codec.write_reply(call.codec.decode_request(call.body()), reply))
            headers["Content-Type"] = "application/json"
        says_why = reader.error is not None and not reader.error.startswith(MALFORMED.format(""))
        return Outcome(reply, status, headers, body, self._is_complete or says_why)

    def _speaks_for_itself(self, reply: AssistantMessage) -> bool:
        """Whether a session would call this a failure, while a client is better served by the reply itself."""
        if self.purpose != "reply" or self._reader.error or self.continuation:
            return False
        is_shown = self.delivery is not None and self.delivery.has_begun
        return self._reader.ending == "filtered" or (is_shown and reply.error_message == CALL_IN_TEXT)

    def _may_be_empty(self, reply: AssistantMessage) -> bool:
        if self.continuation:
            return False
        # A reply may meet a stop sequence at once. Only Anthropic's format says so.
        has_stopped = self._reader.reason == "stop_sequence" or bool(self.call.fields.get("stop"))
        return has_stopped or self.call.wants_media or Opaque in map(type, reply.content)


def _failed(reply: AssistantMessage, text: str, status: int | None, headers: Headers) -> AssistantMessage:
    text, status, wait, should_retry = report_of(text, status, headers, time.time())
    return evolve(
        reply,
        stop_reason="error",
        error_message=text,
        error_status=status,
        retry_after=wait,
        should_retry=should_retry,
    )
