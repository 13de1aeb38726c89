"""What the proxy costs: `python tests/benchmarks/proxy.py [streams] [histories] [level]`. Linux only.

Each row has a proxy of its own. CPU and memory are that process's alone.
"""

import asyncio
import json
import os
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import ClientSession, ClientTimeout, TCPConnector, web

DELTAS = 100
WINDOW = 128_000
MB = 10**6


def chunk(delta, reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return f"data: {json.dumps({'id': 'c', 'model': 'm', 'choices': [choice]})}\n\n".encode()


class Model:
    def __init__(self, window=None, together=1, deltas=DELTAS):
        self.window, self.deltas, self.summaries = window, deltas, 0
        # No stream gets past its first delta until all of them are open.
        self.barrier = asyncio.Barrier(together)

    async def answer(self, request):
        tokens = len(await request.read()) // 4
        if self.window and tokens > self.window:
            text = f"This model's maximum context length is {self.window} tokens. However, you sent {tokens} tokens."
            return web.json_response({"error": {"message": text}}, status=400)
        self.summaries += "x-agentloop-purpose" in request.headers
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for number in range(self.deltas):
            await response.write(chunk({"content": f"w{number} "}))
            await (asyncio.sleep(0.002) if number else self.barrier.wait())
        await response.write(chunk({}, "stop") + b"data: [DONE]\n\n")
        return response


class Proxy:
    def __init__(self, pid, url, session):
        self.proc, self.url, self.session = Path(f"/proc/{pid}"), url, session

    async def ask(self, messages, key="key"):
        body = json.dumps({"model": "m", "stream": True, "messages": messages})
        headers = {"authorization": f"Bearer {key}"}
        async with self.session.post(
            f"{self.url}/v1/chat/completions", data=pieces(body), headers=headers
        ) as reply:
            assert (await reply.read()).endswith(b"[DONE]\n\n")

    def milliseconds(self):
        fields = (self.proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")

    def mebibytes(self, name):
        return int(re.search(rf"{name}:\s+(\d+)", (self.proc / "status").read_text())[1]) // 1024

    async def measure(self, name, requests, *work):
        before = self.milliseconds()
        await asyncio.gather(*work)
        cost = (self.milliseconds() - before) / requests
        memory = f"{self.mebibytes('VmRSS'):4} MiB, peak {self.mebibytes('VmHWM')}"
        print(f"{name:48}{cost:8.1f} ms a request {memory}", flush=True)


async def pieces(text):
    for at in range(0, len(text), 2**18):
        yield text[at : at + 2**18].encode()


@asynccontextmanager
async def proxy_before(model):
    app = web.Application(client_max_size=100 * MB)
    app.router.add_post("/v1/chat/completions", model.answer)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    command = "-m", "agentloop", "proxy", "--upstream", f"http://127.0.0.1:{runner.addresses[0][1]}"
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.DEVNULL}
    process = await asyncio.create_subprocess_exec(sys.executable, *command, **pipes)
    try:
        url = (await process.stdout.readline()).decode().strip()
        async with ClientSession(connector=TCPConnector(limit=0), timeout=ClientTimeout()) as session:
            yield Proxy(process.pid, url, session)
    finally:
        process.kill()
        await process.wait()
        await runner.cleanup()


def history(size, name=""):
    """An agent's history of about `size` bytes: a task, and then calls with their results."""
    messages = [{"role": "user", "content": f"Read the files of {name}."}]
    for number in range(size // 2200):
        function = {"name": "read", "arguments": json.dumps({"path": f"src/part{number}.py"})}
        messages += [
            {
                "role": "assistant",
                "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": f"c{number}", "content": f"{number} " + "some words\n" * 165},
        ]
    return messages


async def in_turn(requests):
    for request in requests:
        await request


async def streams():
    for count in (200, 2000):
        async with proxy_before(Model(together=count)) as proxy:
            messages = history(100_000)
            await proxy.measure(
                f"{count} streams open, 100 KB each", count, *[proxy.ask(messages) for _ in range(count)]
            )


async def histories():
    for size in (1, 10):
        messages = history(size * MB)
        async with proxy_before(Model(deltas=5)) as proxy:
            await proxy.measure(f"{size} MB, healthy", 20, in_turn(proxy.ask(messages) for _ in range(20)))
        async with proxy_before(model := Model(WINDOW, deltas=5)) as proxy:
            await proxy.measure(f"{size} MB, compacted for the first time", 1, proxy.ask(messages))
            name = f"{size} MB, with its summary of {model.summaries} requests"
            await proxy.measure(name, 20, in_turn(proxy.ask(messages) for _ in range(20)))


async def level():
    """One request in ten brings a new key, and a new history that overflows."""

    def ask(number):
        return proxy.ask(history(30_000, number), number) if number % 10 == 0 else proxy.ask(history(10_000))

    async with proxy_before(Model(4000, deltas=5)) as proxy:
        for start in range(0, 10_000, 2000):
            lanes = [in_turn(map(ask, range(start + lane, start + 2000, 9))) for lane in range(9)]
            await proxy.measure(f"after {start + 2000:,} requests", 2000, *lanes)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (streams, histories, level)}
    for name in sys.argv[1:] or parts:
        asyncio.run(parts[name]())
