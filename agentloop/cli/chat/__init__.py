"""`agentloop chat`.

The event loop has a thread of its own, so that MCP servers and a database are served while the main thread
waits for a line, with the terminal's own editing and Ctrl-C.
"""

import logging
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from urllib.parse import urlsplit

from anyio.from_thread import start_blocking_portal

import agentloop
from actors.domain.conversation.cleaning import is_blank
from actors.domain.requests import DEFAULT_MAX_TOKENS, DEFAULT_WINDOW, Model
from actors.protocol import Tool
from agentloop.cli import UsageError, add_session_options, positive
from agentloop.cli.chat.conversation import Conversation
from agentloop.cli.outputs import trace_logger
from agentloop.extras import needs_extra
from agentloop.records import store_at
from agentloop.tools.mcp import CALL_TIMEOUT

_PROVIDERS = ("openai", "responses", "anthropic")


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "prompt", nargs="?", metavar="PROMPT", help="without one, each line of input is a prompt"
    )
    parser.add_argument("--provider", choices=_PROVIDERS, required=True)
    parser.add_argument("--model", metavar="NAME", required=True)
    parser.add_argument("--base-url", metavar="URL")
    parser.add_argument(
        "--context-window", type=positive, default=DEFAULT_WINDOW, metavar="N", help="default: %(default)s"
    )
    parser.add_argument(
        "--max-tokens", type=positive, default=DEFAULT_MAX_TOKENS, metavar="N", help="default: %(default)s"
    )
    parser.add_argument("--system", default="", metavar="TEXT", help="the system prompt")
    parser.add_argument(
        "--guard", action="append", default=[], metavar="PHRASE", help="an overflow's wording; may repeat"
    )
    parser.add_argument(
        "--mcp", action="append", default=[], metavar="FILE", help="offer the tools of FILE's mcpServers"
    )
    parser.add_argument("--yes", action="store_true", help="run every tool call without asking")
    parser.add_argument(
        "--tool-timeout", type=positive, default=CALL_TIMEOUT, metavar="SECONDS", help="default: %(default)g"
    )
    parser.add_argument("--resume", action="store_true", help="finish the record's unfinished prompt")
    add_session_options(parser)
    parser.add_argument("--key", help="the record's key, when --record is a database's URL")


def _check(arguments: Namespace) -> None:
    if any(text is not None and is_blank(text) for text in (arguments.prompt, *arguments.guard)):
        raise UsageError("a prompt or a --guard phrase is blank")
    if arguments.base_url is not None and not _is_url(arguments.base_url):
        raise UsageError("--base-url must be a URL such as http://127.0.0.1:8080/v1")
    if (arguments.resume or arguments.key is not None) and arguments.record is None:
        raise UsageError("--resume and --key need a --record")


def main(arguments: Namespace) -> int:
    _check(arguments)
    provider = getattr(agentloop, f"{arguments.provider}_provider")(base_url=arguments.base_url)
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        tools: list[Tool] = []
        if arguments.mcp:
            from agentloop.cli.chat.mcp_config import read_configs

            configs = read_configs(arguments.mcp)
            with needs_extra("mcp"):
                from agentloop.cli.chat.mcp_servers import tools_of_servers
            # The SDK logs a traceback for each stray line that a server prints.
            logging.getLogger("mcp").addHandler(logging.NullHandler())
            servers = tools_of_servers(configs, not arguments.yes, arguments.tool_timeout)
            tools = stack.enter_context(portal.wrap_async_context_manager(servers))
        opening = agentloop.open_session(
            provider,
            model=Model(arguments.model, arguments.context_window, arguments.max_tokens),
            system=arguments.system,
            tools=tools,
            on_message_end=map(agentloop.overflow_guard, arguments.guard),
            record=None if arguments.record is None else store_at(arguments.record, arguments.key),
            log=trace_logger(arguments.log),
            log_text=arguments.log_text,
        )
        session = stack.enter_context(portal.wrap_async_context_manager(opening))
        conversation = Conversation(portal, session, {each.spec.name for each in tools}, arguments.yes)
        return conversation.run(arguments.prompt, arguments.resume)
