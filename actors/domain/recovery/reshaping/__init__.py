"""Find a plainer form of a request that a server refused for its form.

`search` picks the next shape from the steps that `remedies` and `guesses` propose for a `case`.
`sending` applies a shape to a request. Both are loaded only once a server has refused something.
"""

from collections.abc import Sequence, Set

from actors.domain.classify import Verdict
from actors.domain.conversation.messages import AssistantMessage, Message
from actors.domain.recovery.reshaping.reshape import Reshape
from actors.domain.requests import Request
from actors.domain.shape import ORIGINAL, Shape

__all__ = ["Reshape", "next_shape", "reshaped", "with_notes", "without_leftovers"]


def next_shape(
    request: Request,
    refusal: AssistantMessage,
    verdict: Verdict,
    tried: tuple[Reshape, ...],
    *,
    prompt_at: int | None = None,
    wire_changes: Set[str] = frozenset(),
) -> Reshape | None:
    """`request` has the original messages, and the shape that was refused. `tried` came before, oldest first.

    `prompt_at` is the position of the running prompt's first message. Without it, no user's words are hidden.
    `wire_changes` are those that the provider is known to honour. Without them, none is tried as a guess.
    """
    from actors.domain.recovery.reshaping.search import search

    return search(request, refusal, verdict, tried, prompt_at, wire_changes)


def reshaped(request: Request) -> Request:
    """The request as it is sent: with the changes of its shape made."""
    if request.shape == ORIGINAL:
        return request
    from actors.domain.recovery.reshaping.sending import as_sent

    return as_sent(request)


def with_notes(messages: Sequence[Message], shape: Shape) -> list[Message]:
    """The messages, one for one, without the parts that the shape hides."""
    if not shape.hidden:
        return list(messages)
    from actors.domain.recovery.reshaping.parts import without_parts

    return without_parts(messages, shape.hidden)


def without_leftovers(messages: Sequence[Message], prompt_at: int, shape: Shape) -> Reshape | None:
    """Hide all that earlier prompts left unanswered. A transcript is one message, so no search can find it."""
    from actors.domain.recovery.reshaping.guesses import all_leftovers

    step = all_leftovers(messages, prompt_at)
    return Reshape(step.onto(shape), str(step)) if set(step.hidden) - shape.hidden else None
