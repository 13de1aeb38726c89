import asyncio
import io
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from actors.domain.conversation.cleaning import is_blank
from actors.domain.events import Event, MessageUpdate
from actors.domain.requests import DEFAULT_MAX_TOKENS, DEFAULT_WINDOW, Model
from actors.domain.results import PromptResult
from agentloop.cli import UsageError, add_session_options, complain, positive
from agentloop.cli.outputs import trace_logger
from agentloop.errors import overflow_guard
from agentloop.opening import open_session
from agentloop.providers import anthropic_provider, openai_provider
from agentloop.session import Session
from agentloop.views.narration import explanation, recovery_line
from agentloop.views.terminal import inert


class _Screen:
    """Streams to a terminal. A pipe cannot take text back, so it gets only the final answer."""

    def __init__(self) -> None:
        self._streams = sys.stdout.isatty()
        self._mid_line = False

    def show(self, event: Event) -> None:
        if isinstance(event, MessageUpdate):
            if self._streams and event.kind == "text":
                print(inert(event.delta), end="", flush=True)
                self._mid_line = not event.delta.endswith("\n")
        elif event.type == "message_withdrawn":
            if self._streams:
                self._note("the text above is withdrawn")
        elif line := recovery_line(event):
            self._note(line)

    def finish(self, result: PromptResult) -> None:
        self._end_line()
        if not self._streams and result.outcome in ("answered", "truncated"):
            print(inert(result.text), flush=True)
        if result.outcome != "answered":
            self._note(result.outcome)
        for line in explanation(result):
            complain(line)

    def _end_line(self) -> None:
        if self._mid_line:
            print(flush=True)
            self._mid_line = False

    def _note(self, text: str) -> None:
        self._end_line()
        print(f"[{text}]", file=sys.stderr, flush=True)


@contextmanager
def _on_interrupt(handler: Any) -> Iterator[None]:
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _typed_prompts() -> Iterator[str]:
    """Blocks the event loop, which has nothing to do between prompts. Ctrl-C here ends the conversation."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if interactive and sys.platform != "win32":
        import readline  # noqa: F401 (gives input() editing, and lifts the terminal's limit on a line)
    while True:
        try:
            with _on_interrupt(signal.default_int_handler):
                line = input("> " if interactive else "")
        except (EOFError, KeyboardInterrupt):
            print(end="\n" * interactive)
            return
        if not is_blank(line):
            yield line


async def _ask(session: Session, prompt: str) -> PromptResult:
    loop = asyncio.get_running_loop()
    with _on_interrupt(lambda *_: loop.call_soon_threadsafe(session.abort)):
        return await session.prompt(prompt)


async def _converse(arguments: Namespace) -> int:
    make = openai_provider if arguments.provider == "openai" else anthropic_provider
    screen, outcomes = _Screen(), set()
    async with open_session(
        make(base_url=arguments.base_url),
        model=Model(arguments.model, arguments.context_window, arguments.max_tokens),
        system=arguments.system,
        on_message_end=map(overflow_guard, arguments.guard),
        record=arguments.record,
        log=trace_logger(arguments.log),
        log_text=arguments.log_text,
    ) as session:
        session.subscribe(screen.show)
        for prompt in _typed_prompts() if arguments.prompt is None else [arguments.prompt]:
            result = await _ask(session, prompt)
            screen.finish(result)
            outcomes.add(result.outcome)
    return 130 if arguments.prompt and "aborted" in outcomes else int("failed" in outcomes)


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "prompt", nargs="?", metavar="PROMPT", help="without one, each line of input is a prompt"
    )
    parser.add_argument("--provider", choices=("openai", "anthropic"), required=True)
    parser.add_argument("--model", metavar="NAME", required=True)
    parser.add_argument("--base-url", metavar="URL")
    parser.add_argument(
        "--context-window", type=positive, default=DEFAULT_WINDOW, metavar="N", help="default: %(default)s"
    )
    parser.add_argument(
        "--max-tokens", type=positive, default=DEFAULT_MAX_TOKENS, metavar="N", help="default: %(default)s"
    )
    parser.add_argument("--system", default="", metavar="TEXT", help="the system prompt")
    parser.add_argument(
        "--guard", action="append", default=[], metavar="PHRASE", help="an overflow's wording; may repeat"
    )
    add_session_options(parser)


def main(arguments: Namespace) -> int:
    if any(text is not None and is_blank(text) for text in (arguments.prompt, *arguments.guard)):
        raise UsageError("a prompt or a --guard phrase is blank")
    if arguments.base_url is not None and not _is_url(arguments.base_url):
        raise UsageError("--base-url must be a URL such as http://127.0.0.1:8080/v1")
    return asyncio.run(_converse(arguments))
