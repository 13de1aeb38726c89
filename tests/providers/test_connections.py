"""Where requests go, what they carry, and where their credentials must not turn up."""

import asyncio
import base64
import json
import os
import ssl
import struct
import subprocess
import sys
import zlib

import anthropic
import openai
import pytest
import trustme
from aiohttp import test_utils, web
from mock_server import KEY, MAKE, OK, every_format, session_on, wire

import agentloop

pytestmark = pytest.mark.anyio

PATHS = {"openai": "/chat/completions", "anthropic": "/messages", "responses": "/responses"}
NO_RETRY = {"enabled": False}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI_", "ANTHROPIC_", "SSL_CERT")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))


def client_of(kind, url):
    return (anthropic.AsyncAnthropic if kind == "anthropic" else openai.AsyncOpenAI)(
        base_url=url, api_key=KEY
    )


async def ask(kind, **provider):
    async with session_on(kind, None, NO_RETRY, provider) as session:
        return await session.prompt("Hi")


@pytest.mark.parametrize(
    ("kind", "variables", "headers"),
    [
        (
            "openai",
            {"API_KEY": f"{KEY}\n", "ORG_ID": "o", "PROJECT_ID": "p", "CUSTOM_HEADERS": "A: 1\nB: x:y"},
            {"authorization": f"Bearer {KEY}", "openai-organization": "o", "openai-project": "p", "b": "x:y"},
        ),
        ("anthropic", {"API_KEY": KEY, "AUTH_TOKEN": "t"}, {"x-api-key": KEY, "authorization": None}),
        (
            "anthropic",
            {"AUTH_TOKEN": "t"},
            {"x-api-key": None, "authorization": "Bearer t", "anthropic-version": "2023-06-01"},
        ),
    ],
)
async def test_the_variables_of_the_official_sdks_hold(kind, variables, headers, monkeypatch):
    with wire(OK[kind]) as server:
        for name, value in (variables | {"BASE_URL": f"{server.url}/v1/"}).items():
            monkeypatch.setenv(f"{kind.upper()}_{name}", value)
        await ask(kind)
    [(path, sent)] = server.requests
    assert (path, {name: sent[name] for name in headers}) == ("/v1" + PATHS[kind], headers)


@every_format
async def test_with_no_key_and_no_address_the_variable_is_named(kind):
    with pytest.raises(agentloop.AgentLoopError, match="_API_KEY"):
        async with session_on(kind, None, NO_RETRY, {}) as session:
            await session.prompt("Hi")


@pytest.mark.parametrize("url", ["localhost:8080", "ftp://127.0.0.1", "http://me:secret/word@127.0.0.1"])
def test_a_base_url_that_is_none_is_refused_at_once_and_not_quoted(url):
    with pytest.raises(ValueError, match="base_url must be") as refusal:
        agentloop.openai_provider(base_url=url)
    assert "secret" not in str(refusal.value)


async def test_a_proxy_from_the_environment_is_used_unless_the_host_is_exempt(monkeypatch):
    with wire(OK["openai"]) as proxy, wire(OK["openai"]) as server:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:password@"))
        await ask("openai", base_url=server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        await ask("openai", base_url=server.url)
    [(path, headers)] = proxy.requests
    assert (path, headers["proxy-authorization"]) == (
        f"{server.url}/chat/completions",
        "Basic bWU6cGFzc3dvcmQ=",
    )
    assert len(server.requests) == 1


async def test_tls_is_verified_against_one_bundle_for_all_sessions(monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    kept_open = (200, [*OK["openai"], "data: [DONE]\n\n"], {"connection": "keep-alive"})
    with wire(*[kept_open] * 8, tls=tls) as server:
        refused = await ask("openai", base_url=server.url)
        assert ("certificate" in refused.error, agentloop.classify(refused.error).kind) == (True, "stop")
        authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
        provider = agentloop.openai_provider(base_url=server.url)
        for _ in range(2):
            async with agentloop.open_session(provider, model=agentloop.Model("m")) as session:
                assert [(await session.prompt("Hi")).text for _ in range(4)] == ["OK"] * 4
            bundle.unlink(missing_ok=True)
    assert server.connections < 8


@every_format
@pytest.mark.parametrize("own_client", [False, True])
async def test_a_redirect_is_followed_only_on_the_same_server(kind, own_client):
    with wire() as other:
        elsewhere = (307, [], {"location": f"{other.url}/v1?token=abcdefgh"})
        with wire((308, [], {"location": "/moved"}), OK[kind], elsewhere) as server:
            async with client_of(kind, server.url) as client:
                provider = {"client": client} if own_client else {"base_url": server.url, "api_key": KEY}
                followed, refused = await ask(kind, **provider), await ask(kind, **provider)
    assert (followed.text, server.requests[1][0], other.connections) == ("OK", "/moved", 0)
    assert f"redirects to {other.url}/v1." in refused.error


@every_format
@pytest.mark.parametrize("status", [200, 401])
async def test_no_credential_in_a_url_comes_back_in_an_error(kind, status):
    basic = base64.b64encode(b"bob:pass/word").decode()
    secrets = [basic, "pass/word", "pass%2Fword", "in the query", "in+the+query"]
    with wire((status, [json.dumps({"error": {"message": f"Refused: {secrets} at 2024-10-21"}})])) as server:
        url = server.url.replace("//", "//bob:pass%2Fword@") + "/v1?code=in+the+query&api-version=2024-10-21"
        result = await ask(kind, base_url=url)
    assert f"Refused: {['[redacted]'] * 5} at 2024-10-21" == result.error
    [(path, headers)] = server.requests
    assert (path, headers["authorization"]) == (f"/v1{PATHS[kind]}?{url.partition('?')[2]}", f"Basic {basic}")


@every_format
async def test_a_key_in_the_base_url_of_an_sdks_client_stays_secret(kind):
    with wire((401, ["Unknown key made-up-key."])) as server:
        async with client_of(kind, server.url) as client:
            result = await ask(kind, client=client.with_options(base_url=f"{server.url}/v1?key=made-up-key"))
    assert "Unknown key [redacted]." in result.error


async def test_an_azure_client_finds_its_deployment_and_its_token_stays_secret():
    token = "eyJhbGciOiJub25lIn0.bWFkZS11cC10b2tlbg.c2ln"
    with wire(OK["openai"], (401, [f"Use Bearer authentication, not {token} or Bearer made-up-1"])) as server:
        options = {
            "azure_endpoint": server.url,
            "api_version": "1",
            "azure_ad_token_provider": lambda: token,
        }
        async with openai.AsyncAzureOpenAI(**options) as client:
            results = [await ask("openai", client=client) for _ in range(2)]
    assert server.requests[0][0] == "/openai/deployments/m/chat/completions?api-version=1"
    assert results[0].text == "OK"
    assert results[1].error == "HTTP 401: Use Bearer authentication, not [redacted] or Bearer [redacted]"


def amazon_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(event.partition("data: ")[2].encode()).decode()}).encode()
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in [(b":message-type", b"event"), (b":event-type", b"chunk")]
    )
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


