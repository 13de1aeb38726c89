"""The sweep finds nothing in the loop, and finds each bug that is planted."""

import json

import attrs
import pytest
from actors.journal import Journal
from actors.prompting import Prompting
from support import CALL, DONE, ROOT, cli, saved, scenario, tokens

import agentloop
from actors.domain.events import AgentSettled

CASE = scenario([{"text": "OK"}, CALL, {"text": "OK"}, CALL, DONE], [{"prompt": tokens(300), "times": 3}])


@pytest.mark.parametrize("source", [CASE, *sorted((ROOT / "examples/scenarios").glob("*.toml"))])
def test_the_loop_keeps_its_invariants(source):
    assert agentloop.sweep(source, runs=150, seed=1, workers=1).check().runs == 150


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


def wrap(monkeypatch, owner, name, after):
    original = getattr(owner, name)

    def wrapper(self, *arguments, **keywords):
        result = original(self, *arguments, **keywords)
        after(self, *arguments)
        return result

    monkeypatch.setattr(owner, name, wrapper)


def recovery_that_never_ends(monkeypatch):
    wrap(
        monkeypatch, Prompting, "_omit_attempt", lambda prompting, _: setattr(prompting, "_recovered", False)
    )


def steering_dropped_by_a_compaction(monkeypatch):
    wrap(monkeypatch, Prompting, "_omit_attempt", lambda prompting, _: prompting.steering.clear())


def settling_before_each_retry(monkeypatch):
    def settle(prompting, _):
        prompting.turns.subscribers.emit(AgentSettled(agentloop.PromptResult("failed")))

    wrap(monkeypatch, Prompting, "_omit_attempt", settle)


def failed_attempt_sent_back(monkeypatch):
    def push(journal, message, *_):
        if getattr(message, "failed", False):
            journal.context._push("x", message)

    wrap(monkeypatch, Journal, "add", push)


def failed_attempt_rewritten(monkeypatch):
    def blank(journal, target_id, _):
        entries = journal.record._entries
        entries[target_id] = attrs.evolve(
            entries[target_id], message=agentloop.AssistantMessage((), "aborted")
        )

    wrap(monkeypatch, Journal, "edit", blank)


def abort_that_does_nothing(monkeypatch):
    monkeypatch.setattr(agentloop.Session, "abort", lambda _: None)


@pytest.mark.parametrize(
    ("plant", "invariant", "faults"),
    [
        (guard_that_rewrites_rate_limits, "right verdict", 1),
        (tool_that_runs_again_on_retry, "no tool runs twice", 1),
        (handler_that_trips_on_an_empty_reply, "no HandlerError", 1),
        (recovery_that_never_ends, "one recovery", 2),
        (steering_dropped_by_a_compaction, "no message lost", 2),
        (settling_before_each_retry, "settles once", 1),
        (failed_attempt_sent_back, "valid requests", 1),
        (failed_attempt_rewritten, "the record only grows", 1),
        (abort_that_does_nothing, "nothing starts after an abort", 1),
    ],
)
def test_a_planted_bug_is_found_and_cut_down(plant, invariant, faults, monkeypatch):
    parts = plant(monkeypatch) or {}
    result = agentloop.sweep(CASE, runs=400, seed=2, workers=1, **parts)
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
