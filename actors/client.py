"""One request, from its `Call` to its end. The session and the compactor both ask through this.

The asker watches for a stall, so that it is caught whoever wrote the provider.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from attrs import evolve
from msgspec.structs import replace

from actors.channels import CancelToken, Inbox
from actors.domain.conversation.cleaning import clean_reply
from actors.domain.conversation.context import wrote
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.errors import ActorError
from actors.domain.events import MessageUpdate
from actors.domain.requests import Request, RequestId
from actors.protocol import Call, Endpoint, Overdue, Ping, RequestObserver, Reviewed

# Seconds that a provider gets to end a call that was cancelled.
GRACE = 5.0
_STREAMED = (Reviewed, Ping, Overdue)


def stray(provider: str, item: object) -> ActorError:
    return ActorError(
        f"The provider actor {provider!r} broke the protocol: it sent a message for "
        f"{getattr(item, 'request_id', 'a call')}, which had already ended or was never made."
    )


class Client:
    __slots__ = (
        "_call",
        "_inbox",
        "_last_life",
        "_loop",
        "_observer",
        "_on_other",
        "_stall_timeout",
        "_timer",
    )

    def __init__(
        self,
        inbox: Inbox[Any],
        stall_timeout: float,
        observer: RequestObserver | None,
        on_other: Callable[[Any], None] | None = None,
    ) -> None:
        """`on_other` takes what arrives during a request and is no part of it."""
        self._observer, self._on_other = observer, on_other
        self._inbox = inbox
        self._stall_timeout = stall_timeout
        self._loop = asyncio.get_running_loop()
        self._call: Call | None = None
        self._last_life = 0.0
        # One timer serves every request. Setting one for each would cost more than a delta does.
        self._timer: asyncio.TimerHandle | None = None

    async def ask(
        self,
        provider: Endpoint,
        request_id: RequestId,
        request: Request,
        abort: CancelToken,
        on_update: Callable[[MessageUpdate], None] | None = None,
    ) -> Reviewed:
        if abort.cancelled:
            return Reviewed(request_id, AssistantMessage((), "aborted", provider.name, request.model))
        call = self._call = Call(request_id, request, CancelToken())
        now, inbox = self._loop.time, self._inbox
        if self._timer is None:
            self._set_timer(self._stall_timeout, self._look_for_stall)
        abort.on_cancel(self._cancel)
        if self._observer:
            call.variables.run(self._observer.request_started, provider.name, request)
        provider.outbox.send(call)
        while True:
            if not inbox.size:
                self._last_life = now()
                await inbox.wait()
            kind = type(item := inbox.receive_nowait())
            if kind is not MessageUpdate and kind not in _STREAMED and self._on_other:
                self._on_other(item)
            elif item.request_id is not request_id and item.request_id != request_id:
                raise stray(provider.name, item)
            elif kind is MessageUpdate:
                if on_update and not abort.cancelled:
                    on_update(item)
            elif kind is Reviewed:
                break
            elif kind is not Ping:
                raise ActorError(
                    f"The provider actor {provider.name!r} did not end {request_id} within {GRACE:g} s of its "
                    "cancellation. Work inside `with call.cancel.scope():`, and always send one End."
                )
        abort.forget(self._cancel)
        self._call = None
        if call.cancel.cancelled:
            self.close()
        end: Reviewed = item
        message = self._final(end.message, provider, call, abort)
        if self._observer:
            self._observer.request_ended(message)
        return end if message is end.message else replace(end, message=message)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _final(
        self, message: AssistantMessage, provider: Endpoint, call: Call, abort: CancelToken
    ) -> AssistantMessage:
        asked = call.request.model
        if (message.provider, message.model) != (provider.name, asked) and not wrote(
            (provider.name, asked), message
        ):
            # Whatever the server calls it, it is the model that was asked, and gets its own blocks back.
            named = message.model if message.model not in ("", asked) else message.response_model
            message = evolve(message, provider=provider.name, model=asked, response_model=named)
        if abort.cancelled:
            message = evolve(message, stop_reason="aborted", error_message=None)
        elif call.cancel.cancelled:
            error = f"The stream stalled: nothing arrived for {self._stall_timeout:g} s."
            message = evolve(message, stop_reason="error", error_message=error, error_status=None)
        return clean_reply(message)

    def _set_timer(self, delay: float, callback: Callable[[], None]) -> None:
        self.close()
        self._timer = self._loop.call_later(delay, callback)

    def _look_for_stall(self) -> None:
        self._timer = None
        if self._call is not None:
            remaining = self._last_life + self._stall_timeout - self._loop.time()
            if remaining > 1e-6:
                self._set_timer(remaining, self._look_for_stall)
            else:
                self._cancel()

    def _cancel(self) -> None:
        if (call := self._call) is not None and not call.cancel.cancelled:
            call.cancel.cancel()
            self._set_timer(GRACE, self._give_up)

    def _give_up(self) -> None:
        if self._call is not None:
            self._inbox.send(Overdue(self._call.request_id))
