"""What `chat` reads: prompts, answers to its questions, and Ctrl-C."""

import io
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from actors.domain.conversation.cleaning import is_blank


@contextmanager
def on_interrupt(handler: Callable[[], object]) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


class Keyboard:
    def __init__(self) -> None:
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)
        # Piped text is never an answer, and neither is a reply to a question that nobody saw.
        self.can_ask = sys.stdin.isatty() and sys.stderr.isatty()
        self.is_interactive = sys.stdin.isatty() and sys.stdout.isatty()

    def prompts(self) -> Iterator[str]:
        """Ctrl-C here ends the conversation."""
        if self.is_interactive and sys.platform != "win32":
            import readline  # noqa: F401 (gives input() editing, and lifts the terminal's limit on a line)
        while True:
            try:
                line = input("> " if self.is_interactive else "")
            except (EOFError, KeyboardInterrupt):
                print(end="\n" * self.is_interactive)
                return
            if not is_blank(line):
                yield line

    def ask(self, question: str) -> str | None:
        """None when the user leaves, or there is nobody to ask."""
        if not self.can_ask:
            return None
        if sys.platform != "win32":
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer
        try:
            print(question, end=" ", file=sys.stderr, flush=True)
            if line := sys.stdin.readline():
                return line.strip()
        except KeyboardInterrupt:
            pass
        print(file=sys.stderr)
        return None
