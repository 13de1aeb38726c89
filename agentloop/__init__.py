"""An agent loop that repeats, repairs or stops a failed request. Every public name is imported from here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentloop import _shadowing  # noqa: F401 (must run before anything imports `actors`)

# isort: split
from actors.channels import CancelToken, Inbox, Outbox
from actors.domain.classify import MARKER, Verdict
from actors.domain.conversation.entries import CompactionEntry, ContextEdit, Entry, MessageEntry
from actors.domain.conversation.messages import (
    AssistantMessage,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from actors.domain.errors import (
    ActorError,
    AgentLoopError,
    HandlerError,
    ProviderError,
    RecordError,
    SessionError,
    ToolError,
)
from actors.domain.events import Event, MessageUpdate
from actors.domain.hooks import BeforeCompactEvent, BeforeCompactResult, MessageEndEvent, MessageEndResult
from actors.domain.policies import Budget, Compaction, Retry
from actors.domain.requests import Model, Request, ToolSpec
from actors.domain.results import CompactionResult, PromptResult
from actors.protocol import Call, End, Ping, ProviderActor, ProviderOutput, Tool, ToolContext
from actors.provider import Reply
from agentloop.errors import classify, overflow_guard
from agentloop.opening import open_session
from agentloop.providers import anthropic_provider, openai_provider, provider, responses_provider
from agentloop.records import RecordView, export_record, import_record, read_record, sql_record
from agentloop.session import Session
from agentloop.storage.errors import RecordLocked
from agentloop.tools import tool

if TYPE_CHECKING:
    from agentloop.testing.clock import VirtualTimeError, VirtualTimeLoop, run_virtual
    from agentloop.testing.report import Report
    from agentloop.testing.runner import run_scenario
    from agentloop.testing.scenario import Scenario, ScenarioError, load_scenario
    from agentloop.testing.scripted import ScriptedProvider
    from agentloop.testing.serving.server import serve
    from agentloop.testing.sweeping import SweepResult, sweep
    from agentloop.tools.mcp import mcp_tools

# A program that only runs the loop does not pay for importing the simulator.
_LOADED_ON_USE = {
    "tools.mcp": ("mcp_tools",),
    "testing.scripted": ("ScriptedProvider",),
    "testing.clock": ("VirtualTimeError", "VirtualTimeLoop", "run_virtual"),
    "testing.report": ("Report",),
    "testing.runner": ("run_scenario",),
    "testing.scenario": ("Scenario", "ScenarioError", "load_scenario"),
    "testing.serving.server": ("serve",),
    "testing.sweeping": ("SweepResult", "sweep"),
}

__all__ = [
    "MARKER",
    "ActorError",
    "AgentLoopError",
    "AssistantMessage",
    "BeforeCompactEvent",
    "BeforeCompactResult",
    "Budget",
    "Call",
    "CancelToken",
    "Compaction",
    "CompactionEntry",
    "CompactionResult",
    "ContextEdit",
    "End",
    "Entry",
    "Event",
    "HandlerError",
    "Image",
    "Inbox",
    "Message",
    "MessageEndEvent",
    "MessageEndResult",
    "MessageEntry",
    "MessageUpdate",
    "Model",
    "Opaque",
    "Outbox",
    "Ping",
    "PromptResult",
    "ProviderActor",
    "ProviderError",
    "ProviderOutput",
    "RecordError",
    "RecordLocked",
    "RecordView",
    "Reply",
    "Report",
    "Request",
    "Retry",
    "Scenario",
    "ScenarioError",
    "ScriptedProvider",
    "Session",
    "SessionError",
    "SweepResult",
    "Text",
    "Thinking",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResultMessage",
    "ToolSpec",
    "Usage",
    "UserMessage",
    "Verdict",
    "VirtualTimeError",
    "VirtualTimeLoop",
    "anthropic_provider",
    "classify",
    "export_record",
    "import_record",
    "load_scenario",
    "mcp_tools",
    "open_session",
    "openai_provider",
    "overflow_guard",
    "provider",
    "read_record",
    "responses_provider",
    "run_scenario",
    "run_virtual",
    "serve",
    "sql_record",
    "sweep",
    "tool",
]

if not TYPE_CHECKING:  # or a type checker would accept every misspelt name

    def __getattr__(name: str) -> Any:
        for module, names in _LOADED_ON_USE.items():
            if name in names:
                return getattr(import_module(f"agentloop.{module}"), name)
        raise AttributeError(f"module 'agentloop' has no attribute {name!r}")
