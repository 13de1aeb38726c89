from argparse import ArgumentParser, Namespace

from agentloop.records import export_record, sql_record


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="sqlite:///FILE or postgresql://...")
    parser.add_argument("out", metavar="OUT", help="a file that does not exist yet")
    parser.add_argument("--key", required=True, help="the conversation's key")


def main(arguments: Namespace) -> int:
    export_record(sql_record(arguments.url, arguments.key), arguments.out)
    return 0
