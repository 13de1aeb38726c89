"""The middleware actor. Deltas pass through untouched; handlers see a message only when it has ended."""

from contextvars import copy_context

from msgspec import Struct

from actors.channels import Inbox, Outbox
from actors.domain.errors import ActorError, HandlerError
from actors.domain.events import MessageUpdate
from actors.domain.hooks import MessageEndHandler, apply_handlers, flaw_of
from actors.domain.requests import RequestId
from actors.protocol import End, Ping, ProviderOutput, Reviewed, Streamed
from actors.tracing import Trace


class Middleware(Struct, frozen=True):
    inbox: Inbox[ProviderOutput]
    session: Outbox[Streamed]
    compactor: Outbox[Streamed]
    handlers: tuple[MessageEndHandler, ...]
    # Who to blame for a message that breaks the protocol.
    provider_names: str
    trace: Trace | None

    async def run(self) -> None:
        inbox, forward = self.inbox, self.session.send
        # The request whose deltas are passing, which need no second look.
        current: RequestId | None = None
        while True:
            if not inbox.size:
                await inbox.wait()
                if not inbox.size:
                    return
            item = inbox.receive_nowait()
            if type(item) is MessageUpdate and item.request_id is current and current:
                forward(item)
                continue
            if type(item) not in (MessageUpdate, Ping, End) or type(item.request_id) is not RequestId:
                raise self._breach(
                    f"a {type(item).__name__}, not a MessageUpdate, Ping or End with its call's id"
                )
            asker = self.session if item.request_id.purpose == "reply" else self.compactor
            current, forward = item.request_id, asker.send
            forward(self._review(item) if type(item) is End else item)  # type: ignore[arg-type]
            del item  # or an idle session would hold its last request, through the variables or the cause

    def _review(self, end: End) -> Reviewed:
        if not end.checked and (flaw := flaw_of(end.message)):
            raise self._breach(f"an End with {flaw}")
        if not self.handlers:
            return Reviewed(end.request_id, end.message, end.cause)
        try:
            variables = copy_context() if end.variables is None else end.variables
            message = variables.run(apply_handlers, self.handlers, end.message, end.request_id.purpose)
        except HandlerError as mistake:
            return Reviewed(end.request_id, end.message, end.cause, mistake)
        if self.trace and message is not end.message:
            self.trace("rewritten", end.request_id, message.original_error, stop_reason=message.stop_reason)
        return Reviewed(end.request_id, message, end.cause)

    def _breach(self, what: str) -> ActorError:
        return ActorError(f"The provider actor {self.provider_names} broke the protocol: it sent {what}.")