async def test_a_bedrock_client_decodes_its_own_framing():
    frames = [amazon_frame(event) for event in OK["anthropic"]]
    with wire((200, frames, {"content-type": "application/vnd.amazon.eventstream"})) as server:
        async with anthropic.AsyncAnthropicBedrock(
            base_url=server.url, api_key=KEY, aws_region="us-east-1"
        ) as client:
            result = await ask("anthropic", client=client)
    assert (result.text, server.requests[0][0]) == ("OK", "/model/m/invoke-with-response-stream")


def test_no_sdk_is_imported_unless_its_client_is_given():
    code = f"""
import anyio, sys, agentloop
async def main():
    for kind in {list(MAKE)}:
        provider = getattr(agentloop, kind + "_provider")(base_url=sys.argv[1])
        async with agentloop.open_session(provider, model=agentloop.Model("m")) as session:
            print((await session.prompt("Hi")).text)
anyio.run(main)
print({{"openai", "anthropic", "pydantic"}} & sys.modules.keys())
"""
    with wire(*OK.values()) as server:
        done = subprocess.run(
            [sys.executable, "-W", "error", "-c", code, server.url], capture_output=True, text=True
        )
    assert (done.stdout.split(), done.stderr) == (["OK", "OK", "OK", "set()"], "")


async def test_no_pool_limits_how_many_sessions_stream_at_once():
    everyone = asyncio.Barrier(120)  # aiohttp's own pool holds 100

    async def answer(request):
        await everyone.wait()
        return web.Response(text="".join(OK["openai"]))

    async def converse():
        async with agentloop.open_session(provider, model=agentloop.Model("m")) as session:
            return (await session.prompt("Hi")).text

    async with test_utils.RawTestServer(answer) as server, asyncio.timeout(60):
        provider = agentloop.openai_provider(base_url=str(server.make_url("/")))
        assert set(await asyncio.gather(*[converse() for _ in range(everyone.parties)])) == {"OK"}


async def test_a_connection_without_tls_is_never_used_twice():
    silent = (200, [*OK["openai"], "data: [DONE]\n\n"], {"connection": "keep-alive"})
    with wire(*[silent] * 8) as server:
        async with session_on("openai", server.url, NO_RETRY) as session:
            assert [(await session.prompt("Hi")).text for _ in range(8)] == ["OK"] * 8
    assert server.connections == 8


@pytest.mark.parametrize("shape", ['{"error": "%s"}', 'data: {"note": "%s"}\n\n'])
async def test_a_credential_in_params_is_redacted_too(shape):
    params = {"mcp_servers": [{"authorization_token": "made-up-token"}]}
    with wire([shape % "No made-up-token"]) as server:
        assert "No [redacted]" in (await ask("anthropic", base_url=server.url, params=params)).error


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"client": "sync"}, "async client"),
        ({"params": {"seed": object()}}, "JSON values"),
        ({"params": {"messages": []}}, "the session writes"),
        ({"cap_field": "cap"}, "cap_field is one of"),
    ],
)
def test_a_bad_argument_is_refused_at_once(arguments, words):
    with openai.OpenAI(api_key=KEY) as sync, pytest.raises((TypeError, ValueError), match=words):
        agentloop.openai_provider(**{name: sync if one == "sync" else one for name, one in arguments.items()})
