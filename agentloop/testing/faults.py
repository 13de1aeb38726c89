"""Choose seeded faults for a scenario, and write them into it so that it replays them."""

import random
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from actors.domain.classify import MARKER, Kind
from actors.domain.requests import Purpose
from agentloop.testing.report import Report
from agentloop.testing.scenario_format import (
    During,
    EventType,
    Expect,
    Fallback,
    Scenario,
    ScriptedTool,
    Step,
)
from agentloop.testing.script import MAX_TIMES, Fault, Outage, Refusal, ScriptedReply, Words, convert

MOST_FAULTS = 5
# A prompt may pause at each of its replies. After these the next prompt takes over, which is worth trying too.
RESUMES = 3
STANDBY = "standby"

# Several rate limits look like an overflow, to catch a guard that matches too much.
_RATE_LIMITS = (
    "429 rate limit: queue length is 12",
    "429 Too many tokens per minute, please reduce the prompt length or try again in 2s",
    "429 rate limit exceeded: the wait is too long",
    "529 overloaded",
)
_FATAL = ("401 invalid api key", "429 insufficient_quota", "400 max_tokens is too large: 9000")
_OVERFLOWS = (MARKER, "400 prompt is too long", "500 upstream error: input exceeds the context window")
# Shorter than the default retries, longer than them, and for good.
_OUTAGE_SECONDS = (5, 60, None)


class Interference(NamedTuple):
    """Something that happens during the `step`-th step, counted with repeats, or while it is resumed."""

    step: int
    action: During
    while_resumed: bool = False
    then_resumed: bool = False


class Pause(NamedTuple):
    """A tool needs approval, and each prompt is resumed with this decision."""

    tool: str
    approve: bool
    reopen: bool


class Down(NamedTuple):
    """An outage, a fallback model, or both."""

    outage: Outage | None
    standby: bool


Injection = Fault | Refusal | Interference | Pause | Down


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
        ({**half_done, rng.choice(("cut", "drop")): True}, "transient"),
        ({**half_done, "hang": True}, None),
        ({**half_done, "stop_reason": "length"}, None),
        ({"text": ""}, None),
    ]
    return rng.choices(failures, weights=(3, 3, 1, 1, 1, 1, 1))[0]


def _standby(scenario: Scenario) -> Fallback:
    """Like the first model, with none of its faults."""
    answers = (ScriptedReply(text=Words("The standby's answer."), times=MAX_TIMES),)
    script = replace(scenario.provider, name=STANDBY, replies=answers, faults=(), refuses=(), outages=())
    return Fallback(script, scenario.model)


