import re
import signal
import subprocess
import sys

import pytest
from support import DONE, cli, saved, scenario, texts
from terminal import chat, in_terminal

import agentloop
from agentloop.cli import main


@pytest.mark.parametrize("provider", ["openai", "responses", "anthropic"])
def test_a_pipe_gets_only_final_answers_and_a_record_goes_on(tmp_path, provider):
    replies = [{"text": "Ha", "error": "E17"}, {"error": "429", "retry_after": 0.01}, {"text": "Two.\x1b[2J"}]
    record = tmp_path / "r.jsonl"
    with agentloop.serve(scenario([{"text": "One." * 300}, *replies, {"error": "401 bad key"}])) as server:
        command = [*chat(server.url, provider), "--record", record, "--guard", "E17", "--system", "Be brief."]
        first = cli(*command, "word " * 300)
        rest = cli(*command, input="\ufefftwo\r\n\r\nthree\r\n")
    assert (first.returncode, first.stdout) == (0, "One." * 300 + "\n")
    assert re.fullmatch(r"\[\d+ tokens in \(0% read from the cache.*\), 300 out\]\n", first.stderr)
    assert (rest.returncode, rest.stdout) == (1, "Two.\\x1b[2J\n")
    assert all(word in rest.stderr for word in ("compacted", "waiting", "bad key")), rest.stderr
    assert texts(agentloop.read_record(record).context())[-3:] == ["two", "Two.\x1b[2J", "three"]


def test_a_terminal_streams_and_an_interrupted_prompt_can_be_left_or_taken_up(tmp_path):
    hangs = {"text": "Thinking", "hang": True}
    record = tmp_path / "r.jsonl"
    with (
        agentloop.serve(scenario([hangs, hangs, DONE])) as server,
        in_terminal(*chat(server.url), "--record", record) as terminal,
    ):
        for prompt in ("one\n", "two\n"):
            terminal.answer("> ", prompt)
            terminal.wait_for("Thinking")
            terminal.process.send_signal(signal.SIGINT)
            terminal.wait_for("[aborted]")
        terminal.answer("> ", "/resume\n")
        terminal.wait_for("Done.")
        terminal.answer("> ", "\x04")
        assert terminal.process.wait(60) == 0
    assert texts(agentloop.read_record(record).context()) == ["one", "two", "Done."]


def test_a_failed_prompt_is_resumed_by_a_flag_or_on_offer(tmp_path):
    record = tmp_path / "r.jsonl"
    with agentloop.serve(scenario([{"error": "401 bad key", "times": 2}, DONE])) as server:
        command = [*chat(server.url), "--record", record]
        assert cli(*command, "one").returncode == 1
        assert cli(*command, "--resume", "not sent while the first is unfinished").returncode == 1
        with in_terminal(*command) as terminal:
            terminal.answer("Resume it? [Y/n]", "\n")
            terminal.wait_for("Done.")
            terminal.answer("> ", "\x04")
            assert terminal.process.wait(60) == 0
        again = cli(*command, "--resume", input="")
    assert (again.returncode, "no unfinished prompt" in again.stderr) == (2, True)
    assert texts(agentloop.read_record(record).context()) == ["one", "Done."]


def test_a_missing_extra_gets_its_install_command(tmp_path):
    config = saved(tmp_path, {"mcpServers": {"a": {"command": "a"}}})
    without = "import sys; sys.modules['mcp'] = None; from agentloop.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", without, *chat("http://127.0.0.1"), "--mcp", config]
    done = subprocess.run(command, capture_output=True, text=True, input="")
    assert (done.returncode, "pip install '.[mcp]'" in done.stderr) == (2, True)


@pytest.mark.parametrize("url", ["127.0.0.1:8080", "http://127.0.0.1:99999", "http://"])
def test_a_bad_base_url_is_refused_before_any_request(url, capsys):
    assert (main([*chat(url), "Hi"]), "--base-url" in capsys.readouterr().err) == (2, True)


def test_a_database_keeps_the_conversation(tmp_path):
    url = f"sqlite:///{tmp_path}/chats.db"
    with agentloop.serve(scenario([DONE])) as server:
        assert cli(*chat(server.url), "--record", url, "--key", "ann", "one").returncode == 0
    assert texts(agentloop.read_record(agentloop.sql_record(url, "ann")).context()) == ["one", "Done."]
