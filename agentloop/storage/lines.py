"""Split a record into lines, and read from each only what links it into the tree."""

import codecs
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from actors.domain.conversation.cleaning import well_formed
from actors.domain.errors import RecordError
from agentloop.storage.encoding import MAX_LINE_BYTES, VERSION

_BLOCK_BYTES = 2**16
_BAD_BYTES = dict.fromkeys(range(0xDC80, 0xDD00), "\x01")
# With one slash too, which is what pathlib leaves of two.
_URL = re.compile(r"\s*[A-Za-z][\w+]+:/")
_HEADER_START = b'{"type":"session"'
Path = str | os.PathLike[str]
Lines = Iterator[tuple[int, int, bytes]]


class Link(msgspec.Struct, rename="camel", gc=False):
    type: str
    id: str
    parent_id: str | None
    custom_type: Any = None

    @property
    def kind(self) -> str | None:
        """Of a `custom` entry."""
        return self.custom_type if self.type == "custom" and isinstance(self.custom_type, str) else None


class _Header(msgspec.Struct):
    type: str
    version: Any = 1


_decode_link = msgspec.json.Decoder(Link).decode


def is_url(path: Path) -> bool:
    return bool(_URL.match(os.fsdecode(path)))


def file_name(path: Path) -> str:
    """Refuses a URL, whose password any message about a file would show."""
    if is_url(path):
        raise RecordError(
            "A database's URL needs a conversation's key: use sql_record(url, key), or --key on the command line"
        )
    return os.fsdecode(path)


def refusal(path: Path, number: int, cause: str) -> RecordError:
    """A limit or a version rules the record out. It is not damage."""
    return RecordError(f"{os.fspath(path)}, line {number}: {cause}")


def _checked(block: bytes) -> bytes:
    """msgspec checks only the strings that it keeps, so what is not UTF-8 becomes a byte that JSON forbids."""
    try:
        block.decode()
    except UnicodeDecodeError:
        return block.decode(errors="surrogateescape").translate(_BAD_BYTES).encode()
    return block


@contextmanager
def _reading(path: Path) -> Iterator["io.BufferedReader[io.FileIO]"]:
    try:
        with io.BufferedReader(io.FileIO(file_name(path)), _BLOCK_BYTES) as file:
            yield file
    except OSError as error:
        raise RecordError(f"{os.fspath(path)}: {error.strerror}") from error


def numbered_lines(path: Path) -> Lines:
    """Each line's number, offset and bytes. Only LF ends one: U+2028 and its kin may stand unescaped inside."""
    with _reading(path) as file:
        start = file.peek(4)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise refusal(path, 1, "the file is UTF-16; save it as UTF-8")
        number = offset = 0
        if start.startswith(codecs.BOM_UTF8):
            offset = len(file.read(len(codecs.BOM_UTF8)))
        # Blocks of whole lines are checked much faster than single ones.
        while block := file.read(_BLOCK_BYTES) + file.readline(MAX_LINE_BYTES + 1):
            if len(block) - block.rfind(b"\n", 0, -1) - 1 > MAX_LINE_BYTES:
                number += block.count(b"\n", 0, -1) + 1
                raise refusal(path, number, f"longer than the limit of {MAX_LINE_BYTES // 2**20} MiB")
            for line in io.BytesIO(_checked(block)):
                number += 1
                if not line.isspace():
                    yield number, offset, line
                offset += len(line)


def lines_backwards(path: Path, end: int) -> Iterator[tuple[int, bytes]]:
    """The offset and bytes of each line before the offset `end`, last first."""
    with _reading(path) as file:
        size = _BLOCK_BYTES
        while end:
            start = file.seek(max(end - size, 0))
            block = file.read(end - start)
            first = block.find(b"\n", 0, -1) + 1 if start else 0
            if start and not first:  # all of it is part of one line
                size *= 4
                continue
            for line in reversed(io.BytesIO(_checked(block[first:])).readlines()):
                end -= len(line)
                yield end, line
            end, size = start + first, _BLOCK_BYTES


def lines_at(path: Path, offsets: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """The entries' lines that start at these offsets, in a form that decodes."""
    with _reading(path) as file:
        for offset in offsets:
            file.seek(offset)
            line = file.readline()
            yield offset, read[1] if (read := read_link(line)) else line


def is_header(path: Path, number: int, line: bytes) -> bool:
    if b"}\r{" in line:
        raise refusal(path, number, "lines end in CR alone; save the file with LF or CRLF")
    try:
        header = msgspec.json.decode(line, type=_Header)
    except (ValueError, RecursionError):
        return False
    if header.type == "session" and header.version != VERSION:
        raise refusal(
            path, number, f"session format version {header.version!r}; only version {VERSION} is read"
        )
    return header.type == "session"


def is_torn_header(line: bytes) -> bool:
    """Whether a crash could have left this of a first write. Anything else may be somebody's own file."""
    written = line.strip(b"\0\r\n")
    return _HEADER_START.startswith(written) or (written.startswith(_HEADER_START) and b"}" not in written)


def read_link(line: bytes) -> tuple[Link, bytes] | None:
    """A line's link, and the line in a form that decodes. None if it is unreadable."""
    try:
        try:
            return _decode_link(line), line
        except msgspec.DecodeError:
            # JavaScript writes half a surrogate pair as an escape, which msgspec refuses.
            mended = well_formed(json.dumps(json.loads(line), ensure_ascii=False)).encode()
            return _decode_link(mended), mended
    except ValueError:
        return None
