"""What the planner may answer."""

from msgspec import Struct

from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import Content, Usage
from actors.domain.conversation.summary import NO_SUMMARY, Summary
from actors.domain.results import Failure


class Edit(Struct, frozen=True):
    target_id: str
    # None leaves it out.
    content: Content | None
    reason: str


class Plan(Struct, frozen=True):
    """With no edits and nothing replaced, the repair is the request's new output cap."""

    edits: tuple[Edit, ...] = ()
    # What the summary stands in for.
    replaced: tuple[Item, ...] = ()
    # The parts of the summary that no model writes.
    carried: Summary = NO_SUMMARY
    first_kept_id: str | None = None
    # Summarised entries that lie after the first kept one.
    omitted: tuple[str, ...] = ()
    summary_tokens: int = 0
    # The size of the result, less the notes that are still to be written.
    kept_tokens: float = 0


class TryPromptAlone(Struct, frozen=True):
    """The prompt may not fit by itself. Send it alone before any history is given up for it."""


class NeverFits(Struct, frozen=True):
    omit: tuple[str, ...]
    failure: Failure


class Repaired(Struct, frozen=True):
    """A plan that has been carried out."""

    plan: Plan
    summary: Summary | None
    usage: Usage
    tokens_after: int
