"""The sweep finds nothing in the loop, and finds each bug that is planted."""

import json
import os
import subprocess

import attrs
import pytest
from support import CALL, COMMAND, DONE, ROOT, cli, saved, scenario, tokens

import agentloop
from actors.domain.conversation.calls import CallStatus
from actors.domain.events import AgentSettled
from actors.domain.recovery import machine
from actors.domain.requests import Messages
from actors.session.attempts import Attempts
from actors.session.history import History
from actors.session.models import Models
from actors.session.prompt import PromptLoop
from actors.session.recovering import Recovering
from actors.session.tools import ToolRunner
from actors.store import MemoryStore

CASE = scenario([{"text": "OK"}, CALL, {"text": "OK"}, CALL, DONE], [{"prompt": tokens(300), "times": 3}])


@pytest.mark.parametrize("source", [CASE, *sorted((ROOT / "examples/scenarios").glob("*.toml"))])
def test_the_loop_keeps_its_invariants(source):
    assert agentloop.sweep(source, runs=60, seed=1, workers=1).check().runs == 60


def rewriting(change):
    def handler(event):
        if event.message.stop_reason == "error":
            return agentloop.MessageEndResult(message=attrs.evolve(event.message, **change))
        return None

    return {"on_message_end": [handler]}


def guard_that_rewrites_rate_limits(_):
    return {"on_message_end": [agentloop.overflow_guard("length")]}


def tool_that_runs_again_on_retry(_):
    return rewriting({"stop_reason": "toolUse"})


def handler_that_trips_on_an_empty_reply(_):
    return {"on_message_end": [lambda event: event.message.content[0] and None]}


def after(monkeypatch, owner, name, mistake):
    """Make the `mistake` each time that an async method has run."""
    original = getattr(owner, name)

    async def wrapper(self, *arguments, **keywords):
        result = await original(self, *arguments, **keywords)
        mistake(self, *arguments)
        return result

    monkeypatch.setattr(owner, name, wrapper)


def recovery_that_never_ends(monkeypatch):
    after(monkeypatch, Recovering, "carry_out", lambda recovering, *_: recovering.renew())


def steering_dropped_by_a_recovery(monkeypatch):
    after(
        monkeypatch,
        PromptLoop,
        "_recover",
        lambda loop, _: loop.mailbox.collect() or loop.mailbox.steering.clear(),
    )


def settling_before_each_retry(monkeypatch):
    settled = AgentSettled(agentloop.PromptResult("failed"))
    after(monkeypatch, Recovering, "carry_out", lambda recovering, *_: recovering.announcer.emit(settled))


def failed_attempt_sent_back(monkeypatch):
    request = Attempts.request

    def with_the_failures(attempts, *arguments):
        made = request(attempts, *arguments)
        failed = [
            e.message for e in attempts.history.span if getattr(getattr(e, "message", None), "failed", False)
        ]
        return attrs.evolve(made, messages=Messages([*made.messages, *failed]))

    monkeypatch.setattr(Attempts, "request", with_the_failures)


def failed_attempt_rewritten(monkeypatch):
    def blank(store, entries):
        kept = store.read()._entries
        for target in (e.target_id for e in entries if isinstance(e, agentloop.ContextEdit)):
            kept[target] = attrs.evolve(kept[target], message=agentloop.AssistantMessage((), "aborted"))

    after(monkeypatch, MemoryStore, "append", blank)


def started_call_taken_for_a_waiting_one(monkeypatch):
    def status(history):
        return "", CallStatus((), tuple(history.context.open_calls))

    monkeypatch.setattr(History, "call_status", status)


def approval_that_is_not_asked_for(monkeypatch):
    monkeypatch.setattr(ToolRunner, "first_status", lambda runner, calls: runner._status(calls))


def refusal_that_is_never_reshaped(monkeypatch):
    monkeypatch.setattr(machine, "next_shape", lambda *_, **__: None)


def fallback_that_is_never_asked(monkeypatch):
    monkeypatch.setattr(Models, "has_other", lambda *_: False)


