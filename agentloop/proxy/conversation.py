"""What goes upstream for one client request: its own bytes, until a repair of its history is needed."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from attrs import evolve

from actors.domain.compaction.sizing import BYTES_PER_WEIGHT, SizeEstimator, weigh, weigh_preamble
from actors.domain.conversation.messages import Message
from actors.domain.recovery.evidence import SMALLEST_TRUNCATED
from actors.domain.requests import Messages, Request
from actors.domain.shape import ORIGINAL, Shape
from agentloop.proxy.call import Call
from agentloop.proxy.history import History
from agentloop.proxy.memory import UNTOUCHED, Checkpoint, Memory
from agentloop.proxy.settings import MIB
from agentloop.proxy.upstream import Headers
from agentloop.wire.fields import Json, dumps

COMPACTED_HEADER = "x-agentloop-compacted"
RESHAPED_HEADER = "x-agentloop-reshaped"
# A history a little shorter than one that overflowed, as when a prompt is reworded, is taken to overflow too.
NEARLY = 0.9
# No window is declared, so the only bounds are those that rejections show.
UNKNOWN_WINDOW = 10**9
# Parsing a longer history would hold up every other stream for more than about ten milliseconds.
_PARSED_IN_PLACE = MIB
_PREVIOUS = "previous_response_id"
_UNREAD = Request("reply", "", "", Messages([]), (), 1)


class Outgoing(NamedTuple):
    headers: Headers
    body: bytes
    streams: bool


class Conversation:
    def __init__(self, call: Call, memory: Memory) -> None:
        self.call, self.memory, self.scope = call, memory, call.scope()
        self.lessons = memory.lessons(self.scope)
        self.checkpoint = UNTOUCHED
        self.shape = ORIGINAL
        # Lowered to fit the window, for this request alone.
        self.cap: int | None = None
        self._history: History | None = None

    @property
    def history(self) -> History | None:
        """None if the body is not a request of its format, so that it can only be sent as it is."""
        if self._history is None:
            with suppress(ValueError):
                self._history = History(self.call)
        return self._history

    async def load(self) -> None:
        """Have a long history ready, without stalling the event loop."""
        if self._history is None and len(self.call.json) > _PARSED_IN_PLACE:
            await asyncio.to_thread(lambda: self.history and self.history.digests())

    def release(self) -> None:
        """A parsed history is several times its bytes, so it is not held while a reply is written."""
        self._history = None

    async def recall(self, *, overflowed: bool = False) -> bool:
        """Take up an earlier repair of this history, if it is needed. Returns whether that changed anything."""
        size = len(self.call.json)
        if size < self.lessons.needed_from and not overflowed:
            return False
        await self.load()
        if self.history is None or self.history.asked.stateful:
            return False
        found = self.memory.longest_match(self.scope, self.history.replaceable())
        if (size < found.needed_from and not overflowed) or found in (UNTOUCHED, self.checkpoint):
            return False
        self.checkpoint = found
        self.shape = found.shape if self.shape == ORIGINAL else self.shape
        if size < found.needed_from:
            self.keep(found)
        return True

    def keep(self, checkpoint: Checkpoint) -> None:
        """Use this checkpoint now, and for later requests that begin the same way."""
        assert self.history
        needed_from = min(checkpoint.needed_from, NEARLY * len(self.call.json))
        self.checkpoint = checkpoint = evolve(checkpoint, needed_from=needed_from)
        if 0 < (cut := checkpoint.summarised) < checkpoint.length:  # a branch may share only the summary
            edits = {at: content for at, content in checkpoint.edits.items() if at < cut}
            self.memory.keep(
                self.scope, self.history.digests()[cut], evolve(checkpoint, length=cut, edits=edits)
            )
        self.memory.keep(self.scope, self.history.digests()[checkpoint.length], checkpoint)

    def try_known_shape(self) -> bool:
        """After a refusal, what helped another conversation with this model comes before any search."""
        if self.shape != ORIGINAL or (known := self.lessons.shape) == ORIGINAL or not self.history:
            return False
        self.shape = known
        return True

    def accepted(self, size: int) -> None:
        self.lessons.accepted = max(self.lessons.accepted, size)
        if self.shape != self.checkpoint.shape and self.history:
            self.lessons.shape = self.shape.shared()
            if not self.history.asked.stateful:
                length = len(self.history.messages)
                self.keep(evolve(self.checkpoint, length=length, needed_from=0, shape=self.shape))

    def has_plateaued(self, counted: int, sent_bytes: int) -> bool:
        """Whether the upstream has counted two requests of different sizes alike, and far too low.

        It then drops input in silence. One low count shows nothing: some servers leave out what they cached.
        """
        if (
            self.call.lets_server_shorten
            or not SMALLEST_TRUNCATED <= counted < sent_bytes // BYTES_PER_WEIGHT // 2
        ):
            return False
        (last_counted, last_bytes), self.lessons.undercounted = (
            self.lessons.undercounted,
            (counted, sent_bytes),
        )
        return counted == last_counted and sent_bytes != last_bytes

    def request(self, more: Sequence[Message] = ()) -> Request:
        return self.history.request(self.checkpoint, self.shape, more) if self.history else _UNREAD

    def weight(self) -> int:
        request = self.request()
        return weigh_preamble(request.system, request.tools) + sum(weigh(m.content) for m in request.messages)

    def estimator(self, sent_bytes: int) -> SizeEstimator:
        """Healthy requests are measured only in bytes. This one, of `sent_bytes`, gives the rate."""
        accepted = self.weight() * self.lessons.accepted // sent_bytes
        return SizeEstimator(UNKNOWN_WINDOW, UNKNOWN_WINDOW, accepted)

    def prompt_at(self) -> int | None:
        """Where the running prompt starts in `request`, or 0 if a summary holds it."""
        if self.history is None:
            return None
        pending, _ = self.history.prompt()
        positions = list(self.history.view(self.checkpoint))
        return positions.index(pending[0]) if pending and pending[0] in positions else 0

    def outgoing(self, more: Sequence[Message] = ()) -> Outgoing:
        """`more` follows the client's history."""
        call, renamed = self.call, self._renamed()
        is_changed = self.checkpoint.compacts or self.shape != ORIGINAL or self.cap or more or renamed
        if not (is_changed and self.history):
            return Outgoing(call.headers, call.raw, call.streams)
        body = self.history.body(evolve(self.request(more), shape=self._capped(self.shape))) | renamed
        return Outgoing(call.headers_for_another_body(), dumps(body), bool(body.get("stream")))

    def notes(self) -> dict[str, str]:
        """Headers that tell the client how the model's view differs from its own."""
        checkpoint, shape, notes = self.checkpoint, self.shape, {}
        if checkpoint.compacts:
            notes[COMPACTED_HEADER] = f"summarised={checkpoint.summarised}, shortened={len(checkpoint.edits)}"
        changes = [change.partition(":")[0] for change in sorted(shape.changes)]
        changes += ["lower-cap"] * bool(self.cap or shape.max_tokens) + ["left-out"] * bool(shape.hidden)
        return notes | {RESHAPED_HEADER: ", ".join(changes)} if changes else notes

    def _capped(self, shape: Shape) -> Shape:
        return evolve(shape, max_tokens=min(self.cap, shape.max_tokens or self.cap)) if self.cap else shape

    def _renamed(self) -> Json:
        if not isinstance(shown := self.call.fields.get(_PREVIOUS), str):
            return {}
        stored = self.memory.stored_id(self.scope, shown)
        return {} if stored == shown else {_PREVIOUS: stored}
