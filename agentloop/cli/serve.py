import sys
from argparse import ArgumentParser, Namespace

from agentloop.cli import SCENARIO_HELP, port
from agentloop.extras import needs_extra
from agentloop.testing.scenario import load_scenario
from agentloop.views.terminal import one_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scenario", metavar="SCENARIO", help=SCENARIO_HELP)
    parser.add_argument("--port", type=port, default=0, metavar="N", help="default: any free port")


def main(arguments: Namespace) -> int:
    scenario = load_scenario(arguments.scenario)
    with needs_extra("serve"):
        from agentloop.testing.serving.server import application, serve

    app = application(scenario, lambda line: print(one_line(line, 300), file=sys.stderr, flush=True))
    serve(app, arguments.port, lambda url: print(url, flush=True))
    return 0