def abort_that_does_nothing(monkeypatch):
    monkeypatch.setattr(agentloop.Session, "abort", lambda _: None)


@pytest.mark.parametrize(
    ("plant", "invariant", "faults"),
    [
        (guard_that_rewrites_rate_limits, "right verdict", 1),
        (tool_that_runs_again_on_retry, "no tool runs twice", 1),
        (handler_that_trips_on_an_empty_reply, "no HandlerError", 1),
        (recovery_that_never_ends, "one recovery", 2),
        (steering_dropped_by_a_recovery, "no message lost", 2),
        (settling_before_each_retry, "settles once", 1),
        (failed_attempt_sent_back, "valid requests", 1),
        (failed_attempt_rewritten, "the record only grows", 1),
        (abort_that_does_nothing, "nothing starts after an abort", 1),
        (started_call_taken_for_a_waiting_one, "no tool runs twice", 1),
        (approval_that_is_not_asked_for, "no call runs unapproved", 1),
        (refusal_that_is_never_reshaped, "a refused form is mended", 1),
        (fallback_that_is_never_asked, "a fallback takes over", 1),
    ],
)
def test_a_planted_bug_is_found_and_cut_down(plant, invariant, faults, monkeypatch):
    parts = plant(monkeypatch) or {}
    result = agentloop.sweep(CASE, runs=150, seed=2, workers=1, **parts)
    assert {failure.invariant: failure.faults for failure in result.failures}.get(invariant) == faults
    with pytest.raises(AssertionError, match=invariant):
        result.check()


def test_the_command_writes_a_failure_that_run_replays_for_any_number_of_workers(tmp_path):
    path = saved(tmp_path, CASE | {"guards": [{"contains": "length"}]})
    outputs = []
    for workers in (1, 3):
        done = cli("sweep", path, "--runs", 120, "--seed", 7, "--workers", workers, cwd=tmp_path)
        [written] = (tmp_path / "sweep-failures").iterdir()
        outputs.append((done.returncode, done.stdout, written.read_text()))
    assert outputs[0] == outputs[1]
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "120 of 120")
    assert len(json.loads(written.read_text())["provider"]["faults"]) == 1
    replay = cli("run", written)
    assert (replay.returncode, "FAILED right verdict" in replay.stdout) == (1, True)


def test_parts_that_keep_state_are_built_afresh_for_each_run():
    built = []

    def fresh():
        built.append(1)
        return {"tools": [agentloop.tool(lambda: "contents", name="read")]}

    agentloop.sweep(CASE, runs=10, workers=1, fresh=fresh).check()
    assert len(built) == 11  # and once for the clean run


def test_a_budget_that_is_ignored_breaks_its_invariant(monkeypatch):
    case = scenario([{**CALL, "usage": {"input": 400}, "times": 4}, DONE], budget={"tokens": 1000})
    agentloop.sweep(case, runs=50, workers=1).check()
    monkeypatch.setattr(Recovering, "over_budget", lambda *_: None)
    assert agentloop.run_scenario(case).problems == [
        "the budget holds: a request started with 1203 tokens spent"
    ]


def test_the_workers_end_with_a_sweep_that_is_killed(tmp_path):
    command = [*COMMAND, "sweep", "guard-recovers", "--runs", "1000", "--workers", "2"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as sweeping:
        assert sweeping.stderr.readline()
        sweeping.kill()
        sweeping.communicate(timeout=60)  # the pipe stays open for as long as a worker lives


def fatal_in_a_worker(event):
    if str(os.getpid()) != os.environ["SWEEPING_PID"]:
        os._exit(1)


def test_a_worker_that_dies_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("SWEEPING_PID", str(os.getpid()))
    with pytest.raises(agentloop.AgentLoopError, match="A worker of the sweep died"):
        agentloop.sweep(CASE, runs=10**12, workers=2, on_message_end=[fatal_in_a_worker])


def test_a_folder_that_cannot_be_written_is_refused_before_the_sweep(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot write failures"):
        agentloop.sweep(CASE, runs=10**12, out=tmp_path / "file" / "failures")
