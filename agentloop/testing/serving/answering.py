"""Decide what an HTTP request to the scripted server gets. No I/O."""

import re
from typing import Any, NamedTuple

from attrs import evolve

from actors.domain.classify import classify_text
from actors.domain.conversation.messages import AssistantMessage, Block, Text, Thinking, ToolCall, Usage
from actors.domain.requests import Messages
from agentloop.testing.scenario_format import Scenario
from agentloop.testing.script import ScriptedReply
from agentloop.testing.scripted import THINKING_SIGNATURE, Arrival, Play, ScriptedProvider
from agentloop.testing.serving.dialects import DIALECTS, cache_marks
from agentloop.testing.serving.received import Received
from agentloop.testing.serving.stored import StoredResponses
from agentloop.testing.strictness import History
from agentloop.wire.calls import arguments_json
from agentloop.wire.codec import PURPOSE_HEADER, Asked, Codec, Stream
from agentloop.wire.fields import Json, dumps

_CUSTOM = {"chat": {"type": "custom"}, "responses": {"type": "custom_tool_call"}}


class Answer(NamedTuple):
    """One of `body` and `stream`, and the script that says how it ends."""

    status: int
    script: ScriptedReply
    body: Json | None = None
    stream: Stream | None = None


def _status(reply: ScriptedReply) -> int:
    """The scripted status, else the one that starts the text, else one that suits the text."""
    text = reply.error or ""
    if reply.status or not (leading := re.match(r"[45]\d\d\b", text)):
        return reply.status or (503 if classify_text(text).kind == "transient" else 400)
    return int(leading[0])


def _as_declared(call: ToolCall, body: Json) -> ToolCall:
    """A tool that the request declares as custom takes free text, and its call is of another kind."""
    custom = (tool.get("custom", tool) for tool in body.get("tools") or () if tool.get("type") == "custom")
    if not any(tool.get("name") == call.name and "input_schema" not in tool for tool in custom):
        return call
    text = call.malformed or call.arguments.get("input")
    return ToolCall(
        call.id, call.name, {"input": text if isinstance(text, str) else arguments_json(call)}, extra=_CUSTOM
    )


def _message(play: Play, body: Json, model: str, usage: Usage) -> AssistantMessage:
    script = play.script
    content: list[Block] = [Thinking(script.thinking.text, THINKING_SIGNATURE)] if script.thinking else []
    if text := "".join(piece.text for piece in script.pieces):
        content.append(Text(text))
    reason: Any = "length" if script.stop_reason == "length" else "toolUse" if play.calls else "stop"
    return AssistantMessage(
        (*content, *(_as_declared(call, body) for call in play.calls)), reason, model=model, usage=usage
    )


def refusal(codec: Codec, received: Received, script: ScriptedReply) -> Answer:
    received.status, received.ending = _status(script), str(script.error)
    return Answer(received.status, script, codec.error_body(received.status, received.ending))


class Answerer:
    def __init__(self, scenario: Scenario) -> None:
        self._first = ScriptedProvider(scenario.provider)
        # A request that names a fallback's provider as its model is that provider's.
        self.providers = {self._first.name: self._first} | {
            each.provider.name: ScriptedProvider(each.provider) for each in scenario.fallbacks
        }
        self._stored = StoredResponses()
        self._answers = 0
        # A `limit` step applies once as many answers have been given as there are prompts before it.
        self._limits: dict[int, int] = {}
        prompts = 0
        for step in scenario.steps:
            prompts += step.times if step.prompt else 0
            if step.limit:
                self._limits[prompts] = step.limit

    def count(self, codec: Codec, received: Received) -> Answer:
        """Raises ValueError for a body that the format's server refuses."""
        DIALECTS[codec.NAME].check(received, counting=True)
        self._read(codec, received)
        received.ending = "counted"
        kind = {"object": "response.input_tokens"} if codec.NAME == "responses" else {}
        return Answer(200, ScriptedReply(), {**kind, "input_tokens": received.tokens})

    def answer(self, codec: Codec, received: Received) -> Answer:
        """Raises ValueError for a body that the format's server refuses."""
        dialect = DIALECTS[codec.NAME]
        dialect.check(received)
        asked, provider, arrival = self._read(codec, received)
        self._first.limit = self._limits.get(self._answers, self._first.limit)
        play = provider.answer(arrival)
        assert play is not None
        script, usage = play.script, play.usage
        if not dialect.marks_cache:
            usage = Usage(usage.input + usage.cache_write, usage.output, usage.cache_read)
        received.rejected, received.usage = provider.requests.pop().rejected, usage
        if play.overflow:
            script = ScriptedReply(error=dialect.overflow_text(codec, play.overflow), status=400)
        if script.error is not None and not (asked.stream and script.has_content):
            return refusal(codec, received, script)
        self._answers += received.kind == "reply" and not (script.fails or play.calls)
        message = _message(play, received, asked.request.model, usage)
        mishap = "hang" if script.hang else "cut" if script.cut else "drop" if script.drop else script.error
        received.ending = mishap or message.stop_reason
        return self._written(codec, received, asked, message, script)

    def _written(
        self, codec: Codec, received: Received, asked: Asked, message: AssistantMessage, script: ScriptedReply
    ) -> Answer:
        if not asked.stream:
            body = codec.write_reply(asked, message)
            if codec.NAME == "responses":
                self._stored.keep(received, asked.items, body)
            return Answer(200, script, body)
        deltas, whole = [piece.text for piece in script.pieces if piece.text], message.text
        stream = codec.write_stream(asked, message, lambda text: deltas if text == whole else [text])
        if script.fails:
            error = [] if script.error is None else [codec.error_event(_status(script), script.error)]
            stream = Stream(stream.content, error)
        elif codec.NAME == "responses":
            self._stored.keep_streamed(received, asked.items, stream)
        return Answer(200, script, stream=stream)

    def _read(self, codec: Codec, received: Received) -> tuple[Asked, ScriptedProvider, Arrival]:
        dialect, body = DIALECTS[codec.NAME], dict(received)
        asked = codec.decode_request(self._stored.with_history(body) if codec.NAME == "responses" else body)
        received.kind = "summary" if received.headers.get(PURPOSE_HEADER) == "summary" else "reply"
        request = evolve(asked.request, purpose=received.kind)
        # Only the Responses format's state is kept here.
        rules = dialect.rules._replace(sees_every_call=codec.NAME == "responses" or not asked.stateful)
        history = History(rules).updated(Messages(dialect.judged(request.messages)))
        tools = len(dumps(body["tools"]).decode()) if body.get("tools") else 0
        may_cache = not dialect.marks_cache or cache_marks(body) > 0
        arrival = Arrival(request, history, received.at, tools, may_cache, body.get("truncation") == "auto")
        provider = self.providers.get(request.model, self._first)
        received.messages, received.characters = tuple(request.messages), arrival.characters
        received.tokens = provider.tokens(arrival.characters)
        return asked, provider, arrival
