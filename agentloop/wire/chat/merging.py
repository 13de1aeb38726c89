"""Join the fragments of fields that the format does not define, such as signatures."""

from collections.abc import Collection, Mapping
from typing import Any

from agentloop.wire.fields import Json

# These label a value, so a later fragment repeats them and does not continue them.
_LABELS = ("type", "id", "format", "index")
# These hold running text, in which a fragment may well equal the text before it.
_PROSE = ("text", "summary", "thinking")


class _Text(list[str]):
    """A string in fragments, since adding to a long string copies it."""


def _continues(last: object, new: object) -> bool:
    """Whether two entries of a list are fragments of one."""
    if not (isinstance(last, dict) and isinstance(new, dict)):
        return False
    if any(None not in (last.get(label), new.get(label)) and last[label] != new[label] for label in _LABELS):
        return False
    is_closed = last.get("signature") and any(new.get(name) for name in _PROSE)
    return not (is_closed or "data" in last) and any(name in last for name in _PROSE)


def _merged(name: str, old: Any, new: Any) -> Any:
    if isinstance(new, str) and name not in _LABELS:
        old = old if type(old) is _Text else _Text()
        if new and (name in _PROSE or old != [new]):
            old.append(new)
        return old
    if isinstance(new, dict):
        old = old if isinstance(old, dict) else {}
        for key, value in new.items():
            old[key] = old.get(key) if value is None else _merged(key, old.get(key), value)
        return old
    if isinstance(new, list):
        old = old if type(old) is list else []
        earlier = len(old)
        for position, entry in enumerate(new):
            if position == 0 and old and _continues(old[-1], entry):
                _merged("", old[-1], entry)
            elif not (isinstance(entry, dict) and earlier and joined(old[earlier - 1]) == entry):
                old.append(_merged("", None, entry))
        return old
    return new


def merge(fields: Json, fragment: Mapping[str, Any], known: Collection[str]) -> None:
    for name, value in fragment.items():
        if value and name not in known:
            fields[name] = _merged(name, fields.get(name), value)


def joined(value: Any) -> Any:
    if type(value) is _Text:
        return "".join(value)
    if isinstance(value, dict):
        return {name: joined(one) for name, one in value.items()}
    return [joined(one) for one in value] if isinstance(value, list) else value
