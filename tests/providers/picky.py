"""A loopback server that judges each request's body, and refuses it as some real server would."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import agentloop

QUICK = agentloop.Retry(base_delay=0.001)
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


class Body(dict):
    @property
    def text(self):
        return json.dumps(self, ensure_ascii=False)

    @property
    def roles(self):
        return [message["role"] for message in self["messages"]]

    @property
    def calls(self):
        return [call for message in self["messages"] for call in message.get("tool_calls") or ()]

    def of(self, role):
        return [message for message in self["messages"] if message["role"] == role]

    def blocks(self, kind):
        """Each block of this type, with the index of its message."""
        listed = [
            (at, m["content"]) for at, m in enumerate(self["messages"]) if isinstance(m["content"], list)
        ]
        return [(at, block) for at, content in listed for block in content if block["type"] == kind]


def png(label):
    """An image of its own for each label, which also shows in the request's text."""
    return agentloop.Image(f"{PNG[:16]}{label:A<16}{PNG[32:]}", "image/png")


def call(name="clock", call_id="call_Qm4Xr8Lw2Zt6Vb0Nc5Hd9Jk3", arguments="{}", **more):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}, **more}


def chat(content="OK", *calls, finish=None, **fields):
    message = {"role": "assistant", "content": content, **({"tool_calls": calls} if calls else {}), **fields}
    reason = finish or ("tool_calls" if calls else "stop")
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}]}


def use(name="clock", call_id="toolu_1"):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}}


def anthropic(*blocks, stop=None):
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    reason = stop or ("tool_use" if any(block["type"] == "tool_use" for block in content) else "end_turn")
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": reason}


def stream(*deltas, finish="stop"):
    """A chat stream. A delta with the key `choices` is a whole chunk."""
    chunks = [it if "choices" in it else {"choices": [{"index": 0, "delta": it}]} for it in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}] if finish else []
    return "".join([*(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = Body(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        body.is_summary = self.headers.get("x-agentloop-purpose") == "summary"
        server.bodies.append(body)
        if refusal := server.refuses(body):
            status, answer = refusal if isinstance(refusal, tuple) else (400, refusal)
            answer = {"error": {"message": answer}} if isinstance(answer, str) else answer
        else:
            plain = anthropic("OK") if self.path.endswith("/messages") else chat()
            status, answer = 200, server.replies.pop(0) if server.replies and not body.is_summary else plain
            answer = answer(body) if callable(answer) else answer
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if type(answer) is bytes else "application/json")
        self.end_headers()
        self.wfile.write(answer if type(answer) is bytes else json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@contextmanager
def picky(refuses=lambda _: None, replies=()):
    """`refuses(body)` gives an error's words or body, alone or after a status. Else the next reply is sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.refuses, server.replies, server.bodies = refuses, list(replies), []
        url = f"http://127.0.0.1:{server.server_port}"
        server.chat = lambda **keys: agentloop.openai_provider(base_url=f"{url}/v1", api_key="unused", **keys)
        server.anthropic = lambda **keys: agentloop.anthropic_provider(base_url=url, api_key="unused", **keys)
        server.responses = lambda: agentloop.responses_provider(base_url=f"{url}/v1", api_key="unused")
        threading.Thread(target=server.serve_forever, args=[0.002]).start()
        try:
            yield server
        finally:
            server.shutdown()


def clock() -> str:
    """Tell the time."""
    return "11:42"


def session_on(provider, model="m", **options):
    model = agentloop.Model(model) if isinstance(model, str) else model
    return agentloop.open_session(provider, model=model, **{"retry": QUICK, "tools": [clock], **options})
