"""Random conversations, limits, token densities and faults, against a provider written apart from ours."""

import json
import math
import re
from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import STATED, assert_acceptable, texts

import agentloop

SEEDED = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
FACT = re.compile(r"FACT\d+\.")
PASSING = ["529 overloaded", "cut", "empty"]
FINAL = ["401 invalid api key", agentloop.MARKER]


class World:
    """Sizes are given as shares of the true limit."""

    def __init__(self, limit, declared, density, wording, reports_usage, counts_cap, filler, faults):
        self.__dict__.update(locals())
        self.requests = []
        self.rounds = []
        self.runs = Counter()
        self.calls = 0

    def padding(self, share):
        return (self.filler * self.limit * 8)[: int(share * self.limit * self.density)]

    async def read(self, call: int, share: float) -> str:
        self.runs[call] += 1
        return self.padding(share)

    async def respond(self, request, reply):
        self.requests.append(request)
        arguments = [json.dumps(c.arguments) for m in request.messages for c in getattr(m, "tool_calls", ())]
        size = math.ceil(len("".join([request.system, *texts(request.messages), *arguments])) / self.density)
        if (asked := size + request.max_tokens * self.counts_cap) > self.limit:
            raise agentloop.ProviderError(self.wording.format(requested=asked, limit=self.limit))
        fault = self.faults.get(len(self.requests))
        if fault == "empty":
            return
        if fault:
            await reply.tool_call("read", {"call": -1, "share": 0})
            raise ConnectionResetError if fault == "cut" else agentloop.ProviderError(fault)
        if request.purpose == "summary":
            await reply.text(
                " ".join(sorted(set(FACT.findall(" ".join(texts(request.messages)))))) or "None."
            )
        elif self.rounds:
            for share in self.rounds.pop():
                self.calls += 1
                await reply.tool_call("read", {"call": self.calls, "share": share}, id="same")
        else:
            await reply.text("OK " + self.padding(0.01))
        if self.reports_usage:
            await reply.usage(input=size)

    async def converse(self, prompts):
        outcomes, recorded = [], []
        provider = agentloop.provider("world")(self.respond)
        model = agentloop.Model("m", self.limit * self.declared, 400)
        async with agentloop.open_session(
            provider, model=model, system="Be brief.", tools=[self.read]
        ) as session:
            for number, (share, rounds) in enumerate(prompts):
                self.rounds, first = list(rounds), len(self.requests)
                prompt = f"FACT{number}. {self.padding(share)}"
                outcomes.append((await session.prompt(prompt)).outcome)
                for request in self.requests[first:]:
                    assert_acceptable(request.messages)
                    assert request.purpose == "summary" or any(
                        prompt in text for text in texts(request.messages)
                    )
                assert session.record.entries[: len(recorded)] == recorded
                recorded = session.record.entries
            remembered = set(FACT.findall(" ".join(texts(session.record.context()))))
        assert remembered >= {f"FACT{n}." for n, outcome in enumerate(outcomes) if outcome == "answered"}
        assert -1 not in self.runs
        assert set(self.runs.values()) <= {1}
        return outcomes


def worlds(faults):
    return st.builds(
        World,
        limit=st.integers(3000, 30_000),
        declared=st.sampled_from([1, 1, 2, 30]),
        density=st.sampled_from([1, 2, 3, 4, 4, 6]),
        wording=st.sampled_from([STATED, agentloop.MARKER, "the input token limit is {limit}"]),
        reports_usage=st.booleans(),
        counts_cap=st.booleans(),
        filler=st.sampled_from(["word ", "x", "line\n", "漢字"]),
        faults=faults,
    )


FITTING = st.one_of(st.floats(0, 0.15), st.floats(0, 0.7))
IMPOSSIBLE = st.floats(1.05, 4)
ROUNDS = st.lists(st.lists(st.one_of(st.floats(0, 0.2), st.floats(0, 3)), min_size=1, max_size=3), max_size=3)
CONVERSATIONS = st.lists(
    st.tuples(st.one_of(FITTING, FITTING, FITTING, IMPOSSIBLE), ROUNDS), min_size=2, max_size=12
)
# Spaced so that no request meets more of them than it has retries.
PASSING_FAULTS = st.dictionaries(st.integers(1, 30).map(lambda n: n * 3), st.sampled_from(PASSING))


@SEEDED
@given(worlds(PASSING_FAULTS), CONVERSATIONS)
def test_every_prompt_that_can_fit_is_answered(world, prompts):
    outcomes = agentloop.run_virtual(world.converse, prompts)
    assert outcomes == ["answered" if share < 1 else "failed" for share, _ in prompts]


@SEEDED
@given(worlds(st.dictionaries(st.integers(1, 40), st.sampled_from(PASSING + FINAL))), CONVERSATIONS)
def test_no_fault_spoils_the_history(world, prompts):
    # Every fault lies within the first 40 requests, so the last of these prompts meets none.
    outcomes = agentloop.run_virtual(world.converse, [*prompts, *[(0, [])] * 41])
    assert outcomes[-1] == "answered"
