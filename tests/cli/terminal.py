import os
import pty
import select
import subprocess
from contextlib import contextmanager

from support import COMMAND


def chat(url, provider="openai"):
    return ["chat", "--provider", provider, "--model", "m", "--base-url", url]


class Terminal:
    def __init__(self, screen, process):
        self.screen, self.process = screen, process

    def wait_for(self, text):
        """Gives what was shown up to `text`."""
        shown = b""
        while text.encode() not in shown:
            assert select.select([self.screen], [], [], 60)[0], shown
            shown += os.read(self.screen, 1)
        return shown.decode()

    def type(self, text):
        os.write(self.screen, text.encode())

    def answer(self, question, text):
        shown = self.wait_for(question)
        self.type(text)
        return shown


@contextmanager
def in_terminal(*arguments):
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen([*COMMAND, *arguments], **streams) as process:
        try:
            yield Terminal(screen, process)
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)
