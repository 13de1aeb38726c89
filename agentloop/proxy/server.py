"""Listen, route each request, and stop without cutting one short."""

import asyncio
import logging
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from aiohttp import ClientError, web

from actors.tracing import Logger
from agentloop.proxy.admission import Refused, check_caller, is_loopback, read_body
from agentloop.proxy.call import read_call
from agentloop.proxy.delivery import break_off
from agentloop.proxy.exchange import Exchange
from agentloop.proxy.failures import own_error
from agentloop.proxy.log import RequestLog
from agentloop.proxy.memory import Memory
from agentloop.proxy.settings import Settings
from agentloop.proxy.upstream import LONGEST_HEADER, Upstream, end_to_end, open_upstream

# Room for a few hundred clients that connect in the same instant.
BACKLOG = 1024
# The most that macOS grants.
MOST_FILES = 10_240
# aiohttp's complaint about a malformed request quotes it, key and all. This logger writes nowhere.
_SILENT = logging.Logger("agentloop.proxy", logging.CRITICAL + 1)


class _Router:
    def __init__(self, settings: Settings, upstream: Upstream, logger: Logger, on_loopback: bool) -> None:
        self.in_flight: set[asyncio.Task[object]] = set()
        self.is_stopping = False
        self._settings, self._upstream, self._logger = settings, upstream, logger
        self._on_loopback = on_loopback
        self._memory = Memory()
        self._numbers = count(1)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        log = RequestLog(self._logger, next(self._numbers), self._settings.log_text)
        task = asyncio.current_task()
        assert task
        self.in_flight.add(task)
        task.add_done_callback(self.in_flight.discard)  # aiohttp sends the response in this task too
        try:
            return await self._route(request, log)
        except Refused as refusal:
            log("refused", status=refusal.status, reason=str(refusal))
            response = own_error(request, refusal.status, str(refusal))
            response.force_close()
            return response
        except ConnectionError:  # the client has gone
            raise
        except Exception as error:
            # Not its text, which may quote the request.
            log("crashed", error=type(error).__name__, at=traceback.format_tb(error.__traceback__))
            if request.writer.output_size:
                raise
            return own_error(request, 500, f"The proxy failed with {type(error).__name__}. See its log.")

    async def _route(self, request: web.BaseRequest, log: RequestLog) -> web.StreamResponse:
        if self._on_loopback:
            check_caller(request, self._settings.allowed_hosts)
        if self.is_stopping:
            raise Refused(503, "The proxy is stopping.")
        body = await read_body(request, self._settings.max_body)
        if call := read_call(request, body, self._settings.max_body):
            return await Exchange(call, self._settings, self._upstream, self._memory, log).run()
        return await self._pass_on(request, body, log)

    async def _pass_on(self, request: web.BaseRequest, body: bytes, log: RequestLog) -> web.StreamResponse:
        """Whatever asks no model for a reply is sent once, and comes back as it is."""
        response = None
        try:
            async with self._upstream.send(
                request, end_to_end(request.headers), body, decompress=False
            ) as got:
                response = web.StreamResponse(status=got.status, headers=end_to_end(got.headers))
                response.content_length = got.content_length
                await response.prepare(request)
                async for chunk in got.content.iter_any():
                    await response.write(chunk)
        except (ClientError, TimeoutError) as error:
            log("stopped", error=type(error).__name__)
            if response is None:
                return own_error(request, 502, f"The upstream did not answer: {type(error).__name__}.")
            break_off(request)
        return response


def _allow_many_sockets() -> None:
    """Each stream takes two, and a process may start with a limit as low as 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_FILES)), hard))


async def serve(settings: Settings, logger: Logger, announce: Callable[[str], None]) -> None:
    """Until SIGTERM or SIGINT, and then until the requests in flight have ended or a second signal comes."""
    _allow_many_sockets()
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        with suppress(NotImplementedError):  # on Windows, Ctrl-C stops it at once
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    with socket.create_server((settings.host, settings.port), family=family) as listener:
        async with open_upstream(settings.upstream) as upstream:
            router = _Router(settings, upstream, logger, is_loopback(listener.getsockname()[0]))
            server = web.Server(
                router.handle,
                handler_cancellation=True,  # a client that hangs up closes its upstream request
                auto_decompress=False,
                max_field_size=LONGEST_HEADER,
                access_log=None,
                logger=_SILENT,
            )
            runner = web.ServerRunner(server)
            await runner.setup()
            site = web.SockSite(runner, listener, backlog=BACKLOG)
            await site.start()
            announce(site.name)
            await signals.get()
            router.is_stopping = True
            await site.stop()
            logger.info("stopping", in_flight=len(router.in_flight))
            await _drain(router.in_flight, signals)
            await runner.cleanup()


async def _drain(tasks: set[asyncio.Task[object]], signals: asyncio.Queue[None]) -> None:
    def cancel_all(_: object) -> None:
        for task in tasks:
            task.cancel()

    impatience = asyncio.ensure_future(signals.get())
    impatience.add_done_callback(cancel_all)
    while tasks:
        await asyncio.wait(tasks)
    impatience.cancel()
