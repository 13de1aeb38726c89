"""Chat Completions: clients join the deltas of each field, and some group chunks by their id."""

from collections.abc import Iterator, Sequence

from agentloop.proxy.splicing.base import Outline, Splice
from agentloop.wire.fields import Json, without


class ChatSplice(Splice):
    def __init__(self, outline: Outline, last: Json) -> None:
        self._identity = {name: last[name] for name in ("id", "created") if name in last}

    @staticmethod
    def thinking_ends(last: Json, held: Sequence[Json]) -> int | None:
        """Plain thinking may stop anywhere. A tag in the content stays open, and details stay unsigned."""
        deltas = [choice.get("delta") or {} for event in (last, *held) for choice in event["choices"]]
        return None if deltas[0].get("content") or any(d.get("reasoning_details") for d in deltas) else 0

    def rewrite(self, event: Json, text: str) -> Iterator[Json]:
        for choice in event.get("choices") or ():
            delta = without(choice.get("delta") or {}, ("role", "content", "refusal"))
            choice["delta"], text = delta | ({"content": text} if text else {}), ""
        yield event | self._identity
