import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from calling import results_of
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.server import Server

import agentloop
from agentloop.tools.mcp import connection

pytestmark = pytest.mark.anyio

SHOP = str(Path(__file__).with_name("mcp_shop.py"))
STDIO = StdioServerParameters(command=sys.executable, args=[SHOP])


@pytest.fixture
def anyio_backend():
    """Real processes and sockets need the real clock."""
    return "asyncio"


@contextmanager
def http_shop(port=0):
    with subprocess.Popen([sys.executable, SHOP, "http", str(port)], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


async def use(tools, name, **arguments):
    [result] = await results_of(tools, (name, arguments))
    return result


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_text_images_and_errors_arrive_and_leaving_ends_the_process():
    with pytest.raises(KeyError):  # noqa: PT012 (the block's own exception comes out as it is)
        async with agentloop.mcp_tools(STDIO) as tools:
            assert (
                await use(tools, "orders_count", status="open", times="2")
            ).text == "3 are open\n3 are open"
            assert (await use(tools, "chart")).content == (agentloop.Image("iVBORw==", "image/png"),)
            refused = await use(tools, "refuse")
            assert (refused.is_error, "No such order." in refused.text) == (True, True)
            pid = int((await use(tools, "pid")).text)
            raise KeyError
    assert not is_running(pid)


async def test_a_server_that_dies_is_started_again():
    async with agentloop.mcp_tools(STDIO) as tools:
        crashed, after = await results_of(tools, ("crash", {}), ("pid", {}))
        assert (crashed.is_error, "may have had" in crashed.text, after.is_error) == (True, True, False)
        os.kill(int(after.text), signal.SIGKILL)
        while is_running(int(after.text)):  # noqa: ASYNC110
            await anyio.sleep(0.05)
        await anyio.sleep(0.05)
        assert int((await use(tools, "pid")).text) != int(after.text)


async def test_a_late_call_replaces_only_a_server_that_no_longer_answers(monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.1)
    async with agentloop.mcp_tools(STDIO) as given:
        tools = [agentloop.tool(it, timeout=0.3) if it.spec.name in ("hang", "wedge") else it for it in given]
        calls = [(name, {}) for name in ("pid", "hang", "pid", "wedge", "pid")]
        first, hung, second, wedged, third = await results_of(tools, *calls)
    assert (hung.is_error, wedged.is_error, third.is_error) == (True, True, False)
    assert first.text == second.text != third.text
    assert not is_running(int(first.text))


async def test_a_transport_that_cannot_be_opened_again_fails_later_calls_at_once():
    async with agentloop.mcp_tools(stdio_client(STDIO)) as tools:
        _, after = await results_of(tools, ("crash", {}), ("pid", {}))
    assert connection.UNREACHABLE in after.text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_http_server_may_restart_or_die(mode):
    def client():
        return Client(url, mode=mode)

    with http_shop() as port:
        url = f"http://127.0.0.1:{port}/mcp"
        opening = agentloop.mcp_tools(url if mode == "auto" else client)
        tools = await opening.__aenter__()
    try:
        with http_shop(port):
            assert (await use(tools, "orders_count", status="open")).text == "3 are open"
            assert (await use(tools, "crash")).is_error
        assert (await use(tools, "pid")).is_error
    finally:
        await opening.__aexit__(None, None, None)
    with pytest.raises(agentloop.AgentLoopError, match="did not list its tools") as caught:
        await agentloop.mcp_tools(f"{url}?key=hunter2").__aenter__()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("no-such-program", "", "no-such-program"),
        (sys.executable, "", "closed"),
        (sys.executable, "import sys; sys.stdin.read()", "in time"),
    ],
)
async def test_a_server_that_does_not_start_is_an_error(command, code, said):
    server = StdioServerParameters(command=command, args=["-c", code])
    with pytest.raises(agentloop.AgentLoopError, match=said):
        await agentloop.mcp_tools(server, start_timeout=1 if code else 60).__aenter__()


async def test_a_command_line_is_not_taken_for_a_url():
    with pytest.raises(TypeError, match="StdioServerParameters"):
        await agentloop.mcp_tools("npx server").__aenter__()


def paged(names, answer=None, last_cursor=None):
    async def list_tools(context, params):
        at = int(params and params.cursor or 0)  # noqa: RUF021
        page = [types.Tool(name=name, input_schema={"type": "object"}) for name in names[at : at + 2]]
        return types.ListToolsResult(tools=page, next_cursor=str(at + 2) if names[at + 2 :] else last_cursor)

    async def call_tool(context, params):
        if isinstance(answer, Exception):
            raise answer
        return answer or types.CallToolResult(content=[types.TextContent(text=params.name)])

    return Server("paged", on_list_tools=list_tools, on_call_tool=call_tool)


@pytest.mark.parametrize("last_cursor", [None, "", "2"])
async def test_every_page_is_read_and_each_mended_name_reaches_its_own_tool(last_cursor):
    names = ["a.b", "a_b", "a/b", "x" * 70, "x" * 71, "検索", "取得"]
    mended = []
    for order in (names, names[::-1]):
        async with agentloop.mcp_tools(paged(order, last_cursor=last_cursor)) as tools:
            results = await results_of(tools, *[(each.spec.name, {}) for each in tools])
        assert [result.text for result in results] == order
        mended.append({result.text: result.tool_name for result in results})
    assert (mended[0], mended[0]["a_b"]) == (mended[1], "a_b")
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in mended[0].values())


async def test_options_reach_every_tool_and_a_server_may_have_none():
    async with agentloop.mcp_tools(paged(["a"]), prefix="shop_", needs_approval=True) as [made]:
        assert (made.spec.name, made.needs_approval, made.timeout) == ("shop_a", True, 120)
    async with agentloop.mcp_tools(Server("empty")) as tools:
        assert tools == []


def result_with(*content, **keys):
    return types.CallToolResult(content=list(content), **keys)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (result_with(structured_content={"a": 1}), '{"a":1}'),
        (result_with(types.AudioContent(data="aGk=", mime_type="audio/wav")), "audio/wav"),
        (result_with(types.ResourceLink(name="log", uri="file:///a.log")), "file:///a.log"),
        (
            result_with(types.EmbeddedResource(resource={"uri": "file:///a", "text": "Disk full"})),
            "Disk full",
        ),
        (result_with(is_error=True), "gave no reason"),
        (MCPError(types.INVALID_PARAMS, "status is missing"), "status is missing"),
        (MCPError(types.INTERNAL_ERROR, "password hunter2"), "an internal error"),
    ],
)
async def test_each_kind_of_answer_is_put_into_words(answer, said):
    async with agentloop.mcp_tools(paged(["a"], answer)) as tools:
        assert said in (await use(tools, "a")).text
