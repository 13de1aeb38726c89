"""A reply, as a client reads it."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec

from actors.domain.conversation.messages import Block, Extra, Opaque, Text, Thinking
from agentloop.wire.chat.decoding import is_sealed_thinking
from agentloop.wire.chat.encoding import NAME, THINKING_FIELDS, THINKING_PART
from agentloop.wire.chat.fragments import Calls
from agentloop.wire.chat.merging import joined, merge
from agentloop.wire.chat.tags import TaggedText
from agentloop.wire.fields import Json, extra_of, plain, string, without
from agentloop.wire.openai import read_usage
from agentloop.wire.reader import Delta, ReplyReader

_READ = ("role", "content", "refusal", "tool_calls", "function_call", *THINKING_FIELDS)
# These describe a chunk or annotate the text, and servers refuse them in a request.
_NOT_OF_THE_MESSAGE = ("index", "channel", "annotations", "token_id", "token_ids", "logprobs", "obfuscation")
_KNOWN = frozenset(_READ + _NOT_OF_THE_MESSAGE)
_NO_REASON = (None, "", "null", "None", "unknown", "FINISH_REASON_UNSPECIFIED")


class _PlainDelta(msgspec.Struct, forbid_unknown_fields=True):
    content: str
    role: str | None = None
    refusal: None = None
    reasoning: None = None
    reasoning_content: None = None
    tool_calls: None = None


class _PlainChoice(msgspec.Struct):
    delta: _PlainDelta
    index: Literal[0] = 0
    finish_reason: None = None
    usage: None = None
    error: None = None


class _PlainChunk(msgspec.Struct):
    choices: tuple[_PlainChoice]
    usage: None = None
    error: None = None


_decode_plain = msgspec.json.Decoder(_PlainChunk).decode


def _text_in(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    if type(value) in (int, float):  # a server that parses each token as JSON
        return str(value)
    return string(value.get("text") or value.get("content") if isinstance(value, dict) else value)


class _Reader(ReplyReader):
    def __init__(self, body: Mapping[str, Any]) -> None:
        super().__init__(body)
        self._calls = Calls(self.tool_names)
        # Otherwise every choice is part of the one reply: some gateways give its calls a choice of their own.
        self._has_alternatives = body.get("n") not in (None, 1)
        self._text = TaggedText()
        self._thoughts: dict[str, list[str]] = {}
        self._opaque: list[Opaque] = []
        self._fields: Json = {}
        self._has_streamed = False
        self._finishes_early = False

    @property
    def is_complete(self) -> bool:
        return self.reason is not None and not self._finishes_early

    def _read_plain_text(self, data: str) -> str | None:
        if (
            self.reason is None
            and self._text.is_plain
            and (text := _decode_plain(data).choices[0].delta.content)
        ):
            self._text.pieces.append(text)
            return text
        return None

    def _read(self, event: Json, name: str) -> None:
        self.model = event.get("model") or self.model
        self._read_usage(event.get("usage") or (event.get("x_groq") or {}).get("usage"))
        had_finished = self.reason is not None
        for choice in event.get("choices") or ():
            if not (self._has_alternatives and choice.get("index")):
                self._read_choice(choice)
        self._finishes_early |= had_finished and bool(self._deltas)
        if self.reason is not None:
            self._deltas += self._text.flush()

    def _read_choice(self, choice: Json) -> None:
        self._read_usage(choice.get("usage"))
        reason = choice.get("finish_reason")
        if delta := choice.get("delta"):
            if reason not in _NO_REASON and self._text.is_restated_by(delta.get("content")):
                delta = without(delta, ("content",))
            self._read_fields(delta, is_whole=False)
            self._has_streamed |= bool(self._deltas)
        message = choice.get("message") or {}
        if not self._has_streamed:
            self._read_fields(message, is_whole=True)
        elif message.get("tool_calls") and not self._calls.whole():  # the rest only sums up the deltas
            self._read_fields({"tool_calls": message["tool_calls"]}, is_whole=True)
        if reason in _NO_REASON and self._is_whole_body and "message" in choice:
            reason = "stop"
        if reason not in _NO_REASON:
            # A router keeps the vendor's own reason beside the one that it chose for it.
            self._finish(str(reason))
            self._finish(str(choice.get("native_finish_reason") or reason))

    def _read_usage(self, usage: Any) -> None:
        if isinstance(usage, dict):
            self._count(read_usage(usage))

    def _read_fields(self, fields: Json, is_whole: bool) -> None:
        for name in THINKING_FIELDS:
            if thought := fields.get(name):
                self._think(name, _text_in(thought))
                break  # a server that uses two names says the same under both
        self._declined |= bool(fields.get("refusal"))
        for content in (fields.get("content"), fields.get("refusal")):
            for part in content if isinstance(content, list) else (content,):
                self._read_part(part)
        calls = fields.get("tool_calls") or []
        if not calls and (legacy := fields.get("function_call")):
            calls = [{"function": legacy}]
        for fragment in filter(None, calls) if isinstance(calls, list) else (calls,):
            self._calls.add(fragment, is_separate=is_whole)
            self._deltas.append(Delta("tool_call"))
        if not _KNOWN.issuperset(fields):
            merge(self._fields, fields, _KNOWN)

    def _read_part(self, part: Any) -> None:
        kind = part.get("type", "text") if isinstance(part, dict) else "text"
        self._declined |= kind == "refusal"
        if kind in ("text", "output_text", "refusal"):
            if text := _text_in(part["refusal"] if kind == "refusal" else part):
                self._deltas += self._text.add(text)
        elif kind == "thinking":
            self._think(THINKING_PART, _text_in(part.get("thinking") or part))
        elif kind == "reasoning":
            self._think("", _text_in(part.get("summary") or part))
        else:
            self._opaque.append(Opaque(NAME, plain(part)))
            self._deltas.append(Delta("other"))

    def _think(self, name: str, text: str) -> None:
        if text:
            self._thoughts.setdefault(name, []).append(text)
            self._deltas.append(Delta("thinking", text))

    def _blocks(self) -> Iterator[Block]:
        sealed = extra_of(NAME, joined(without(self._fields, self._unsealed())))
        for name, pieces in self._thoughts.items():
            yield Thinking("".join(pieces), name or None, extra=sealed)
            sealed = None
        if sealed:
            yield Thinking("", extra=sealed)
        calls = self._calls.whole()
        for block in self._text.blocks(is_answer=self.ending == "stop" and not calls):
            if block != Text(""):
                yield block
        yield from self._opaque
        yield from calls

    def _unsealed(self) -> Json:
        return {name: value for name, value in self._fields.items() if not is_sealed_thinking(name)}

    def _extra(self) -> Extra:
        return extra_of(NAME, joined(self._unsealed()))


def reader(body: Mapping[str, Any]) -> ReplyReader:
    return _Reader(body)
