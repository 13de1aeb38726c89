"""A prompt that gets nowhere, and one that has spent its budget."""

import pytest
from building import call, error, reply, result

from actors.domain.conversation.messages import NO_USAGE, AssistantMessage, ToolCall, Usage
from actors.domain.policies import Budget
from actors.domain.recovery.progress import FRESH, after_turn
from actors.domain.results import Failure
from actors.domain.spending import Spending


def ran(path="a", said="No such file.", failed=True, name="read", call_id="c"):
    return reply(call(call_id, name, path=path)), [result(call_id, said, name=name, failed=failed)]


def paused(text="Searching."):
    return reply(text, stop="pause"), []


def together(turns):
    return reply(*[one.content[0] for one, _ in turns]), [results[0] for _, results in turns]


CUT = reply(call("c"), stop="length"), [result("c", "It was cut.", failed=True)]
WORKED = ran("b", "Text.", failed=False)


def ending(turns):
    """The number of the turn that ends the prompt, and why."""
    progress = FRESH
    for number, (message, results) in enumerate(turns, 1):
        if isinstance(progress := after_turn(progress, message, results), Failure):
            return number, progress
    return None, None


@pytest.mark.parametrize(
    ("turns", "last"),
    [
        pytest.param([ran(call_id=f"c{n}") for n in range(99)], 20, id="the same failure"),
        pytest.param([ran(str(n)) for n in range(99)], None, id="other arguments"),
        pytest.param([ran(name=f"t{n}") for n in range(99)], None, id="other tools"),
        pytest.param([ran(said=f"{n} tests fail.") for n in range(99)], None, id="other errors"),
        pytest.param(
            [(reply(ToolCall("c", "read", {}, "{" * n)), ran()[1]) for n in range(1, 99)],
            None,
            id="other bad JSON",
        ),
        pytest.param([WORKED] * 99, None, id="polling"),
        pytest.param([ran("a"), ran("b")] * 50, 21, id="two failures in turn"),
        pytest.param([ran(), WORKED] * 50, 41, id="a success that brings nothing new"),
        pytest.param([ran()] * 19 + [WORKED] + [ran()] * 50, 40, id="news starts the count again"),
        pytest.param([ran(str(n)) for n in range(32)] * 3, 51, id="the longest cycle that is remembered"),
        pytest.param([ran(str(n)) for n in range(33)] * 3, None, id="a longer one is left to max_turns"),
        pytest.param(
            [together([ran(str(n), call_id=str(n)) for n in range(40)])] * 30, 20, id="a wide reply"
        ),
        pytest.param([paused()] * 99, 20, id="the same pause"),
        pytest.param([paused(f"Step {n}.") for n in range(99)], None, id="pauses that get on"),
        pytest.param([CUT] * 9, 5, id="cut again and again"),
        pytest.param(([CUT] * 4 + [WORKED]) * 9, None, id="cuts that are not in a row"),
        pytest.param([ran(), CUT] * 50, 39, id="a cut does not hide a repeated failure"),
    ],
)
def test_the_turn_that_ends_a_prompt(turns, last):
    assert ending(turns)[0] == last


@pytest.mark.parametrize(
    ("one", "why", "advice"),
    [
        (
            together([ran("b", "Text.", False, call_id="b"), ran(name="edit")]),
            "The call to edit failed in the same way 20 times, with nothing new between.",
            "Mend the tool, or raise a ToolError that tells the model what to do instead.",
        ),
        (paused(), "The server paused with the same reply 20 times.", "Try again later."),
        (
            CUT,
            "The model's tool call was cut at max_tokens 5 times in a row.",
            "Raise max_tokens, or ask for the work in smaller parts.",
        ),
    ],
)
def test_the_user_is_told_what_went_round(one, why, advice):
    assert ending([one] * 20)[1] == Failure(why, advice)


def test_a_prompt_with_no_failure_remembers_nothing():
    assert after_turn(FRESH, *WORKED) == FRESH


@pytest.mark.parametrize(
    ("message", "tokens"),
    [
        pytest.param(reply(50, used=(1, 20, 300, 4000)), 4321, id="input, output and cache together"),
        pytest.param(reply(50), 750, id="estimated"),
        pytest.param(reply(50, used=(100, 0)), 150, id="only the output is estimated"),
        pytest.param(reply(50, used=(0, 9)), 709, id="only the input is estimated"),
        pytest.param(error("Overloaded"), 0, id="turned away"),
        pytest.param(error("Overloaded", used=(100, 1)), 101, id="failed, but billed"),
        pytest.param(reply(50, stop="aborted"), 750, id="broken off"),
        pytest.param(AssistantMessage((), "length"), 703, id="taken, with nothing written"),
    ],
)
def test_what_a_request_costs(message, tokens):
    spending = Spending(Budget(tokens=10**6))
    spending.add(message, 700)
    spending.add(message, 700)
    assert spending.tokens == 2 * tokens


def test_usage_is_summed_with_no_budget_and_never_estimated():
    spending = Spending()
    for message in (
        reply("a", used=(1, 2, 3, 4)),
        AssistantMessage((), usage=NO_USAGE),
        reply(used=(10, 20, 30, 40)),
    ):
        spending.add(message, 700)
    assert (spending.usage, spending.refusal(1e9)) == (Usage(11, 22, 33, 44), None)


@pytest.mark.parametrize(
    ("budget", "used", "now", "why"),
    [
        (Budget(tokens=1000), 999, 1e9, None),
        (Budget(tokens=1000), 1000, 50, "The budget of 1,000 tokens is spent: 1,000 were used."),
        (Budget(seconds=30), 10**9, 79.9, None),
        (Budget(seconds=30), 0, 80, "The budget of 30 seconds leaves no time for another request."),
    ],
)
def test_no_request_starts_once_a_budget_is_reached(budget, used, now, why):
    refusal = Spending(budget, started=50, tokens=used).refusal(now)
    assert refusal == (
        why and Failure(why, "Call resume() to go on with a fresh budget, or raise the budget.")
    )
