"""Our values under the GenAI conventions' names. What the conventions lack starts with `agentloop.`."""

from typing import Any

import msgspec

from actors.domain.conversation.messages import (
    NO_USAGE,
    AssistantMessage,
    Block,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
)
from actors.domain.requests import Messages, Request
from actors.domain.results import CompactionResult

Attributes = dict[str, Any]


def _json(value: object) -> str:
    """A span's attribute cannot be nested."""
    return msgspec.json.encode(value, enc_hook=str).decode()


def of_request(provider: str, request: Request) -> Attributes:
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": request.model,
        "gen_ai.request.max_tokens": request.max_tokens,
        "agentloop.purpose": request.purpose,
        **({"gen_ai.output.type": "json"} if request.output_schema else {}),
    }


def of_usage(usage: Usage) -> Attributes:
    if usage == NO_USAGE:  # not reported, which is not the same as free
        return {}
    return {
        # Unlike `Usage.input`, this counts cached tokens.
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
    }


def _finish_reason(reply: AssistantMessage) -> str:
    return "tool_call" if reply.stop_reason == "toolUse" else reply.stop_reason


def of_reply(reply: AssistantMessage) -> Attributes:
    found = {"gen_ai.response.finish_reasons": [_finish_reason(reply)], **of_usage(reply.usage)}
    return found if reply.failed else found | {"gen_ai.response.model": reply.response_model or reply.model}


def of_call(name: str, call_id: str) -> Attributes:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call_id,
    }


def of_compaction(reason: str, result: CompactionResult) -> Attributes:
    return {
        "agentloop.compaction.reason": reason,
        "agentloop.compaction.outcome": result.outcome,
        "agentloop.compaction.tokens_before": result.tokens_before,
        "agentloop.compaction.tokens_after": result.tokens_after,
    }


def _part(block: Block) -> Attributes:
    match block:
        case Text():
            return {"type": "text", "content": block.text}
        case Thinking():
            return {"type": "reasoning", "content": "" if block.redacted else block.text}
        case ToolCall():
            return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": block.arguments}
        case Image():  # its data would be sent again with every request's span
            return {"type": "blob", "modality": "image", "mime_type": block.mime_type, "content": ""}
    return {"type": block.format}


def _message(message: Message) -> Attributes:
    if isinstance(message, ToolResultMessage):
        response = {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        return {"role": "tool", "parts": [response]}
    return {"role": message.role, "parts": [_part(block) for block in message.content]}


def input_messages(prompt: str) -> str:
    return _json([{"role": "user", "parts": [_part(Text(prompt))]}])


def output_messages(reply: AssistantMessage) -> str:
    return _json([_message(reply) | {"finish_reason": _finish_reason(reply)}])


class RequestTexts:
    """Each request repeats the one before, so only its new messages are encoded."""

    def __init__(self) -> None:
        self._seen = Messages([])
        self._encoded: list[str] = []

    def of(self, request: Request) -> Attributes:
        if not request.messages.continues(self._seen):
            self._encoded = []
        self._seen = request.messages
        self._encoded += [_json(_message(message)) for message in request.messages[len(self._encoded) :]]
        found = {"gen_ai.input.messages": f"[{','.join(self._encoded)}]"}
        if request.system:
            found["gen_ai.system_instructions"] = _json([_part(Text(request.system))])
        return found


def text_of_call(call: ToolCall, result: ToolResultMessage) -> Attributes:
    return {"gen_ai.tool.call.arguments": _json(call.arguments), "gen_ai.tool.call.result": result.text}
