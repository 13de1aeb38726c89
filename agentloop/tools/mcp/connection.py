"""Keep an MCP server's failures to the calls that they hit.

The SDK's client cancels the task that entered it when its transport fails, so each connection has a task of
its own. One that has ended, or that stays silent after a call was given up, is replaced for the next call.
A call that may have reached the server is never sent again.
"""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.server import MCPServer
from mcp.server import Server as LowLevelServer
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from actors.domain.errors import AgentLoopError, ToolError, sole_exception

# A server that is merely working on a call still lists its tools at once.
PROBE_TIMEOUT = 3.0
# For an HTTP server to take its leave. The SDK has its own limits for ending a process.
CLOSE_TIMEOUT = 3.0

LOST = "The MCP server went away during the call, which may have had some or all of its effect."
UNREACHABLE = "Not run: the MCP server cannot be reached."


class McpServerError(AgentLoopError):
    """An MCP server cannot be started, or does not list its tools."""


def _reason(error: BaseException) -> str:
    """An HTTP client's own text may hold a URL with a key in it."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return str(error) if isinstance(error, MCPError | OSError) else type(error).__name__


@asynccontextmanager
async def _watched(transport: Any, on_end: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    """The client tells of a server's exit only by failing the next call, which a new server could have had."""
    sender, receiver = anyio.create_memory_object_stream[Any]()

    async def relay(incoming: Any) -> None:
        with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await sender.send(message)
        on_end()

    with sender, receiver:
        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, incoming)
            yield receiver, outgoing
            tasks.cancel_scope.cancel()


class _Connection:
    def __init__(self, make: Callable[[], Any], start_timeout: float, context: contextvars.Context) -> None:
        self.client: Client | None = None
        self.failure: BaseException | None = None
        # Clear while it connects or is probed.
        self.settled = asyncio.Event()
        self.retired = False
        self._calls = 0
        self._suspect = False
        self._changed = asyncio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + start_timeout)
        self.task = asyncio.create_task(self._hold(make), context=context)

    def _client_for(self, server: Any) -> Client:
        if isinstance(server, Client):
            return server
        if isinstance(server, StdioServerParameters):
            server = stdio_client(server)
        if isinstance(server, AbstractAsyncContextManager):
            server = _watched(server, self.retire)
        # A result that misses its own schema has had its effect all the same, and the model can read it.
        return Client(server, validate_tool_results=False)

    async def _hold(self, make: Callable[[], Any]) -> None:
        try:
            with self._scope:
                async with self._client_for(make()) as self.client:
                    if not self.retired:
                        self._scope.deadline = float("inf")
                    await self._watch(self.client)
                    self._scope.deadline = anyio.current_time() + CLOSE_TIMEOUT
        except Exception as error:
            self.failure = sole_exception(error)
        finally:
            self.retire()
            self.settled.set()

    async def _watch(self, client: Client) -> None:
        while not self.retired or self._calls:
            self._changed.clear()
            if self._suspect and not self.retired:
                self._suspect = False
                self.retired |= not await self._answers(client)
            else:
                self.settled.set()
                await self._changed.wait()
        self.settled.set()

    @staticmethod
    async def _answers(client: Client) -> bool:
        try:
            with anyio.fail_after(PROBE_TIMEOUT):
                await client.list_tools(cache_mode="refresh")
        except Exception:
            return False
        return True

    def retire(self) -> None:
        """It takes no more calls, and closes once those in flight have ended."""
        self.retired = True
        self._changed.set()

    def probe(self) -> None:
        if not self.retired:
            self._suspect = True
            self.settled.clear()
            self._changed.set()

    def close(self) -> None:
        self.retire()
        if not self.settled.is_set() or self._calls:
            self._scope.cancel()

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        assert self.client
        self._calls += 1
        try:
            return await self.client.call_tool(name, arguments)
        except (ConnectionClosedError, SessionNotFoundError):
            self.retire()
            raise
        finally:
            self._calls -= 1
            if self.retired:
                self._changed.set()


class Server:
    def __init__(self, server: Any, start_timeout: float) -> None:
        self._reopens = not isinstance(server, AbstractAsyncContextManager)
        is_factory = self._reopens and callable(server)
        is_address = isinstance(server, str) and server.lower().startswith(("http://", "https://"))
        is_known = is_address or isinstance(server, StdioServerParameters | MCPServer | LowLevelServer)
        if self._reopens and not (is_factory or is_known):
            raise TypeError(
                "an MCP server is an http(s) URL, mcp.StdioServerParameters(command=..., args=[...]), "
                "a transport, a server object, or a function that makes one"
            )
        self._make = server if is_factory else lambda: server
        self._start_timeout = start_timeout
        # A connection outlives the call that opens it, so it must not carry that call's context.
        self._context = contextvars.copy_context()
        self._open: set[_Connection] = set()
        self._current = self._connect()

    def _connect(self) -> _Connection:
        connection = _Connection(self._make, self._start_timeout, self._context.copy())
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))
        return connection

    async def _usable(self) -> _Connection:
        await self._current.settled.wait()
        if self._current.retired and self._reopens:
            self._current = self._connect()
        # Another call may have begun the new connection.
        await (connection := self._current).settled.wait()
        if connection.retired:
            raise ToolError(UNREACHABLE) from connection.failure
        return connection

    async def list_tools(self) -> list[types.Tool]:
        found: dict[str, types.Tool] = {}
        cursor: str | None = None
        asked: set[str | None] = set()
        connection = self._current
        try:
            with anyio.fail_after(self._start_timeout):
                await connection.settled.wait()
                if connection.retired or connection.client is None:
                    raise connection.failure or TimeoutError
                # The last page names no cursor, which is also how the first was asked for.
                while cursor not in asked:
                    asked.add(cursor)
                    page = await connection.client.list_tools(cursor=cursor)
                    found |= {each.name: each for each in page.tools}
                    cursor = page.next_cursor
        except Exception as error:
            # A server of prompts or resources alone has no such method.
            if not (
                connection.client and isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND
            ):
                raise McpServerError(f"the MCP server did not list its tools: {_reason(error)}") from error
        return list(found.values())

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            # The server has restarted and turned the call away, so it is safe to send again.
            with suppress(SessionNotFoundError):
                return await self._call_once(name, arguments)
            return await self._call_once(name, arguments)
        except ConnectionClosedError as error:
            raise ToolError(LOST) from error
        except MCPError as error:
            # These are the codes of an exception that nobody planned for, whose text may hold a secret.
            said = "an internal error" if error.code in (0, types.INTERNAL_ERROR) else error.message
            raise ToolError(f"The MCP server failed the call: {said}") from error

    async def _call_once(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        connection = await self._usable()
        try:
            return await connection.call(name, arguments)
        except asyncio.CancelledError:
            if self._reopens:
                connection.probe()
            raise

    async def close(self) -> None:
        self._reopens = False
        for connection in self._open:
            connection.close()
        if self._open:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([connection.task for connection in self._open])
