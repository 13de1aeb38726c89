"""The paths and identifiers in tool traffic. They are a small part of it, and what a model most often uses again."""

import re
from collections.abc import Iterator

from actors.domain.conversation.messages import Message, Text, ToolCall

# A shorter name is easy to guess or to find again, and a longer one is data.
SHORTEST_NAME, LONGEST_NAME = 7, 200
# Alphabets that put spaces between words. In others a sentence would run into the name beside it.
_WORD = re.compile(rf"[\w\u00c0-\u052f./@-]{{{SHORTEST_NAME},}}", re.ASCII)
_JOINED = re.compile(r"[A-Za-z].*[_./\d]|[_./\d].*[A-Za-z]|[a-z][A-Z]|\w-\w+-[A-Za-z]")


def strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from strings_in(part)


def all_text(message: Message) -> str:
    """Its texts and its calls' arguments, with no quoting."""
    parts: list[str] = []
    for block in message.content:
        if type(block) is Text:
            parts.append(block.text)
        elif type(block) is ToolCall:
            parts.extend(strings_in(block.arguments))
    return "\n".join(parts)


def names_in(text: str) -> list[str]:
    """In order, each once. A name has what no word has: a joint, a digit, a change of case, or two hyphens."""
    words = dict.fromkeys(word.rstrip("./-") for word in dict.fromkeys(_WORD.findall(text)))
    return [word for word in words if SHORTEST_NAME <= len(word) <= LONGEST_NAME and _JOINED.search(word)]


def first_that_fit(names: list[str], characters: float) -> list[str]:
    for count, name in enumerate(names):
        if (characters := characters - len(name) - 1) < 0:
            return names[:count]
    return names
