"""A loopback server that answers with exactly the bytes it is given, to be as odd as real servers are."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        answer = self.server.answers.pop(0)
        status, parts = answer if isinstance(answer, tuple) else (200, answer)
        self.send_response(status)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.send_header("connection", "close")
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
                self.wfile.write(b"%x\r\n%s\r\n" % (len(part.encode()), part.encode()))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


@contextmanager
def wire(*answers):
    """Each answer is a list of parts, or a status and one. A number among the parts is a pause."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.bodies, server.closed = list(answers), [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
