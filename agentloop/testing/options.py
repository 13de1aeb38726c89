"""Turn a scenario, and a user's own parts, into the arguments of `open_session`."""

import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

import anyio
from attrs import evolve

from actors.domain.conversation.messages import Content, Text
from actors.domain.errors import ToolError
from actors.domain.hooks import BeforeCompactHook, BeforeCompactResult, MessageEndHandler
from actors.domain.policies import Budget, Compaction, Retry
from actors.domain.requests import Model, ToolSpec
from actors.protocol import Tool
from actors.provider import FunctionActor
from agentloop.errors import overflow_guard
from agentloop.testing.scenario_format import ModelTable, Scenario, ScriptedTool
from agentloop.testing.script import Script, to_data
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
    # Given to each prompt, for the tools that take a `ToolContext`.
    deps: Any


def check_parts(parts: Parts) -> None:
    if unknown := parts.keys() - Parts.__optional_keys__:
        raise TypeError(f"unexpected argument {min(unknown)!r}")
    if not isinstance(parts.get("provider"), FunctionActor | None):
        raise TypeError(
            "a scenario takes only a provider that @agentloop.provider made. "
            "One on real sockets cannot run on virtual time: point it at `agentloop.serve`."
        )


def declared_model(script: Script, table: ModelTable) -> Model:
    return Model(script.name, table.context_window, table.max_tokens)


def _scripted_tool(name: str, script: ScriptedTool) -> Tool:
    async def run(_: Mapping[str, Any]) -> Content:
        if script.delay:
            await anyio.sleep(script.delay)
        if script.result is None:
            raise ToolError(script.error)
        return (Text(script.result.text),)

    spec = ToolSpec(name, "", {"type": "object"})
    return Tool(spec, run, concurrent=True, needs_approval=script.needs_approval, timeout=script.timeout)


def _tools(scenario: Scenario, own: Iterable[Tool]) -> list[Tool]:
    tools = {name: _scripted_tool(name, script) for name, script in scenario.tools.items()}
    for tool in own:
        replaced = tools.get(tool.spec.name)
        tools[tool.spec.name] = (
            evolve(tool, needs_approval=True) if replaced and replaced.needs_approval else tool
        )
    return list(tools.values())


def session_options(scenario: Scenario, parts: Parts | None = None) -> dict[str, Any]:
    """All but the providers and the record."""
    parts, compaction = parts or {}, to_data(scenario.compaction)
    cancel = (lambda _: BeforeCompactResult(cancel=True)) if compaction.pop("cancel", False) else None
    guards = [overflow_guard(guard.contains, guard.provider) for guard in scenario.guards]
    return {
        "model": declared_model(scenario.provider, scenario.model),
        "system": scenario.system.text if scenario.system else "",
        "tools": _tools(scenario, as_tools(parts.get("tools", ()))),
        "on_message_end": [*guards, *parts.get("on_message_end", ())],
        "before_compact": parts.get("before_compact", cancel),
        "retry": Retry(**to_data(scenario.retry), jitter=random.Random(0).random),
        "compaction": Compaction(**compaction),
    } | ({"budget": Budget(**to_data(scenario.budget))} if scenario.budget else {})
