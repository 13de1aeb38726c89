"""What a scenario can script beyond replies: pauses, kills, outages, refusals, budgets and a bill."""

import datetime

import anyio
import pytest
from support import BUSY, CALL, DONE, of_type, run, scenario, scripted_session, texts, tokens

import agentloop
from agentloop import Usage

GO, RESUME = {"prompt": "Go."}, {"resume": True}
GUARDED = {"pay": {"result": "Paid.", "needs_approval": True}, "read": {"result": "contents"}}
THREE_CALLS = {"tool_calls": [{"name": "pay"}, {"name": "pay"}, {"name": "read"}]}


@pytest.mark.parametrize(
    ("decision", "ran"),
    [
        ({"approve": True}, [True, True]),
        ({"approve": ["call_2"]}, [False, True]),
        ({"approve": ["pay"], "deny": {"call_2": "Once is enough."}}, [True, False]),
        ({"deny": {"pay": "Once is enough."}}, [False, False]),
    ],
)
def test_a_resume_step_decides_each_waiting_call(decision, ran):
    report = run([THREE_CALLS, DONE], [GO, {"reopen": True}, RESUME | decision], tools=GUARDED)
    results = {m.tool_call_id: m.text for m in report.record.context() if m.role == "toolResult"}
    assert (report.outcomes, report.tool_runs) == (["paused", "answered"], 1 + sum(ran))
    assert [results[call] == "Paid." for call in ("call_1", "call_2")] == ran
    assert ("Once is enough." in results["call_2"]) == ("deny" in decision)


def test_a_misspelt_decision_is_refused():
    with pytest.raises(agentloop.ScenarioError, match="'pya' is no tool"):
        run([THREE_CALLS], [GO, RESUME | {"approve": ["pya"]}], tools=GUARDED)


def test_a_resume_finishes_a_failed_prompt_and_is_passed_over_after_an_answer():
    report = run([{"error": "401 invalid api key"}, DONE], [GO, RESUME | {"times": 3}])
    assert (report.outcomes, report.entries.count("user")) == (["failed", "answered"], 1)


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_killed_session_writes_nothing_more_and_its_running_call_is_not_repeated(tmp_path, in_a_file):
    both = {"tool_calls": [{"name": "slow"}, {"name": "read"}]}
    tools = {"slow": {"result": "late", "delay": 60}, "read": {"result": "contents", "delay": 1}}
    steps = [GO | {"during": {"on": "tool_execution_end", "kill": True}}]
    for more, outcomes in (([], ["killed"]), ([RESUME], ["killed", "answered"])):
        record = tmp_path / f"{len(more)}.jsonl" if in_a_file else None
        report = agentloop.run_scenario(
            scenario([both, DONE], steps + more, tools=tools), record=record
        ).check()
        assert (report.outcomes, report.tool_runs, report.kills[0][:2]) == (
            outcomes,
            2,
            (1, "tool_execution_end"),
        )
        assert "late" not in texts(report.record.context())
        assert more or report.entries.count("toolResult") < 2


def test_a_kill_after_a_tools_effect_loses_its_result_and_ends_the_trace():
    class Log(list):
        def info(self, event, **_):
            self.append(event)

    case = scenario([CALL, DONE], [GO | {"during": {"on": "tool_returned", "kill": True}}])
    report = agentloop.run_scenario(case, log=(log := Log())).check()
    assert (report.entries, report.tool_runs, log[-1]) == (["user", "assistant:toolUse"], 1, "killed")


def test_an_outage_spends_no_reply_and_ends_on_time():
    report = run([{"text": "Back."}], provider={"outages": [{"end": 5}]})
    assert (report.results[0].text, [seen.fails for seen in report.requests]) == (
        "Back.",
        [True, True, False],
    )


def test_a_budget_ends_a_prompt():
    report = run([{**CALL, "usage": {"input": 400}, "times": 9}], budget={"tokens": 1000})
    assert (report.outcomes, len(report.requests)) == (["failed"], 3)


def look() -> agentloop.Image:
    return agentloop.Image("QUJD", "image/png")


@pytest.mark.parametrize(
    ("refusal", "reply"),
    [
        ({"form": "call-ids"}, CALL),
        ({"form": "tool-names"}, {"tool_calls": [{"name": "files.read"}]}),
        ({"form": "repeated-roles"}, {"error": "401 invalid api key"}),
        ({"form": "reasoning"}, {"thinking": "Hmm.", **CALL}),
        ({"form": "images"}, {"tool_calls": [{"name": "look"}]}),
        ({"form": "output-cap", "max_tokens": 1000, "at": 2}, CALL),
        ({"form": "tool-result", "contains": "contents"}, CALL),
    ],
    ids=lambda value: value.get("form", ""),
)
def test_each_form_is_refused_until_the_loop_mends_it(refusal, reply):
    case = scenario([reply, DONE], [GO | {"times": 3}], {"refuses": [refusal]})
    report = agentloop.run_scenario(case, tools=[look]).check()
    assert [seen.rejected for seen in (*report.requests[:2], *report.requests[-2:])] == [
        False,
        True,
        False,
        False,
    ]
    assert (report.outcomes[1:], bool(of_type(report, "request_reshaped"))) == (["answered"] * 2, True)


