"""Choose seeded faults for a scenario, and write them into it so that it replays them."""

import random
from collections import Counter
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from actors.domain.classify import MARKER, Kind
from actors.domain.requests import Purpose
from agentloop.testing.report import Report
from agentloop.testing.scenario_format import During, EventType, Expect, Scenario, Step
from agentloop.testing.script import Fault, ScriptedReply, Words, convert

MOST_FAULTS = 5

# Several rate limits look like an overflow, to catch a guard that matches too much.
_RATE_LIMITS = (
    "429 rate limit: queue length is 12",
    "429 Too many tokens per minute, please reduce the prompt length or try again in 2s",
    "429 rate limit exceeded: the wait is too long",
    "529 overloaded",
)
_FATAL = ("401 invalid api key", "429 insufficient_quota", "400 max_tokens is too large: 9000")
_OVERFLOWS = (MARKER, "400 prompt is too long", "500 upstream error: input exceeds the context window")


class Interference(NamedTuple):
    """Something that the user does during the `step`-th step, counted with repeats."""

    step: int
    action: During


Injection = Fault | Interference


def _failure(rng: random.Random, scenario: Scenario) -> tuple[dict[str, Any], Kind | None]:
    calls = [call for reply in scenario.provider.replies for call in reply.tool_calls]
    half_done: dict[str, Any] = {"text": "Half a rep"}
    if calls and rng.random() < 0.5:
        call = rng.choice(calls)
        half_done["tool_calls"] = [{"name": call.name, "arguments": call.arguments}]
    failures: list[tuple[dict[str, Any], Kind | None]] = [
        ({"error": rng.choice(_OVERFLOWS)}, "overflow"),
        ({"error": rng.choice(_RATE_LIMITS)}, "transient"),
        ({"error": rng.choice(_FATAL)}, "stop"),
        ({**half_done, "cut": True}, "transient"),
        ({**half_done, "hang": True}, None),
        ({**half_done, "stop_reason": "length"}, None),
        ({"text": ""}, None),
    ]
    return rng.choices(failures, weights=(3, 3, 1, 1, 1, 1, 1))[0]


class FaultSpace:
    """Where faults can land: the requests and events of a clean run, and a little beyond."""

    def __init__(self, scenario: Scenario, clean: Report) -> None:
        self._scenario = scenario
        self._steps = [replace(step, times=1) for step in scenario.steps for _ in range(step.times)]
        self._requests = Counter(seen.kind for seen in clean.requests)
        prompt_steps = [at for at, step in enumerate(self._steps) if step.prompt is not None]
        self._active = [at for at, step in enumerate(self._steps) if step.limit is None]
        # Each event of the clean run, as its prompt's step, its type and which occurrence it is.
        self._events: list[tuple[int, EventType, int]] = []
        prompts, occurrences = iter(prompt_steps), Counter[str]()
        step = next(prompts, None)
        for _, event in clean.timeline:
            if step is not None:
                occurrences[event.type] += 1
                self._events.append((step, event.type, occurrences[event.type]))
            if event.type == "agent_settled":
                step, occurrences = next(prompts, None), Counter()

    def draw(self, seed: int, run: int) -> list[Injection]:
        rng = random.Random(f"{seed}/{run}")
        drawn: list[Injection] = []
        for _ in range(rng.randint(1, MOST_FAULTS)):
            interferes = self._events and rng.random() < 0.35
            drawn.append(self._interference(rng, len(drawn)) if interferes else self._fault(rng, drawn))
        return drawn

    def _fault(self, rng: random.Random, drawn: list[Injection]) -> Fault:
        purpose: Purpose = "summary" if rng.random() < 0.25 else "reply"
        at = rng.randint(1, self._requests[purpose] + 1)
        earlier = [other.at for other in drawn if isinstance(other, Fault) and other.purpose == purpose]
        if earlier and rng.random() < 0.5:  # a fault during recovery is where loops go wrong
            at = earlier[-1] + 1
        reply, verdict = _failure(rng, self._scenario)
        return Fault(at, convert(reply, ScriptedReply), purpose, verdict)

    def _interference(self, rng: random.Random, number: int) -> Interference:
        step, on, occurrence = rng.choice(self._events)
        if rng.random() < 0.5:  # also the events that only a fault brings about
            step, on, occurrence = (
                rng.choice(self._active),
                rng.choice(get_args(EventType)),
                rng.choice((1, 1, 2)),
            )
        words = Words(f"Interruption {number}.")
        action: dict[str, Any] = rng.choice([{"steer": words}, {"follow_up": words}, {"abort": True}])
        return Interference(step, During(on, occurrence, **action))

    def apply(self, injections: list[Injection]) -> Scenario:
        """The scenario with these faults, and without its expectations, which faults are free to break."""
        scenario = self._scenario
        steps: list[Step] = list(self._steps)
        faults = list(scenario.provider.faults)
        for injection in injections:
            if isinstance(injection, Fault):
                faults.append(injection)
            else:
                step = steps[injection.step]
                steps[injection.step] = replace(step, during=(*step.actions, injection.action))
        provider = replace(scenario.provider, faults=tuple(faults))
        return replace(scenario, provider=provider, steps=tuple(steps), expect=Expect())
