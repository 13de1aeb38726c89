"""A scripted upstream on loopback, a proxy in a process of its own, and clients for each format."""

import http.client
import json
import re
import select
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from agentloop import AssistantMessage, Text, ToolCall, ToolResultMessage, Usage, UserMessage
from agentloop.wire import CODECS, codec_for
from agentloop.wire.requests import encode_messages

FORMATS = list(CODECS)
KEY = "sk-first-0123456789abcdef"
PATIENCE = 20
ANSWER = "The river runs past the old market, under two bridges, and out through the harbour to the open sea."
CALL = ToolCall("call_1", "lookup", {"key": 987654321})


def user(text):
    return UserMessage((Text(text),))


def assistant(*blocks, **fields):
    return AssistantMessage(tuple(Text(b) if isinstance(b, str) else b for b in blocks), **fields)


def result(text, call=CALL):
    return ToolResultMessage((Text(text),), call.id, call.name)


def facts_in(text):
    return sorted(set(re.findall(r"FACT-\d+", text)))


def turns(numbers, size=2000):
    """A turn for each fact, which lies in the middle of `size` characters."""
    padding = "word " * (size // 10)
    return [m for n in numbers for m in (user(f"{padding}FACT-{n} {padding}"), assistant("Noted."))]


# The upstream. An answer is a function of the request that returns a `Response`.


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    raw: bytes
    hung_up: threading.Event = field(default_factory=threading.Event)
    sent: bytes = b""

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def codec(self):
        return codec_for(self.path.partition("?")[0])

    @property
    def asked(self):
        return self.codec.decode_request(self.body)

    @property
    def is_summary(self):
        return self.headers.get("x-agentloop-purpose") == "summary"


@dataclass
class Response:
    # Bytes, or an event to wait for.
    parts: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "application/json"})
    drop: bool = False


EVENTS = {"content-type": "text/event-stream"}


def in_tens(text):
    return [text[at : at + 10] for at in range(0, len(text), 10)]


def says(*blocks, **fields):
    def answer(seen):
        message = assistant(*blocks, **{"usage": Usage(10, 5), **fields})
        if not seen.asked.stream:
            return Response([json.dumps(seen.codec.write_reply(seen.asked, message)).encode()])
        stream = seen.codec.write_stream(seen.asked, message, in_tens)
        return Response([*stream.content, *stream.final], headers=EVENTS)

    return answer


def paused(answer, after, gate):
    """Waits for `gate` after the first event that holds the text `after`."""

    def answer_in_two(seen):
        response = answer(seen)
        at = next(at for at, part in enumerate(response.parts) if after.encode() in part)
        response.parts.insert(at + 1, gate)
        return response

    return answer_in_two


def cut(answer, after, drop=False, error=None):
    """A stream that ends after the first event that holds the text `after`, or half of a whole body."""

    def broken(seen):
        response = answer(seen)
        if not seen.asked.stream:
            return Response([response.parts[0][:60]], drop=drop)
        at = next(at for at, part in enumerate(response.parts) if after.encode() in part)
        ending = [seen.codec.error_event(*error)] if error else []
        # The pause keeps the error out of the read that brings the text.
        return Response([*response.parts[: at + 1], 0.05, *ending], headers=EVENTS, drop=drop)

    return broken


def fails(status, text, **headers):
    headers = {"content-type": "application/json", **{k.replace("_", "-"): v for k, v in headers.items()}}
    return lambda seen: Response([json.dumps(seen.codec.error_body(status, text)).encode()], status, headers)


def fails_in_200(status, text):
    def answer(seen):
        if not seen.asked.stream:
            return Response([json.dumps(seen.codec.error_body(status, text)).encode()])
        return Response([says("")(seen).parts[0], seen.codec.error_event(status, text)], headers=EVENTS)

    return answer


def window(limit, overflow=None):
    """A model that takes `limit` tokens, and names every fact in its request."""

    def answer(seen):
        if (tokens := len(seen.raw) // 4) > limit:
            return (overflow or fails(400, seen.codec.overflow_text(limit, tokens)))(seen)
        facts = " ".join(facts_in(seen.raw.decode()))
        return says(f"Notes: {facts}" if seen.is_summary else f"I know {facts}", usage=Usage(tokens, 5))(seen)

    return answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *args):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = Seen(self.command, self.path, {name.lower(): v for name, v in self.headers.items()}, raw)
        answers = self.server.answers
        self.server.seen.append(seen)
        response = (answers.pop(0) if len(answers) > 1 else answers[0])(seen)
        self.close_connection = True
        with suppress(ConnectionError):
            self.send_response(response.status)
            framing = {} if "content-length" in response.headers else {"transfer-encoding": "chunked"}
            for name, value in {**response.headers, **framing}.items():
                self.send_header(name, value)
            self.end_headers()
            for part in response.parts:
                if not isinstance(part, bytes):
                    self.wait(part, seen)
                elif part:
                    seen.sent += part
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
            self.wfile.write(b"" if response.drop else b"0\r\n\r\n")

    do_GET = do_DELETE = do_POST

    def wait(self, gate, seen):
        if isinstance(gate, float):
            return threading.Event().wait(gate)
        for _ in range(PATIENCE * 100):
            if gate.is_set():
                return None
            if select.select([self.connection], [], [], 0.01)[0]:
                seen.hung_up.set()
                raise ConnectionError
        return None


