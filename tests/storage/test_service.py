"""The example service, as real processes on one database."""

import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import aiohttp
import anyio
import pytest
from places import opened
from support import ROOT

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def service(database, printed):
    """Gives a client for the conversation. The process is killed at the end."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-u", ROOT / "examples/service/app.py", str(port)]
    environment = os.environ | {"DATABASE_URL": database.where}
    async with await anyio.open_process(
        command, env=environment, stdout=subprocess.PIPE, stderr=None
    ) as process:
        try:
            assert b"Running on" in await process.stdout.receive()
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}/chats/{database.key}/") as client:
                yield client
        finally:
            process.kill()
            printed += b"".join([chunk async for chunk in process.stdout])


async def post(client, path, **body):
    async with client.post(path, json=body) as response:
        if response.status != 200:
            return response.status
        return [json.loads(line[6:]) async for line in response.content if line.strip()]


async def test_one_worker_pauses_for_approval_and_another_refunds_once(database):
    printed = bytearray()
    async with service(database, printed) as client:
        *deltas, end = await post(client, "messages", text="Hello")
        assert ([it["text"] for it in deltas], end["outcome"]) == (
            ["How ", "can ", "I ", "help?"],
            "answered",
        )
        [end] = await post(client, "messages", text="Please refund order 7")
        assert (end["outcome"], end["pending"][0]["arguments"]) == ("paused", {"order": 7})
    assert b"refunded" not in printed
    async with service(database, printed) as client:
        async with client.get("pending") as response:
            [call] = await response.json()
        async with opened(database.store()):
            assert await post(client, "resume", approve=[call["id"]]) == 409
        assert await post(client, "resume", approve=["unknown"]) == 400
        assert await post(client, "messages", text=7) == 400
        *deltas, end = await post(client, "resume", approve=[call["id"]])
        assert "".join(it["text"] for it in deltas) == "Order 7 is refunded."
        assert end == {"outcome": "answered", "pending": []}
        assert await post(client, "resume", approve=[call["id"]]) == 400
    assert printed.count(b"refunded order 7") == 1