def test_a_stall_is_waited_out_or_cut():
    report = run([{"text": "A", "stall": 301}, {"text": "B", "stall": 299}], retry={"base_delay": 0})
    assert (report.results[0].text, round(report.elapsed)) == ("B", 599)


def billed(steps, **keys):
    replies = [{"text": tokens(100), "times": 9}]
    prices = {"input": 10, "output": 50, "cache_read": 1, "cache_write": 20}
    case = scenario(replies, steps, {"cache": {}, "prices": prices}, system=tokens(2000), **keys)
    return agentloop.run_scenario(case)


ASK = {"prompt": tokens(500)}


def test_the_cache_is_read_renewed_and_expires():
    report = billed([ASK, {"wait": 299}, ASK, {"wait": 299}, ASK, {"wait": 301}, ASK]).check()
    assert [seen.usage for seen in report.requests] == [
        Usage(0, 100, 0, 2500),
        Usage(0, 100, 2500, 600),
        Usage(0, 100, 3100, 600),
        Usage(0, 100, 0, 4300),
    ]
    assert report.usage == sum((result.usage for result in report.results), Usage())
    assert report.to_json()["cost"] == (400 * 50 + 5600 * 1 + 8000 * 20) / 1e6


def test_a_read_renews_what_was_read_for_another_branch():
    async def main():
        async with scripted_session(script={"cache": {}}) as session:
            await session.prompt("word" * 2000)
            fork = session.record.leaf_id
            for question in ("One?", "Two?"):
                await anyio.sleep(200)
                await session.branch(fork)
                result = await session.prompt(question)
            return result.usage.cache_read

    assert agentloop.run_virtual(main) == 2000


def test_a_changed_past_leaves_only_the_system_prompt_cached():
    report = billed(
        [ASK | {"times": 3}, {"compact": True}, ASK], compaction={"keep_recent_tokens": 10}, tools={}
    )
    assert (report.entries.count("compaction"), report.requests[-1].usage.cache_read) == (1, 2000)


def test_a_small_request_is_not_cached_and_a_refused_one_is_free():
    report = run([BUSY, DONE], [{"prompt": tokens(100), "times": 2}], {"cache": {}})
    assert (report.usage, report.cost) == (Usage(302, 4), None)


def test_expectations_on_the_bill_can_fail():
    expect = {"providers": ["other"], "max_billed_tokens": 2599, "max_cost": 0.05, "min_cached_share": 0.1}
    problems = billed([ASK], expect=expect).problems
    assert [problem.split(":")[0] for problem in problems] == list(expect)
    assert not billed([ASK], expect={"max_billed_tokens": 2600, "max_cost": 0.055}).problems


def test_a_date_in_a_calls_arguments_goes_as_text():
    call = {"tool_calls": [{"name": "read", "arguments": {"days": [datetime.date(2027, 5, 3)]}}]}
    assert run([call, DONE]).record.context()[1].tool_calls[0].arguments == {"days": ["2027-05-03"]}


BIG = {"repeat": "x", "times": 200_000_000}
OFTEN = {"times": 1_000_000}


@pytest.mark.parametrize(
    ("case", "said"),
    [
        (scenario([{"thinking": BIG}] * 11), "in all"),
        (scenario([{**CALL, "times": 11}], tools={"read": {"result": BIG}}), "in all"),
        (scenario([], provider={"faults": [{"at": 1, "reply": {"text": BIG}}] * 11}), "in all"),
        (scenario([], [GO | {"during": {"on": "turn_end", "follow_up": BIG}, "times": 11}]), "in all"),
        (scenario([], fallbacks=[{"provider": {"name": "b", "summaries": [{"text": BIG}] * 11}}]), "in all"),
        (scenario([{"error": "x" * 3000} | OFTEN]), "in all"),
        (scenario([{"tool_calls": [{"name": "a", "arguments": {"a": "x" * 3000}}]} | OFTEN]), "in all"),
        (scenario([{"deltas": [""] * 1000} | OFTEN]), "in all"),
        (
            scenario([{"tool_calls": [{"name": "a", "arguments": {"n": float("inf")}}]}]),
            r"JSON.*tool_calls\[0\]",
        ),
        (scenario([], [GO | {"approve": True}]), "belong to a `resume` step"),
        (scenario([], fallbacks=[{"provider": {}}]), "a `name` of its own"),
        (scenario([], expect={"max_cost": 1}), "needs `prices`"),
        (scenario([], provider={"outages": [{"start": 5, "end": 5}]}), "must come after"),
        (scenario([], provider={"refuses": [{"form": "output-cap"}]}), "go together"),
    ],
    ids=lambda _: "",
)
def test_a_scenario_that_cannot_be_played_is_refused_as_it_is_read(case, said):
    with pytest.raises(agentloop.ScenarioError, match=said):
        agentloop.load_scenario(case)
