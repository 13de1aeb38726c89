"""A provider that follows a script and otherwise behaves like a real one. `agentloop serve` uses it too."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

import anyio
import msgspec

from actors.channels import Inbox, Outbox
from actors.domain.conversation.cleaning import parse_call
from actors.domain.conversation.messages import ToolCall, Usage
from actors.domain.errors import ProviderError
from actors.domain.requests import Purpose, Request
from actors.protocol import Call, ProviderOutput
from actors.provider import FunctionActor, ProviderFunction, Reply
from agentloop.providers.wire import STREAM_CUT
from agentloop.testing.script import Fault, ScenarioError, Script, ScriptedReply, Words, convert
from agentloop.testing.strictness import History, arguments_json

THINKING_SIGNATURE = "scripted"


class Seen(NamedTuple):
    """A request, as the provider saw it."""

    kind: Purpose
    tokens: int
    rejected: bool
    has_prompt: bool
    # Why its history was refused.
    flaw: str | None = None
    fault: Fault | None = None


class Play(NamedTuple):
    """A scripted reply with its calls' ids and its usage filled in."""

    script: ScriptedReply
    calls: tuple[ToolCall, ...]
    usage: Usage


def _unrolled(replies: Iterable[ScriptedReply], when_spent: ScriptedReply) -> Iterator[ScriptedReply]:
    return chain(chain.from_iterable(repeat(reply, reply.times) for reply in replies), repeat(when_spent))


class ScriptedProvider:
    """Takes the keys of a scenario's `provider` table, such as `replies=[{"text": "Hi"}], limit=8192`."""

    # The loop doubts a real server's usage when the sizes do not bear it out. A script's is meant.
    exact_usage = True

    def __init__(self, script: Script | None = None, /, **keys: Any) -> None:
        try:
            self.script: Script = script or convert(keys, Script)
        except msgspec.ValidationError as error:
            raise ScenarioError(str(error)) from None
        self.name = self.script.name
        self.limit = self.script.limit
        self.requests: list[Seen] = []
        # The text that `has_prompt` looks for.
        self.prompt: str | None = None
        # Answers in the script's place, behind the limit, the history checks and the faults.
        self.stand_in: ProviderFunction | None = None
        self._history = History()
        self._asked = Counter[Purpose]()
        self._calls = 0
        self._faults = {(fault.purpose, fault.at): fault for fault in self.script.faults}
        self._queues = {
            "reply": _unrolled(self.script.replies, ScriptedReply(error="script exhausted")),
            "summary": _unrolled(self.script.summaries, ScriptedReply(text=Words("Summary."))),
        }

    def answer(self, request: Request) -> Play | None:
        """Decide what a request gets. None leaves it to the stand-in."""
        script, purpose = self.script, request.purpose
        history = self._history = self._history.updated(request.messages)
        tokens = self._tokens(len(request.system) + history.characters)
        size = tokens + (request.max_tokens if script.counts_max_tokens else 0)
        self._asked[purpose] += 1
        flaw, fault, rejection = history.flaw, None, None
        if flaw:
            rejection = ScriptedReply(error=f"invalid request: {flaw}", status=400)
        elif self.limit is not None and size > self.limit:
            error = script.overflow_error.replace("{limit}", str(self.limit)).replace(
                "{requested}", str(size)
            )
            rejection = ScriptedReply(error=error)
        else:
            fault = self._faults.get((purpose, self._asked[purpose]))
        has_prompt = self.prompt is not None and any(self.prompt in t for t in reversed(history.user_texts))
        self.requests.append(Seen(purpose, size, rejection is not None, has_prompt, flaw, fault))
        reply = rejection or (
            fault.reply if fault else None if self.stand_in else next(self._queues[purpose])
        )
        return self._play(reply, tokens) if reply else None

    async def run(self, inbox: Inbox[Call], outbox: Outbox[ProviderOutput]) -> None:
        await FunctionActor(self.name, self._respond).run(inbox, outbox)

    def _tokens(self, characters: int) -> int:
        return math.ceil(characters / self.script.chars_per_token)

    def _play(self, reply: ScriptedReply, input_tokens: int) -> Play:
        calls = []
        for call in reply.tool_calls:
            self._calls += 1
            calls.append(
                parse_call(f"call_{self._calls}" if call.id is None else call.id, call.name, call.arguments)
            )
        written = sum(piece.length for piece in reply.pieces) + sum(
            len(arguments_json(call)) for call in calls
        )
        usage = Usage(
            input_tokens if reply.usage.input is None else reply.usage.input,
            self._tokens(written) if reply.usage.output is None else reply.usage.output,
        )
        return Play(reply, tuple(calls), usage)

    async def _respond(self, request: Request, reply: Reply) -> None:
        if (play := self.answer(request)) is None:
            assert self.stand_in is not None
            return await self.stand_in(request, reply)
        script = play.script
        if script.thinking:
            await reply.thinking(script.thinking.text, signature=THINKING_SIGNATURE)
        for piece in script.pieces:
            await reply.text(piece.text)
        for call in play.calls:
            await reply.tool_call(call.name, call.malformed or call.arguments, id=call.id)
        if script.error is not None or script.cut:
            raise ProviderError(
                STREAM_CUT if script.cut else str(script.error), script.status, script.retry_after
            )
        if script.hang:
            await anyio.sleep_forever()
        await reply.usage(play.usage.input, play.usage.output)
        if script.stop_reason:
            await reply.stop(script.stop_reason)
        return None
