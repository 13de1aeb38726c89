import asyncio
import socket
import time

import anyio
import pytest

import agentloop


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
