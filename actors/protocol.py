"""What travels on the channels.

    caller ──> SESSION ──Call──> PROVIDER ──MessageUpdate, Ping, End──> MIDDLEWARE
                ^ ^ │               ^                                     │  │
                │ │ └──order──> COMPACTOR <────────── of a summary ───────┘  │
                │ └──────done───────┘                                        │
                └──────────────────────────── of a reply ────────────────────┘

Every `Call` gets exactly one `End`, on success, failure, stall and abort alike, and nothing follows it.
"""

from asyncio import Future
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future as ThreadFuture
from contextvars import Context, ContextVar, copy_context
from functools import lru_cache
from typing import Any, Generic, Protocol, TypeVar

from attrs import field, frozen
from msgspec import Struct

from actors.channels import CancelToken, Inbox, Outbox
from actors.domain.answers import Output
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.plans import NeverFits, Plan, Repaired, TryPromptAlone
from actors.domain.compaction.sizing import SizeEstimator
from actors.domain.conversation.entries import Entry
from actors.domain.conversation.messages import (
    AssistantMessage,
    Content,
    ToolCall,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from actors.domain.errors import HandlerError
from actors.domain.events import Event, MessageStart, MessageUpdate, RequestReshaped, RetryStart
from actors.domain.requests import Model, Request, RequestId, ToolSpec
from actors.domain.results import CompactionResult, Failure, PromptResult
from actors.domain.shape import Shape
from actors.domain.spending import Spending
from actors.repair import Writer


@frozen
class Call:
    request_id: RequestId
    request: Request
    cancel: CancelToken
    # The context variables of the prompt that it is made for.
    variables: Context = field(factory=copy_context, repr=False)


@frozen
class Ping:
    """The provider is alive, though it has nothing to show yet."""

    request_id: RequestId


@frozen
class End:
    request_id: RequestId
    message: AssistantMessage
    # The exception behind a failed attempt.
    cause: BaseException | None = None
    # It was built by `Reply`, which has checked each piece.
    checked: bool = field(default=False, kw_only=True, repr=False)
    # Its call's, for the handlers to run under.
    variables: Context | None = field(default=None, kw_only=True, repr=False)


class Reviewed(Struct, frozen=True):
    """An `End` that has been through the handlers. When one of them is at fault, the message is the original."""

    request_id: RequestId
    message: AssistantMessage
    cause: BaseException | None = None
    mistake: HandlerError | None = None


class Overdue(Struct, frozen=True):
    """A cancelled call has not been ended."""

    request_id: RequestId


class CompactionOrder(Struct, frozen=True):
    request_id: RequestId
    inputs: RepairInput
    plan: Plan | TryPromptAlone | NeverFits
    # What the `reader` would be sent now, and who is asked for the summary, in turn.
    conversation: Request
    reader: Writer
    writers: tuple[Writer, ...]
    instructions: str
    abort: CancelToken
    # The compactor's own copy, which it sends back.
    spending: Spending
    variables: Context


class Cancelled(Struct, frozen=True):
    """By the hook, or by an abort."""


class CompactionDone(Struct, frozen=True):
    request_id: RequestId
    result: Repaired | NeverFits | Failure | Cancelled | HandlerError
    # What its requests have shown: of the reader's window, of each writer, and of those that could not answer.
    estimator: SizeEstimator
    writers: tuple[Writer, ...]
    unavailable: Mapping[int, Failure]
    spending: Spending


class CallEnded(Struct, frozen=True):
    """From a tool call's task."""

    call: ToolCall
    result: ToolResultMessage
    exception: BaseException | None


class Prompt(Struct, frozen=True):
    # None resumes the unfinished prompt, with these decisions on its pending calls.
    message: UserMessage | None
    abort: CancelToken
    done: Future[PromptResult]
    variables: Context
    deps: Any
    output: Output | None
    approve: tuple[str, ...]
    deny: Mapping[str, str] | None


class CompactNow(Struct, frozen=True):
    instructions: str
    abort: CancelToken
    done: Future[CompactionResult]
    variables: Context


class Branch(Struct, frozen=True):
    entry_id: str
    done: Future[None]


class Close:
    """End, once the commands before this have settled."""


class Enqueue(Struct, frozen=True):
    message: UserMessage
    # Otherwise it is a follow-up.
    steers: bool


class Snapshot(Struct, frozen=True):
    """The session's state at one moment."""

    tokens: int
    window: int
    usage: Usage
    # The steering and the follow-ups that wait, and how many of either have ever arrived.
    queued: tuple[tuple[UserMessage, ...], tuple[UserMessage, ...]]
    enqueued: int
    pending: tuple[ToolCall, ...]
    unfinished: bool
    span: Sequence[Entry]
    # Whether a call that has no result may yet get its own.
    runs_calls: bool


Command = Prompt | CompactNow | Branch | Close
ProviderOutput = MessageUpdate | Ping | End
Streamed = MessageUpdate | Ping | Reviewed | Overdue
SessionInput = Command | Enqueue | Streamed | CallEnded | RetryStart | RequestReshaped | CompactionDone
CompactorInput = Streamed | CompactionOrder
Subscriber = Callable[[Event], object]


class Audience(Protocol):
    @property
    def functions(self) -> tuple[Subscriber, ...]:
        """The subscribers of the moment."""


class ProviderActor(Protocol):
    @property
    def name(self) -> str: ...

    async def run(self, inbox: Inbox[Call], outbox: Outbox[ProviderOutput], /) -> None:
        """Called once a session. Answer each call in the inbox, and return when the inbox ends."""


_NO_CHANGES: frozenset[str] = frozenset()


@lru_cache
def _message_start(provider: str, model: str) -> MessageStart:
    return MessageStart(AssistantMessage((), "stop", provider, model))


class Endpoint(Struct, frozen=True):
    """A provider, as the actors that call it know it."""

    name: str
    model: Model
    outbox: Outbox[Call]
    # The event that opens each of its replies.
    message_start: MessageStart
    # A provider may have these attributes: the shape that worked for each model, which its sessions share;
    # the changes of `shape.py` that it honours; and whether its usage is to be believed, however unlikely.
    shapes: dict[str, Shape]
    wire_changes: frozenset[str]
    exact_usage: bool

    @classmethod
    def of(cls, provider: ProviderActor, model: Model, outbox: Outbox[Call]) -> "Endpoint":
        start = _message_start(provider.name, model.name)
        changes = frozenset(getattr(provider, "wire_changes", _NO_CHANGES))
        return cls(
            provider.name,
            model,
            outbox,
            start,
            getattr(provider, "shapes", {}),
            changes,
            getattr(provider, "exact_usage", False),
        )


@frozen
class Tool:
    spec: ToolSpec
    run: Callable[[Mapping[str, Any]], Awaitable[Content]]
    # May overlap with other such calls of the same reply.
    concurrent: bool = False
    needs_approval: bool = False
    timeout: float | None = None


Deps = TypeVar("Deps")


@frozen
class ToolContext(Generic[Deps]):
    """Given to a tool's parameter of this type, which the model never sees."""

    call_id: str
    deps: Deps = field(default=None)


# Set in the task of each call.
current_call: ContextVar[ToolContext[Any]] = ContextVar("current_call")
# Set there by a cancelled tool whose work goes on, as a thread's does. It is done when the work is.
left_running: ContextVar["ThreadFuture[None]"] = ContextVar("left_running")


class RequestObserver(Protocol):
    """Told of every attempt, summaries included. One request is in flight at a time."""

    def request_started(self, provider: str, request: Request) -> None:
        """The context variables that this sets hold for that request alone."""

    def request_ended(self, reply: AssistantMessage) -> None: ...
