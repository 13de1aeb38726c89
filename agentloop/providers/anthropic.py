"""Anthropic messages."""

import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import groupby
from typing import Any

import anthropic
import msgspec
from attrs import frozen
from msgspec import Struct, field

from actors.domain.conversation.messages import (
    Block,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
)
from actors.domain.errors import ProviderError
from actors.domain.requests import Request
from actors.provider import Reply
from agentloop.providers.sdk import CONNECT_TIMEOUT, NO_KEY, SdkProvider, headers_for
from agentloop.providers.wire import STREAM_CUT

_MIN_THINKING_BUDGET = 1024
_Json = dict[str, Any]


def _call_id(call_id: str) -> str:
    """Another provider's ids may hold characters that this one refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda odd: f"_{ord(odd[0]):x}", call_id)


def _blocks(content: Iterable[Block]) -> Iterator[_Json]:
    for block in content:
        match block:
            case Text():
                yield {"type": "text", "text": block.text}
            case Image():
                yield {
                    "type": "image",
                    "source": {"type": "base64", "media_type": block.mime_type, "data": block.data},
                }
            case ToolCall():
                yield {
                    "type": "tool_use",
                    "id": _call_id(block.id),
                    "name": block.name,
                    "input": block.arguments,
                }
            case Thinking(redacted=True):
                yield {"type": "redacted_thinking", "data": block.signature}
            case Thinking() if block.signature is not None:  # unsigned thinking is refused
                yield {"type": "thinking", "thinking": block.text, "signature": block.signature}


def _content(message: Message) -> list[_Json]:
    blocks = list(_blocks(message.content))
    if not isinstance(message, ToolResultMessage):
        return blocks
    call_id = _call_id(message.tool_call_id)
    return [{"type": "tool_result", "tool_use_id": call_id, "content": blocks, "is_error": message.is_error}]


def _messages(request: Request) -> list[_Json]:
    turns = groupby(request.messages, lambda message: "assistant" if message.role == "assistant" else "user")
    return [{"role": role, "content": [part for one in run for part in _content(one)]} for role, run in turns]


def _fit_thinking(body: _Json) -> None:
    """A thinking budget must be below the output cap, which the loop lowers as room runs out."""
    budget = (body.get("thinking") or {}).get("budget_tokens", 0)
    if budget >= body["max_tokens"]:
        thinking, budget = body.pop("thinking"), body["max_tokens"] // 2
        if budget >= _MIN_THINKING_BUDGET:
            body["thinking"] = {**thinking, "budget_tokens": budget}


class _Part(Struct):
    """A content block as it starts, or a delta of it or of the message."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: str = ""
    id: str = ""
    name: str = ""
    input: _Json | None = None
    partial_json: str = ""
    stop_reason: str | None = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class _Start(Struct):
    usage: _Usage | None = None


class _Event(Struct):
    type: str
    index: int = 0
    message: _Start | None = None
    content_block: _Part = field(default_factory=_Part)
    delta: _Part = field(default_factory=_Part)
    usage: _Usage | None = None


async def _end_block(block: _Part, fragments: list[str], reply: Reply) -> None:
    if block.type == "thinking":
        await reply.thinking(signature="".join(fragments))
    elif block.type == "redacted_thinking":
        await reply.thinking(signature=block.data, redacted=True)
    elif block.type == "tool_use":
        await reply.tool_call(block.name, "".join(fragments) or block.input or "", block.id)


@frozen(eq=False)
class AnthropicMessages(SdkProvider):
    def new_client(self) -> anthropic.AsyncAnthropic:
        has_key = (
            self.api_key or os.environ.get("ANTHROPIC_API_KEY") or os.environ.get("ANTHROPIC_AUTH_TOKEN")
        )
        is_local = self.base_url or os.environ.get("ANTHROPIC_BASE_URL")
        return anthropic.AsyncAnthropic(
            # The SDK adds /v1 itself.
            base_url=self.base_url and self.base_url.rstrip("/").removesuffix("/v1"),
            api_key=NO_KEY if is_local and not has_key else self.api_key,
            timeout=anthropic.Timeout(None, connect=CONNECT_TIMEOUT),  # the loop watches for stalls
        )

    async def open_stream(self, client: anthropic.AsyncAnthropic, request: Request) -> Any:
        body = {
            **self.params,
            "model": request.model,
            "max_tokens": request.max_tokens,
            "messages": _messages(request),
            "stream": True,
        }
        _fit_thinking(body)
        if request.system:
            body["system"] = request.system
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        else:  # a summary request has no tools, and this is refused without them
            body.pop("tool_choice", None)
        return await client.post(
            "/v1/messages",
            body=body,
            cast_to=object,
            options={"headers": headers_for(client, request)},
            stream=True,
            stream_cls=anthropic.AsyncStream[object],
        )

    async def relay(self, events: AsyncIterator[Any], reply: Reply) -> None:
        # Each open block, with the fragments of its signature or its arguments.
        blocks: dict[int, tuple[_Part, list[str]]] = {}
        counts, stop_reason, ended = [0, 0, 0, 0], None, False
        async for raw in events:
            event = msgspec.convert(raw, _Event)
            if usage := event.message.usage if event.message else event.usage:
                counts = [new or old for new, old in zip(msgspec.structs.astuple(usage), counts, strict=True)]
                await reply.usage(*counts)
            part = event.delta
            if event.type == "content_block_start":
                part = event.content_block
                blocks[event.index] = (part, [])
            if part.text:
                await reply.text(part.text)
            elif part.thinking:
                await reply.thinking(part.thinking)
            if (fragment := part.signature or part.partial_json) and event.index in blocks:
                blocks[event.index][1].append(fragment)
            if event.type == "content_block_stop" and event.index in blocks:
                await _end_block(*blocks.pop(event.index), reply)
            stop_reason = part.stop_reason or stop_reason
            ended |= event.type == "message_stop"
        if not ended:
            raise ProviderError(STREAM_CUT)
        for block, fragments in blocks.values():  # cut off by the output cap
            await _end_block(block, fragments, reply)
        if stop_reason == "refusal":
            raise ProviderError("The model refused, and the reply was stopped by a content filter.")
        if stop_reason in ("max_tokens", "model_context_window_exceeded"):
            await reply.stop("length")
