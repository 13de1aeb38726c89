"""`agentloop check`, on small programs that each get one thing right or wrong."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import COMMAND, cli

ASK = """
import json, os, sys, time, urllib.error, urllib.request

def ask(prompt="Say something, at some length."):
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": prompt}]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())
    lines = [line[6:] for line in urllib.request.urlopen(request).read().decode().split("\\n\\n") if line]
    events = [json.loads(line) for line in lines if line != "[DONE]"]
    return "".join(e["choices"][0]["delta"].get("content", "") for e in events), lines[-1] == "[DONE]"
"""
CAREFUL = """
prompt = "Say something, at some length."
for _ in range(3):
    try:
        text, is_whole = ask(prompt)
        if text and is_whole:
            sys.exit(print("\\x1b[1m" + text.replace(" each ", " \\x1b[0m|\\n| each ")))
    except urllib.error.HTTPError as error:
        if error.code == 401:
            error.add_note("While asking.")
            raise
        prompt = prompt[:9] if error.code == 400 else prompt
        time.sleep(int(error.headers.get("retry-after", 0)))
    except Exception:
        pass
"""
STUBBORN = """
while True:
    try:
        sys.exit(print(ask()[0]))
    except Exception:
        pass
"""
HANGING = """
try:
    print(ask()[0])
except urllib.error.HTTPError as error:
    time.sleep(600 * (error.code == 401))
    raise
"""


def check(program, *options):
    done = cli("check", "--json", *options, "--", sys.executable, "-c", ASK + program)
    return done.returncode, {row["fault"]: (row["result"], row["why"]) for row in json.loads(done.stdout)}


def test_a_careful_program_passes_however_it_dresses_its_answer():
    status, rows = check(CAREFUL)
    assert (status, len(rows)) == (0, 8)
    assert [fault for fault, (result, _) in rows.items() if result != "recovered"] == ["bad-key"]
    assert rows["bad-key"] == (
        "stopped",
        "exit status 1: urllib.error.HTTPError: HTTP Error 401: Unauthorized",
    )


def test_each_way_of_being_wrong_is_named():
    status, rows = check(STUBBORN)
    wrong = {fault: why for fault, (result, why) in rows.items() if result == "wrong"}
    said = {
        "rate-limit": "told to wait 3 s",
        "cut-stream": "half of the answer",
        "empty-reply": "no answer",
        "overflow": "hopeless",
        "bad-key": "hopeless",
    }
    assert (status, list(wrong)) == (1, list(said))
    assert all(words in wrong[fault] for fault, words in said.items())


def test_a_program_that_does_not_end_is_wrong():
    result, why = check(HANGING, "--timeout", 3)[1]["bad-key"]
    assert (result, "had not ended" in why) == ("wrong", True)


def test_runs_that_exclude_each_other_are_judged_all_the_same(tmp_path):
    lock = f"import atexit; os.mkdir({str(tmp_path / 'lock')!r}); atexit.register(os.rmdir, {str(tmp_path / 'lock')!r})"
    done = cli("check", "--", sys.executable, "-c", f"{ASK}{lock}\nprint(ask()[0])")
    assert done.stdout.splitlines()[0].split() == ["FAULT", "RESULT", "WHY"]
    assert ("FileExistsError" in done.stdout, done.stdout.count("HTTP Error")) == (False, 4)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ([], "name the program"),
        (["no-such-program"], "cannot run no-such-program"),
        ([sys.executable, "-c", "import nothing"], "made no request (exit status 1: ModuleNotFoundError"),
        ([sys.executable, "-c", ASK + "ask()"], "must print the model's answer"),
    ],
)
def test_a_program_that_fails_in_health_is_bad_input(command, said):
    done = cli("check", "--json", "--", *command)
    assert (done.returncode, done.stdout, said in done.stderr) == (2, "", True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_the_program_ends_with_the_check(tmp_path):
    program = (
        "import os, time; open('new', 'w').write(str(os.getpid())); os.rename('new', 'pid'); time.sleep(600)"
    )
    with subprocess.Popen([*COMMAND, "check", "--", sys.executable, "-c", program], cwd=tmp_path) as checking:
        while not (tmp_path / "pid").exists():
            assert checking.poll() is None
            time.sleep(0.02)
        checking.send_signal(signal.SIGTERM)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
