"""The scripted server takes the least value of every block, item and tool that the SDKs' own types allow."""

import collections.abc
import http.client
import json
import types
import typing
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import typing_extensions
from anthropic.types import beta
from openai.types import chat, responses

import agentloop

HI = {"role": "user", "content": "Hi"}


def members(kind):
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        return [member for each in typing.get_args(kind) for member in members(each)]
    return [kind]


def least(kind):
    kind = members(kind)[0]
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind, include_extras=True)
        required = {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}
        return {name: least(hint) for name, hint in hints.items() if name in required | {"type"}}
    if origin is typing.Literal:
        return arguments[0]
    if origin in (typing.Required, typing.Annotated):
        return least(arguments[0])
    if origin in (dict, collections.abc.Mapping) or kind is object:
        return {}
    return [] if origin else {int: 1, float: 1.0, bool: True}.get(kind, "a")


def all_least(kind):
    return [least(member) for member in members(kind) if typing_extensions.is_typeddict(member)]


def anthropic_bodies():
    for block in all_least(beta.BetaContentBlockParam):
        if block["type"] not in ("tool_use", "tool_result"):
            yield {
                "messages": [
                    HI,
                    {"role": "assistant", "content": [block, {"type": "text", "text": "So."}]},
                    HI,
                ]
            }
            yield {"messages": [{"role": "user", "content": [block]}]}
    yield {"messages": [HI, {"role": "system", "output_config": {"effort": "low"}}]}
    yield from ({"messages": [HI], "tools": [tool]} for tool in all_least(beta.BetaToolUnionParam))


def chat_bodies():
    yield from (
        {"messages": [{"role": "user", "content": [part]}]}
        for part in all_least(chat.ChatCompletionContentPartParam)
    )
    for call in all_least(chat.ChatCompletionMessageToolCallUnionParam):
        result = {"role": "tool", "tool_call_id": call["id"], "content": []}
        yield {"messages": [HI, {"role": "assistant", "tool_calls": [call]}, result]}
    yield from ({"messages": [HI], "tools": [tool]} for tool in all_least(chat.ChatCompletionToolUnionParam))


def responses_bodies():
    items = {item.get("type"): item for item in all_least(responses.ResponseInputItemParam)}
    del items["item_reference"]
    for call in ("function_call", "custom_tool_call"):
        yield {"input": [HI, items.pop(call), items.pop(f"{call}_output") | {"call_id": "a"}]}
    yield from ({"input": [HI, item]} for item in items.values())
    yield from (
        {"input": [{"role": "user", "content": [part]}]}
        for part in all_least(responses.ResponseInputContentParam)
    )
    yield from ({"input": "Hi", "tools": [tool]} for tool in all_least(responses.ToolParam))


@pytest.mark.parametrize(
    ("path", "bodies"),
    [
        ("/v1/messages", anthropic_bodies),
        ("/v1/chat/completions", chat_bodies),
        ("/v1/responses", responses_bodies),
    ],
)
def test_all_that_the_sdk_may_send_is_answered(path, bodies):
    with (
        agentloop.serve({"provider": {"replies": [{"text": "OK", "times": 1000}]}}) as server,
        closing(http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=30)) as connection,
    ):
        for body in bodies():
            connection.request("POST", path, json.dumps({"model": "m", "max_tokens": 9, **body}))
            connection.getresponse().read()
    assert len(server.requests) > 5
    assert not [f"{got.ending}: {got}" for got in server.requests if got.status != 200]
