"""Copy what can be saved of a damaged record to a new file."""

import json
import os
from collections.abc import Iterator
from typing import Any

from actors.domain.errors import RecordError
from agentloop.storage.decoding import decode_entry
from agentloop.storage.disk import write_new
from agentloop.storage.encoding import new_header
from agentloop.storage.lines import Link, Path, is_header, numbered_lines, read_link


def _sound(line: bytes) -> tuple[Link, bytes] | None:
    try:
        if read := read_link(line.strip(b"\0")):
            decode_entry(read[1])
    except (ValueError, RecursionError):
        return None
    return read


class _Salvage:
    """Every saved entry hangs from one saved before it, so the result has no gap and no cycle."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self.saved: dict[str, bytes] = {}
        self._last_id: str | None = None
        # For an id that was lost, the saved entries on either side of it. For a repeated id, its new one.
        self._before_gap: dict[str, str | None] = {}
        self._after_gap: dict[str, str] = {}
        self._renamed: dict[str, str] = {}

    def lines(self) -> Iterator[bytes]:
        header = None
        for number, _, line in numbered_lines(self.path):
            if header is None and not self.saved and is_header(self.path, number, line):
                header = line.strip() + b"\n"
            elif read := _sound(line):
                self._save(number, *read)
            else:
                self.notes.append(f"line {number}: unreadable, and lost ({len(line):,} bytes)")
        if header is None:
            if not self.saved:
                raise RecordError(f"{os.fspath(self.path)}: nothing in it is part of a record")
            self.notes.append("the header was missing, so a new one was written")
        yield header or new_header()
        yield from self.saved.values()

    def _save(self, number: int, link: Link, line: bytes) -> None:
        line = line.strip() + b"\n"
        if self.saved.get(link.id) == line:
            self.notes.append(f"line {number}: a copy of an earlier line, left out")
            return
        entry: dict[str, Any] = json.loads(line)
        changes: dict[str, str | None] = {}
        for key in ("parentId", "targetId", "firstKeptEntryId"):
            if isinstance(entry.get(key), str) and entry[key] in self._renamed:
                changes[key] = self._renamed[entry[key]]
        if link.id in self.saved:
            changes["id"] = self._renamed[link.id] = f"{link.id}-{number}"
            self.notes.append(f"line {number}: its id was repeated, and is now {changes['id']!r}")
        entry_id = changes.get("id") or link.id
        if link.parent_id is not None and link.parent_id not in self.saved:
            changes["parentId"] = self._before_gap.setdefault(link.parent_id, self._last_id)
            self._after_gap.setdefault(link.parent_id, entry_id)
            self.notes.append(
                f"line {number}: its parent {link.parent_id!r} is lost; joined to the entry before"
            )
        if link.type == "compaction" and entry.get("firstKeptEntryId") in self._after_gap:
            changes["firstKeptEntryId"] = self._after_gap[entry["firstKeptEntryId"]]
        self.saved[entry_id] = json.dumps(entry | changes).encode() + b"\n" if changes else line
        self._last_id = entry_id


def repair(path: Path, out: Path) -> tuple[int, list[str]]:
    """Returns how many entries were saved, and a note on each thing that was lost or changed."""
    salvage = _Salvage(path)
    write_new(out, list(salvage.lines()))
    return len(salvage.saved), salvage.notes
