"""One refusal of one request: which parts of the conversation are suspect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from math import ceil

from actors.domain.conversation.messages import AssistantMessage, Message, UserMessage
from actors.domain.recovery.reshaping.changes import Step
from actors.domain.recovery.reshaping.complaint import Complaint
from actors.domain.recovery.reshaping.parts import last_user_position, mark, without_parts
from actors.domain.recovery.reshaping.sending import as_sent
from actors.domain.requests import Request

# Suspects are tried in at most this many groups, before all are hidden at once.
_GROUPS = 4


class Case:
    def __init__(self, request: Request, complaint: Complaint, prompt_at: int | None, pointed: int) -> None:
        self.request, self.complaint = request, complaint
        self.says, self.fits = complaint.says, complaint.fits
        self.messages = list(request.messages)
        self.shown = without_parts(self.messages, request.shape.hidden)
        self.prompt_at = prompt_at
        # How often this complaint has already moved on from one message to the next.
        self.pointed = pointed
        replies = self.where(lambda message: type(message) is AssistantMessage)
        self.last_reply = replies[-1] if replies else -1
        # Whatever follows the last reply, no server has accepted yet.
        self.fresh = range(self.last_reply + 1, len(self.messages))

    @cached_property
    def sent(self) -> Request:
        return as_sent(self.request)

    @cached_property
    def turn(self) -> range:
        """The running prompt and all that has followed it."""
        start = last_user_position(self.messages) if self.prompt_at is None else self.prompt_at
        return range(start, len(self.messages))

    @property
    def has_answered(self) -> bool:
        """Whether the last reply is this model's, so that it has accepted all that came before."""
        reply = self.messages[self.last_reply] if self.last_reply >= 0 else None
        provider, model = self.complaint.author
        return (
            type(reply) is AssistantMessage
            and reply.provider == provider
            and reply.model in (model, self.request.model)
        )

    def where(self, test: Callable[[Message], object], among: Iterable[int] | None = None) -> list[int]:
        """Positions of messages, oldest first. Never the running prompt's own words, which are not hidden."""
        positions = range(len(self.messages)) if among is None else among
        return [at for at in positions if test(self.shown[at]) and not self._is_own(at)]

    def _is_own(self, position: int) -> bool:
        return type(self.messages[position]) is UserMessage and position in self.turn

    @cached_property
    def named(self) -> list[int]:
        """The messages that the complaint's index may mean. Formats count in two ways."""
        index = self.complaint.index
        if index is None:
            return []
        one_each = [index - bool(self.sent.system), index]
        runs = groupby(range(len(self.messages)), lambda at: self.messages[at].role == "assistant")
        by_turn = next((list(run) for number, (_, run) in enumerate(runs) if number == index), [])
        counted = [*by_turn, *one_each] if self.says("content x*") else [*one_each, *by_turn]
        return [at for at in dict.fromkeys(counted) if 0 <= at < len(self.messages)]

    def marks(self, kind: str, positions: Iterable[int]) -> list[str]:
        return [mark(kind, self.messages, at) for at in positions]


def hiding(marks: Iterable[str]) -> Step:
    return Step(hidden=tuple(dict.fromkeys(marks)))


def narrowly(marks: Sequence[str]) -> Iterator[Step]:
    """Hide as few as will do: each suspect or each group of them in turn, the last first, and then all."""
    size = ceil(len(marks) / _GROUPS) or 1
    for end in range(len(marks), 0, -size):
        yield hiding(marks[max(end - size, 0) : end])
    yield hiding(marks)
