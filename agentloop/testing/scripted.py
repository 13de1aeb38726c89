"""A provider that follows a script and otherwise behaves like a real one. `agentloop serve` uses it too."""

import asyncio
import math
from collections import Counter
from typing import Any, NamedTuple

import anyio
import msgspec

from actors.channels import Inbox, Outbox
from actors.domain.classify import MARKER
from actors.domain.conversation.cleaning import parse_call
from actors.domain.conversation.messages import NO_USAGE, ToolCall, Usage
from actors.domain.errors import ProviderError
from actors.domain.requests import Purpose, Request
from actors.protocol import Call, ProviderOutput
from actors.provider import FunctionActor, ProviderFunction, Reply
from agentloop.testing.cache import Prefix, PromptCache
from agentloop.testing.refusals import complaint
from agentloop.testing.replies import Replies
from agentloop.testing.script import Fault, ScenarioError, Script, ScriptedReply, Words, convert
from agentloop.testing.strictness import History, arguments_text

THINKING_SIGNATURE = "scripted"
DROPPED = "Connection error: the server closed the connection."


class Seen(NamedTuple):
    """A request, as the provider saw it."""

    kind: Purpose
    tokens: int
    rejected: bool
    has_prompt: bool
    # Why its history was refused.
    flaw: str | None = None
    fault: Fault | None = None
    # The words with which its form was refused.
    refusal: str | None = None
    provider: str = ""
    # What it is billed for: nothing, if it failed before any output.
    usage: Usage = NO_USAGE
    fails: bool = False


class Overflow(NamedTuple):
    limit: int
    input: int
    # The output cap, where that counts against the limit.
    output: int


class Play(NamedTuple):
    """A scripted reply with its calls' ids and its usage filled in."""

    script: ScriptedReply
    calls: tuple[ToolCall, ...]
    usage: Usage
    # Set when the request was too large, and the script has no wording for that.
    overflow: Overflow | None = None


class Arrival(NamedTuple):
    """A request, and what is known of it beside its content."""

    request: Request
    history: History
    # Seconds since the provider started.
    now: float
    # The size of tool definitions, where they count.
    tool_characters: int = 0
    may_cache: bool = True
    # The client has asked the server to drop what does not fit.
    truncates: bool = False

    @property
    def characters(self) -> int:
        return len(self.request.system) + self.tool_characters + self.history.characters


