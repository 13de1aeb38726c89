"""An MCP server's tools and results, in our terms."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from mcp import types

from actors.domain.conversation.messages import Content, Image, Text, text_of
from actors.domain.errors import ToolError
from actors.domain.requests import ToolSpec
from actors.protocol import Tool
from agentloop.tools import Options, tool
from agentloop.tools.coercion import coerced
from agentloop.tools.mcp.names import mended_names

Call = Callable[[str, dict[str, Any]], Awaitable[types.CallToolResult]]


def _binary(data: str, mime_type: str | None) -> str | Image:
    if mime_type and mime_type.startswith("image/"):
        return Image(data, mime_type)
    return f"[The tool returned {mime_type or 'binary'} data, which cannot be shown.]"


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _binary(blob.blob, blob.mime_type)
    return block.model_dump_json(by_alias=True, exclude_none=True)  # a link


def _content(result: types.CallToolResult) -> Content:
    parts = [_part(block) for block in result.content]
    # A server should repeat structured content as text, but need not.
    if result.structured_content is not None and not any(isinstance(part, str) for part in parts):
        parts.append(msgspec.json.encode(result.structured_content).decode())
    # Blocks of text are joined with nothing between them, and a server sends a list as one block an item.
    ends = ["\n" * isinstance(following, str) for following in parts[1:]] + [""]
    return tuple(Text(it + end) if isinstance(it, str) else it for it, end in zip(parts, ends, strict=False))


def _tool(listed: types.Tool, name: str, call: Call) -> Tool:
    schema = listed.input_schema

    async def run(arguments: Mapping[str, Any]) -> Content:
        result = await call(listed.name, coerced(dict(arguments), schema))
        if result.is_error:
            raise ToolError(text_of(_content(result)) or "The tool failed, and gave no reason.")
        return _content(result)

    return Tool(ToolSpec(name, listed.description or listed.title or "", schema), run)


def tools_of(listed: list[types.Tool], call: Call, prefix: str, options: Options) -> list[Tool]:
    names = mended_names([prefix + each.name for each in listed])
    return [tool(_tool(each, name, call), **options) for each, name in zip(listed, names, strict=True)]
