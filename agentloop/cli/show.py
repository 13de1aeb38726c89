import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from actors.domain.conversation.entries import Record
from actors.domain.conversation.projection import project
from agentloop.cli import complain
from agentloop.cli.outputs import check_page_path, write_page
from agentloop.storage.reader import load
from agentloop.views import outline
from agentloop.views.narration import gist
from agentloop.views.terminal import inert, one_line


def _context_lines(record: Record) -> Iterator[str]:
    for shown in project(record):
        if message := shown.message:
            yield f"{one_line(shown.entry_id)} {'summary' if shown.is_summary else message.role}"
            # Indented, so that no text can pass for the start of another message.
            yield from (f"    {line}" for line in inert(shown.text or gist(message)).splitlines())


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("record", metavar="RECORD")
    parser.add_argument("--context", action="store_true", help="show only what a model would see")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", metavar="FILE", help="draw the record as a page instead")


def main(arguments: Namespace) -> int:
    record, _, torn_lines = load(arguments.record)
    if torn_lines:
        complain(
            f"{arguments.record}: passed over a torn write at line {', '.join(map(str, torn_lines[:20]))}"
        )
    if arguments.html:
        from agentloop.views.page import render

        check_page_path(arguments.html, [arguments.record])
        write_page(arguments.html, render(arguments.record, record))
    elif arguments.json and arguments.context:
        print(json.dumps([{"id": shown.entry_id, "text": shown.text} for shown in project(record)]))
    elif arguments.json:
        print(json.dumps([row._asdict() for row in outline.rows(record, 300)]))
    else:
        lines = _context_lines(record) if arguments.context else outline.draw(record)
        sys.stdout.writelines(f"{line}\n" for line in lines)
    return 0
