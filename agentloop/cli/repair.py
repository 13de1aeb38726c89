from argparse import ArgumentParser, Namespace

from agentloop.storage.repair import repair
from agentloop.views.terminal import one_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("record", metavar="RECORD")
    parser.add_argument("out", metavar="OUT")


def main(arguments: Namespace) -> int:
    saved, notes = repair(arguments.record, arguments.out)
    for note in notes:
        print(one_line(note, 300))
    print(
        f"Saved {saved:,} entries to {one_line(arguments.out, 300)}{'' if notes else '; nothing was lost'}."
    )
    return 0
