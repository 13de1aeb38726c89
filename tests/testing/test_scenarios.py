"""Scenario files, reports and traces, as people use them."""

import codecs
import json

import pytest
from support import BUSY, CALL, DONE, ROOT, cli, listening, run, saved, scenario, tokens

import agentloop
from agentloop.cli import main

TOML = (ROOT / "examples/scenarios/guard-recovers.toml").read_text()


def test_the_report_has_the_documented_shape_and_is_repeatable(tmp_path):
    path = saved(tmp_path, scenario([BUSY, CALL, DONE], [{"prompt": ["ab", [{"repeat": "c", "times": 7}]]}]))
    done = cli("run", "--json", path)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", cli("run", "--json", path).stdout)
    report = json.loads(done.stdout)
    assert list(report) == ["outcomes", "entries", "events", "requests", "tool_runs", "elapsed"]
    assert report["requests"][0] == {"kind": "reply", "tokens": 3, "rejected": False, "has_prompt": True}
    assert (report["tool_runs"], int(report["elapsed"])) == (1, 2)


def test_the_timeline_tells_a_recovery():
    told = cli("run", "guard-recovers").stdout
    steps = [
        "model is too long",
        "rewrote it as: context_length_exceeded",
        "needs a smaller context",
        "omitted",
        "compacted: 2,",
        "ok ent",
    ]
    positions = [told.index(step) for step in steps]
    assert positions == sorted(positions)


def test_each_failed_expectation_reads_as_a_difference(tmp_path):
    expect = {"entries": ["user", "assistant:stop"], "tool_runs": 1, "elapsed": [0, 1], "max_rejected": 0}
    case = scenario([BUSY, DONE], expect=expect)
    with pytest.raises(AssertionError) as failure:
        agentloop.run_scenario(case).check()
    assert str(failure.value).splitlines()[:4] == [
        "entries: differs at position 1",
        "    expected: user, >>assistant:stop<<",
        "    got:      user, >>assistant:error<<, context_edit, assistant:stop",
        "tool_runs: expected 1, got 0",
    ]
    assert "elapsed: expected 0 to 1 s" in str(failure.value)
    assert cli("run", saved(tmp_path, case)).returncode == 1


@pytest.mark.parametrize(
    "data",
    [
        TOML.replace("\n", "\r\n").encode(),
        TOML.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + TOML.encode(),
        TOML.replace("\n", " \t\n\n  ").encode(),
        TOML.replace("A guard", "守卫 охрана").encode(),
    ],
    ids=range(5),
)
def test_a_file_as_people_save_it_gives_the_same_report(tmp_path, data):
    (path := tmp_path / "Case.TOML").write_bytes(data)
    assert agentloop.run_scenario(path).to_json() == agentloop.run_scenario("guard-recovers").to_json()


def bad(**keys):
    return json.dumps(scenario([DONE]) | keys).encode()


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.json", bad(retry={"max_retrys": 1}), "unknown field `max_retrys` - at `$.retry`"),
        ("a.json", bad(Steps=[]), "unknown field `Steps`"),
        ("a.json", b'{"steps": []}', "missing required field `provider`"),
        ("a.json", b'{"steps": [], "steps": []}', "`steps` is given twice"),
        ("a.json", bad(steps=[{"prompt": "a", "compact": True}]), "exactly one of"),
        ("a.json", bad(steps=[{"prompt": " "}]), "steps[0].prompt` is blank"),
        ("a.json", bad(steps=[{"prompt": "a", "during": {"on": "Turn_End", "abort": True}}]), "'Turn_End'"),
        ("a.json", bad(steps=[{"prompt": "a", "times": 1e12}]), "times"),
        ("a.json", bad(steps=[{"prompt": tokens(10**12)}]), "the limit is 200,000,000"),
        ("a.json", bad(steps=[{"prompt": tokens(10**6), "times": 10**6}]), "characters in all"),
        ("a.json", bad(system={"repeat": "a", "times": 1e12}), "for `times` - at `$.system`"),
        ("a.json", bad(retry={"base_delay": float("nan")}), "base_delay"),
        ("a.json", bad(tools={"read ": {"result": "a"}}), "'read '"),
        ("a.json", bad(guards=[{"contains": ""}]), "guards[0].contains"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.toml", b"steps = [\n", "Invalid"),
        ("a.toml", TOML.encode("utf-16"), "not UTF-8"),
        ("a.yaml", b"", ".toml or .json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_scenario_gets_one_line_with_its_file_and_cause(tmp_path, capsys, name, data, said):
    (tmp_path / name).write_bytes(data)
    status = main(["run", "--json", "guard-recovers", str(tmp_path / name)])
    printed = capsys.readouterr()
    assert (status, printed.out, printed.err.count("\n")) == (2, "", 1)
    assert name in printed.err
    assert said in printed.err


def test_a_trace_follows_one_recovery_across_all_four_actors_with_no_text():
    trace = cli("run", "--json", "--log", "json", "guard-recovers").stderr
    lines = list(map(json.loads, trace.splitlines()))
    assert len({line["session"] for line in lines}) == 1
    assert [
        f"{line['actor']} {line['event']}"
        for line in lines
        if line["run"] == 3 and line["request"] == "reply-3"
    ] == [
        "session sized",
        "session call",
        "provider end",
        "middleware rewritten",
        "middleware end",
        "session verdict",
        "session omitted",
        "session compact",
        "compactor planned",
        "compactor compacted",
    ]
    assert not any(words in trace for words in ("flight", "E17"))
    assert "flight" in cli("run", "--log", "console", "--log-text", "guard-recovers").stderr


def test_a_scenario_runs_with_a_users_own_tools_and_provider():
    def read(path: str) -> str:
        return path.upper()

    async def respond(request, reply):
        last = request.messages[-1]
        await (reply.tool_call("read", {"path": "a"}) if last.role == "user" else reply.text(last.text))

    case = scenario([], provider={"faults": [{"at": 2, "reply": BUSY}]})
    report = agentloop.run_scenario(case, tools=[read], provider=listening(respond)[0]).check()
    assert (report.results[0].text, report.tool_runs, len(report.requests)) == ("A", 1, 3)


def test_a_spent_script_fails_the_prompt():
    assert run([]).results[0].error == "script exhausted"
