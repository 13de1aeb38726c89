import dataclasses
import functools
import sys
import threading
from typing import Literal

import anyio
import pytest
from calling import results_of
from support import DONE, MODEL, listening, say_ok, scripted_session

import agentloop

pytestmark = pytest.mark.anyio


@dataclasses.dataclass
class Span:
    start: int
    end: int


def search(query: str, span: Span | None = None, order: Literal["new", "old"] = "new") -> dict:
    """Search the logs."""
    return {"query": query, "length": span and span.end - span.start, "order": order}


async def test_the_schema_comes_from_the_signature():
    provider, requests = listening(say_ok)
    async with agentloop.open_session(provider, model=MODEL, tools=[search]) as session:
        await session.prompt("Hi")
    [spec] = requests[0].tools
    assert (spec.name, spec.description) == ("search", "Search the logs.")
    assert spec.parameters["required"] == ["query"]
    assert spec.parameters["properties"]["order"] == {"enum": ["new", "old"], "default": "new"}
    assert spec.parameters["$defs"]["Span"]["required"] == ["start", "end"]


async def test_arguments_arrive_typed_and_a_result_goes_back_as_json():
    [result] = await results_of([search], ("search", {"query": "a", "span": {"start": 1, "end": 4}}))
    assert (result.text, result.is_error) == ('{"query":"a","length":3,"order":"new"}', False)


def explode():
    raise OSError("disk on fire")


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (("search", {}), "missing required field `query`"),
        (("search", {"query": 7}), "Expected `str`, got `int`"),
        (("search", {"query": "a", "limit": 1}), "unknown field `limit`"),
        (("search", '{"query": "a'), "not a JSON object"),
        (("search", "[1]"), "not a JSON object"),
        (("search", '{"a":' * 200 + "1" + "}" * 200), "not a JSON object"),
        (("serch", {}), "no tool 'serch'. Tools: search, explode"),
        (("explode", {}), "OSError"),
    ],
)
async def test_a_bad_call_becomes_an_error_result(call, said):
    [result] = await results_of([search, explode], call)
    assert result.is_error
    assert said in result.text


@pytest.mark.parametrize("mistake", [lambda: sys.exit(2), lambda: agentloop.Image(b"raw", "image/png")])
async def test_a_tool_that_exits_or_returns_a_bad_image_spoils_nothing(mistake):
    [result] = await results_of([agentloop.tool(mistake, name="oops")], ("oops", {}))
    assert result.is_error


async def test_calls_cut_at_max_tokens_are_not_run():
    [result] = await results_of([explode], ("explode", {}), stop_reason="length", usage={"output": 4096})
    assert "cut off" in result.text


async def test_calls_that_are_declared_concurrent_overlap():
    async def nap(seconds: int) -> int:
        await anyio.sleep(seconds)
        return seconds

    start = anyio.current_time()
    results = await results_of(
        [agentloop.tool(nap, concurrent=True)], *[("nap", {"seconds": seconds}) for seconds in (3, 1, 2)]
    )
    assert sorted(result.text for result in results) == ["1", "2", "3"]
    assert anyio.current_time() - start == pytest.approx(3)


async def test_sync_tools_run_in_threads_at_once():
    both = threading.Barrier(2, timeout=10)

    def meet() -> int:
        return both.wait()

    tools = [agentloop.tool(meet, concurrent=True)]
    assert sorted(r.text for r in await results_of(tools, ("meet", {}), ("meet", {}))) == ["0", "1"]


@pytest.mark.parametrize(
    ("value", "text"), [(None, "(no output)"), (" \n", "(no output)"), ("a\ud83d", "a\ufffd"), ([1], "[1]")]
)
async def test_a_result_is_always_one_that_providers_take(value, text):
    [result] = await results_of([agentloop.tool(lambda: value, name="give")], ("give", {}))
    assert (result.text, result.is_error) == (text, False)


async def test_a_tool_cannot_change_the_history_through_its_arguments():
    def empty(items: list[int], spare: list[int] = [1]):  # noqa: B006
        items.clear()

    reply = {"tool_calls": [{"name": "empty", "arguments": {"items": [1, 2]}}]}
    async with scripted_session([reply, DONE], tools=[empty]) as session:
        await session.prompt("Go")
        assert session.record.context()[1].tool_calls[0].arguments == {"items": [1, 2]}


async def test_what_a_partial_binds_is_hidden_from_the_model():
    bound = functools.partial(search, order="old")
    allowed, refused = await results_of(
        [bound], ("search", {"query": "a"}), ("search", {"query": "a", "order": "new"})
    )
    assert '"order":"old"' in allowed.text
    assert refused.is_error


async def test_repeated_and_blank_call_ids_are_made_unique():
    calls = {
        "tool_calls": [{"name": "x", "id": call_id} for call_id in ("call_2", "call_2", "", " ")],
        "times": 2,
    }
    async with scripted_session([calls, DONE]) as session:
        assert (await session.prompt("Go")).outcome == "answered"
        messages = [entry.message for entry in session.record.entries]
    assert len({message.tool_call_id for message in messages if message.role == "toolResult"}) == 8


@pytest.mark.parametrize(
    ("tools", "said"), [([lambda: 1], "its name must be"), ([search, search], "two tools are named 'search'")]
)
async def test_a_function_that_cannot_be_a_tool_is_refused_at_once(tools, said):
    with pytest.raises((TypeError, ValueError), match=said):
        await scripted_session(tools=tools).__aenter__()
