"""A real llama-server whose window is 1,024 tokens, declared as 128,000. `.ci/real-model` sets it up."""

import os
import socket
import subprocess
import time
import urllib.request

import pytest

TOWNS = ["Oslo", "Lima", "Cairo", "Perth", "Quito", "Hanoi", "Porto", "Accra"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [
        os.environ["LLAMA_SERVER"],
        "-m",
        os.environ["LLAMA_MODEL"],
        "-c",
        "1024",
        "-np",
        "1",
        "-t",
        "1",  # its threads spin while they wait for each other, which on a busy machine takes minutes
    ]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)], stdout=output, stderr=output
        ) as server,
    ):
        try:
            for _ in range(240):
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def diary(town):
    days = " ".join(
        f"On day {day} in {town} we walked {day * 3} miles and saw {day + 4} bridges." for day in range(1, 11)
    )
    return f"{days} In one short sentence, which town was this?"
