"""Run a scenario on the real loop, on virtual time."""

import asyncio
import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, Unpack

import anyio
from attrs import evolve

from actors.domain.conversation.cleaning import well_formed
from actors.domain.conversation.messages import Content, Text
from actors.domain.errors import ToolError
from actors.domain.events import Event
from actors.domain.hooks import BeforeCompactHook, BeforeCompactResult, MessageEndHandler
from actors.domain.policies import Compaction, Retry
from actors.domain.requests import Model, ToolSpec
from actors.domain.results import PromptResult
from actors.protocol import Tool
from actors.provider import FunctionActor
from actors.tracing import Logger
from agentloop.errors import overflow_guard
from agentloop.opening import open_session
from agentloop.session import Session
from agentloop.testing.clock import run_virtual
from agentloop.testing.invariants import InvariantChecker
from agentloop.testing.report import Report
from agentloop.testing.scenario import ScenarioSource, load_scenario
from agentloop.testing.scenario_format import Scenario, ScriptedTool, Step
from agentloop.testing.script import to_data
from agentloop.testing.scripted import ScriptedProvider
from agentloop.tools import as_tools


class Parts(TypedDict, total=False):
    """A user's own pieces, to run a scenario with."""

    # Added to the scenario's tools, replacing any of the same name.
    tools: Iterable[Tool | Callable[..., Any]]
    # Run after the scenario's guards.
    on_message_end: Iterable[MessageEndHandler]
    before_compact: BeforeCompactHook
    # Answers in place of the scripted replies and summaries.
    provider: FunctionActor


def _scripted_tool(name: str, script: ScriptedTool) -> Tool:
    async def run(_: Mapping[str, Any]) -> Content:
        if script.delay:
            await anyio.sleep(script.delay)
        if script.result is None:
            raise ToolError(script.error)
        return (Text(script.result.text),)

    return Tool(ToolSpec(name, "", {"type": "object"}), run, concurrent=True)


def _watched(tool: Tool, checker: InvariantChecker) -> Tool:
    async def run(arguments: Mapping[str, Any]) -> Content:
        checker.tool_ran(tool.spec.name, arguments)
        return await tool.run(arguments)

    return evolve(tool, run=run)


def session_options(scenario: Scenario) -> dict[str, Any]:
    """The arguments of `open_session` that a scenario sets."""
    compaction = to_data(scenario.compaction)
    cancels = compaction.pop("cancel", False)
    return {
        "model": Model(scenario.provider.name, scenario.model.context_window, scenario.model.max_tokens),
        "system": scenario.system.text if scenario.system else "",
        "tools": [_scripted_tool(name, script) for name, script in scenario.tools.items()],
        "on_message_end": [overflow_guard(guard.contains, guard.provider) for guard in scenario.guards],
        "before_compact": (lambda _: BeforeCompactResult(cancel=True)) if cancels else None,
        "retry": Retry(**to_data(scenario.retry), jitter=random.Random(0).random),
        "compaction": Compaction(**compaction),
    }


class _Run:
    def __init__(self, scenario: Scenario, parts: Parts) -> None:
        if unknown := parts.keys() - Parts.__optional_keys__:
            raise TypeError(f"unexpected argument {min(unknown)!r}")
        self.scenario = scenario
        self.parts = parts
        self.provider = ScriptedProvider(scenario.provider)
        if (own := parts.get("provider")) is not None:
            if not isinstance(own, FunctionActor):
                raise TypeError(
                    "a scenario takes only a provider that @agentloop.provider made. "
                    "One on real sockets cannot run on virtual time: point it at `agentloop serve`."
                )
            self.provider.name, self.provider.stand_in = own.name, own.function
        self.checker = InvariantChecker(self.provider)
        self.timeline: list[tuple[float, Event]] = []
        self.results: list[PromptResult] = []

    def options(self) -> dict[str, Any]:
        options, checker = session_options(self.scenario), self.checker
        tools = {each.spec.name: each for each in options["tools"] + as_tools(self.parts.get("tools", ()))}
        handlers = [*options["on_message_end"], *self.parts.get("on_message_end", ())]
        return options | {
            "tools": [_watched(each, checker) for each in tools.values()],
            "on_message_end": [checker.before_handlers, *handlers, checker.after_handlers],
            "before_compact": self.parts.get("before_compact", options["before_compact"]),
        }

    async def play(self, more_options: dict[str, Any]) -> Report:
        now = asyncio.get_running_loop().time
        async with open_session(self.provider, **self.options(), **more_options) as session:
            self.checker.opened(session)
            session.subscribe(lambda event: self.timeline.append((now(), event)))
            session.subscribe(self.checker.observe)
            for step in self.scenario.steps:
                for _ in range(step.times):
                    await self.take(step, session)
            return Report(
                results=self.results,
                requests=self.provider.requests,
                timeline=self.timeline,
                record=session.record,
                expect=self.scenario.expect,
                tool_runs=self.checker.tool_runs,
                elapsed=round(now(), 3),
                violations=self.checker.verdict(session),
            )

    async def take(self, step: Step, session: Session) -> None:
        if step.limit is not None:
            self.provider.limit = step.limit
            return
        occurrences = Counter[str]()

        def interfere(event: Event) -> None:
            occurrences[event.type] += 1
            for action in step.actions:
                if (action.on, action.occurrence) != (event.type, occurrences[event.type]):
                    continue
                if words := action.steer or action.follow_up:
                    (session.steer if action.steer else session.follow_up)(words.text)
                    self.checker.sent(words.text)
                else:
                    session.abort()
                    self.checker.aborted()

        unsubscribe = session.subscribe(interfere) if step.actions else None
        self.checker.step_starts()
        if step.prompt is None:
            await session.compact()
        else:
            self.provider.prompt = well_formed(step.prompt.text)
            self.checker.sent(step.prompt.text)
            self.results.append(await session.prompt(step.prompt.text))
        self.checker.step_ends(is_prompt=step.prompt is not None)
        if unsubscribe:
            unsubscribe()


def run_scenario(
    scenario: ScenarioSource,
    *,
    record: str | os.PathLike[str] | None = None,
    log: Logger | None = None,
    log_text: bool = False,
    **parts: Unpack[Parts],
) -> Report:
    """Run a scenario, with any `Parts` of your own. Call `.check()` on the report to assert its expectations."""
    run = _Run(load_scenario(scenario), parts)
    return run_virtual(run.play, {"record": record, "log": log, "log_text": log_text})
