"""Start the servers of `--mcp`, all at once, and give their tools one set of names."""

import os
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, TextIO

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from actors.protocol import Tool
from agentloop.cli import UsageError
from agentloop.cli.chat.mcp_config import ServerConfig, as_text
from agentloop.tools import tool
from agentloop.tools.mcp import START_TIMEOUT, mcp_tools
from agentloop.tools.mcp.connection import McpServerError
from agentloop.tools.mcp.names import mended_names

# The end of a traceback or a usage message, which is where the reason stands.
_LAST_WORDS = 300


@asynccontextmanager
async def _transport(config: ServerConfig, errors: TextIO) -> AsyncIterator[Any]:
    headers = {name: as_text(value) for name, value in config.headers.items()}
    async with AsyncExitStack() as stack:
        if config.command:
            parameters = StdioServerParameters(
                command=os.path.expanduser(config.command),  # noqa: ASYNC240 (reads no file)
                args=[as_text(each) for each in config.args],
                env={name: as_text(value) for name, value in config.env.items()},
                cwd=config.cwd and os.path.expanduser(config.cwd),  # noqa: ASYNC240
            )
            transport = stdio_client(parameters, errors)
        elif config.type.lower() == "sse" or (not config.type and config.url.rstrip("/").endswith("/sse")):
            transport = sse_client(config.url, headers)
        else:
            # Each call has a timeout of its own.
            http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(START_TIMEOUT, read=None))
            transport = streamable_http_client(config.url, http_client=await stack.enter_async_context(http))
        yield await stack.enter_async_context(transport)


def _named(offered: Mapping[str, list[Tool]]) -> list[Tool]:
    """Only a name that two servers share gets its server's name before it."""
    pairs = [(server, each) for server, tools in offered.items() for each in tools]
    counts = Counter(each.spec.name for _, each in pairs)
    names = [(f"{server}_" if counts[each.spec.name] > 1 else "") + each.spec.name for server, each in pairs]
    return [tool(each, name=name) for (_, each), name in zip(pairs, mended_names(names), strict=True)]


@asynccontextmanager
async def tools_of_servers(
    configs: Mapping[str, ServerConfig], needs_approval: bool, call_timeout: float
) -> AsyncIterator[list[Tool]]:
    offered: dict[str, list[Tool]] = {name: [] for name in configs}
    failures: list[str] = []

    async def start(name: str, config: ServerConfig) -> None:
        # A server's own log would run through the conversation, and may repeat what the model wrote.
        errors = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        opening = mcp_tools(
            partial(_transport, config, errors), needs_approval=needs_approval, timeout=call_timeout
        )
        try:
            tools = await stack.enter_async_context(opening)
        except McpServerError as error:
            errors.seek(0)
            said = errors.read()[-_LAST_WORDS:].strip()
            failures.append(f"{name}: {error}" + (f". It said: {said}" if said else ""))
            tasks.cancel_scope.cancel()
        else:
            disabled = {*config.disabled_tools, *mended_names(config.disabled_tools)}
            offered[name] = [each for each in tools if each.spec.name not in disabled]

    async with AsyncExitStack() as stack:
        async with anyio.create_task_group() as tasks:
            for name, config in configs.items():
                tasks.start_soon(start, name, config)
        if failures:
            raise UsageError(failures[0])
        yield _named(offered)
