"""Tell a server that gives no finish reasons from a gateway that closes a cut stream tidily.

Both send a final event with no reason before it, so one such reply proves nothing, and is asked for again.
"""

from actors.domain.conversation.messages import AssistantMessage
from agentloop.wire.reader import ReplyReader

# Replies in a row that look whole, from a model that has never given a reason.
_PROOF = 2
_SENTENCE_ENDS = tuple(".!?`\"')]}*。！？")


def _looks_whole(message: AssistantMessage) -> bool:
    if calls := message.tool_calls:
        return all(call.malformed is None for call in calls)
    return message.text.rstrip().endswith(_SENTENCE_ENDS)


class UnlabelledEnds:
    def __init__(self) -> None:
        self._labelling: set[str] = set()
        self._seen: dict[str, int] = {}

    def judge(self, model: str, reader: ReplyReader) -> None:
        """Gives the reader a reason, if its server is one that never does."""
        if reader.reason is not None:
            self._labelling.add(model)
        elif reader.ended and reader.error is None and model not in self._labelling:
            if (seen := self._seen.get(model, 0)) < _PROOF:
                seen = self._seen[model] = seen + 1 if _looks_whole(reader.end()) else 0
            if seen >= _PROOF:
                reader.reason = "stop"