class ScriptedProvider:
    """Takes the keys of a scenario's `provider` table, such as `replies=[{"text": "Hi"}], limit=8192`."""

    # The loop doubts a real server's usage when the sizes do not bear it out. A script's is meant.
    exact_usage = True

    def __init__(self, script: Script | None = None, /, **keys: Any) -> None:
        try:
            self.script: Script = script or convert(keys, Script)
        except msgspec.ValidationError as error:
            raise ScenarioError(str(error)) from None
        script = self.script
        self.name = script.name
        self.limit = script.limit
        self.requests: list[Seen] = []
        # The text that `has_prompt` looks for.
        self.prompt: str | None = None
        # Answers in the script's place, behind the limit, the history checks and the faults.
        self.stand_in: ProviderFunction | None = None
        self._history = History()
        self._started: float | None = None
        self._asked = Counter[Purpose]()
        self._calls = 0
        self._faults = {(fault.purpose, fault.at): fault for fault in script.faults}
        self._replies = {
            "reply": Replies(script.replies, ScriptedReply(error="script exhausted")),
            "summary": Replies(script.summaries, ScriptedReply(text=Words("Summary."))),
        }
        cache = script.cache
        self._cache = cache and PromptCache(cache.ttl, cache.min_tokens * script.chars_per_token)

    async def run(self, inbox: Inbox[Call], outbox: Outbox[ProviderOutput]) -> None:
        if self._started is None:
            self._started = asyncio.get_running_loop().time()
        await FunctionActor(self.name, self.respond).run(inbox, outbox)

    def answer(self, arrival: Arrival) -> Play | None:
        """Decide what a request gets. None leaves it to the stand-in."""
        script, request, history = self.script, arrival.request, arrival.history
        purpose, tokens = request.purpose, self.tokens(arrival.characters)
        cap = request.max_tokens if script.counts_max_tokens else 0
        self._asked[purpose] += 1
        flaw, fault, refusal, overflow, rejected = history.flaw, None, None, None, True
        reply: ScriptedReply | None
        if flaw:
            reply = ScriptedReply(error=f"invalid request: {flaw}", status=400)
        elif script.outages and (outage := next((o for o in script.outages if o.covers(arrival.now)), None)):
            reply, rejected = ScriptedReply(error=outage.error), False
        elif script.refuses and (refusal := self._refusal(request)):
            reply = ScriptedReply(error=refusal, status=400)
        elif self.limit is not None and tokens + cap > self.limit and not arrival.truncates:
            words = MARKER if script.overflow_error is None else script.overflow_error
            reply = ScriptedReply(
                error=words.replace("{limit}", str(self.limit)).replace("{requested}", str(tokens + cap))
            )
            overflow = Overflow(self.limit, tokens, cap) if script.overflow_error is None else None
        else:
            fault, rejected = self._faults.get((purpose, self._asked[purpose])), False
            reply = fault.reply if fault else None if self.stand_in else self._replies[purpose].take(request)
        play = self._play(reply or ScriptedReply(), arrival, overflow)
        has_prompt = self.prompt is not None and any(self.prompt in t for t in reversed(history.user_texts))
        self.requests.append(
            Seen(
                purpose,
                tokens + cap,
                rejected,
                has_prompt,
                flaw,
                fault,
                refusal,
                self.name,
                play.usage,
                play.script.fails,
            )
        )
        return play if reply else None

    def _refusal(self, request: Request) -> str | None:
        in_force = (each for each in self.script.refuses if each.at <= self._asked.total())
        return next(filter(None, (complaint(request, each) for each in in_force)), None)

    def tokens(self, characters: int) -> int:
        return math.ceil(characters / self.script.chars_per_token)

    def _play(self, reply: ScriptedReply, arrival: Arrival, overflow: Overflow | None) -> Play:
        if reply.error is not None and not reply.has_content:
            return Play(reply, (), NO_USAGE, overflow)
        calls = []
        for call in reply.tool_calls:
            self._calls += 1
            calls.append(
                parse_call(f"call_{self._calls}" if call.id is None else call.id, call.name, call.arguments)
            )
        written = sum(piece.length for piece in reply.pieces)
        written += sum(len(arguments_text(call)) for call in calls)
        output = self.tokens(written) if reply.usage.output is None else reply.usage.output
        if reply.usage.input is not None:
            return Play(reply, tuple(calls), Usage(reply.usage.input, output))
        tokens, (read, stored) = self.tokens(arrival.characters), self._use_cache(arrival)
        return Play(reply, tuple(calls), Usage(tokens - read - stored, output, read, stored))

    def _use_cache(self, arrival: Arrival) -> tuple[int, int]:
        """The tokens that were read from the cache, and those that were written to it."""
        if not (self._cache and arrival.may_cache):
            return 0, 0
        request = arrival.request
        preamble = Prefix(
            hash((request.model, request.system, repr(request.tools))),
            len(request.system) + arrival.tool_characters,
        )
        read, written = self._cache.use(preamble, arrival.history.prefixes(), arrival.now)
        return self.tokens(read), self.tokens(read + written) - self.tokens(read)

    async def respond(self, request: Request, reply: Reply) -> None:
        self._history = self._history.updated(request.messages)
        now = asyncio.get_running_loop().time() - (self._started or 0)
        if (play := self.answer(Arrival(request, self._history, now))) is None:
            assert self.stand_in is not None
            return await self.stand_in(request, reply)
        script, usage = play.script, play.usage
        if script.thinking:
            await reply.thinking(script.thinking.text, signature=THINKING_SIGNATURE)
        for piece in script.pieces:
            await reply.text(piece.text)
        for call in play.calls:
            await reply.tool_call(call.name, call.malformed or call.arguments, id=call.id)
        if script.stall:
            await anyio.sleep(script.stall)
        if script.hang:
            await anyio.sleep_forever()
        if script.cut:
            from agentloop.wire.endings import STREAM_CUT

            raise ProviderError(STREAM_CUT)
        if script.fails:
            raise ProviderError(
                DROPPED if script.drop else str(script.error), script.status, script.retry_after
            )
        await reply.usage(usage.input, usage.output, usage.cache_read, usage.cache_write)
        if script.stop_reason:
            await reply.stop(script.stop_reason)
        return None