class Upstream(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.plays(says(ANSWER))
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def plays(self, *answers):
        """The last answer is given again and again."""
        self.answers, self.seen = list(answers), []

    @property
    def summaries(self):
        return [seen for seen in self.seen if seen.is_summary]

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


# The proxy, and its clients.


@dataclass
class Proxy:
    process: subprocess.Popen
    url: str
    log_path: object

    def log(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]

    @contextmanager
    def send(self, path, body=None, headers=None, method="POST"):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json", **(headers or {})}
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=PATIENCE)) as link:
            link.request(method, path, data, headers)
            yield link

    def call(self, *args, **keys):
        with self.send(*args, **keys) as link:
            response = link.getresponse()
            response.data = response.read()
            return response


@contextmanager
def running_proxy(upstream_url, folder, *options):
    command = [sys.executable, "-m", "agentloop", "proxy", "--upstream", upstream_url, *options]
    with (
        (folder / "proxy.log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            yield Proxy(process, process.stdout.readline().strip(), folder / "proxy.log")
        finally:
            process.kill()


_models = count()


class Client:
    """Speaks one format, under a model's name of its own, so that tests can share a proxy."""

    def __init__(self, proxy, form):
        self.proxy, self.form, self.codec = proxy, form, CODECS[form]
        self.path, self.model = f"/v1{self.codec.PATH}", f"model-{next(_models)}"

    def body(self, messages=None, **fields):
        history = encode_messages(self.codec, messages or [user("Go.")])
        cap = {"max_tokens": 200} if self.form == "anthropic" else {}
        return {"model": self.model, self.codec.HISTORY_FIELD: history, **cap, **fields}

    def post(self, messages=None, headers=None, **fields):
        return self.proxy.call(self.path, self.body(messages, **fields), headers)

    def text(self, response):
        assert response.status == 200, response.data
        reader = self.codec.reader({})
        reader.read_whole(response.data)
        return reader.end().text

    def ask(self, stream, **fields):
        """Through the official SDK. Returns the text that streamed, the final text, and the calls' arguments."""
        self.shown = []
        text, calls = getattr(self, f"_ask_{self.form}")(stream, self.body(**fields))
        assert not stream or "".join(self.shown) == text
        return text, calls

    def _sdk(self):
        if self.form == "anthropic":
            from anthropic import Anthropic

            return Anthropic(base_url=self.proxy.url, api_key=KEY)
        from openai import OpenAI

        return OpenAI(base_url=f"{self.proxy.url}/v1", api_key=KEY)

    def _ask_chat(self, stream, body):
        with self._sdk() as sdk:
            if stream:
                with sdk.chat.completions.stream(**body) as self.events:
                    for event in self.events:
                        self.shown += [event.delta] if event.type == "content.delta" else []
                    self.reply = self.events.get_final_completion()
            else:
                self.reply = sdk.chat.completions.create(**body)
        message = self.reply.choices[0].message
        assert message.role == "assistant"
        return message.content or "", [json.loads(c.function.arguments) for c in message.tool_calls or ()]

    def _ask_responses(self, stream, body):
        with self._sdk() as sdk:
            if stream:
                with sdk.responses.stream(**body) as events:
                    self.events = []
                    for event in events:
                        self.events.append(event)
                        self.shown += [event.delta] if event.type == "response.output_text.delta" else []
                    self.reply = events.get_final_response()
            else:
                self.reply = sdk.responses.create(**body)
        calls = [json.loads(item.arguments) for item in self.reply.output if item.type == "function_call"]
        return self.reply.output_text, calls

    def _ask_anthropic(self, stream, body):
        with self._sdk() as sdk:
            if stream:
                with sdk.messages.stream(**body) as events:
                    for text in events.text_stream:
                        self.shown.append(text)
                    self.reply = events.get_final_message()
            else:
                self.reply = sdk.messages.create(**body)
        blocks = self.reply.content
        return "".join(b.text for b in blocks if b.type == "text"), [
            b.input for b in blocks if b.type == "tool_use"
        ]
