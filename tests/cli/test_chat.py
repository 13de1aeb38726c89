import os
import pty
import select
import signal
import subprocess
import sys

import pytest
from support import COMMAND, DONE, cli, scenario, served, texts

import agentloop


def chat(url, provider="openai"):
    return ["chat", "--provider", provider, "--model", "m", "--base-url", url]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_pipe_gets_only_final_answers_and_a_record_resumes(tmp_path, provider):
    replies = [{"text": "Ha", "error": "E17"}, {"error": "429", "retry_after": 0.01}, {"text": "Two.\x1b[2J"}]
    record = tmp_path / "r.jsonl"
    with served(tmp_path, scenario([{"text": "One."}, *replies, {"error": "401 bad key"}])) as url:
        command = [*chat(url, provider), "--record", record, "--guard", "E17", "--system", "Be brief."]
        first = cli(*command, "word " * 300)
        rest = cli(*command, input="two\r\n\r\nthree\r\n")
    assert (first.returncode, first.stdout, first.stderr) == (0, "One.\n", "")
    assert (rest.returncode, rest.stdout) == (1, "Two.\\x1b[2J\n")
    assert all(word in rest.stderr for word in ("compacted", "waiting", "bad key"))
    assert texts(agentloop.read_record(record).context())[-3:] == ["two", "Two.\x1b[2J", "three"]


def test_a_terminal_streams_and_an_interrupt_keeps_the_conversation(tmp_path):
    screen, terminal = pty.openpty()

    def wait_for(text):
        shown = b""
        while text not in shown:
            assert select.select([screen], [], [], 60)[0], shown
            shown += os.read(screen, 1)

    record = tmp_path / "r.jsonl"
    with served(tmp_path, scenario([{"text": "Thinking", "hang": True}, DONE])) as url:
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen([*COMMAND, *chat(url), "--record", record], **streams) as process:
            try:
                wait_for(b"> ")
                os.write(screen, b"one\n")
                wait_for(b"Thinking")
                process.send_signal(signal.SIGINT)
                wait_for(b"[aborted]")
                wait_for(b"> ")
                os.write(screen, b"two\n")
                wait_for(b"Done.")
                wait_for(b"> ")
                os.write(screen, b"\x04")
                assert process.wait(60) == 0
            finally:
                process.kill()
                os.close(screen)
                os.close(terminal)
    assert texts(agentloop.read_record(record).context()) == ["one", "two", "Done."]


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [
        ("openai", "openai", chat("http://127.0.0.1")),
        ("anthropic", "anthropic", chat("http://127.0.0.1", "anthropic")),
        ("uvicorn", "serve", ["serve", "guard-recovers"]),
    ],
)
def test_a_missing_extra_gets_its_install_command(module, extra, command):
    without = f"import sys; sys.modules[{module!r}] = None; from agentloop.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", without, *command], capture_output=True, text=True, input="")
    assert (done.returncode, f"pip install '.[{extra}]'" in done.stderr) == (2, True)


@pytest.mark.parametrize("url", ["127.0.0.1:8080", "http://127.0.0.1:99999", "http://"])
def test_a_bad_base_url_is_refused_before_any_request(url):
    done = cli(*chat(url), "Hi")
    assert (done.returncode, "--base-url" in done.stderr) == (2, True)
