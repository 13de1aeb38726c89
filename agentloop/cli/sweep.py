import sys
from argparse import ArgumentParser, Namespace

from agentloop.cli import SCENARIO_HELP, positive
from agentloop.testing.sweeping import sweep
from agentloop.views.terminal import inert


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scenario", metavar="SCENARIO", help=SCENARIO_HELP)
    parser.add_argument("--runs", type=positive, default=1000, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="default: %(default)s")
    parser.add_argument("--workers", type=positive, metavar="N", help="default: one for each core")
    parser.add_argument("--out", default="sweep-failures", metavar="FOLDER", help="default: %(default)s")


def main(arguments: Namespace) -> int:
    runs, reported = arguments.runs, 0

    def progress(done: int) -> None:
        nonlocal reported
        if sys.stderr.isatty():
            print(f"\r{done:,} of {runs:,}", end="\n" * (done == runs), file=sys.stderr, flush=True)
        elif done * 10 // runs > reported:
            reported = done * 10 // runs
            print(f"{done:,} of {runs:,}", file=sys.stderr)

    options = {"seed": arguments.seed, "workers": arguments.workers, "out": arguments.out}
    result = sweep(arguments.scenario, runs=runs, progress=progress, **options)
    print(inert(str(result)))
    return int(bool(result.failures))
