"""The tools of an MCP server, through the official SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from actors.protocol import Tool
from agentloop.extras import needs_extra

# Twice the default of MCP's TypeScript SDK, which most servers are written to suit.
CALL_TIMEOUT = 120.0
# `npx` and `uvx` download a server the first time that it starts.
START_TIMEOUT = 60.0


@asynccontextmanager
async def mcp_tools(
    server: Any,
    *,
    prefix: str = "",
    concurrent: bool = False,
    needs_approval: bool = False,
    timeout: float | None = CALL_TIMEOUT,  # noqa: ASYNC109 (it is each call's)
    start_timeout: float = START_TIMEOUT,
) -> AsyncIterator[list[Tool]]:
    """Connect to `server` and give its tools, which any number of sessions may share.

    `server` is whatever `mcp.Client` takes. A transport can be opened only once, so to have it opened
    again after a failure, pass a function that makes it. Such a function may also make the `Client`.
    """
    with needs_extra("mcp"):
        from agentloop.tools.mcp.connection import Server
        from agentloop.tools.mcp.translation import tools_of

    connected = Server(server, start_timeout)
    try:
        yield tools_of(
            await connected.list_tools(),
            connected.call,
            prefix,
            {"concurrent": concurrent, "needs_approval": needs_approval, "timeout": timeout},
        )
    finally:
        await connected.close()
