"""Run a scenario on the real loop, on virtual time."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import wraps
from typing import Any, Unpack

import anyio
from attrs import evolve

from actors.domain.conversation.cleaning import well_formed
from actors.domain.conversation.messages import Content, ToolCall
from actors.domain.events import Event
from actors.domain.hooks import MessageEndEvent, MessageEndHandler
from actors.domain.results import PromptResult
from actors.protocol import Tool, current_call
from actors.store import MemoryStore, Store
from actors.tracing import Logger
from agentloop.opening import open_session
from agentloop.records import store_at
from agentloop.session import Session
from agentloop.testing.clock import run_virtual
from agentloop.testing.invariants import InvariantChecker
from agentloop.testing.kills import KillableLog, KillableStore
from agentloop.testing.options import Parts, check_parts, declared_model, session_options
from agentloop.testing.report import Kill, Report
from agentloop.testing.scenario import ScenarioSource, load_scenario
from agentloop.testing.scenario_format import During, Scenario, Step
from agentloop.testing.script import ScenarioError
from agentloop.testing.scripted import ScriptedProvider, Seen

NOT_APPROVED = "It was not approved."


def _decision(step: Step, pending: Sequence[ToolCall]) -> tuple[list[str], dict[str, str]]:
    """The ids to approve, and the reason for denying each of the others. An id outranks a tool's name."""
    verdicts = dict.fromkeys(() if isinstance(step.approve, bool) else step.approve) | step.deny
    otherwise = None if step.approve is True else NOT_APPROVED
    reasons = {call.id: verdicts.get(call.id, verdicts.get(call.name, otherwise)) for call in pending}
    denied = {call_id: reason for call_id, reason in reasons.items() if reason is not None}
    return [call_id for call_id in reasons if call_id not in denied], denied


def _check_decisions(scenario: Scenario, tools: Sequence[Tool]) -> None:
    """A misspelt name would otherwise deny a call in silence."""
    for position, step in enumerate(scenario.steps):
        for name in (*step.deny, *(() if isinstance(step.approve, bool) else step.approve)):
            ids = (c.id for script in scenario.scripts for r in script.all_replies for c in r.tool_calls)
            if not (
                name in (tool.spec.name for tool in tools) or re.fullmatch(r"call_\d+", name) or name in ids
            ):
                raise ScenarioError(
                    f"{name!r} is no tool and no scripted call's id - at `$.steps[{position}]`"
                )


