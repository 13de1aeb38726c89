"""What is healthy passes unchanged, and the server keeps to its own rules."""

import gzip
import json
import signal
import socket
import ssl
import threading
import time
from http.client import IncompleteRead

import pytest
import trustme
from proxy_support import (
    ANSWER,
    CALL,
    EVENTS,
    KEY,
    PATIENCE,
    Client,
    Response,
    Upstream,
    fails,
    paused,
    running_proxy,
    says,
)
from support import cli

from agentloop import Opaque, Thinking


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_until(response, text):
    data = b""
    while text.encode() not in data:
        more = response.read1()
        assert more
        data += more
    return data


def test_a_healthy_request_and_its_reply_pass_byte_for_byte(client, upstream, stream):
    def answer(seen):
        response = says(Thinking("Hm.", "signed"), ANSWER, CALL)(seen)
        response.headers = {**response.headers, "x-request-id": "r1", "set-cookie": "who=first"}
        response.parts[2:2] = [b": comment\r\n\r\n"] * stream
        return response

    upstream.plays(answer)
    body = json.dumps(client.body(stream=stream, unknown={"big": 2**70, "half": "\ud83d"}), indent=3).encode()
    headers = {"x-unknown": "naïve".encode().decode("latin-1"), "accept-encoding": "gzip, deflate"}
    before, path = client.proxy.log(), f"{client.path}?beta=true&a=%2F%7e"
    response = [client.proxy.call(path, body, headers) for _ in range(2)][1]
    _, seen = upstream.seen
    assert (seen.raw, seen.path, response.data) == (body, path, seen.sent)
    sent = {**headers, "authorization": f"Bearer {KEY}", "content-type": "application/json"}
    assert {
        k: v for k, v in seen.headers.items() if k not in ("host", "content-length", "connection")
    } == sent
    assert response.getheader("x-request-id") == "r1"
    assert not [name for name, _ in response.getheaders() if "agentloop" in name]
    assert client.proxy.log() == before


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/models?limit=1", None),
        ("DELETE", "/v1/responses/resp_1", None),
        ("POST", "/v1/messages/count_tokens", b"{}"),
        ("POST", "/v1/chat/completions", b"not JSON"),
        ("POST", "/v1/chat/completions", b"[1]"),
        ("POST", "/v1/responses", b'{"background": true, "input": "Go."}'),
    ],
)
def test_any_other_request_is_sent_once_and_comes_back_as_it_is(proxy, upstream, method, path, body):
    upstream.plays(lambda _: Response([gzip.compress(b"busy", mtime=0)], 503, {"content-encoding": "gzip"}))
    response = proxy.call(path, body, method=method)
    assert [(seen.method, seen.path, seen.raw) for seen in upstream.seen] == [(method, path, body or b"")]
    assert (response.status, gzip.decompress(response.data)) == (503, b"busy")


def test_json_that_is_no_request_gets_the_upstreams_own_complaint(client, upstream):
    upstream.plays(fails(400, "Unrecognized request argument supplied: stream_options"))
    response = client.proxy.call(client.path, {"model": [], "messages": 7, "input": 7, "stream_options": {}})
    assert (response.status, [seen.sent for seen in upstream.seen]) == (400, [response.data])


def test_compression_works_in_both_directions(client, upstream):
    def zipped(seen):
        seen.raw = gzip.decompress(seen.raw)
        return Response([gzip.compress(says(ANSWER)(seen).parts[0])], headers={"content-encoding": "gzip"})

    upstream.plays(fails(529, "Overloaded"), zipped)
    headers = {"content-encoding": "gzip", "accept-encoding": "zstd, gzip;q=0.5, br"}
    response = client.proxy.call(client.path, gzip.compress(json.dumps(client.body()).encode()), headers)
    assert client.text(response) == ANSWER
    assert upstream.seen[0].headers["accept-encoding"] == "gzip;q=0.5"


def test_a_redirect_is_not_followed(client, upstream):
    upstream.plays(lambda _: Response([], 307, {"location": f"{upstream.url}/elsewhere"}))
    assert (client.post(stream=True).status, len(upstream.seen)) == (307, 1)


@pytest.mark.parametrize("form", ["anthropic", "responses"])
def test_a_reply_of_nothing_but_unknown_blocks_is_an_answer(proxy, upstream, form, stream):
    upstream.plays(says(Opaque(form, {"type": "hologram_call", "id": "h1"})))
    assert Client(proxy, form).post(stream=stream).data == upstream.seen[0].sent


def test_a_filtered_reply_and_one_cut_at_its_cap_pass(proxy, upstream):
    for reason in ("content_filter", "length"):
        chunk = {"choices": [{"index": 0, "delta": {"content": "No"}, "finish_reason": reason}]}
        events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
        upstream.plays(lambda _, events=events: Response([events], headers=EVENTS))
        assert Client(proxy, "chat").post(stream=True).data == events


