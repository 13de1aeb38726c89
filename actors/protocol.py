"""What travels on the channels.

    caller ──> SESSION ──Call──> PROVIDER ──MessageUpdate, Ping, End──> MIDDLEWARE
                ^ ^ │               ^                                     │  │
                │ │ └─Compact─> COMPACTOR <────────── of a summary ───────┘  │
                │ └──Compacted──────┘                                        │
                └──────────────────────────── of a reply ────────────────────┘

Every `Call` gets exactly one `End`, on success, failure, stall and abort alike, and nothing follows it.
"""

from asyncio import Future
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, Protocol

from attrs import frozen

from actors.channels import CancelToken, Inbox, Outbox
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.planning import NeverFits, Plan
from actors.domain.compaction.sizing import SizeEstimator
from actors.domain.conversation.messages import AssistantMessage, Content, Usage, UserMessage
from actors.domain.errors import HandlerError
from actors.domain.events import MessageUpdate, RetryStart
from actors.domain.requests import Model, Request, RequestId, ToolSpec
from actors.domain.results import CompactionResult, Failure, PromptResult


@frozen
class Call:
    request_id: RequestId
    request: Request
    cancel: CancelToken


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


@frozen
class Reviewed:
    """An `End` that has been through the handlers. When one of them is at fault, the message is the original."""

    request_id: RequestId
    message: AssistantMessage
    cause: BaseException | None = None
    mistake: HandlerError | None = None


@frozen
class Overdue:
    """A cancelled call has not been ended."""

    request_id: RequestId


@frozen
class Compact:
    request_id: RequestId
    situation: RepairInput
    instructions: str
    abort: CancelToken


@frozen
class Repaired:
    plan: Plan
    summary: str | None
    usage: Usage
    tokens_after: int


@frozen
class Cancelled:
    """By the hook, or by an abort."""


@frozen
class Compacted:
    request_id: RequestId
    result: Repaired | NeverFits | Failure | Cancelled | HandlerError
    # What summary requests have shown of the window.
    gauge: SizeEstimator


@frozen
class Prompt:
    message: UserMessage
    abort: CancelToken
    done: Future[PromptResult]


@frozen
class CompactNow:
    instructions: str
    abort: CancelToken
    done: Future[CompactionResult]


@frozen
class Branch:
    entry_id: str
    done: Future[None]


Command = Prompt | CompactNow | Branch
ProviderOutput = MessageUpdate | Ping | End
Streamed = MessageUpdate | Ping | Reviewed | Overdue
SessionInput = Streamed | RetryStart | Compacted
CompactorInput = Streamed | Compact


class ProviderActor(Protocol):
    @property
    def name(self) -> str: ...

    async def run(self, inbox: Inbox[Call], outbox: Outbox[ProviderOutput], /) -> None:
        """Called once a session. Answer each call in the inbox, and return when the inbox ends."""


@frozen
class Endpoint:
    """A provider, as the actors that call it know it."""

    name: str
    model: Model
    outbox: Outbox[Call]


@frozen
class Tool:
    spec: ToolSpec
    run: Callable[[Mapping[str, Any]], Awaitable[Content]]
    # May overlap with other such calls of the same reply.
    concurrent: bool = False
    needs_approval: bool = False
    timeout: float | None = None


@frozen
class ToolContext:
    """Given to a tool's parameter of this type, which the model never sees."""

    call_id: str
    deps: Any = None


# Set in the task of each call.
current_call: ContextVar[ToolContext] = ContextVar("current_call")


@frozen
class Output:
    """The type that a prompt's answer must have."""

    schema: Mapping[str, Any]
    # Raises ValueError, with a reason for the model to read.
    parse: Callable[[str], Any]


class RequestObserver(Protocol):
    """Told of every attempt, summaries included. One request is in flight at a time."""

    def request_started(self, provider: str, request: Request) -> None: ...
    def request_ended(self, reply: AssistantMessage) -> None: ...
