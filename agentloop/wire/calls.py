"""A tool call's arguments: to JSON text, and from the pieces in which servers send them."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from attrs import evolve

from actors.domain.conversation.cleaning import parse_call
from actors.domain.conversation.messages import Extra, ToolCall
from agentloop.wire.fields import dumps, json_values, loads, own_fields

# How chat templates open and close a call. A server whose parser fails leaves these in the text.
_CALL_OPENING = re.compile(
    r"<(?:\w+:)?(?:tool_call|function_calls?)>|<function=|<[|｜]tool.calls?(?:.section)?.begin[|｜]>"
)
_CALL_CLOSING = re.compile(
    r"(?:</(?:\w+:)?(?:tool_call|function|function_calls?)>|<[|｜]tool.calls?(?:.section)?.end[|｜]>)\Z"
)
_UNCLOSED_OPENINGS = ("[TOOL_CALLS]", "<|python_tag|>")
_LONGEST_CLOSING = 40


def arguments_json(call: ToolCall) -> str:
    return dumps(call.arguments).decode()


def arguments_text(value: object) -> str:
    """Some servers send the object itself in place of its JSON."""
    return value if isinstance(value, str) else "" if value is None else dumps(value).decode()


def is_custom(format: str, call: ToolCall) -> bool:
    """A custom tool takes free text, which is kept as the argument `input`."""
    return str(own_fields(format, call.extra).get("type")).startswith("custom")


def is_whole(pieces: Sequence[str]) -> bool:
    return bool(pieces) and pieces[-1].rstrip().endswith("}") and _sole_object("".join(pieces)) is not None


def _sole_object(text: str) -> dict[str, Any] | None:
    """The one object that a text holds, be it repeated, quoted, or beside placeholders such as {} and null."""
    with suppress(ValueError, RecursionError):
        values = [loads(one) if isinstance(one, str) and one else one for one in json_values(text)]
        first, *others = [value for value in values if value not in (None, "", {}, [])] or [{}]
        if isinstance(first, dict) and all(other == first for other in others):
            return first
    return None


def _restated(pieces: Sequence[str]) -> dict[str, Any] | None:
    """The last piece, if it says again what those before it said: joined, or each the whole text so far."""
    *before, last = pieces
    if last.startswith("".join(before)) or all(map(last.startswith, before)):
        return _sole_object(last)
    return None


def call_of(call_id: str, name: str, pieces: Sequence[str], extra: Extra = None) -> ToolCall:
    """Arguments with no one reading stay `malformed`."""
    call = parse_call(call_id, name, "".join(pieces))
    if call.malformed is not None:
        arguments = _sole_object(call.malformed)
        if arguments is None:
            arguments = _restated(pieces)
        if arguments is not None:
            call = parse_call(call_id, name, arguments)
    return evolve(call, extra=extra) if extra else call


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def with_known_name(call: ToolCall, names: Collection[str]) -> ToolCall:
    """Mend a name that is one tool's but for its case, its punctuation, or a template's token beside it."""
    if call.name in names:
        return call
    said = _letters(call.name.partition("<|")[0].strip().removeprefix("functions."))
    meant = [name for name in names if _letters(name) == said]
    return evolve(call, name=meant[0]) if said and len(meant) == 1 else call


def ends_in_call(text: str, names: Collection[str]) -> bool:
    """Such a call is asked for again and is never run, since a model may also be quoting one."""
    if text.lstrip().startswith(_UNCLOSED_OPENINGS):
        return any(name in text for name in names)
    if not (names and _CALL_CLOSING.search(text.rstrip()[-_LONGEST_CLOSING:])):
        return False
    opening = _CALL_OPENING.search(text)
    return opening is not None and any(name in text[opening.end() :] for name in names)
