import json
import sys
from argparse import ArgumentParser, Namespace

import msgspec

from actors.domain.classify import UNKNOWN
from actors.domain.recovery.advice import guard_advice
from agentloop.cli import UsageError
from agentloop.errors import classify

_FIGURES = ("limit", "requested", "retry_after")


class _Line(msgspec.Struct):
    text: str
    status: int | None = None
    headers: dict[str, str] | None = None


def _judge_lines() -> None:
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            if not (text := line.decode("utf-8-sig")).strip():
                continue
            given = msgspec.convert(json.loads(text), _Line, strict=False)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"standard input, line {number}: {error}") from None
        verdict = classify(given.text, given.status, given.headers)
        print(json.dumps({key: getattr(verdict, key) for key in ("kind", "reason", *_FIGURES)}), flush=True)


def add_arguments(parser: ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("text", nargs="?", metavar="TEXT")
    given.add_argument(
        "--jsonl", action="store_true", help='judge each {"text", "status"} line of standard input'
    )
    parser.add_argument("--status", type=int, help="the HTTP status of TEXT")


def main(arguments: Namespace) -> int:
    if arguments.jsonl:
        _judge_lines()
        return 0
    verdict = classify(arguments.text, arguments.status)
    print(f"{verdict.kind}, because {verdict.reason} (rule: {verdict.rule})")
    if verdict.doubtful:
        print("doubtful: the words only suggest it, so it counts only if the request is large")
    for key in ("fault", *_FIGURES):
        if (value := getattr(verdict, key)) is not None:
            print(f"{key}: {value}")
    if verdict.rule in UNKNOWN and arguments.text.strip():
        print(guard_advice(arguments.text))
    return 0
