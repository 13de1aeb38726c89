"""The message_end boundary."""

import attrs
import pytest
from support import CALL, DONE, MODEL, after_history, listening, scripted_session, texts

import agentloop

pytestmark = pytest.mark.anyio


def appending(suffix):
    def handler(event):
        content = (agentloop.Text(event.message.text + suffix),)
        return agentloop.MessageEndResult(message=attrs.evolve(event.message, content=content))

    return handler


async def test_handlers_chain_in_order_and_never_touch_deltas():
    handlers = [appending("1"), lambda event: None, appending("2")]
    async with scripted_session([{"deltas": ["a", "b"]}], on_message_end=handlers) as session:
        deltas = []
        session.subscribe(lambda event: event.type == "message_update" and deltas.append(event.delta))
        assert (await session.prompt("Hi")).text == "ab12"
        assert deltas == ["a", "b"]
        assert texts(session.record.context()) == ["Hi", "ab12"]


def bare(event):
    return event.message


def changes_role(event):
    return agentloop.MessageEndResult(message=agentloop.UserMessage(event.message.content))


async def is_async(event):
    return None


def mutates(event):
    event.message.stop_reason = "error"


def returns_nonsense(event):
    return agentloop.MessageEndResult(message=attrs.evolve(event.message, content="text"))


@pytest.mark.parametrize("handler", [bare, changes_role, is_async, mutates, returns_nonsense])
async def test_a_broken_handler_is_named_after_the_original_is_recorded(handler):
    async with scripted_session(on_message_end=[appending("!"), handler]) as session:
        with pytest.raises(agentloop.HandlerError, match=f"{handler.__name__}.*MessageEndResult"):
            await session.prompt("Hi")
        assert texts(session.record.context()) == ["Hi", "Done."]


async def test_a_broken_handler_runs_no_tool_and_leaves_a_history_that_goes_on():
    ran = []

    async def read():
        ran.append(1)

    def breaks_on_calls(event):
        return "oops" if event.message.tool_calls else None

    async with scripted_session([CALL, DONE], tools=[read], on_message_end=[breaks_on_calls]) as session:
        with pytest.raises(agentloop.HandlerError):
            await session.prompt("Hi")
        assert (await session.prompt("Again")).outcome == "answered"
    assert not ran


async def test_a_broken_subscriber_is_named_and_the_session_goes_on():
    def clumsy(event):
        raise KeyError(event.type)

    async with scripted_session() as session:
        unsubscribe = session.subscribe(clumsy)
        with pytest.raises(agentloop.HandlerError, match="clumsy"):
            await session.prompt("Hi")
        unsubscribe()
        assert (await session.prompt("Hi")).outcome == "answered"


async def test_a_guard_matches_the_name_of_a_function_provider():
    async def fail(request, reply):
        raise agentloop.ProviderError("E17", status=400)

    guards = [agentloop.overflow_guard("E17", provider="acme")]
    compaction = agentloop.Compaction(enabled=False)
    async with agentloop.open_session(
        listening(fail)[0], model=MODEL, on_message_end=guards, compaction=compaction
    ) as session:
        assert (await session.prompt("Hi")).message.error_message == agentloop.MARKER


def test_a_guard_covers_summary_requests():
    e17 = {"error": "E17"}
    report, _, _ = after_history([e17, DONE], provider={"summaries": [e17]}, guards=[{"contains": "E17"}])
    assert report.outcomes[-1] == "answered"


def test_a_blank_guard_is_refused():
    with pytest.raises(ValueError, match="blank"):
        agentloop.overflow_guard(" ")


async def test_a_subscriber_that_breaks_on_the_last_event_loses_no_queued_message():
    async with scripted_session([{"error": "401 invalid api key"}]) as session:
        session.subscribe(lambda event: event.type == "agent_settled" and 1 / 0)
        session.follow_up("Later.")
        with pytest.raises(agentloop.HandlerError):
            await session.prompt("Hi")
        assert texts(session.queued) == ["Later."]


@pytest.mark.parametrize("option", [{"system": None}, {"max_turns": 0}])
async def test_a_senseless_option_is_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        await scripted_session(**option).__aenter__()