class _Run:
    """One scenario, in as many sessions as its kills and `reopen` steps make."""

    now: Callable[[], float]

    def __init__(
        self, scenario: Scenario, parts: Parts, store: Store, log: Logger | None, log_text: bool
    ) -> None:
        check_parts(parts)
        self.scenario, self.store, self.deps = scenario, store, parts.get("deps")
        self.log = log
        self.requests: list[Seen] = []
        self.providers = [ScriptedProvider(script) for script in scenario.scripts]
        for provider in self.providers:
            provider.requests = self.requests
        if own := parts.get("provider"):
            self.providers[0].name, self.providers[0].stand_in = own.name, own.function
        self.checker = checker = InvariantChecker(scenario, self.requests)
        given = session_options(scenario, parts)
        _check_decisions(scenario, given["tools"])
        handlers = [checker.before_handlers, *given["on_message_end"], checker.after_handlers]
        models = [declared_model(each.provider, each.model) for each in scenario.fallbacks]
        self.options: dict[str, Any] = given | {"log_text": log_text}
        self.options["tools"] = [*map(self.watched, given["tools"])]
        self.has_kills = any(action.kill for step in scenario.steps for action in step.actions)
        self.options["on_message_end"] = [*map(self.while_alive, handlers)] if self.has_kills else handlers
        self.options["fallbacks"] = [*zip(self.providers[1:], models, strict=True)]
        self.hold = KillableStore(store)
        self.timeline: list[tuple[float, Event]] = []
        self.results: list[PromptResult] = []
        self.outcomes: list[str] = []
        self.kills: list[Kill] = []
        self.interfere: Callable[[str], None] | None = None

    def watched(self, tool: Tool) -> Tool:
        async def run(arguments: Mapping[str, Any]) -> Content:
            if self.hold.dead:
                return ()
            self.checker.tool_ran(tool, current_call.get().call_id, arguments)
            content = await tool.run(arguments)
            if self.interfere:
                self.interfere("tool_returned")
            return content

        return evolve(tool, run=run)

    def while_alive(self, handler: MessageEndHandler) -> MessageEndHandler:
        @wraps(handler)
        def guarded(event: MessageEndEvent) -> Any:
            return None if self.hold.dead else handler(event)

        return guarded

    def observe(self, event: Event) -> None:
        if not self.hold.dead:
            self.timeline.append((self.now(), event))
            self.checker.observe(event)
        if self.interfere:
            self.interfere(event.type)

    async def open(self, stack: AsyncExitStack) -> Session:
        await stack.aclose()
        self.hold = KillableStore(self.store)
        self.options["log"] = None if self.log is None else KillableLog(self.log, self.hold)
        session = await stack.enter_async_context(
            open_session(
                self.providers[0], record=self.hold if self.has_kills else self.store, **self.options
            )
        )
        self.checker.opened(session)
        session.subscribe(self.observe)
        return session

    async def play(self) -> Report:
        self.now = asyncio.get_running_loop().time
        async with AsyncExitStack() as stack:
            session = await self.open(stack)
            for step in self.scenario.steps:
                for _ in range(step.times):
                    await self.take(step, session)
                    if step.reopen or self.hold.dead:
                        session = await self.open(stack)
            return Report(
                results=self.results,
                outcomes=self.outcomes,
                requests=self.requests,
                timeline=self.timeline,
                kills=self.kills,
                record=session.record,
                expect=self.scenario.expect,
                prices={each.name: each.script.prices for each in self.providers},
                tool_runs=self.checker.tool_runs,
                elapsed=round(self.now(), 3),
                violations=self.checker.verdict(session),
            )

    async def take(self, step: Step, session: Session) -> None:
        if step.limit is not None:
            self.providers[0].limit = step.limit
        elif step.wait is not None:
            await anyio.sleep(step.wait)
        elif step.prompt or (step.resume and session.unfinished) or (step.compact and not session.pending):
            self.interfere = self.interference(step, session) if step.actions else None
            self.checker.step_starts(step)
            result = await self.perform(step, session)
            self.interfere = None
            if not self.hold.dead:
                self.checker.step_ends(result)
            if result:
                self.outcomes.append("killed" if self.hold.dead else result.outcome)
                self.results += [] if self.hold.dead else [result]

    async def perform(self, step: Step, session: Session) -> PromptResult | None:
        if step.prompt:
            for provider in self.providers:
                provider.prompt = well_formed(step.prompt.text)
            self.checker.sent(step.prompt.text)
            return await session.prompt(step.prompt.text, deps=self.deps)
        if step.resume:
            approved, denied = _decision(step, session.pending)
            self.checker.decided(approved, denied)
            return await session.resume(approve=approved, deny=denied, deps=self.deps)
        await session.compact()
        return None

    def interference(self, step: Step, session: Session) -> Callable[[str], None]:
        occurrences = Counter[str]()

        def interfere(moment: str) -> None:
            occurrences[moment] += 1
            for action in step.actions:
                if (action.on, action.occurrence) == (moment, occurrences[moment]) and not self.hold.dead:
                    self.act(action, session)

        return interfere

    def act(self, action: During, session: Session) -> None:
        if words := action.steer or action.follow_up:
            (session.steer if action.steer else session.follow_up)(words.text)
            return self.checker.sent(words.text)
        if action.kill:
            self.hold.dead = True
            self.kills.append(Kill(self.now(), action.on, len(self.timeline)))
            if self.log is not None:
                self.log.info("killed", actor="session", session=session.id, run=0, request="")
        self.checker.aborted()
        return session.abort()


def run_scenario(
    scenario: ScenarioSource,
    *,
    record: str | os.PathLike[str] | Store | None = None,
    log: Logger | None = None,
    log_text: bool = False,
    **parts: Unpack[Parts],
) -> Report:
    """Run a scenario, with any `Parts` of your own. Call `.check()` on the report to assert its expectations."""
    store = (
        store_at(os.fspath(record), None)
        if isinstance(record, str | os.PathLike)
        else record or MemoryStore()
    )
    return run_virtual(_Run(load_scenario(scenario), parts, store, log, log_text).play)
