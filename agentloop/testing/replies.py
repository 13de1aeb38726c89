"""Which scripted reply a request gets."""

from collections import deque
from collections.abc import Iterable

from actors.domain.conversation.messages import Message, ToolCall
from actors.domain.requests import Request
from agentloop.testing.script import ScriptedReply, When
from agentloop.testing.strictness import arguments_text


def _holds(message: Message, phrase: str) -> bool:
    return phrase in message.text or any(
        type(block) is ToolCall and phrase in arguments_text(block) for block in message.content
    )


def _suits(when: When | str, request: Request) -> bool:
    when, messages = When(when) if isinstance(when, str) else when, request.messages
    if when.model not in (None, request.model):
        return False
    if when.last and not (messages and _holds(messages[-1], when.last)):
        return False
    phrase = when.contains
    return not phrase or phrase in request.system or any(_holds(message, phrase) for message in messages)


class Replies:
    def __init__(self, replies: Iterable[ScriptedReply], when_spent: ScriptedReply) -> None:
        # Each reply that is not spent, and how often it has still to be given.
        self._left = deque((reply, reply.times) for reply in replies if reply.times)
        self._when_spent = when_spent

    def take(self, request: Request) -> ScriptedReply:
        """The first that is not spent, and whose `when`, if it has one, suits the request."""
        for position, (reply, times) in enumerate(self._left):
            if reply.when is None or _suits(reply.when, request):
                if times == 1:
                    del self._left[position]
                else:
                    self._left[position] = reply, times - 1
                return reply
        return self._when_spent
