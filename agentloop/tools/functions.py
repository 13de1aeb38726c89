"""Run a function as a tool: an async one on the event loop, and a sync one in a thread."""

from asyncio import CancelledError
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import anyio.to_thread
from anyio.lowlevel import RunVar
from msgspec import Struct

from actors.domain.conversation.messages import Content
from actors.domain.requests import ToolSpec
from actors.protocol import Tool, left_running
from agentloop.tools.callables import is_async, unwrap
from agentloop.tools.parameters import Parameters, parameters_of
from agentloop.tools.results import content_of, is_deferred, settled

# Sync tools do not share anyio's 40 threads: slow calls in a few dozen sessions would hold up all the
# others, and the host's own work. This is one thread for each session of a large server.
MAX_THREADS = 1000
_threads: RunVar[anyio.CapacityLimiter] = RunVar("agentloop_tool_threads")


def _thread_limiter() -> anyio.CapacityLimiter:
    if (limiter := _threads.get(None)) is None:
        _threads.set(limiter := anyio.CapacityLimiter(MAX_THREADS))
    return limiter


def _check_cancelled() -> None:
    from anyio.from_thread import check_cancelled  # slow to import, and needed only for an iterator

    check_cancelled()


class _Function(Struct, frozen=True):
    function: Callable[..., Any]
    parameters: Parameters

    async def run_async(self, arguments: Mapping[str, Any]) -> Content:
        return content_of(await settled(self.function(**self.parameters.bind(arguments))))

    async def run_sync(self, arguments: Mapping[str, Any]) -> Content:
        keywords, work = self.parameters.bind(arguments), Future[None]()
        try:
            value = await anyio.to_thread.run_sync(
                self._in_thread, keywords, work, abandon_on_cancel=True, limiter=_thread_limiter()
            )
        except CancelledError:
            if not work.cancel():
                left_running.set(work)
            raise
        return content_of(await settled(value)) if is_deferred(value) else value

    def _in_thread(self, keywords: dict[str, Any], work: Future[None]) -> Any:
        if not work.set_running_or_notify_cancel():
            return None
        try:
            # A generator's body, like the function's, may block.
            value = self.function(**keywords)
            return value if is_deferred(value) else content_of(value, _check_cancelled)
        finally:
            work.set_result(None)


def tool_of(function: Callable[..., Any]) -> Tool:
    target = unwrap(function)
    made = _Function(function, parameters := parameters_of(target))
    spec = ToolSpec(target.name, parameters.description, parameters.schema)
    return Tool(spec, made.run_async if is_async(function) else made.run_sync)
