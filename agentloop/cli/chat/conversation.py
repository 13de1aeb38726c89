"""Take each prompt to its end, through its pauses for approval."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import partial

from anyio.from_thread import BlockingPortal

from actors.domain.conversation.messages import ToolCall
from actors.domain.results import Outcome, PromptResult
from agentloop.cli import UsageError, complain
from agentloop.cli.chat.keyboard import Keyboard, on_interrupt
from agentloop.cli.chat.screen import Screen, call_in_full
from agentloop.session import Session

RESUME_COMMAND = "/resume"
INTERRUPTED = 130

Step = Callable[[], Awaitable[PromptResult]]


class Conversation:
    """Lives in the main thread, and reaches the session through `portal`."""

    def __init__(
        self, portal: BlockingPortal, session: Session, tools: Collection[str], trusts: bool
    ) -> None:
        self._portal = portal
        self._loop = portal.call(asyncio.get_running_loop)
        self._session = session
        self._tools = tools
        self._allowed = set(tools) if trusts else set()
        self._screen = Screen()
        self._keyboard = Keyboard()
        self._outcomes: list[Outcome] = []
        portal.call(session.subscribe, self._screen.show)

    def run(self, prompt: str | None, resume: bool) -> int:
        """Gives the exit status."""
        if resume or (self._session.unfinished and self._offer_to_resume(prompt)):
            self._resume()
        # A new prompt would end the one that was to be finished.
        goes_on = not (resume and self._session.unfinished)
        if goes_on and prompt is None:
            self._converse()
        else:
            if goes_on and prompt is not None:
                self._finish(partial(self._session.prompt, prompt))
            if self._outcomes[-1] == "aborted":
                return INTERRUPTED
        return int(any(outcome in ("failed", "paused") for outcome in self._outcomes))

    def _converse(self) -> None:
        interactive = self._keyboard.is_interactive
        for line in self._keyboard.prompts():
            try:
                if interactive and line.strip() == RESUME_COMMAND:
                    self._resume()
                else:
                    self._finish(partial(self._session.prompt, line))
            except UsageError as error:
                complain(error)
            if interactive and self._session.unfinished:
                self._screen.note(f"{RESUME_COMMAND} takes it up again")

    def _offer_to_resume(self, prompt: str | None) -> bool:
        if prompt is None and self._keyboard.can_ask:
            answer = self._keyboard.ask("The last prompt is unfinished. Resume it? [Y/n]")
            if answer is None:
                raise KeyboardInterrupt
            return answer.lower() in ("", "y", "yes")
        self._screen.note(
            "the record's last prompt is unfinished; --resume finishes it, and a new one ends it"
        )
        return False

    def _resume(self) -> None:
        if not self._session.unfinished:
            raise UsageError("there is no unfinished prompt to resume")
        if missing := [call.name for call in self._session.pending if call.name not in self._tools]:
            raise UsageError(
                f"a call waits for the tool {missing[0]}; give --mcp with the server that has it"
            )
        if step := self._decide() if self._session.pending else self._session.resume:
            self._finish(step)
        else:
            self._outcomes.append("paused")

    def _finish(self, step: Step) -> None:
        result = self._take(step)
        usage = result.usage
        while result.outcome == "paused" and (decided := self._decide()):
            result = self._take(decided)
            usage += result.usage
        self._screen.finish(result, usage)
        self._outcomes.append(result.outcome)

    def _take(self, step: Step) -> PromptResult:
        with on_interrupt(partial(self._loop.call_soon_threadsafe, self._session.abort)):
            return self._portal.call(step)

    def _decide(self) -> Step | None:
        """None leaves every call waiting."""
        self._screen.end_line()
        approve, deny = [], {}
        for call in self._session.pending:
            if (answer := self._answer(call)) is None:
                if not self._keyboard.can_ask:
                    complain(f"{call.name} needs approval: run this in a terminal, or with --yes")
                return None
            if answer.lower() in ("a", "always"):
                self._allowed.add(call.name)
            if answer.lower() in ("y", "yes", "a", "always"):
                approve.append(call.id)
            else:
                deny[call.id] = "The user said no." if answer.lower() in ("", "n", "no") else answer
        return partial(self._session.resume, approve=approve, deny=deny)

    def _answer(self, call: ToolCall) -> str | None:
        if call.name in self._allowed:
            return "yes"
        return self._keyboard.ask(f"{call_in_full(call)}\nRun it? [y]es, [a]lways, [N]o, or say why not:")
