import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from itertools import count

from agentloop.cli import SCENARIO_HELP, port
from agentloop.testing.scenario import load_scenario
from agentloop.testing.serving.received import Received
from agentloop.testing.serving.server import listening
from agentloop.views.terminal import one_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scenario", metavar="SCENARIO", help=SCENARIO_HELP)
    parser.add_argument("--port", type=port, default=0, metavar="N", help="default: any free port")


def main(arguments: Namespace) -> int:
    numbers = count(1)

    def log(got: Received) -> None:
        line = f"{next(numbers)} {got.path} {got.kind}, {got.tokens} tokens -> {got.status} {got.ending}"
        with suppress(OSError):  # nobody reads the log any more, and clients must still be answered
            print(one_line(line, 300), file=sys.stderr, flush=True)

    scenario = load_scenario(arguments.scenario, needs_steps=False)
    with listening(scenario, arguments.port, log) as url, suppress(KeyboardInterrupt):
        print(url, flush=True)
        while True:
            time.sleep(3600)
    return 0
