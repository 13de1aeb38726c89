import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import DONE, ROOT, cli, saved, scenario
from terminal import chat, in_terminal

import agentloop
from agentloop.cli import main

SHOP = str(ROOT / "tests/tools/mcp_shop.py")


def calls(name, *arguments):
    return {"tool_calls": [{"name": name, "arguments": each} for each in arguments]}


def noting(*texts):
    return calls("note", *[{"text": text} for text in texts])


@pytest.fixture
def notes(tmp_path):
    (path := tmp_path / "notes.txt").touch()
    return path


@pytest.fixture
def config(tmp_path, notes):
    shop = {"command": sys.executable, "args": [SHOP], "env": {"NOTES": str(notes)}}
    return saved(tmp_path, {"mcpServers": {"shop": shop}}, "mcp.json")


def test_each_call_is_asked_about_and_shown_whole_and_inert(config, notes):
    sly = "x" * 300 + "\x1b[2K\r\u202e\u200b\U000e0041end"
    replies = [noting("one", sly, "three"), noting("four"), noting("five"), DONE]
    with (
        agentloop.serve(scenario(replies)) as server,
        in_terminal(*chat(server.url), "--mcp", config, "Go") as terminal,
    ):
        terminal.type("a\n")  # typed before any question
        assert '"one"' in terminal.answer("why not:", "y\n")
        shown = terminal.answer("why not:", "\n")
        terminal.answer("why not:", "Use the other shop.\n")
        assert notes.read_text() in ("", "one\n")
        terminal.answer("why not:", "a\n")
        assert "why not:" not in terminal.wait_for("Done.")
        assert terminal.process.wait(60) == 0
    assert "x" * 300 + r"\u001b[2K\r\u202e\u200b\U000e0041end" in shown
    assert notes.read_text() == "one\nfour\nfive\n"
    assert "Use the other shop." in json.dumps(server.requests[1])


def test_piped_text_approves_nothing_and_the_call_waits_in_the_record(config, notes, tmp_path):
    with agentloop.serve(scenario([noting("\x1b[2Jone"), DONE])) as server:
        command = [*chat(server.url), "--record", tmp_path / "r.jsonl"]
        paused = cli(*command, "--mcp", config, "Go", input="y\ny\n")
        assert (paused.returncode, "--yes" in paused.stderr, notes.read_text()) == (1, True, "")
        without_tools = cli(*command, "--resume", "--yes", input="")
        assert (without_tools.returncode, "--mcp" in without_tools.stderr) == (2, True)
        done = cli(*command, "--mcp", config, "--resume", "--yes", input="")
    assert (done.returncode, done.stdout, notes.read_text()) == (0, "Done.\n", "\x1b[2Jone\n")
    assert "\x1b" not in paused.stderr + done.stderr


@contextmanager
def listening_shop(kind):
    with subprocess.Popen([sys.executable, SHOP, kind, "0"], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def test_a_file_as_editors_save_it_gives_remote_servers_their_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "k1")
    asks = [calls(f"{name}_header", {"name": "x-key"}) for name in ("new_shop", "old")]
    with listening_shop("http") as new, listening_shop("sse") as old:
        text = f"""{{ // Servers
          "mcpServers": {{
            "new shop": {{"url": "{new}/mcp", "headers": {{"x-key": "${{SHOP_KEY}}"}}, "autoApprove": [],}},
            /* an older one */
            "old": {{"type": "sse", "serverUrl": "{old}/sse", "headers": {{"x-key": "${{NO_KEY:-k2}}"}},
                     "disabledTools": ["crash"]}},
            "off": {{"command": "no-such-program", "disabled": true}},
        }}}}"""
        (config := tmp_path / "mcp.json").write_text(text, encoding="utf-16", newline="\r\n")
        with agentloop.serve(scenario([*asks, DONE])) as server:
            done = cli(*chat(server.url), "--mcp", config, "--yes", "Go")
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    assert [it["content"] for it in server.requests[-1]["messages"] if it["role"] == "tool"] == ["k1", "k2"]
    names = [each["function"]["name"] for each in server.requests[0]["tools"]]
    assert [name for name in names if "crash" in name] == ["crash"]


BROKEN = {"command": sys.executable, "args": ["-c", "exit('TOKEN is missing')"]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n/* a\nb */ "mcpServers": }', "line 3"),
        ("[]", "mcpServers"),
        ('{"mcpServers": {"a": {}}}', 'the server a: it needs either a "command" or a "url"'),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "$.args"),
        ('{"servers": {"a": {"command": "${NOT_SET_ANYWHERE}"}}}', "NOT_SET_ANYWHERE is not set"),
        ('{"mcpServers": {"a": {"url": "http://127.0.0.1", "type": "ws"}}}', "'ws'"),
        ('{"mcpServers": {"a": {"command": "no-such-program"}}}', "no-such-program"),
        (json.dumps({"mcpServers": {"a": BROKEN}}), "It said: TOKEN is missing"),
    ],
)
def test_a_bad_file_or_server_is_named_before_any_request(text, said, tmp_path, capsys):
    (config := tmp_path / "mcp.json").write_text(text)
    with agentloop.serve(scenario([DONE])) as server:
        assert main([*chat(server.url), "--mcp", str(config), "Go"]) == 2
    assert (said in capsys.readouterr().err, server.requests) == (True, [])
