"""What a prompt has spent, against its budget."""

from math import inf

from msgspec import Struct

from actors.domain.compaction.sizing import weigh
from actors.domain.conversation.messages import NO_USAGE, AssistantMessage, Usage
from actors.domain.policies import Budget
from actors.domain.results import Failure

_ADVICE = "Call resume() to go on with a fresh budget, or raise the budget."


class Spending(Struct, gc=False):
    budget: Budget | None = None
    # On the clock that `refusal` is given.
    started: float = 0
    usage: Usage = NO_USAGE
    # As reported, or else estimated.
    tokens: int = 0

    def add(self, reply: AssistantMessage, size: int) -> None:
        """`size` is the estimate of the request."""
        usage = reply.usage
        if usage is not NO_USAGE:
            self.usage += usage
        # A request that was turned away, with nothing written, is not billed.
        if self.budget and (reply.content or not reply.failed or usage != NO_USAGE):
            self.tokens += (usage.prompt_tokens or size) + (usage.output or weigh(reply.content))

    def refusal(self, now: float) -> Failure | None:
        """Why no request may start at `now`."""
        if (budget := self.budget) is None:
            return None
        if self.tokens >= (budget.tokens or inf):
            return Failure(
                f"The budget of {budget.tokens:,} tokens is spent: {self.tokens:,} were used.", _ADVICE
            )
        if now - self.started >= (budget.seconds or inf):
            return Failure(
                f"The budget of {budget.seconds:g} seconds leaves no time for another request.", _ADVICE
            )
        return None
