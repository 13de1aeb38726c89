"""The command line. Each command is a module with `add_arguments` and `main`, imported only when chosen."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from actors.domain.errors import AgentLoopError
from agentloop.views.terminal import one_line

_COMMANDS = {
    "run": "run scenarios on virtual time",
    "sweep": "replay a scenario with seeded faults, and check the invariants",
    "classify": "say whether an error is an overflow, transient, or a reason to stop",
    "show": "draw a record",
    "repair": "copy what can be saved of a damaged record to a new file",
    "export": "copy a conversation from a database to a new file",
    "import": "copy a record's file into a database",
    "chat": "talk to a real model",
    "proxy": "give any client of a model server the same recovery, behind one base URL",
    "serve": "offer a scenario's scripted provider over HTTP, on loopback",
    "check": "run your own program once for each common fault, and judge what it does",
}
SCENARIO_HELP = "a TOML or JSON file, or the name of a bundled scenario"


class UsageError(AgentLoopError):
    pass


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def port(text: str) -> int:
    if not 0 <= int(text) < 2**16:
        raise ValueError
    return int(text)


def add_session_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--record", metavar="FILE", help="keep the record in FILE, continuing it if it exists"
    )
    command.add_argument("--log", choices=("console", "json"), help="trace to standard error")
    command.add_argument("--log-text", action="store_true", help="put message and error text in the trace")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="agentloop", description="An agent loop, and a simulator for it.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if argv and argv[0] == name:
            import_module(f"agentloop.cli.{name}").add_arguments(command)
    return parser.parse_args(argv)


def complain(text: object) -> None:
    print(f"agentloop: {one_line(str(text), 1000)}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())  # None when it was closed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = import_module(f"agentloop.cli.{arguments.command}").main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `agentloop show RECORD | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (AgentLoopError, OSError) as error:
        complain(error)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
