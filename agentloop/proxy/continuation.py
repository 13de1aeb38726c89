"""Get the rest of a reply whose first part the client already has."""

from collections.abc import Iterator

from attrs import define, field

from actors.domain.conversation.messages import AssistantMessage, Message
from agentloop.proxy.call import Call
from agentloop.proxy.delivery import Delivery, Event
from agentloop.proxy.splicing import SPLICES, Splice, seam
from agentloop.wire.fields import Json, expecting, loads
from agentloop.wire.reader import Delta
from agentloop.wire.sse import Frame, Splitter, event


def _events(raw: bytes) -> list[Json]:
    return [loads(frame.data) for frame in Splitter().feed(raw) if frame.data.lstrip().startswith("{")]


@define
class Continuation:
    """One attempt's events, as they must be to follow what was sent. Raises ValueError if they cannot."""

    splice: Splice
    said: str
    # A reply under a schema cannot start in its middle. It is asked for again, and must come out the same.
    restarts: bool
    # The cut fell in a tool call, so the text alone is not the reply.
    owes_call: bool
    _waiting: list[Event] = field(init=False, factory=list)
    _new: str = field(init=False, default="")
    _overlap: int | None = field(init=False, default=None)
    _has_added: bool = field(init=False, default=False)

    def messages(self) -> list[Message]:
        """What the request needs after the client's own history."""
        return seam.ask_for_rest(self.said) if self.said and not self.restarts else []

    def feed(self, frame: Frame, deltas: list[Delta], ended: bool) -> Iterator[Event]:
        self._waiting.append((frame, deltas))
        if self._overlap is None:
            self._new += "".join(text for kind, text in deltas if kind == "text")
            ended |= any(kind in ("tool_call", "other") for kind, _ in deltas)
            self._overlap = seam.overlap(self.said, self._new, ended=ended, restarts=self.restarts)
        while self._overlap is not None and self._waiting:
            yield from self._spliced(*self._waiting.pop(0))

    def check(self, reply: AssistantMessage) -> None:
        stops_short = seam.is_mid_sentence(self.said) and not self._has_added
        if self._waiting or ((self.owes_call or stops_short) and not reply.tool_calls):
            raise ValueError("the rest of the reply did not come")

    def _spliced(self, frame: Frame, deltas: list[Delta]) -> Iterator[Event]:
        if not frame.data.lstrip().startswith("{"):  # a comment, or the mark of the end
            yield frame, []
            return
        text, overlap = "".join(text for kind, text in deltas if kind == "text"), self._overlap or 0
        text, self._overlap = text[overlap:], max(0, overlap - len(text))
        self._has_added |= bool(text)
        with expecting("event"):
            events = list(self.splice.rewrite(loads(frame.data), text))
        if events:
            raw = b"".join(event(one, frame.name and one.get("type", frame.name)) for one in events)
            # Thinking that follows text is no reason to send: the client would no longer be inside its text.
            others = [d for d in deltas if d.kind != "text" and not (d.kind == "thinking" and self.said)]
            yield frame._replace(raw=raw), [Delta("text", text), *others] if text else others


async def continuation_of(call: Call, delivery: Delivery, owes_call: bool) -> Continuation | None:
    """None if nothing could follow what was sent. A server's own tool may have run, and must not run twice."""
    splice_type, said = SPLICES.get(call.codec.NAME), delivery.said
    if splice_type is None or call.has_alternatives or "other" in delivery.kinds:
        return None
    try:
        with expecting("event"):
            if delivery.last_kind == "thinking":
                held = [
                    (at, one) for at, (frame, _) in enumerate(delivery.held) for one in _events(frame.raw)
                ]
                count = splice_type.thinking_ends(_events(delivery.last)[-1], [one for _, one in held])
                if count is None or said.strip():
                    return None
                await delivery.release(held[count - 1][0] + 1 if count else 0)
            outline: list[Json | str] = []
            for part in delivery.outline:
                outline += [part] if isinstance(part, str) else _events(part)
            splice = splice_type(outline, _events(delivery.last)[-1])
    except ValueError:
        return None
    said = said if said.strip() else ""
    return Continuation(splice, said, call.is_constrained, owes_call and bool(said))
