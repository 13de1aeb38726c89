"""A scenario goes the same way over HTTP, through our providers, as it does in process."""

import anyio
import pytest
from support import BUSY, CALL, OVERFLOW, scenario
from windows import WINDOWS

import agentloop
from agentloop.testing.options import session_options

PROVIDERS = [agentloop.openai_provider, agentloop.anthropic_provider]
HI = [{"role": "user", "content": "Hi"}]
MISHAPS = scenario(
    [
        {**CALL, "thinking": "Hmm."},
        {"text": "Ha", "cut": True},
        {"text": "Ha", "hang": True},
        {"text": "Ha", "drop": True},
        {"text": "Ha", **BUSY},
        {"error": "slow down", "status": 429, "retry_after": 0.01},
        {"text": ""},
        {"tool_calls": [{"name": "read", "arguments": '{"cut'}]},
        {"text": "Ha", **OVERFLOW},
        {"deltas": ["Do", "ne."]},
        {"error": "acme E17: model is too long"},
        {"text": "Long", "stop_reason": "length", "usage": {"output": 4096}},
    ],
    [{"prompt": "Go.", "times": 3}],
    retry={"base_delay": 0.001, "max_retries": 6, "stall_timeout": 2},
)


def shape(entries):
    return [(type(e).__name__, getattr(getattr(e, "message", None), "stop_reason", None)) for e in entries]


async def play(provider, case):
    loaded = agentloop.load_scenario(case)
    async with agentloop.open_session(provider, **session_options(loaded)) as session:
        prompts = [step.prompt.text for step in loaded.steps if step.prompt for _ in range(step.times)]
        return [(await session.prompt(prompt)).outcome for prompt in prompts], session.record.entries


@pytest.mark.parametrize("make", PROVIDERS)
def test_each_mishap_leaves_the_same_record(make):
    expected = agentloop.run_scenario(MISHAPS)
    with agentloop.serve(MISHAPS) as server:
        outcomes, entries = anyio.run(play, make(base_url=server.url), MISHAPS)
    assert (outcomes, shape(entries)) == (expected.outcomes, shape(expected.record.entries))
    assert len(server.requests) == len(expected.requests)


@pytest.mark.parametrize("make", PROVIDERS)
@pytest.mark.parametrize("name", WINDOWS)
def test_a_true_limit_has_the_same_outcomes_in_the_real_servers_words(name, make):
    """Tool definitions count over HTTP, so a compaction may come a turn sooner."""
    case = WINDOWS[name] | {"provider": WINDOWS[name]["provider"] | {"overflow_error": None}}
    with agentloop.serve(case) as server:
        outcomes, _ = anyio.run(play, make(base_url=server.url), case)
    assert outcomes == agentloop.run_scenario(WINDOWS[name]).outcomes
    assert sum(request.rejected for request in server.requests) <= 3
