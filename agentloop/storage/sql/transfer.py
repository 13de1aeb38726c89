"""Copy a record between a file and a database, line for line, so that what we do not know comes along too."""

import os
from collections.abc import Iterator
from itertools import chain

from actors.domain.errors import RecordError
from agentloop.storage.disk import write_new
from agentloop.storage.lines import Path, numbered_lines
from agentloop.storage.reader import Survey, survey
from agentloop.storage.sql.hold import Hold
from agentloop.storage.sql.store import PAGE_BYTES, SqlStore, batch_of
from agentloop.storage.threads import in_thread


def to_file(record: SqlStore, path: Path) -> None:
    """Write a conversation to a new file. A session may be writing to it meanwhile."""
    with record.reading() as (conversation, entries):
        lines = chain([conversation.header.encode()], (line for _, _, line in entries))
        write_new(path, (line + b"\n" for line in lines))


def _pages(path: Path, found: Survey) -> Iterator[list[bytes]]:
    """Only what was surveyed: a session may be writing to the file."""
    page: list[bytes] = []
    size, torn = 0, set(found.torn_lines)
    for number, _, line in numbered_lines(path):
        if found.header_line < number <= found.last_line and number not in torn:
            page.append(line)
            if (size := size + len(line)) > PAGE_BYTES:
                yield page
                page, size = [], 0
    if page:
        yield page


def _copy(path: Path, found: Survey, record: SqlStore, hold: Hold) -> None:
    with hold.database.transaction():
        # An earlier try may have gone through, and only its answer was lost.
        if (now := hold.database.find(record.key)) and now.ticket == hold.conversation.ticket and now.size:
            return
        leaf_id = None
        for page in _pages(path, found):
            if (batch := batch_of(page, found.last_number)).rows:
                record.write(hold, batch)
                leaf_id = batch.rows[-1].id
        if leaf_id != found.leaf_id:
            raise RecordError(f"{os.fspath(path)} was changed while it was being imported")
        if found.header:
            hold.database.set_header(hold.conversation, found.header.strip().decode())


async def from_file(path: Path, record: SqlStore) -> list[int]:
    """Copy a file into a new or empty conversation, all or nothing. Returns the torn lines that it passed over."""
    found = await in_thread(survey, path)
    await record.open()
    try:
        hold = record.held()
        if hold.conversation.size:
            raise RecordError(f"{record.name} already has entries. Import under another key.")
        await hold.call(_copy, path, found, record, hold)
    finally:
        await record.close()
    return found.torn_lines
