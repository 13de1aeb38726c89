"""Find a plainer form of a request that a server refused for its form."""

from attrs import evolve, frozen

from actors.domain.classify import Verdict
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.requests import Request
from actors.domain.shape import Shape


@frozen
class Reshape:
    """Send the request again, at once, in this shape."""

    shape: Shape
    # What was changed, for people. It quotes no message.
    change: str


def next_shape(
    request: Request, refusal: AssistantMessage, verdict: Verdict, tried: tuple[Reshape, ...]
) -> Reshape | None:
    """`request` has the original messages, and the shape that was refused. `tried` came before, oldest first."""
    return None


def reshaped(request: Request) -> Request:
    """The request as it is sent: with the changes of its shape made."""
    cap = request.shape.max_tokens
    return evolve(request, max_tokens=cap) if cap and cap < request.max_tokens else request
