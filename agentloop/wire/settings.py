"""What every format does with the fields of a body that are not its conversation."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from actors.domain.requests import Request, ToolSpec
from actors.domain.shape import NO_STREAM, NO_STREAM_OPTIONS, OTHER_CAP_FIELD, Shape
from agentloop.wire.fields import Json, dumps, without

# These are refused in a request with no tools.
_NEED_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")
# Any other tool choice would get a call in place of a summary.
_UNFORCED = ("auto", "none")
# The roles of a system prompt.
INSTRUCTING = ("system", "developer")


def tool_name(tool: Mapping[str, Any]) -> str:
    """Chat Completions keeps a tool's name one level down, under its type."""
    inner = tool.get(tool.get("type") or "function")
    return str((inner if isinstance(inner, Mapping) else tool).get("name") or tool.get("type") or "")


def _forces_a_call(choice: Any) -> bool:
    if isinstance(choice, Mapping):
        choice = choice.get("allowed_tools", choice).get("mode") or choice.get("type")
    return choice is not None and choice not in _UNFORCED


def settings(
    request: Request, params: Mapping[str, Any], tools: Iterable[Json], shaping: Collection[str]
) -> Json:
    """The user's fields, with the model and all tools. A summary goes without the `shaping` ones."""
    own_names = {tool.name for tool in request.tools}
    theirs = [tool for tool in params.get("tools") or () if tool_name(tool) not in own_names]
    body = {**params, "model": request.model, "tools": [*theirs, *tools]}
    if request.purpose == "summary":
        body = without(body, shaping)
        if _forces_a_call(body.get("tool_choice")):
            del body["tool_choice"]
        if not request.tools and len(request.messages) == 1:  # a transcript, which has no cache to keep
            body["tools"] = []
    return body if body["tools"] else without(body, _NEED_TOOLS)


def described(tool: ToolSpec) -> Json:
    """Some servers refuse an empty description."""
    return {"name": tool.name, "description": tool.description} if tool.description else {"name": tool.name}


def reshaped(body: Json, shape: Shape, cap_fields: Sequence[str]) -> Json:
    body, changes = dict(body), shape.changes
    if NO_STREAM in changes:
        body.pop("stream", None)
    if NO_STREAM in changes or NO_STREAM_OPTIONS in changes:
        body.pop("stream_options", None)
    for name in [name for name in cap_fields if isinstance(body.get(name), int)]:
        cap = body.pop(name)
        if OTHER_CAP_FIELD in changes:
            name = cap_fields[cap_fields.index(name) - 1]
        body[name] = min(cap, shape.max_tokens or cap)
    return body


def stated_cap(body: Json, cap_fields: Sequence[str]) -> int:
    cap = next((body[name] for name in cap_fields if body.get(name) is not None), 0)
    if not isinstance(cap, int):
        raise ValueError("the output cap must be an integer")
    return cap


def tool_specs(body: Json) -> tuple[ToolSpec, ...]:
    """A tool with no schema of its own, such as a server's, has its whole definition as its description."""
    specs = []
    for tool in body.get("tools") or ():
        fields = tool.get("function") or tool
        schema = fields.get("parameters") or fields.get("input_schema") or {}
        is_function = schema or tool.get("type") == "function"
        description = fields.get("description") or "" if is_function else dumps(tool).decode()
        specs.append(ToolSpec(tool_name(tool), description, schema))
    return tuple(specs)