class FaultSpace:
    """Where faults can land: the requests, events and tools of a clean run, and a little beyond."""

    def __init__(self, scenario: Scenario, clean: Report) -> None:
        self._scenario = scenario
        self._steps = [replace(step, times=1) for step in scenario.steps for _ in range(step.times)]
        self._requests = Counter(seen.kind for seen in clean.requests)
        self._active = [
            at for at, step in enumerate(self._steps) if step.prompt or step.resume or step.compact
        ]
        self._times = sorted({time for time, _ in clean.timeline} | {0.0, 1.0})
        self._tools = sorted(
            {
                e.call.name
                for _, e in clean.timeline
                if e.type == "tool_execution_end" and not e.result.is_error
            }
        )
        # Each event of the clean run, as its prompt's step, its type and which occurrence it is.
        self._events: list[tuple[int, EventType, int]] = []
        prompts = (at for at, step in enumerate(self._steps) if step.prompt or step.resume)
        step, occurrences = next(prompts, None), Counter[str]()
        for _, event in clean.timeline:
            if step is not None:
                occurrences[event.type] += 1
                self._events.append((step, event.type, occurrences[event.type]))
                if event.type == "tool_execution_end":  # the worst moment to die, so it is drawn more often
                    self._events += [(step, "tool_returned", occurrences[event.type])] * 3
            if event.type == "agent_settled":
                step, occurrences = next(prompts, None), Counter()

    def draw(self, seed: int, run: int) -> list[Injection]:
        rng = random.Random(f"{seed}/{run}")
        weights: dict[Callable[[random.Random, list[Injection]], Injection], int] = {
            self._fault: 10,
            self._interference: 7 if self._events else 0,
            self._pause: 2 if self._tools else 0,
            self._refusal: 1,
            self._down: 1,
        }
        drawn: list[Injection] = []
        for kind in rng.choices(list(weights), list(weights.values()), k=rng.randint(1, MOST_FAULTS)):
            drawn.append(kind(rng, drawn))
        return drawn

    def _fault(self, rng: random.Random, drawn: list[Injection]) -> Fault:
        purpose: Purpose = "summary" if rng.random() < 0.25 else "reply"
        at = rng.randint(1, self._requests[purpose] + 1)
        earlier = [other.at for other in drawn if isinstance(other, Fault) and other.purpose == purpose]
        if earlier and rng.random() < 0.5:  # a fault during recovery is where loops go wrong
            at = earlier[-1] + 1
        reply, verdict = _failure(rng, self._scenario)
        return Fault(at, convert(reply, ScriptedReply), purpose, verdict)

    def _refusal(self, rng: random.Random, _: list[Injection]) -> Refusal:
        at = rng.randint(1, self._requests.total() + 1)
        lower_cap = Refusal("output-cap", at, max_tokens=max(1, self._scenario.model.max_tokens // 2))
        return rng.choice(
            [lower_cap, Refusal("call-ids", at), Refusal("repeated-roles", at), Refusal("reasoning", at)]
        )

    def _pause(self, rng: random.Random, _: list[Injection]) -> Pause:
        return Pause(rng.choice(self._tools), approve=rng.random() < 0.75, reopen=rng.random() < 0.5)

    def _down(self, rng: random.Random, _: list[Injection]) -> Down:
        start, seconds = rng.choice(self._times), rng.choice(_OUTAGE_SECONDS)
        outage = Outage(start, seconds and start + seconds)
        return rng.choice([Down(outage, False), Down(outage, True), Down(outage, True), Down(None, True)])

    def _interference(self, rng: random.Random, drawn: list[Injection]) -> Interference:
        step, on, occurrence = rng.choice(self._events)
        if rng.random() < 0.5:  # also the events that only a fault brings about
            step, on = rng.choice(self._active), rng.choice(get_args(EventType))
            occurrence = rng.choice((1, 1, 2))
        words = Words(f"Interruption {len(drawn)}.")
        kill, abort = {"kill": True}, {"abort": True}
        action: dict[str, Any] = rng.choice([{"steer": words}, {"follow_up": words}, abort, kill, kill])
        resumes = any(isinstance(o, Pause) or (isinstance(o, Interference) and o.then_resumed) for o in drawn)
        while_resumed = resumes and rng.random() < 0.5
        action |= {"on": on, "occurrence": 1 if while_resumed else occurrence}
        return Interference(
            step, During(**action), while_resumed, rng.random() < (0.75 if "kill" in action else 0.25)
        )

    def apply(self, injections: list[Injection]) -> Scenario:
        """The scenario with these faults, and without its expectations, which faults are free to break."""
        scenario, script = self._scenario, self._scenario.provider
        tools, fallbacks = dict(scenario.tools), scenario.fallbacks
        for each in injections:
            if isinstance(each, Fault):
                script = replace(script, faults=(*script.faults, each))
            elif isinstance(each, Refusal):
                script = replace(script, refuses=(*script.refuses, each))
            elif isinstance(each, Pause):
                # A user's own tool replaces this one, and takes over its need of approval.
                tool = tools.get(each.tool) or ScriptedTool(result=Words("Done."))
                tools[each.tool] = replace(tool, needs_approval=True)
            elif isinstance(each, Down):
                script = replace(script, outages=(*script.outages, *filter(None, [each.outage])))
                fallbacks = fallbacks or ((_standby(scenario),) if each.standby else ())
        steps = self._steps_with(injections)
        return replace(
            scenario, provider=script, tools=tools, fallbacks=fallbacks, steps=steps, expect=Expect()
        )

    def _steps_with(self, injections: list[Injection]) -> tuple[Step, ...]:
        pause = next((each for each in injections if isinstance(each, Pause)), None)
        interferences = [each for each in injections if isinstance(each, Interference)]
        resume = Step(resume=True, approve=pause is None or pause.approve)
        steps: list[Step] = []
        for at, step in enumerate(self._steps):
            here = [each for each in interferences if each.step == at]
            during = tuple(each.action for each in here if not each.while_resumed)
            steps.append(replace(step, during=(*step.actions, *during)) if during else step)
            if pause and step.prompt:
                steps += [Step(reopen=True)] if pause.reopen else []
            elif not any(each.then_resumed or each.while_resumed for each in here):
                continue
            if resumed := tuple(each.action for each in here if each.while_resumed):
                steps.append(replace(resume, during=resumed))
            steps.append(replace(resume, times=RESUMES) if pause else resume)
        return tuple(steps)
