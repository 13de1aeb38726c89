"""One structured line for each hop and decision. An actor with no `Trace` pays nothing for it."""

from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from actors.channels import Outbox
from actors.domain.classify import Verdict
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.requests import RequestId
from actors.protocol import Call, CompactionDone, CompactionOrder, End, Reviewed

T = TypeVar("T")


class Logger(Protocol):
    """The one method of a structlog logger that a trace needs."""

    def info(self, event: str, /, **fields: Any) -> object: ...


class Trace(Struct, frozen=True):
    logger: Logger
    session: str
    with_text: bool
    actor: str = "session"

    def of(self, actor: str) -> "Trace":
        return replace(self, actor=actor)

    def __call__(self, event: str, request: RequestId, text: str | None = None, **fields: object) -> None:
        """`text` is anything that a user or a model wrote. Errors count, as they may quote the request."""
        if self.with_text and text:
            fields["text"] = text
        ids = {"actor": self.actor, "session": self.session, "run": request.run, "request": str(request)}
        self.logger.info(event, **ids, **fields)

    def verdict(self, request: RequestId, reply: AssistantMessage, verdict: Verdict) -> None:
        figures = {"limit": verdict.limit, "requested": verdict.requested}
        self("verdict", request, reply.error_message, kind=verdict.kind, rule=verdict.rule, **figures)


class TracedOutbox(Struct, Generic[T], frozen=True):
    outbox: Outbox[T]
    trace: Trace
    to: str

    def send(self, item: T, /) -> None:
        # Deltas and pings are far too many to log.
        if isinstance(item, Call):
            request = item.request
            text = request.messages[-1].text if self.trace.with_text and request.messages else None
            self.trace("call", item.request_id, text, to=self.to, max_tokens=request.max_tokens)
        elif isinstance(item, End | Reviewed):
            message = item.message
            text = message.error_message or message.text
            self.trace("end", item.request_id, text, to=self.to, stop_reason=message.stop_reason)
        elif isinstance(item, CompactionOrder):
            self.trace("compact", item.request_id, to=self.to, reason=item.inputs.reason)
        elif isinstance(item, CompactionDone):
            self.trace("compacted", item.request_id, to=self.to, result=type(item.result).__name__)
        self.outbox.send(item)
