import json
import re
import signal
import sys
from argparse import REMAINDER, ArgumentParser, Namespace

from agentloop.cli import UsageError, positive
from agentloop.testing.checking.program import check_program
from agentloop.testing.checking.trials import ANSWER
from agentloop.views.terminal import one_line

# Twice what a backoff of 2, 4 and 8 seconds takes.
TIMEOUT = 30
JOBS = 4


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "agentloop check [options] -- COMMAND..."
    parser.add_argument("--json", action="store_true", help="print the table as JSON")
    parser.add_argument(
        "--timeout",
        type=positive,
        default=TIMEOUT,
        metavar="SECONDS",
        help="how much longer than a healthy run one may take (default: %(default)s)",
    )
    parser.add_argument(
        "--jobs", type=positive, default=JOBS, metavar="N", help="runs at a time (default: %(default)s)"
    )
    parser.add_argument("--answer", default=ANSWER, metavar="TEXT", help="what the model is to answer")
    parser.add_argument(
        "program",
        nargs=REMAINDER,
        metavar="COMMAND",
        help="makes one conversation, with the server in OPENAI_BASE_URL or ANTHROPIC_BASE_URL, and prints "
        "its answer",
    )


def main(arguments: Namespace) -> int:
    command = arguments.program[arguments.program[:1] == ["--"] :]
    if not command:
        raise UsageError("name the program to check, as in: agentloop check -- python my_agent.py")
    answer, middle = arguments.answer, len(arguments.answer) // 2
    if not all(re.search(r"[^\W_]", half) for half in (answer[:middle], answer[middle:])):
        raise UsageError(
            "--answer needs letters or digits in both halves, to tell a cut answer from a whole one"
        )
    # The runs are in sessions of their own, so they must be ended from here.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    findings = check_program(command, answer=answer, timeout=arguments.timeout, jobs=arguments.jobs)
    if arguments.json:
        print(json.dumps([finding._asdict() for finding in findings]))
    else:
        for fault, result, why in [("FAULT", "RESULT", "WHY"), *findings]:
            print(f"{fault:<17}{result:<11}{one_line(why, 300)}")
    return int(any(finding.result == "wrong" for finding in findings))
