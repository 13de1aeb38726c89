"""Read a record's file: check the whole tree at once, and decode each entry only when it is needed.

An unreadable line that nothing descends from is a torn write, and is passed over. A missing parent is damage,
and is never passed over, because the history would silently be shorter.
"""

import os
import re
from array import array
from collections.abc import Callable, Collection, Iterator, MutableMapping
from typing import NamedTuple

from attrs import Factory, define

from actors.domain.conversation.entries import Entry, Record
from actors.domain.errors import RecordError
from agentloop.storage.decoding import decode_entry
from agentloop.storage.lines import (
    Lines,
    Link,
    Path,
    is_header,
    is_torn_header,
    numbered_lines,
    read_link,
    refusal,
)

_NUMBER = re.compile("[0-9a-f]{8,15}")


@define
class Survey:
    """What one pass over a file finds."""

    header: bytes | None = None
    header_line: int = 0
    last_line: int = 0
    leaf_id: str | None = None
    last_number: int = 0
    torn_lines: list[int] = Factory(list)
    # The offsets of `custom` entries, by kind.
    custom: dict[str, "array[int]"] = Factory(dict)
    # For a parent that stands after a child of its own, the offset of its end.
    late_parents: dict[str, int] = Factory(dict)

    @property
    def has_header(self) -> bool:
        return self.header is not None


class Loaded(NamedTuple):
    record: Record
    has_header: bool
    torn_lines: list[int]


def last_number(ids: Collection[str]) -> int:
    """Ids count up in hexadecimal. None of `ids` lies past this number."""
    if set(map(len, ids)) == {8} and _NUMBER.fullmatch(highest := max(ids)):  # the usual case, and quick
        return int(highest, 16)
    return max((int(it, 16) for it in filter(_NUMBER.fullmatch, ids)), default=0)


def _damage(path: Path, number: int, cause: str) -> RecordError:
    name = os.fspath(path)
    return RecordError(
        f"{name}, line {number}: {cause}. To save what is left, run: agentloop repair {name} OUT"
    )


def decode_at(path: Path, offset: int, line: bytes) -> Entry:
    try:
        return decode_entry(line)
    except (ValueError, RecursionError) as error:
        number = next((number for number, start, _ in numbered_lines(path) if start >= offset), 0)
        raise _damage(path, number, f"the entry is damaged ({error})") from None


class LazyEntries(MutableMapping[str, Entry]):
    """`decode` is given an entry's id and its line."""

    def __init__(self, lines: dict[str, Entry | bytes], decode: Callable[[str, bytes], Entry]) -> None:
        self._stored = lines
        self._decode = decode

    def __getitem__(self, entry_id: str) -> Entry:
        if isinstance(entry := self._stored[entry_id], bytes):
            entry = self._stored[entry_id] = self._decode(entry_id, entry)
        return entry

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


def _links(path: Path) -> Iterator[tuple[int, Link]]:
    return ((offset, read[0]) for _, offset, line in numbered_lines(path) if (read := read_link(line)))


def _check_late_parents(path: Path, late: dict[str, tuple[int, str]], torn: list[int]) -> None:
    """`late` holds the entries whose parent had not been read yet, which every cycle has one of."""
    parents = {link.id: link.parent_id for _, link in _links(path)}
    for number, parent_id in late.values():
        if parent_id not in parents:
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
            entry_id = parents[entry_id]
        rooted |= walked


def _find_header(path: Path, lines: Lines, torn: list[int]) -> tuple[int, bytes | None]:
    for number, _, line in lines:
        if is_header(path, number, line):
            return number, line
        if not is_torn_header(line):
            raise _damage(
                path, torn[0] if torn else number, "not a session header, so this may not be a record"
            )
        torn.append(number)
    return 0, None


def survey(path: Path, keep: dict[str, Entry | bytes] | None = None) -> Survey:
    """Check the tree. `keep` is filled with each entry's line, by its id."""
    found, lines = Survey(), numbered_lines(path)
    found.header_line, found.header = _find_header(path, lines, found.torn_lines)
    seen = {} if keep is None else keep
    late: dict[str, tuple[int, str]] = {}
    awaited, leaf_id, number = found.late_parents, None, 0
    for number, offset, line in lines:
        try:
            read = read_link(line)
        except RecursionError:
            raise refusal(path, number, "nested deeper than the limit of about 1,000 levels") from None
        if read is None:
            found.torn_lines.append(number)
            continue
        link = read[0]
        entry_id, parent_id = link.id, link.parent_id
        if entry_id in seen:
            raise _damage(path, number, f"the id {entry_id!r} is repeated")
        if parent_id != leaf_id and parent_id is not None and parent_id not in seen:
            late[entry_id], awaited[parent_id] = (number, parent_id), 0
        if awaited and entry_id in awaited:
            awaited[entry_id] = offset + len(line)
        if link.custom_type and (kind := link.kind):
            found.custom.setdefault(kind, array("Q")).append(offset)
        seen[entry_id] = b"" if keep is None else read[1]
        leaf_id = entry_id
    if late:
        _check_late_parents(path, late, found.torn_lines)
    found.last_line, found.leaf_id, found.last_number = number, leaf_id, last_number(seen)
    return found


def load(path: Path) -> Loaded:
    """The whole record, in memory. What happens to the file afterwards does not change it."""
    stored: dict[str, Entry | bytes] = {}

    def decode(entry_id: str, line: bytes) -> Entry:
        try:
            return decode_entry(line)
        except (ValueError, RecursionError):
            return decode_at(path, next((at for at, link in _links(path) if link.id == entry_id), 0), line)

    found = survey(path, stored)
    return Loaded(Record(LazyEntries(stored, decode), found.leaf_id), found.has_header, found.torn_lines)
