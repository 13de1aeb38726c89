"""The scripted server's routes, and the ways in which an answer is sent, or goes wrong on its way."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from agentloop.testing.scenario_format import Scenario
from agentloop.testing.script import ScriptedReply
from agentloop.testing.serving.answering import Answer, Answerer, refusal
from agentloop.testing.serving.received import Received
from agentloop.wire import CODECS
from agentloop.wire.codec import Codec
from agentloop.wire.fields import Json, dumps, expecting, loads

MAX_BODY_BYTES = 64 * 2**20
_COUNTING = {"/messages/count_tokens": "anthropic", "/responses/input_tokens": "responses"}

Decide = Callable[[Codec, Received], Answer]


def _json(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=dumps(body), status=status, content_type="application/json")


def _codec_of(http: web.Request) -> Codec:
    return CODECS["anthropic" if "anthropic-version" in http.headers else "chat"]


async def _body(http: web.Request) -> Json:
    if (http.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, http.content_length or 0)
    if not isinstance(body := loads((await http.read()).decode()), dict):
        raise ValueError("the body must be a JSON object")
    return body


async def _fall_silent(script: ScriptedReply) -> None:
    if script.stall:
        await asyncio.sleep(script.stall)
    if script.hang:
        await asyncio.Event().wait()  # cancelled when the client leaves


async def _send(http: web.Request, answer: Answer) -> web.StreamResponse:
    script, response = answer.script, web.StreamResponse(status=answer.status)
    if answer.stream:
        response.content_type = "text/event-stream"
        first, last = b"".join(answer.stream.content), b"".join(answer.stream.final)
    else:
        response.content_type = "application/json"
        whole = dumps(answer.body)
        first, last = whole[: len(whole) // 2] if script.cut or script.drop else whole, b""
        response.content_length = len(first if script.cut else whole)
        await _fall_silent(script)
    if (wait := script.retry_after) is not None and answer.status != 200:
        response.headers.update(
            {"retry-after": str(math.ceil(wait)), "retry-after-ms": str(round(wait * 1000))}
        )
    if script.has_content or not script.drop:
        await response.prepare(http)
        await response.write(first)
    if answer.stream:
        await _fall_silent(script)
    if not script.drop:
        await response.write_eof(last)
    elif http.transport:
        http.transport.close()
        await asyncio.Event().wait()  # a handler that returned would have its response completed
    return response


class _Routes:
    def __init__(self, scenario: Scenario, on_request: Callable[[Received], object]) -> None:
        self.answerer = Answerer(scenario)
        self._on_request = on_request
        self._started = time.monotonic()

    async def post(self, decide: Decide, codec: Codec, http: web.Request) -> web.StreamResponse:
        received = Received(http.path, http.headers, time.monotonic() - self._started)
        try:
            received.update(await _body(http))
            with expecting("the body"):
                answer = decide(codec, received)
        except web.HTTPRequestEntityTooLarge:
            words = f"the request body is too large: over {MAX_BODY_BYTES} bytes"
            received.rejected, answer = True, refusal(codec, received, ScriptedReply(error=words, status=413))
        except (ValueError, RecursionError, HttpProcessingError, web.RequestPayloadError) as error:
            words = f"invalid request: {error}"
            received.rejected, answer = True, refusal(codec, received, ScriptedReply(error=words, status=400))
        self._on_request(received)
        try:
            return await _send(http, answer)
        except ConnectionError:  # the client has left
            return web.Response()

    def _model(self, name: str) -> Json:
        """With the fields of both vendors."""
        openai = {"object": "model", "created": 0, "owned_by": "agentloop"}
        anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
        return {"id": name, **openai, **anthropic}

    async def models(self, _: web.Request) -> web.Response:
        names = list(self.answerer.providers)
        paging = {"has_more": False, "first_id": names[0], "last_id": names[-1]}
        return _json({"object": "list", "data": [*map(self._model, names)], **paging})

    async def model(self, http: web.Request) -> web.Response:
        return _json(self._model(http.match_info["name"]))

    async def unknown(self, http: web.Request) -> web.StreamResponse:
        received = Received(http.path, http.headers, time.monotonic() - self._started)
        script = ScriptedReply(error=f"Invalid URL ({http.method} {http.path})", status=404)
        answer = refusal(_codec_of(http), received, script)
        self._on_request(received)
        return _json(answer.body or {}, answer.status)


def application(scenario: Scenario, on_request: Callable[[Received], object]) -> web.Application:
    routes, app = _Routes(scenario, on_request), web.Application(client_max_size=MAX_BODY_BYTES)
    for prefix in ("/v1", ""):
        for codec in CODECS.values():
            app.router.add_post(prefix + codec.PATH, partial(routes.post, routes.answerer.answer, codec))
        for path, name in _COUNTING.items():
            app.router.add_post(prefix + path, partial(routes.post, routes.answerer.count, CODECS[name]))
        app.router.add_get(f"{prefix}/models", routes.models)
        app.router.add_get(prefix + "/models/{name:.+}", routes.model)
    app.router.add_route("*", "/{path:.*}", routes.unknown)
    return app
