"""How a prompt or a compaction ended."""

from typing import Any, Literal

from attrs import frozen
from msgspec import Struct

from actors.domain.conversation.messages import NO_USAGE, AssistantMessage, ToolCall, Usage, UserMessage

Outcome = Literal["answered", "truncated", "failed", "aborted", "paused"]
# "saving": old tool traffic is given up to lower the bill, while the window still has room.
CompactionReason = Literal["threshold", "overflow", "manual", "saving"]


class Failure(Struct, frozen=True):
    """Why something stopped, and what the user can do about it."""

    error: str
    advice: str
    cause: BaseException | None = None


class Finish(Struct, frozen=True):
    outcome: Outcome
    failure: Failure | None = None

    @property
    def has_answer(self) -> bool:
        return self.outcome in ("answered", "truncated")


ANSWERED, TRUNCATED, ABORTED, PAUSED = (
    Finish("answered"),
    Finish("truncated"),
    Finish("aborted"),
    Finish("paused"),
)


@frozen
class PromptResult:
    outcome: Outcome
    # The last reply, if any request was made.
    message: AssistantMessage | None = None
    # Steering and follow-up messages that did not enter the conversation.
    undelivered: tuple[UserMessage, ...] = ()
    error: str | None = None
    advice: str | None = None
    cause: BaseException | None = None
    # Everything reported for this prompt, summaries and failed attempts included.
    usage: Usage = NO_USAGE
    # The typed answer, when one was asked for.
    output: Any = None
    # The calls that wait for approval.
    pending: tuple[ToolCall, ...] = ()

    @property
    def text(self) -> str:
        return self.message.text if self.message and self.outcome != "failed" else ""


@frozen
class CompactionResult:
    outcome: Literal["compacted", "failed", "cancelled", "aborted"]
    tokens_before: int
    tokens_after: int
    # The notes that were written. None when edits, or a smaller output cap, were the whole repair.
    summary: str | None = None
    error: str | None = None
