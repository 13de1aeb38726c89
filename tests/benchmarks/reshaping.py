"""CPU time of a turn with a shape in force, and of finding one: python tests/benchmarks/reshaping.py"""

import asyncio
import time

import agentloop

PROMPTS = 10


def provider_that(demands):
    @agentloop.provider("acme")
    async def acme(request, reply):
        last = request.messages[-1]
        if demands and request.system:
            raise agentloop.ProviderError("System role not supported", status=400)
        if demands and last.role == "toolResult" and len(last.tool_call_id) != 9:
            raise agentloop.ProviderError("Tool call id must have a length of 9.", status=400)
        if demands and last.text == "poison":
            raise agentloop.ProviderError("Bad request.", status=400)
        await (reply.text("Done.") if last.role == "toolResult" else reply.tool_call("read", {}))

    return acme


async def read() -> str:
    return "word " * 50


async def measure(history):
    demands = []
    options = {"model": agentloop.Model("m", 10**8), "compaction": agentloop.Compaction(enabled=False)}
    async with agentloop.open_session(
        provider_that(demands), system="Be brief.", tools=[read], **options
    ) as session:

        async def milliseconds(prompt, times):
            start = time.process_time()
            for _ in range(times):
                await session.prompt(prompt)
            return (time.process_time() - start) * 1000 / times

        await milliseconds("Go.", history // 4)
        plain = await milliseconds("Go.", PROMPTS) / 2
        demands.append(True)
        finding = await milliseconds("Go.", 1)
        shaped = await milliseconds("Go.", PROMPTS) / 2
        hopeless = await milliseconds("poison", 1)
    print(
        f"{history:>6,} messages: a turn {plain:.2f} ms, reshaped {shaped:.2f} ms; "
        f"two demands found in {finding:.0f} ms, a hopeless search in {hopeless:.0f} ms"
    )


for size in (200, 2000):
    asyncio.run(measure(size))
