"""The ASGI application, and serving it on loopback."""

import math
import re
import socket
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import count

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from actors.domain.classify import classify_text
from actors.domain.requests import Messages, Purpose, Request
from agentloop.providers.wire import PURPOSE_HEADER
from agentloop.testing.scenario import Scenario
from agentloop.testing.script import ScriptedReply
from agentloop.testing.scripted import Arrival, Play, ScriptedProvider
from agentloop.testing.serving import anthropic_format, openai_format
from agentloop.testing.serving.formats import Asked, WireFormat
from agentloop.testing.strictness import History

MAX_BODY_BYTES = 64 * 2**20
_ENDPOINTS: dict[str, WireFormat] = {
    "/v1/chat/completions": openai_format,
    "/chat/completions": openai_format,
    "/v1/messages": anthropic_format,
}


def _status(reply: ScriptedReply) -> int:
    """The scripted status, else the one that starts the text, else one that suits the text."""
    text = reply.error or ""
    if reply.status or not (leading := re.match(r"[45]\d\d\b", text)):
        return reply.status or (503 if classify_text(text).kind == "transient" else 400)
    return int(leading[0])


async def _body(http: HttpRequest) -> bytes | None:
    """None when it is past the limit."""
    if int(http.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    async for chunk in http.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)


async def _events(wire: WireFormat, asked: Asked, play: Play) -> AsyncIterator[bytes]:
    script = play.script
    yield b"".join(wire.content_events(asked, play))
    if script.error is not None:
        yield wire.error_event(_status(script), script.error)
    elif script.hang:
        await anyio.sleep_forever()  # Starlette cancels this when the client leaves
    elif not script.cut:
        yield b"".join(wire.final_events(asked, play))


class _Server:
    def __init__(self, scenario: Scenario, log: Callable[[str], object]) -> None:
        self._provider = ScriptedProvider(scenario.provider)
        self._log = log
        self._numbers = count(1)
        self._answers = 0
        # A `limit` step applies once as many answers have been given as there are prompts before it.
        self._limits: dict[int, int] = {}
        prompts = 0
        for step in scenario.steps:
            prompts += step.times if step.prompt else 0
            if step.limit:
                self._limits[prompts] = step.limit

    async def models(self, _: HttpRequest) -> Response:
        model = {"id": self._provider.name, "object": "model", "created": 0, "owned_by": "agentloop"}
        return JSONResponse({"object": "list", "data": [model]})

    async def complete(self, wire: WireFormat, http: HttpRequest) -> Response:
        label = f"{next(self._numbers)} {http.url.path}"
        try:
            if (body := await _body(http)) is None:
                return self._refuse(
                    wire, label, 413, f"the request body is too large: over {MAX_BODY_BYTES} bytes"
                )
            asked = wire.parse(body)
        except (ValueError, RecursionError, ClientDisconnect) as error:
            return self._refuse(wire, label, 400, f"invalid request: {error}")
        play = self._play(asked, "summary" if http.headers.get(PURPOSE_HEADER) == "summary" else "reply")
        script, seen = play.script, self._provider.requests.pop()
        label += f" {seen.kind}, {seen.tokens} tokens"
        has_content = script.pieces or script.thinking or play.calls
        if script.error is not None and not (asked.stream and has_content):
            return self._refuse(wire, label, _status(script), script.error, script.retry_after)
        ending = script.error or ("hang" if script.hang else "cut" if script.cut else script.stop_reason)
        self._log(f"{label} -> 200 {ending or ('toolUse' if play.calls else 'stop')}")
        if asked.stream:
            return StreamingResponse(_events(wire, asked, play), media_type="text/event-stream")
        while script.hang and (await http.receive())["type"] != "http.disconnect":
            pass
        answer = JSONResponse(wire.whole(asked, play))
        return (
            Response(answer.body[: len(answer.body) // 2], media_type=answer.media_type)
            if script.cut
            else answer
        )

    def _play(self, asked: Asked, purpose: Purpose) -> Play:
        provider = self._provider
        provider.limit = self._limits.get(self._answers, provider.limit)
        request = Request(purpose, asked.model, asked.system, Messages(asked.messages), (), asked.max_tokens)
        play = provider.answer(Arrival(request, History().updated(request.messages), 0))
        assert play is not None
        script = play.script
        self._answers += purpose == "reply" and not (script.error or script.hang or script.cut or play.calls)
        return play

    def _refuse(
        self, wire: WireFormat, label: str, status: int, text: str, wait: float | None = None
    ) -> Response:
        self._log(f"{label} -> {status} {text}")
        waits = (
            {}
            if wait is None
            else {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(round(wait * 1000))}
        )
        return JSONResponse(wire.error(status, text), status, waits)


def application(scenario: Scenario, log: Callable[[str], object]) -> Starlette:
    server = _Server(scenario, log)
    routes = [
        Route(path, partial(server.complete, wire), methods=["POST"]) for path, wire in _ENDPOINTS.items()
    ]
    return Starlette(routes=[*routes, Route("/v1/models", server.models), Route("/models", server.models)])


def serve(app: Starlette, port: int, announce: Callable[[str], object]) -> None:
    """Run until interrupted. `announce` gets the base URL once connections are accepted."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        # Accepted sockets inherit this. Without it each reply waits 40 ms for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}")
        config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=1)
        uvicorn.Server(config).run([listener])