def test_text_arrives_as_it_is_written_and_a_call_only_at_the_end(client, upstream):
    text_read, call_read = threading.Event(), threading.Event()
    upstream.plays(paused(paused(says(ANSWER, CALL), "987654321", call_read), "The river", text_read))
    with client.proxy.send(client.path, client.body(stream=True)) as link:
        response = link.getresponse()
        early = read_until(response, "The river")
        text_read.set()
        early += read_until(response, ANSWER[80:90])
        until(lambda: b"987654321" in upstream.seen[0].sent)
        link.sock.settimeout(0.1)
        with pytest.raises(TimeoutError):
            read_until(response, "lookup")
        call_read.set()
    assert b"lookup" not in early


def test_a_client_that_hangs_up_closes_the_upstream_request(client, upstream, stream):
    upstream.plays(paused(says(ANSWER), "The river", threading.Event()))
    with client.proxy.send(client.path, client.body(stream=stream)):
        until(lambda: upstream.seen and upstream.seen[0].sent)
    assert upstream.seen[0].hung_up.wait(PATIENCE)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.example:80"}, 403),
        ({"host": "[::1"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "LOCALHOST:1", "origin": "http://127.0.0.1:3000"}, 200),
        ({"host": "[::1]:1"}, 200),
    ],
)
def test_a_foreign_host_or_origin_is_refused(proxy, upstream, headers, status):
    upstream.plays(says(ANSWER))
    assert Client(proxy, "chat").post(headers=headers).status == status
    assert len(upstream.seen) == (status == 200)


def test_a_named_host_is_let_in_and_the_upstreams_path_is_kept(upstream, tmp_path):
    upstream.plays(says(ANSWER))
    with running_proxy(f"{upstream.url}/api/", tmp_path, "--allow-host", "App.example:8080") as proxy:
        assert Client(proxy, "chat").post(headers={"host": "app.example"}).status == 200
    assert upstream.seen[0].path == "/api/v1/chat/completions"


def test_a_body_over_the_limit_is_refused_before_it_is_sent(client, upstream):
    upstream.plays(says(ANSWER))
    declared = client.proxy.call(client.path, b"", {"content-length": str(2**40)})
    chunked = client.proxy.call(client.path, iter([b" " * 2**20] * 3))
    for response in (declared, chunked):
        assert (response.status, upstream.seen) == (413, [])
        assert "2 MiB" in json.loads(response.data)["error"]["message"]


def test_sigterm_lets_a_request_in_flight_end_and_takes_no_new_one(upstream, tmp_path):
    upstream.plays(paused(says(ANSWER), "The river", gate := threading.Event()))
    with running_proxy(upstream.url, tmp_path) as proxy:
        client = Client(proxy, "chat")
        with proxy.send(client.path, client.body(stream=True)) as link:
            data = read_until(response := link.getresponse(), "The river")
            proxy.process.send_signal(signal.SIGTERM)
            until(proxy.log)
            with pytest.raises(ConnectionRefusedError):
                client.post()
            gate.set()
            assert data + response.read() == upstream.seen[0].sent
            assert proxy.process.wait(PATIENCE) == 0


def test_a_second_signal_breaks_off_what_is_in_flight(upstream, tmp_path):
    upstream.plays(paused(says(ANSWER), "The river", threading.Event()))
    with running_proxy(upstream.url, tmp_path) as proxy:
        client = Client(proxy, "chat")
        with proxy.send(client.path, client.body(stream=True)) as link:
            read_until(response := link.getresponse(), "The river")
            proxy.process.send_signal(signal.SIGINT)
            until(proxy.log)
            proxy.process.send_signal(signal.SIGINT)
            with pytest.raises(IncompleteRead):
                response.read()
        assert proxy.process.wait(PATIENCE) == 0


def test_no_key_is_logged(client, upstream):
    upstream.plays(fails(401, f"Incorrect API key provided: {KEY}, or query-secret."))
    assert client.proxy.call(f"{client.path}?key=query-secret", client.body()).status == 401
    host, port = client.proxy.url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port))) as malformed:
        malformed.sendall(f"GET / HTTP/1.1\r\nBad Header: {KEY}\r\n\r\n".encode())
        assert b" 400 " in malformed.recv(100)
    assert "Incorrect API key provided: [redacted], or [redacted]." in client.proxy.log()[-1]["text"]
    assert KEY not in client.proxy.log_path.read_text()


@pytest.mark.parametrize(
    "options",
    [
        ["--upstream", "api.example"],
        ["--upstream", "http://name:hunter2@127.0.0.1:1"],
        ["--upstream", "http://127.0.0.1:1?key=hunter2"],
        ["--upstream", "http://127.0.0.1:1", "--guard", " "],
        ["--upstream", "http://127.0.0.1:1", "--max-wait", "nan"],
    ],
)
def test_bad_options_are_refused(options):
    done = cli("proxy", *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert options[-2] in done.stderr
    assert "hunter2" not in done.stderr


def test_an_https_upstream_must_have_a_trusted_certificate(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Upstream(context) as upstream:
        for trusted, status in [(trustme.CA(), 502), (authority, 200)]:
            trusted.cert_pem.write_to_path(tmp_path / "ca.pem")
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
            with running_proxy(upstream.url, tmp_path) as proxy:
                assert Client(proxy, "chat").post(stream=True).status == status
        assert len(upstream.seen) == 1
