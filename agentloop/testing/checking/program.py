"""Run someone's program against the scripted server: once in health, then once for each fault."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

from actors.domain.errors import AgentLoopError
from agentloop.testing.checking.trials import (
    TOO_OFTEN,
    Finding,
    Run,
    healthy,
    holds,
    hopeless_repeats,
    judge,
    last_words,
    trials,
)
from agentloop.testing.scenario_format import Scenario
from agentloop.testing.script import Script
from agentloop.testing.serving.server import serve

# A program that prints more than this is in a loop, and must not fill the disk.
MAX_OUTPUT_BYTES = 64 * 2**20
POLL_SECONDS = 0.02
# Variables by which a real key, or a real server, could still be reached.
_UNSET = ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY", "OPENAI_PROXY", "ANTHROPIC_PROXY")


class CheckError(AgentLoopError):
    """The program does not work even when the server does, so it cannot be judged."""


def _environment(url: str) -> dict[str, str]:
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    return {
        **{name: value for name, value in os.environ.items() if name not in _UNSET},
        # The SDKs read the first of each. LangChain and LiteLLM prefer the others.
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"), url),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "placeholder"),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), direct),
    }


def _end(process: subprocess.Popen[bytes]) -> None:
    """With whatever it started."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MAX_OUTPUT_BYTES).decode(errors="replace")


def _run(command: Sequence[str], script: Script, seconds: float, given_up: threading.Event) -> Run:
    # Files, since a pipe stays open for as long as any child of the program lives.
    with (
        serve(Scenario(script, ())) as server,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as errors,
    ):
        start, environment = time.monotonic(), _environment(server.url)
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise CheckError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            while (status := process.poll()) is None and not given_up.wait(POLL_SECONDS):
                printed = os.fstat(output.fileno()).st_size + os.fstat(errors.fileno()).st_size
                in_a_loop = printed > MAX_OUTPUT_BYTES or hopeless_repeats(server.requests) >= TOO_OFTEN
                if in_a_loop or time.monotonic() - start > seconds:
                    break
        finally:
            _end(process)
        asked = [
            request for request in server.requests if request.status != 404 and request.ending != "counted"
        ]
        return Run(status, _text(output), _text(errors), asked, time.monotonic() - start)


def _check_health(run: Run, answer: str) -> None:
    ended = "it did not end" if run.status is None else f"exit status {run.status}"
    if not run.requests:
        raise CheckError(
            f"the program made no request ({ended}: {last_words(run)}). "
            "It must take its server from OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
        )
    if run.status is None or not holds(run.output, answer):
        refused = next((f" The server said: {each.ending}" for each in run.requests if each.rejected), "")
        raise CheckError(
            "with a healthy server, the program must print the model's answer to standard output and end "
            f"({ended}: {last_words(run)}).{refused}"
        )


def check_program(command: Sequence[str], *, answer: str, timeout: float, jobs: int) -> list[Finding]:
    """A run may take `timeout` seconds longer than the healthy one did. `jobs` runs overlap."""
    given_up = threading.Event()
    # A first start may have much to load.
    first = _run(command, healthy(answer), 2 * timeout, given_up)
    _check_health(first, answer)
    # Runs that overlap may have to share one core.
    seconds, cases, findings = timeout + first.seconds * jobs, trials(answer, first.requests), []
    with ThreadPoolExecutor(jobs) as pool:
        try:
            runs = list(pool.map(lambda trial: _run(command, trial.script, seconds, given_up), cases))
        except BaseException:
            given_up.set()
            raise
    for trial, run in zip(cases, runs, strict=True):
        if not run.requests:  # it never met its fault: perhaps another run held its lock or its port
            run = _run(command, trial.script, seconds, given_up)
        if not run.requests:
            raise CheckError(f"the program made no request in its run for {trial.fault}: {last_words(run)}")
        findings.append(judge(trial.fault, run, answer))
    return findings
