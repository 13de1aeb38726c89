"""What tools, MCP, tracing and `agentloop chat` cost. Run: python tests/benchmarks/authoring.py

Times are this process's CPU, the best of several runs, but for `chat`, which is wall time.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
from mcp import StdioServerParameters
from opentelemetry.sdk.trace import TracerProvider

import agentloop

RUNS = 3
MODEL = agentloop.Model("m", context_window=10_000_000)
SERVER = """
import sys, anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

schema = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "integer"}}}
tools = [types.Tool(name=f"files.read{n}", description="Read.", input_schema=schema) for n in range(int(sys.argv[1]))]

async def list_tools(context, params):
    at = int(params and params.cursor or 0)
    return types.ListToolsResult(tools=tools[at : at + 50], next_cursor=str(at + 50) if tools[at + 50 :] else None)

async def call_tool(context, params):
    return types.CallToolResult(content=[types.TextContent(text="contents")])

async def main():
    server = Server("many", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

anyio.run(main)
"""


def server_of(count):
    return {"command": sys.executable, "args": ["-c", SERVER, str(count)]}


async def read(path: str) -> str:
    return "contents"


async def cost_of_a_turn(tools, turns, **options):
    """One request and one call."""
    name = agentloop.tool(tools[-1]).spec.name
    left = iter(range(turns))

    @agentloop.provider("p")
    async def provider(request, reply):
        number = next(left, None)
        await (reply.text("Done.") if number is None else reply.tool_call(name, {"path": f"{number}.log"}))

    start = time.process_time()
    async with agentloop.open_session(provider, model=MODEL, tools=tools, **options) as session:
        assert (await session.prompt("Go.")).text == "Done."
        assert not any(getattr(message, "is_error", False) for message in session.record.context())
    return (time.process_time() - start) / turns


async def mcp(count):
    start = time.process_time()
    async with agentloop.mcp_tools(StdioServerParameters(**server_of(count))) as tools:
        listed = time.process_time() - start
        assert len(tools) == count
        return listed, await cost_of_a_turn(tools, 100)


def until_first_request(*options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        command = ["chat", "--provider", "openai", "--model", "m", "--base-url", url, *options, "Hi"]
        start = time.perf_counter()
        with subprocess.Popen([sys.executable, "-m", "agentloop", *command]) as process:
            try:
                with listener.accept()[0] as connection:
                    assert connection.recv(4) == b"POST"
                    return time.perf_counter() - start
            finally:
                process.kill()


def main():
    for count in (100, 1000):
        listed, turn = map(min, zip(*[anyio.run(mcp, count) for _ in range(RUNS)], strict=True))
        print(f"{count} MCP tools: {listed * 1e3:.0f} ms to connect and list, {turn * 1e3:.2f} ms a turn")

    tracer = TracerProvider().get_tracer("benchmark")
    settings = {"off": {}, "on": {"tracer": tracer}, "with text": {"tracer": tracer, "trace_text": True}}
    for label, options in settings.items():
        for turns in (100, 1000):
            best = min(anyio.run(lambda: cost_of_a_turn([read], turns, **options)) for _ in range(RUNS))  # noqa: B023
            print(f"tracing {label}, {turns} turns: {best * 1e6:.0f} µs a turn")

    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "mcp.json")).write_text(json.dumps({"mcpServers": {"many": server_of(100)}}))
        for label, options in {"chat": [], "chat with 100 MCP tools": ["--mcp", str(config)]}.items():
            best = min(until_first_request(*options) for _ in range(RUNS))
            print(f"{label}: {best * 1e3:.0f} ms to the first request")


if __name__ == "__main__":
    main()
