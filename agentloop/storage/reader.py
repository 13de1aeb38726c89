"""Open a record: check the whole tree at once, and decode each entry only when it is needed.

An unreadable line that nothing descends from is a torn write, and is passed over. A missing parent is damage,
and is never passed over, because the history would silently be shorter.
"""

import os
from array import array
from collections.abc import Iterator, MutableMapping, Sequence
from typing import NamedTuple

from actors.domain.conversation.entries import Entry, Record, WindowEntry
from actors.domain.errors import RecordError
from agentloop.storage.decoding import decode_entry
from agentloop.storage.encoding import WINDOW_TYPE
from agentloop.storage.lines import Path, is_header, is_torn_header, numbered_lines, read_link


class Loaded(NamedTuple):
    record: Record
    has_header: bool
    torn_lines: list[int]


def _damage(path: Path, number: int, cause: str) -> RecordError:
    name = os.fspath(path)
    return RecordError(
        f"{name}, line {number}: {cause}. To save what is left, run: agentloop repair {name} OUT"
    )


class _Entries(MutableMapping[str, Entry]):
    def __init__(self, path: Path, stored: dict[str, Entry | bytes], numbers: Sequence[int]) -> None:
        self._path = path
        self._numbers = numbers
        self._stored = stored

    def __getitem__(self, entry_id: str) -> Entry:
        entry = self._stored[entry_id]
        if not isinstance(entry, bytes):
            return entry
        try:
            decoded = self._stored[entry_id] = decode_entry(entry)
        except (ValueError, RecursionError) as error:
            number = self._numbers[list(self._stored).index(entry_id)]
            raise _damage(self._path, number, f"the entry is damaged ({error})") from None
        return decoded

    def __setitem__(self, entry_id: str, entry: Entry) -> None:
        self._stored[entry_id] = entry

    def __delitem__(self, entry_id: str) -> None:
        raise TypeError("a record only grows")

    def __contains__(self, entry_id: object) -> bool:
        return entry_id in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def _check_late_parents(
    path: Path, late: dict[str, tuple[int, str]], entries: _Entries, torn: list[int]
) -> None:
    """`late` holds the entries whose parent had not been read yet, which every cycle has one of."""
    for number, parent_id in late.values():
        if parent_id not in entries:
            if culprit := max((line for line in torn if line < number), default=0):
                raise _damage(
                    path, culprit, f"unreadable, and line {number} has lost its parent {parent_id!r}"
                )
            raise _damage(path, number, f"its parent {parent_id!r} is missing")
    rooted: set[str | None] = {None}
    for start, (number, _) in late.items():
        walked: set[str] = set()
        entry_id: str | None = start
        while entry_id is not None and entry_id not in rooted:
            if entry_id in walked:
                raise _damage(path, number, f"its parents form a cycle through {entry_id!r}")
            walked.add(entry_id)
            entry_id = entries[entry_id].parent_id
        rooted |= walked


def load(path: Path) -> Loaded:
    lines, has_header = numbered_lines(path), False
    torn: list[int] = []
    for number, line in lines:
        if has_header := is_header(path, number, line):
            break
        if not is_torn_header(line):
            raise _damage(
                path, torn[0] if torn else number, "not a session header, so this may not be a record"
            )
        torn.append(number)
    stored: dict[str, Entry | bytes] = {}
    numbers = array("Q")  # each entry's line, kept apart so that the collector has nothing to trace
    late: dict[str, tuple[int, str]] = {}
    window_ids, leaf_id = [], None
    for number, line in lines:
        if (read := read_link(path, number, line)) is None:
            torn.append(number)
            continue
        link, line = read
        if link.id in stored:
            raise _damage(path, number, f"the id {link.id!r} is repeated")
        if link.parent_id != leaf_id and link.parent_id is not None and link.parent_id not in stored:
            late[link.id] = number, link.parent_id
        if link.custom_type == WINDOW_TYPE:
            window_ids.append(link.id)
        leaf_id = link.id
        stored[leaf_id] = line
        numbers.append(number)
    entries = _Entries(path, stored, numbers)
    _check_late_parents(path, late, entries, torn)
    windows = tuple(entry for entry in map(entries.get, window_ids) if isinstance(entry, WindowEntry))
    return Loaded(Record(entries, leaf_id, windows), has_header, torn)
