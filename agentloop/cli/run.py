import json
from argparse import ArgumentParser, Namespace
from typing import Any

from actors.tracing import Logger
from agentloop.cli import SCENARIO_HELP, UsageError, add_session_options, complain
from agentloop.cli.outputs import check_page_path, trace_logger, write_page
from agentloop.testing.report import Report
from agentloop.testing.runner import run_scenario
from agentloop.testing.scenario import Scenario, load_scenario
from agentloop.views.terminal import one_line


class _Tee:
    def __init__(self, *loggers: Logger | None) -> None:
        self._loggers = [logger for logger in loggers if logger is not None]

    def info(self, event: str, /, **fields: Any) -> None:
        for logger in self._loggers:
            logger.info(event, **fields)


def _run(name: str, scenario: Scenario, arguments: Namespace) -> Report:
    log, options = trace_logger(arguments.log), {"record": arguments.record, "log_text": arguments.log_text}
    if not arguments.html:
        return run_scenario(scenario, log=log, **options)
    from agentloop.views.page import run_page
    from agentloop.views.sequence import HopLog

    hops = HopLog()
    report = run_scenario(scenario, log=_Tee(hops, log), **options)
    write_page(arguments.html, run_page(scenario.description or name, report, hops))
    return report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scenarios", nargs="+", metavar="SCENARIO", help=SCENARIO_HELP)
    parser.add_argument("--json", action="store_true", help="print each report as one line of JSON")
    parser.add_argument("--full", action="store_true", help="print every message whole, with its line breaks")
    parser.add_argument("--html", metavar="FILE", help="also draw the run as a page")
    add_session_options(parser)


def main(arguments: Namespace) -> int:
    if len(arguments.scenarios) > 1 and (arguments.html or arguments.record):
        raise UsageError("--html and --record take one scenario at a time")
    if arguments.html:
        check_page_path(arguments.html, [*arguments.scenarios, arguments.record])
    failed = False
    # All are read first, so that a bad one is refused before any runs.
    for name, scenario in [(name, load_scenario(name)) for name in arguments.scenarios]:
        report = _run(name, scenario, arguments)
        problems = report.problems
        failed |= bool(problems)
        if arguments.json:
            print(json.dumps(report.to_json()))
            for problem in problems:
                complain(f"{name}: {problem}")
        else:
            from agentloop.views.narration import timeline

            print(one_line(f"{name}: {scenario.description}".removesuffix(": "), 300))
            print(*timeline(report, arguments.full), sep="\n")
    return int(failed)
