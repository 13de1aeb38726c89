"""What subscribers are told. `type` names each event."""

from typing import ClassVar, Literal

from attrs import frozen

from actors.domain.classify import Verdict
from actors.domain.conversation.messages import AssistantMessage, Message, ToolCall, ToolResultMessage
from actors.domain.requests import RequestId
from actors.domain.results import CompactionReason, CompactionResult, PromptResult


@frozen
class Milestone:
    """A run or a turn starts or ends. A turn is one request and its tools; a retry is a fresh run."""

    type: Literal["agent_start", "agent_end", "turn_start", "turn_end"]


AGENT_START = Milestone("agent_start")
AGENT_END = Milestone("agent_end")
TURN_START = Milestone("turn_start")
TURN_END = Milestone("turn_end")


@frozen
class AgentSettled:
    type: ClassVar[Literal["agent_settled"]] = "agent_settled"
    result: PromptResult


@frozen
class MessageStart:
    type: ClassVar[Literal["message_start"]] = "message_start"
    message: Message


@frozen
class MessageUpdate:
    """One delta. The object that the provider sends is the one that subscribers get."""

    type: ClassVar[Literal["message_update"]] = "message_update"
    request_id: RequestId
    delta: str
    kind: Literal["text", "thinking", "tool_call"] = "text"


@frozen
class MessageEnd:
    type: ClassVar[Literal["message_end"]] = "message_end"
    message: Message
    entry_id: str


@frozen
class MessageWithdrawn:
    """What was streamed of this reply is not part of the conversation."""

    type: ClassVar[Literal["message_withdrawn"]] = "message_withdrawn"
    message: AssistantMessage


@frozen
class AttemptFailed:
    type: ClassVar[Literal["attempt_failed"]] = "attempt_failed"
    message: AssistantMessage
    verdict: Verdict


@frozen
class ContextEdited:
    type: ClassVar[Literal["context_edited"]] = "context_edited"
    target_id: str
    omitted: bool
    reason: str


@frozen
class ToolExecutionStart:
    type: ClassVar[Literal["tool_execution_start"]] = "tool_execution_start"
    call: ToolCall


@frozen
class ToolExecutionEnd:
    type: ClassVar[Literal["tool_execution_end"]] = "tool_execution_end"
    call: ToolCall
    result: ToolResultMessage
    # What the tool raised. Only subscribers see it whole.
    exception: BaseException | None = None


@frozen
class RetryStart:
    type: Literal["auto_retry_start", "summary_retry_start"]
    attempt: int
    delay: float
    error: str


@frozen
class RetryEnd:
    type: ClassVar[Literal["auto_retry_end"]] = "auto_retry_end"
    attempt: int
    success: bool


@frozen
class RequestReshaped:
    """A refused request is sent again in a plainer form."""

    type: ClassVar[Literal["request_reshaped"]] = "request_reshaped"
    change: str
    error: str


@frozen
class ModelFallback:
    """`provider` and `model` take over, because the model before failed with `error`."""

    type: ClassVar[Literal["model_fallback"]] = "model_fallback"
    provider: str
    model: str
    error: str


@frozen
class CompactionStart:
    type: ClassVar[Literal["compaction_start"]] = "compaction_start"
    reason: CompactionReason
    tokens: int


@frozen
class CompactionEnd:
    type: ClassVar[Literal["compaction_end"]] = "compaction_end"
    reason: CompactionReason
    result: CompactionResult


Event = (
    Milestone
    | AgentSettled
    | MessageStart
    | MessageUpdate
    | MessageEnd
    | MessageWithdrawn
    | AttemptFailed
    | ContextEdited
    | ToolExecutionStart
    | ToolExecutionEnd
    | RetryStart
    | RetryEnd
    | RequestReshaped
    | ModelFallback
    | CompactionStart
    | CompactionEnd
)
