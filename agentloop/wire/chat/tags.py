"""Join a reply's text, apart from the thinking that a server left at its start, in tags."""

import re
from collections.abc import Iterator
from itertools import pairwise

from actors.domain.conversation.messages import Block, Text, Thinking
from agentloop.wire.chat.encoding import THINKING_TAGS
from agentloop.wire.reader import Delta

# A chat template may write the opening tag itself, so that the reply has only the closing one.
_LONE_CLOSE = re.compile(r"^</think>[ \t]*\n|(?<=[.!?。])</think>", re.MULTILINE)
_LONGEST_TAG = max(map(len, THINKING_TAGS.values()))


def _is_cumulative(pieces: list[str]) -> bool:
    """Whether each piece is the whole text so far. Two pieces, or one word, could be so by chance."""
    grows = all(new.startswith(old) for old, new in pairwise(pieces))
    return grows and len(set(pieces)) > 2 and len(set(pieces[-1].split())) > 1


class TaggedText:
    """Holds back no more than could be the start of a tag."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._held = ""
        self._closing: str | None = None
        # Whether the answer has begun, so that no tag can follow.
        self.is_plain = False

    def add(self, text: str) -> list[Delta]:
        self.pieces.append(text)
        if self.is_plain:
            return [Delta("text", text)]
        return [delta for delta in self._sort(self._held + text) if delta.text]

    def is_restated_by(self, text: object) -> bool:
        return bool(text) and len(self.pieces) > 1 and text == "".join(self.pieces)

    def flush(self) -> list[Delta]:
        held, self._held = self._held, ""
        return [Delta("thinking" if self._closing else "text", held)] if held else []

    def _sort(self, text: str) -> Iterator[Delta]:
        self._held = ""
        if self._closing is None:
            text = text if (start := text.lstrip()) else text[-_LONGEST_TAG:]
            if opening := next((tag for tag in THINKING_TAGS if start.startswith(tag)), None):
                self._closing, text = THINKING_TAGS[opening], start.removeprefix(opening)
            elif any(tag.startswith(start) for tag in THINKING_TAGS):
                self._held = text
                return
        if closing := self._closing:
            thought, found, text = text.partition(closing)
            if not found:
                held = next(
                    (closing[:n] for n in range(len(closing), 0, -1) if thought.endswith(closing[:n])), ""
                )
                thought, self._held = thought.removesuffix(held), held
            yield Delta("thinking", thought)
            self._closing = "" if found else closing
        if self._closing == "":
            text = text.lstrip()
        self.is_plain = bool(text)
        yield Delta("text", text)

    def blocks(self, is_answer: bool) -> list[Block]:
        """An answer whose tag never closes, and is followed by a space, only mentions it."""
        text = self.pieces[-1] if _is_cumulative(self.pieces) else "".join(self.pieces)
        start = text.lstrip()
        for opening, closing in THINKING_TAGS.items():
            is_mention = is_answer and start.startswith(f"{opening} ") and closing not in start
            if start.startswith(opening) and not is_mention:
                thought, _, rest = start.removeprefix(opening).partition(closing)
                return [Thinking(thought, opening), Text(rest.lstrip())]
        if found := _LONE_CLOSE.search(text):
            thought, rest = text[: found.start()], text[found.end() :].lstrip()
            if rest and "<think>" not in thought and thought.count("```") % 2 == 0:
                return [Thinking(thought, "<think>"), Text(rest)]
        return [Text(text)]
