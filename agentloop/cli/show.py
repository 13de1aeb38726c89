import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from actors.domain.conversation.entries import Record
from actors.domain.conversation.projection import project
from agentloop.cli import UsageError, complain
from agentloop.cli.outputs import check_page_path, write_page
from agentloop.records import load_record, record_name
from agentloop.views import listing, outline


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("record", metavar="RECORD", help="a file or, with --key, a database's URL")
    parser.add_argument("--key", help="the record's key in the database")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--full", action="store_true", help="print every entry whole, with its line breaks")
    view.add_argument("--entry", metavar="ID", help="print one entry whole")
    view.add_argument("--context", action="store_true", help="show only what a model would see")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", metavar="FILE", help="draw the record as a page instead")


def _lines(record: Record, arguments: Namespace) -> Iterable[str]:
    if arguments.context:
        if arguments.json:
            return [
                json.dumps([{"id": shown.entry_id, "text": shown.text} for shown in project(record.span())])
            ]
        return listing.context(record)
    if arguments.entry is not None:
        if arguments.entry not in record:
            raise UsageError(f"the record has no entry {arguments.entry!r}")
        row = next(row for row in outline.rows(record) if row.entry.id == arguments.entry)
        return [json.dumps(listing.row_json(row, full=True))] if arguments.json else listing.whole_entry(row)
    if arguments.json:
        return [json.dumps([listing.row_json(row, arguments.full) for row in outline.rows(record)])]
    return listing.tree(record, arguments.full)


def main(arguments: Namespace) -> int:
    if arguments.html and arguments.entry is not None:
        raise UsageError("--html draws the whole record, so it takes no --entry")
    name = record_name(arguments.record, arguments.key)
    record, _, torn_lines = load_record(arguments.record, arguments.key)
    if torn_lines:
        complain(f"{name}: passed over a torn write at line {', '.join(map(str, torn_lines[:20]))}")
    if arguments.html:
        from agentloop.views.page import record_page

        check_page_path(arguments.html, [arguments.record])
        write_page(arguments.html, record_page(name, record, torn_lines))
    else:
        sys.stdout.writelines(f"{line}\n" for line in _lines(record, arguments))
    return 0
