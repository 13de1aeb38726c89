"""The tool `recall`: what it searches, and how it shows what it finds."""

import re
from collections.abc import Set

from actors.domain.compaction.names import all_text
from actors.domain.conversation.entries import CompactionEntry, ContextEdit, Entry, MessageEntry, NoteEntry
from actors.domain.conversation.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Text,
    ToolResultMessage,
    UserMessage,
)
from actors.domain.requests import ToolSpec

RECALL = ToolSpec(
    "recall",
    "Search what was masked, clipped or summarised out of this conversation. "
    "Give a phrase, some words, or an id from a note.",
    {
        "type": "object",
        "properties": {"query": {"type": "string"}, "page": {"type": "integer", "minimum": 1}},
        "required": ["query"],
    },
)
# Characters in one result: enough for a page of code, and never more than this share of the window's.
PAGE, WINDOW_SHARE = 6000, 1 / 8
# Excerpts in one result. They share the page, so a rare phrase comes with much that was around it.
EXCERPTS = 4
# A longer query is a pasted text, and its start finds it.
LONGEST_QUERY = 1000
# Room for a few tool names. A model may invent any number, of any length.
LONGEST_HEADING = 120


class Search:
    """Give it a branch's entries, newest first, until it `is_done`."""

    def __init__(self, query: str, page: int, characters: int, in_view: Set[str | None]) -> None:
        """`in_view` are the entries that the model sees whole."""
        self._query = query.strip()[:LONGEST_QUERY]
        self._page, self._characters, self._in_view = page, characters, in_view
        words = sorted(self._query.split(), key=len, reverse=True)
        self._phrase = re.compile(re.escape(self._query), re.IGNORECASE)
        self._words = [re.compile(re.escape(word), re.IGNORECASE) for word in words]
        # Whatever matches holds this, in its text or as its id.
        self.needle = words[0]
        self._omitted: set[str] = set()
        self._whole: tuple[str, Message] | None = None
        # Each match as its heading, its text and its place: of the phrase, and failing that of all its words.
        self._exact: list[tuple[str, str, int]] = []
        self._loose: list[tuple[str, str, int]] = []

    @property
    def is_done(self) -> bool:
        return self._whole is not None or len(self._exact) > self._page * EXCERPTS

    def read(self, entry: Entry) -> None:
        if type(entry) is ContextEdit and entry.content is None:
            self._omitted.add(entry.target_id)
        elif type(entry) is CompactionEntry:
            self._omitted.difference_update((entry.details or {}).get("summarised", ()))
        elif (
            (entry.id not in self._omitted or _is_tool_traffic(entry))
            and entry.id not in self._in_view
            and (message := _recallable(entry))
        ):
            heading = f"[{_speaker(message)[:LONGEST_HEADING]}, id {entry.id}]"
            if entry.id == self._query:
                self._whole = heading, message
            else:
                self._match(heading, all_text(message))

    def result(self) -> Content:
        if self._whole:
            heading, message = self._whole
            text, start = all_text(message), (self._page - 1) * self._characters
            end = start + self._characters
            images = [block for block in message.content if type(block) is Image and start == 0]
            return (Text(f"{heading}\n{text[start:end]}{self._more(end < len(text))}"), *images)
        matches, first = self._exact or self._loose, (self._page - 1) * EXCERPTS
        if not (shown := matches[first : first + EXCERPTS]):
            return (
                Text(f"Nothing{' more' * bool(matches)} that has left the context matches. Try fewer words."),
            )
        width = self._characters // len(shown)
        excerpts = [f"{heading}\n{self._excerpt(text, at, width)}" for heading, text, at in shown]
        return (
            Text("Newest first.\n\n" + "\n\n".join(excerpts) + self._more(len(matches) > first + EXCERPTS)),
        )

    def _match(self, heading: str, text: str) -> None:
        if (first := self._words[0].search(text)) is None:
            return
        start = 0
        while not self.is_done and (found := self._phrase.search(text, start)):
            self._exact.append((heading, text, found.start()))
            start = found.end() + self._characters // EXCERPTS // 2  # past what this excerpt shows
        if (
            not start
            and len(self._loose) <= self._page * EXCERPTS
            and all(word.search(text) for word in self._words)
        ):
            self._loose.append((heading, text, first.start()))

    def _excerpt(self, text: str, at: int, width: int) -> str:
        start = max(0, min(at - max(0, width - len(self._query)) // 2, len(text) - width))
        end = start + width
        return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))

    def _more(self, there_is: bool) -> str:
        return f"\n\n[There is more: ask again with page={self._page + 1}.]" if there_is else ""


def _is_tool_traffic(entry: Entry) -> bool:
    """That is omitted only to save tokens. Anything else was omitted because it is no part of the conversation."""
    if type(entry) is not MessageEntry or type(message := entry.message) is UserMessage:
        return False
    return type(message) is not AssistantMessage or (
        message.stop_reason != "length" and bool(message.tool_calls)
    )


def _recallable(entry: Entry) -> Message | None:
    if type(entry) is NoteEntry and entry.preamble is not None:
        return UserMessage((Text(entry.preamble), *entry.content))
    if type(entry) is not MessageEntry:
        return None
    message = entry.message
    if type(message) is ToolResultMessage:
        return None if message.tool_name == RECALL.name else message
    if type(message) is AssistantMessage:
        own = tuple(block for block in message.content if getattr(block, "name", None) != RECALL.name)
        return None if message.failed else AssistantMessage(own)
    return message


def _speaker(message: Message) -> str:
    if type(message) is ToolResultMessage:
        return f"result of {message.tool_name}"
    calls = message.tool_calls if type(message) is AssistantMessage else ()
    names = ", ".join(dict.fromkeys(call.name for call in calls))
    return f"assistant, calling {names}" if calls else message.role
