import asyncio
from argparse import ArgumentParser, Namespace

from agentloop.cli import complain
from agentloop.records import import_record, sql_record


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("record", metavar="RECORD")
    parser.add_argument("url", metavar="URL", help="sqlite:///FILE or postgresql://...")
    parser.add_argument("--key", required=True, help="a key that has no entries yet")


def main(arguments: Namespace) -> int:
    if torn := asyncio.run(import_record(arguments.record, sql_record(arguments.url, arguments.key))):
        complain(f"{arguments.record}: passed over a torn write at line {', '.join(map(str, torn[:20]))}")
    return 0
