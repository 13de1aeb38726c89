"""Replay a scenario many times with seeded faults, and cut each failure down to its cause."""

import json
import multiprocessing
import os
import re
import signal
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import combinations
from pathlib import Path
from typing import Any, Unpack

from attrs import frozen
from msgspec.structs import replace

from actors.domain.errors import AgentLoopError
from agentloop.testing.faults import MOST_FAULTS, FaultSpace, Injection
from agentloop.testing.options import Parts
from agentloop.testing.runner import run_scenario
from agentloop.testing.scenario import Scenario, ScenarioSource, load_scenario
from agentloop.testing.script import to_data

BATCH = 25
# Batches handed out ahead for each worker, so that none idles while a slow batch holds up the order.
BATCHES_AHEAD = 8
# One run may need a fault only to make room for the next, so several are searched for the smallest cause.
SHRUNK_RUNS = 8


@frozen
class SweepFailure:
    invariant: str
    problem: str
    # How many runs broke this invariant, and the fewest faults found to show it.
    runs: int
    faults: int
    scenario: dict[str, Any]
    path: Path | None


@frozen
class SweepResult:
    runs: int
    failures: list[SweepFailure]

    def __str__(self) -> str:
        lines = [f"{self.runs:,} runs, {len(self.failures)} distinct failures"]
        for failure in self.failures:
            lines.append(f"{failure.invariant}: {failure.problem}")
            where = f"; written to {failure.path}" if failure.path else ""
            lines.append(f"  in {failure.runs:,} runs; needs {failure.faults} faults{where}")
        return "\n".join(lines)

    def check(self) -> "SweepResult":
        """Raise AssertionError if any run broke an invariant."""
        __tracebackhide__ = True  # pytest then points at the caller
        if self.failures:
            raise AssertionError(str(self))
        return self


class _Trials:
    def __init__(
        self, scenario: Scenario, seed: int, parts: Parts, fresh: Callable[[], Parts] | None
    ) -> None:
        self._seed, self._parts, self._fresh = seed, parts, fresh
        self.space = FaultSpace(scenario, run_scenario(scenario, **self._new_parts()))

    def _new_parts(self) -> Parts:
        return {**self._parts, **self._fresh()} if self._fresh else self._parts

    def broken_by(self, injections: list[Injection]) -> dict[str, str]:
        try:
            report = run_scenario(self.space.apply(injections), **self._new_parts())
        except Exception as error:
            return {f"no {type(error).__name__}": str(error)}
        return {check.name: str(check.problem) for check in report.violations}

    def batch(self, runs: range) -> list[list[str]]:
        return [list(self.broken_by(self.space.draw(self._seed, run))) for run in runs]

    def shrink(self, runs: list[int], invariant: str) -> tuple[list[Injection], str]:
        """A run has few faults, so every subset of each can be tried, smallest first."""
        draws = [self.space.draw(self._seed, run) for run in runs[:SHRUNK_RUNS]]
        for size in range(MOST_FAULTS + 1):
            for subset in (list(chosen) for drawn in draws for chosen in combinations(drawn, size)):
                if (problem := self.broken_by(subset).get(invariant)) is not None:
                    return subset, problem
        return draws[0], "it did not happen again, so some part keeps state between runs: build it in `fresh`"


_worker_trials: _Trials


def _end_with_parent() -> None:
    """A parent that is killed cannot shut its pool down."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _start_worker(*arguments: Any) -> None:
    global _worker_trials
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches every worker, and one message is enough
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _worker_trials = _Trials(*arguments)


def _run_batch(runs: range) -> list[list[str]]:
    return _worker_trials.batch(runs)


def _in_order(
    trials: _Trials, arguments: tuple[Any, ...], runs: int, workers: int
) -> Iterator[list[list[str]]]:
    batches = (range(start, min(start + BATCH, runs)) for start in range(0, runs, BATCH))
    if (workers := min(workers, -(-runs // BATCH))) == 1:
        yield from map(trials.batch, batches)
        return
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=arguments)
    ahead: deque[Future[list[list[str]]]] = deque()
    try:
        for batch in batches:
            ahead.append(pool.submit(_run_batch, batch))
            if len(ahead) >= workers * BATCHES_AHEAD:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
    except BrokenProcessPool:
        raise AgentLoopError(
            "A worker of the sweep died: it was killed, ran out of memory, or a part ended its process."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _check_folder(folder: Path) -> None:
    """Before the sweep, whose findings would otherwise be lost at its end."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise OSError(f"cannot write failures to {folder}: {nearest} is not a folder that can be written to")


def _write(folder: Path, stem: str, scenario: dict[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', stem)}.json"
    path.write_text(json.dumps(scenario, indent=1) + "\n", encoding="utf-8")
    return path


def sweep(
    scenario: ScenarioSource,
    *,
    runs: int = 1000,
    seed: int = 0,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: Callable[[int], object] | None = None,
    fresh: Callable[[], Parts] | None = None,
    **parts: Unpack[Parts],
) -> SweepResult:
    """Failing scenarios go to the folder `out`. `fresh` builds any parts that keep state, once for each run."""
    if runs < 1 or (workers is not None and workers < 1):
        raise ValueError("runs and workers must be at least 1")
    if out is not None:
        _check_folder(Path(out))
    # Every run reads these, so an iterator must not be spent by the first.
    parts["tools"] = list(parts.get("tools", ()))
    parts["on_message_end"] = list(parts.get("on_message_end", ()))
    arguments = (load_scenario(scenario), seed, parts, fresh)
    trials = _Trials(*arguments)
    failing_runs, done = defaultdict[str, list[int]](list), 0
    for batch in _in_order(trials, arguments, runs, workers or os.cpu_count() or 1):
        for broken in batch:
            for invariant in broken:
                failing_runs[invariant].append(done)
            done += 1
        if progress:
            progress(done)
    name = Path(scenario).stem if isinstance(scenario, str | os.PathLike) else "scenario"
    failures = []
    for invariant, failing in sorted(failing_runs.items()):
        injections, problem = trials.shrink(failing, invariant)
        data = to_data(
            replace(trials.space.apply(injections), description=f"Breaks {invariant!r}: {problem}")
        )
        path = None if out is None else _write(Path(out), f"{name}-{seed}-{invariant}", data)
        failures.append(SweepFailure(invariant, problem, len(failing), len(injections), data, path))
    return SweepResult(runs, failures)
