"""What outlasts a request. Clients resend their whole history, so a repair must be found again each time.

Everything is kept under a *scope*: the credential, the endpoint and the model. All of it is bounded, and
whatever is forgotten is learned again from the next refusal.
"""

from asyncio import Lock
from collections.abc import Mapping, Sequence
from math import inf
from weakref import WeakValueDictionary

from attrs import define, field, frozen
from cachetools import LRUCache

from actors.domain.conversation.messages import Content
from actors.domain.conversation.summary import Summary
from actors.domain.shape import ORIGINAL, Shape
from agentloop.providers.unlabelled import UnlabelledEnds
from agentloop.proxy.settings import MIB

# A summary takes a few kilobytes, so this holds thousands of conversations.
CHECKPOINT_BYTES = 32 * MIB
MOST_SCOPES = 10_000
# What Python takes for a checkpoint, or one of its edits, beside their text.
_OVERHEAD = 600


@frozen
class Checkpoint:
    """All that has been changed in the model's view of a history. Messages are named by their positions."""

    # It holds for any history that starts with these many messages of the one that it was made for.
    length: int = 0
    # A request of fewer bytes may well fit as it is, so it is tried as it is.
    needed_from: float = inf
    summary: Summary | None = None
    # The summary stands for these many leading messages, but for those that are `kept`.
    summarised: int = 0
    kept: frozenset[int] = frozenset()
    edits: Mapping[int, Content] = field(factory=dict)
    shape: Shape = ORIGINAL

    @property
    def compacts(self) -> bool:
        return self.summary is not None or bool(self.edits)


UNTOUCHED = Checkpoint()


def _bytes_of(checkpoint: Checkpoint) -> int:
    blocks = [block for content in checkpoint.edits.values() for block in content]
    text = sum(len(getattr(block, "text", None) or getattr(block, "data", "")) for block in blocks)
    parts = 1 + len(blocks) + len(checkpoint.shape.hidden)
    return text + len(checkpoint.summary.render()[0] if checkpoint.summary else "") + parts * _OVERHEAD


@define
class Lessons:
    """What the requests of one scope have shown."""

    # The bytes of the largest that the upstream took.
    accepted: int = 0
    # None with fewer bytes needs a checkpoint, so its history is not even parsed.
    needed_from: float = inf
    # The input tokens and the bytes of the last one that was counted at far less than was sent.
    undercounted: tuple[int, int] = (0, 0)
    # What last helped a refused one.
    shape: Shape = ORIGINAL
    ends: UnlabelledEnds = field(factory=UnlabelledEnds)


class Memory:
    def __init__(self, checkpoint_bytes: int = CHECKPOINT_BYTES) -> None:
        self._checkpoints: LRUCache[tuple[bytes, bytes], Checkpoint] = LRUCache(checkpoint_bytes, _bytes_of)
        self._lessons: LRUCache[bytes, Lessons] = LRUCache(MOST_SCOPES)
        self._stored_ids: LRUCache[tuple[bytes, str], str] = LRUCache(MOST_SCOPES)
        self._locks: WeakValueDictionary[tuple[bytes, bytes], Lock] = WeakValueDictionary()

    def lessons(self, scope: bytes) -> Lessons:
        return self._lessons.setdefault(scope, Lessons())

    def longest_match(self, scope: bytes, digests: Sequence[bytes]) -> Checkpoint:
        """`digests` name the prefixes that may be replaced, shortest first."""
        for digest in reversed(digests):
            if found := self._checkpoints.get((scope, digest)):
                return found
        return UNTOUCHED

    def keep(self, scope: bytes, digest: bytes, checkpoint: Checkpoint) -> None:
        if _bytes_of(checkpoint) <= self._checkpoints.maxsize:
            self._checkpoints[scope, digest] = checkpoint
            lessons = self.lessons(scope)
            lessons.needed_from = min(lessons.needed_from, checkpoint.needed_from)

    def lock(self, scope: bytes, digest: bytes) -> Lock:
        """Requests that overflow together on one history wait for one summary."""
        return self._locks.setdefault((scope, digest), Lock())

    def stored_id(self, scope: bytes, shown: str) -> str:
        """A continued reply keeps its first id, but the upstream has all of it under the id of its last part."""
        return self._stored_ids.get((scope, shown), shown)

    def keep_stored_id(self, scope: bytes, shown: str, stored: str) -> None:
        self._stored_ids[scope, shown] = stored
