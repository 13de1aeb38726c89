import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import agentloop
from agentloop.testing import clock


def test_sleeps_cost_nothing_and_threads_hold_the_clock():
    async def main():
        with anyio.fail_after(0.001):
            await asyncio.to_thread(time.sleep, 0.03)
            await anyio.to_thread.run_sync(time.sleep, 0.03)
        await asyncio.sleep(86400 * 30)
        return anyio.current_time()

    assert agentloop.run_virtual(main) == pytest.approx(86400 * 30)


@pytest.mark.parametrize(
    ("wait", "said"), [(asyncio.Future, "Deadlock"), (anyio.sleep_forever, "Endless sleep")]
)
def test_waiting_for_ever_is_an_error(wait, said):
    with pytest.raises(agentloop.VirtualTimeError, match=said):
        agentloop.run_virtual(wait)


def test_a_real_socket_is_an_error_even_when_a_provider_would_swallow_it():
    ours, theirs = socket.socketpair()
    ours.setblocking(False)

    @agentloop.provider("real")
    async def real(request, reply):
        await asyncio.get_running_loop().sock_recv(ours, 1)

    with ours, theirs, pytest.raises(agentloop.VirtualTimeError, match="real socket"):
        agentloop.run_scenario({"provider": {}, "steps": [{"prompt": "Hi"}]}, provider=real)


async def own_limiter(work):
    await anyio.to_thread.run_sync(work, limiter=anyio.CapacityLimiter(1))


async def own_executor(work):
    with ThreadPoolExecutor(1) as pool:
        await asyncio.wrap_future(pool.submit(work))


async def bare_thread(work):
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    threading.Thread(target=lambda: (work(), loop.call_soon_threadsafe(done.set))).start()
    await done.wait()


async def inside_a_generator(work):
    async def pieces():
        yield await anyio.to_thread.run_sync(work)

    return [piece async for piece in pieces()]


async def two_behind_one_limiter(work):
    limiter = anyio.CapacityLimiter(1)
    await asyncio.gather(*[anyio.to_thread.run_sync(job, limiter=limiter) for job in (work, int)])


IN_A_THREAD = [
    anyio.to_thread.run_sync,
    asyncio.to_thread,
    own_limiter,
    own_executor,
    bare_thread,
    inside_a_generator,
    two_behind_one_limiter,
]


@pytest.mark.parametrize("in_a_thread", IN_A_THREAD)
def test_a_thread_holds_the_clock_except_while_it_waits_for_the_loop(in_a_thread):
    async def main():
        loop, times = asyncio.get_running_loop(), []

        def work():
            for _ in range(2):
                time.sleep(0.01)
                times.append(loop.time())
                asyncio.run_coroutine_threadsafe(asyncio.sleep(3600), loop).result()

        with anyio.fail_after(7201):
            await in_a_thread(work)
        return [*times, loop.time()]

    assert agentloop.run_virtual(main) == pytest.approx([0, 3600, 7200])


def test_from_thread_may_sleep_and_start_a_thread_of_its_own():
    async def inner():
        await anyio.sleep(3600)
        await anyio.to_thread.run_sync(time.sleep, 0.02)

    async def main():
        with anyio.fail_after(3601):
            await anyio.to_thread.run_sync(anyio.from_thread.run, inner)
        return anyio.current_time()

    assert agentloop.run_virtual(main) == pytest.approx(3600)


def test_a_stuck_thread_times_out_and_holds_the_clock_no_longer(monkeypatch):
    monkeypatch.setattr(clock, "PATIENCE", 0.05)
    release = threading.Event()

    async def main():
        with anyio.move_on_after(0.1) as scope:
            await anyio.to_thread.run_sync(release.wait, abandon_on_cancel=True)
        await anyio.sleep(86400)
        return scope.cancelled_caught, anyio.current_time()

    try:
        assert agentloop.run_virtual(main) == (True, pytest.approx(86400.1))
    finally:
        release.set()
