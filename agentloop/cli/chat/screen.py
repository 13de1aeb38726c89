"""What `chat` prints. Answers go to standard output, and all else to standard error."""

import json
import sys

from actors.domain.conversation.messages import NO_USAGE, ToolCall, Usage
from actors.domain.events import Event, MessageUpdate, ToolExecutionEnd, ToolExecutionStart
from actors.domain.results import PromptResult
from agentloop.cli import complain
from agentloop.views.narration import explanation, recovery_line, usage_line
from agentloop.views.terminal import inert, one_line


def call_in_full(call: ToolCall) -> str:
    """What is approved is all on view: nothing is cut, and no character is invisible."""
    text = f"{call.name} {json.dumps(call.arguments, ensure_ascii=False, default=str)}"
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class Screen:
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
                self.note("the text above is withdrawn")
        elif isinstance(event, ToolExecutionStart):
            self.note(one_line(call_in_full(event.call), 200))
        elif isinstance(event, ToolExecutionEnd):
            verb = "failed" if event.result.is_error else "returned"
            self.note(f"{one_line(event.call.name)} {verb}: {one_line(event.result.text, 200)}")
        elif line := recovery_line(event):
            self.note(line)

    def finish(self, result: PromptResult, usage: Usage) -> None:
        self.end_line()
        if not self._streams and result.outcome in ("answered", "truncated"):
            print(inert(result.text), flush=True)
        if result.outcome != "answered":
            self.note(result.outcome)
        for line in explanation(result):
            complain(line)
        if usage != NO_USAGE:
            self.note(usage_line(usage))

    def end_line(self) -> None:
        if self._mid_line:
            print(flush=True)
            self._mid_line = False

    def note(self, text: str) -> None:
        self.end_line()
        print(f"[{text}]", file=sys.stderr, flush=True)
