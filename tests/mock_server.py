"""A loopback server that answers with exactly the bytes it is given, to be as odd as real servers are."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import agentloop

KEY = "sk-test-0123456789abcdef"
DROP, WAIT_FOR_CLOSE = object(), object()


def openai_chunk(delta=None, finish=None, **fields):
    choices = [] if fields else [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return f"data: {json.dumps({'choices': choices, **fields})}\n\n"


def anthropic_event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def anthropic_block(index, start, *deltas):
    return [
        anthropic_event("content_block_start", index=index, content_block=start),
        *[anthropic_event("content_block_delta", index=index, delta=delta) for delta in deltas],
        anthropic_event("content_block_stop", index=index),
    ]


def anthropic_end(reason="end_turn"):
    delta = anthropic_event("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 5})
    return [delta, anthropic_event("message_stop")]


TEXT = {
    "openai": [openai_chunk({"content": "OK"})],
    "anthropic": anthropic_block(0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "OK"}),
    "responses": [anthropic_event("response.output_text.delta", delta="OK")],
}
OK = {
    "openai": [*TEXT["openai"], openai_chunk(finish="stop")],
    "anthropic": TEXT["anthropic"] + anthropic_end(),
    "responses": [*TEXT["responses"], anthropic_event("response.completed", response={})],
}
MAKE = {kind: getattr(agentloop, f"{kind}_provider") for kind in OK}
every_format = pytest.mark.parametrize("kind", MAKE)


def session_on(kind, url, retry=None, provider=None, **options):
    provider = MAKE[kind](**({"base_url": url, "api_key": KEY} if provider is None else provider))
    options = {"model": agentloop.Model("m"), **options}
    return agentloop.open_session(provider, retry=agentloop.Retry(base_delay=0, **retry or {}), **options)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.server.requests.append((self.path, self.headers))
        answer = self.server.answers.pop(0)
        status, parts, *headers = answer if isinstance(answer, tuple) else (200, answer)
        self.send_response(status)
        for name, value in (
            {"content-type": "text/event-stream", "connection": "close"} | dict(*headers)
        ).items():
            self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for part in parts:
            if part is WAIT_FOR_CLOSE:
                self.connection.settimeout(30)
                self.connection.recv(1)
                self.server.closed.set()
            if part in (DROP, WAIT_FOR_CLOSE):
                return
            if isinstance(part, float):
                time.sleep(part)
            else:
                data = part if isinstance(part, bytes) else part.encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def handle(self):
        self.server.connections += 1
        with suppress(OSError):  # a client may hang up at any time
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def wire(*answers, tls=None):
    """Each answer is a list of parts, or a status, one, and maybe headers. A number among the parts is a pause."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.bodies, server.closed = list(answers), [], threading.Event()
        server.requests, server.connections = [], 0
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
