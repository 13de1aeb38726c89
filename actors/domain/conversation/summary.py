"""The text that stands in for summarised history, and the parts that it is made of."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from actors.domain.conversation.messages import Text, UserMessage

PREAMBLE = "Notes on the earlier part of this conversation, which is no longer shown:\n\n"
_NAMES = "\n\nPaths and names met in that part, in order:\n"
_COMMANDS = "\n\nThe latest one-line calls in that part, in order:\n"
_EARLIER = "\n\nWhat the user wrote in that part, word for word and in order:"
# In the past tense, because the summary is still read after the request has been answered.
_UNANSWERED = "\n\nWhen these notes were written, the assistant was still working on this from the user:"
_LABEL = "\n\n[user] "
_Range = tuple[int, int]


class _Layout(msgspec.Struct):
    """Where each part lies in the text, so that no user's words can pass for a heading."""

    notes: _Range
    names: _Range
    earlier: list[_Range]
    unanswered: list[_Range]
    commands: _Range = (0, 0)


class Summary(Struct, frozen=True):
    # What a model or a hook wrote.
    notes: str
    names: tuple[str, ...] = ()
    # The user's own messages.
    earlier: tuple[str, ...] = ()
    unanswered: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()

    def render(self) -> tuple[str, dict[str, Any]]:
        """The text, and the details that `parse` needs."""
        pieces: list[str] = []
        length = 0

        def put(label: str, text: str) -> _Range:
            nonlocal length
            pieces.extend((label, text))
            length += len(label) + len(text)
            return length - len(text), length

        def put_all(heading: str, texts: tuple[str, ...]) -> list[_Range]:
            return [put(_LABEL if at else heading + _LABEL, text) for at, text in enumerate(texts)]

        layout = _Layout(
            notes=put("", self.notes),
            names=put(_NAMES if self.names else "", " ".join(self.names)),
            commands=put(_COMMANDS if self.commands else "", "\n".join(self.commands)),
            earlier=put_all(_EARLIER, self.earlier),
            unanswered=put_all(_UNANSWERED, self.unanswered),
        )
        return "".join(pieces), {"layout": msgspec.json.decode(msgspec.json.encode(layout))}

    @classmethod
    def parse(cls, text: str, details: Mapping[str, Any] | None) -> "Summary":
        """Another program's summary is all notes."""
        try:
            layout = msgspec.convert((details or {}).get("layout"), _Layout)
        except msgspec.ValidationError:
            return cls(text)
        return cls(
            text[slice(*layout.notes)],
            tuple(text[slice(*layout.names)].split()),
            tuple(text[start:end] for start, end in layout.earlier),
            tuple(text[start:end] for start, end in layout.unanswered),
            tuple(text[slice(*layout.commands)].splitlines()),
        )


NO_SUMMARY = Summary("")


def summary_message(text: str) -> UserMessage:
    return UserMessage((Text(PREAMBLE + text),))
