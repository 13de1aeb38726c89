"""OpenAI-compatible chat completions."""

import os
from collections.abc import AsyncIterator, Iterator
from itertools import groupby
from typing import Any

import msgspec
import openai
from attrs import frozen
from msgspec import Struct

from actors.domain.conversation.messages import (
    AssistantMessage,
    Content,
    Image,
    Text,
    Thinking,
    ToolResultMessage,
    text_of,
)
from actors.domain.errors import AgentLoopError, ProviderError
from actors.domain.requests import Request
from actors.provider import Reply
from agentloop.providers.sdk import CONNECT_TIMEOUT, NO_KEY, SdkProvider, headers_for
from agentloop.providers.wire import STREAM_CUT
from agentloop.testing.strictness import arguments_json

# Servers stream thinking under either name. The name is kept as its signature, to send it back the same way.
_THINKING_FIELDS = ("reasoning_content", "reasoning")
_Json = dict[str, Any]


def _parts(content: Content) -> str | list[_Json]:
    if not any(type(block) is Image for block in content):
        return text_of(content)
    return [
        {"type": "text", "text": block.text}
        if isinstance(block, Text)
        else {"type": "image_url", "image_url": {"url": f"data:{block.mime_type};base64,{block.data}"}}
        for block in content
        if isinstance(block, Text | Image)
    ]


def _assistant(message: AssistantMessage) -> _Json:
    encoded: _Json = {"role": "assistant", "content": message.text or None}
    for block in message.content:
        if type(block) is Thinking and block.signature in _THINKING_FIELDS:
            encoded[block.signature] = encoded.get(block.signature, "") + block.text
    if calls := message.tool_calls:
        encoded["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_json(call)},
            }
            for call in calls
        ]
    return encoded


def _messages(request: Request) -> Iterator[_Json]:
    if request.system:
        yield {"role": "system", "content": request.system}
    for _, run in groupby(request.messages, type):
        images: list[Image] = []
        for message in run:
            if isinstance(message, ToolResultMessage):
                yield {
                    "role": "tool",
                    "tool_call_id": message.tool_call_id,
                    "content": message.text or "(image)",
                }
                images += [block for block in message.content if type(block) is Image]
            elif isinstance(message, AssistantMessage):
                yield _assistant(message)
            else:
                yield {"role": "user", "content": _parts(message.content)}
        if images:  # a tool message holds only text, and nothing may come between two of them
            yield {"role": "user", "content": _parts((Text("The images from those results:"), *images))}


class _Function(Struct):
    name: str | None = None
    arguments: str | _Json | None = None


class _CallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct):
    index: int | None = 0
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Cached(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Cached | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None


class _Call(Struct):
    id: str | None
    name: str
    arguments: list[str]


class _Calls:
    """Joins the fragments of tool calls."""

    def __init__(self) -> None:
        self.all: list[_Call] = []
        self._open: dict[int | None, _Call] = {}

    def add(self, delta: _CallDelta) -> None:
        function, call = delta.function or _Function(), self._open.get(delta.index)
        # Some servers give every call the same index, or none, so a new id and name start a call too.
        if call is None or (function.name and delta.id and delta.id != call.id):
            call = self._open[delta.index] = _Call(delta.id, "", [])
            self.all.append(call)
        call.name = call.name or function.name or ""
        if arguments := function.arguments:
            call.arguments.append(
                arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
            )


@frozen(eq=False)
class ChatCompletions(SdkProvider):
    cap_field: str

    def new_client(self) -> openai.AsyncOpenAI:
        key = self.api_key or os.environ.get("OPENAI_API_KEY")
        if not (key or self.base_url or os.environ.get("OPENAI_BASE_URL")):
            raise AgentLoopError("no API key: set OPENAI_API_KEY, or give the base URL of a local server")
        timeout = openai.Timeout(None, connect=CONNECT_TIMEOUT)  # the loop watches for stalls
        return openai.AsyncOpenAI(base_url=self.base_url, api_key=key or NO_KEY, timeout=timeout)

    async def open_stream(self, client: openai.AsyncOpenAI, request: Request) -> Any:
        body: _Json = {"stream_options": {"include_usage": True}, **self.params}
        body[self.cap_field] = request.max_tokens
        body |= {"model": request.model, "messages": list(_messages(request)), "stream": True}
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.parameters,
                    },
                }
                for tool in request.tools
            ]
        else:  # a summary request has no tools, and these are refused without them
            body = {
                key: value for key, value in body.items() if key not in ("tool_choice", "parallel_tool_calls")
            }
        return await client.post(
            "/chat/completions",
            body=body,
            cast_to=object,
            options={"headers": headers_for(client, request), "security": {"bearer_auth": True}},
            stream=True,
            stream_cls=openai.AsyncStream[object],
        )

    async def relay(self, events: AsyncIterator[Any], reply: Reply) -> None:
        calls, finish_reason, thinking_field = _Calls(), None, None
        async for event in events:
            chunk = msgspec.convert(event, _Chunk)
            if usage := chunk.usage:
                cached = (usage.prompt_tokens_details or _Cached()).cached_tokens or 0
                await reply.usage((usage.prompt_tokens or 0) - cached, usage.completion_tokens or 0, cached)
            for choice in chunk.choices or ():
                if choice.index:
                    continue
                delta, finish_reason = choice.delta or _Delta(), choice.finish_reason or finish_reason
                if thought := delta.reasoning_content or delta.reasoning:
                    thinking_field = _THINKING_FIELDS[not delta.reasoning_content]
                    await reply.thinking(thought)
                text = delta.content or delta.refusal
                if thinking_field and (text or finish_reason):
                    await reply.thinking(signature=thinking_field)
                    thinking_field = None
                if text:
                    await reply.text(text)
                for fragment in delta.tool_calls or ():
                    calls.add(fragment)
        if finish_reason is None:
            raise ProviderError(STREAM_CUT)
        if finish_reason == "content_filter":
            raise ProviderError("The reply was stopped by a content filter.")
        if finish_reason in ("error", "abort", "network_error", "insufficient_system_resource"):
            raise ProviderError(f"The stream ended with the finish reason {finish_reason!r}.")
        for call in calls.all:
            await reply.tool_call(call.name, "".join(call.arguments), call.id)
        if finish_reason in ("length", "model_length"):
            await reply.stop("length")
