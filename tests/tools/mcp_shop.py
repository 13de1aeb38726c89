"""A real MCP server: over stdio, or over `http` or `sse` on the port given (0 for any), which it prints."""

import os
import socket
import sys
import time

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError

shop = MCPServer("shop", log_level="ERROR")


@shop.tool(name="orders.count", description="Count orders.")
def count(status: str, times: int = 1) -> list[str]:
    return [f"3 are {status}"] * times


@shop.tool()
def note(text: str) -> str:
    with open(os.environ["NOTES"], "a", encoding="utf-8") as notes:
        print(text, file=notes)
    print(text, file=sys.stderr)
    return "Noted."


@shop.tool()
def pid() -> int:
    return os.getpid()


@shop.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "absent")


@shop.tool()
def chart() -> Image:
    return Image(data=b"\x89PNG", format="png")


@shop.tool()
def refuse() -> str:
    raise ToolError("No such order.")


@shop.tool()
def crash() -> str:
    os._exit(1)


@shop.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@shop.tool()
async def wedge() -> str:
    time.sleep(600)  # noqa: ASYNC251


if __name__ == "__main__" and sys.argv[1:]:
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    print(listener.getsockname()[1], flush=True)
    app = shop.sse_app() if sys.argv[1] == "sse" else shop.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
elif __name__ == "__main__":
    shop.run()
