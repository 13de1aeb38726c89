"""Repeat, continue, reshape or stop, as the official SDKs see it."""

import json
import socket
import threading
from http.client import IncompleteRead

import anthropic
import openai
import pytest
from proxy_support import (
    ANSWER,
    CALL,
    EVENTS,
    Client,
    Response,
    assistant,
    cut,
    fails,
    fails_in_200,
    paused,
    running_proxy,
    says,
    user,
)

from agentloop import Opaque, Thinking

SDK_ERRORS = (openai.APIError, anthropic.APIError)
# What a client has of ANSWER when it is cut after this delta.
DELTA, SAID = ANSWER[50:60], ANSWER[:60]
REST = ANSWER.removeprefix(SAID)
PAGE = Response([b"<html>Bad Gateway</html>"], 502, {"content-type": "text/html"})
EARLY_FAULTS = {
    "rate limit": fails(429, "Rate limit reached.", retry_after_ms="1"),
    "page": lambda _: PAGE,
    "error in a 200": fails_in_200(529, "Overloaded"),
    "short body": lambda _: Response([b"{"], headers={"content-length": "999"}, drop=True),
    "empty": says(""),
    "blank": says("\n\n"),
    "cut call": cut(says(CALL), "987654321"),
    "dropped call": cut(says(CALL), "987654321", drop=True),
}


def thought(number):
    item = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
    return Thinking("Let me see.", "signed", extra={"responses": item})


THOUGHT = thought(1)


def repeats_its_last_words(whole, *more):
    def answer(seen):
        *_, begun, ask = seen.asked.request.messages
        assert whole.startswith(begun.text)
        return says(ask.text.rpartition("\n\n")[2] + whole.removeprefix(begun.text), *more)(seen)

    return answer


@pytest.mark.parametrize("fault", EARLY_FAULTS)
def test_an_early_failure_is_repeated_unseen(client, upstream, stream, fault):
    upstream.plays(EARLY_FAULTS[fault], says(ANSWER))
    before = len(client.proxy.log())
    response = client.post(stream=stream)
    first, second = upstream.seen
    assert (first.raw, response.data) == (second.raw, second.sent)
    assert [line["event"] for line in client.proxy.log()[before:]] == ["repeated"]


def test_a_stated_wait_is_kept(proxy, upstream):
    upstream.plays(fails(429, "Rate limit reached. Please try again in 50ms."), says(ANSWER))
    assert Client(proxy, "chat").ask(False) == (ANSWER, [])
    assert proxy.log()[-1]["wait"] == pytest.approx(0.05, abs=0.002)


@pytest.mark.parametrize(
    "rest", [repeats_its_last_words(ANSWER), says(REST), says(ANSWER)], ids=["repeats", "goes on", "restarts"]
)
def test_a_cut_reply_is_continued(client, upstream, rest):
    upstream.plays(cut(says(ANSWER), DELTA), rest)
    assert client.ask(True) == (ANSWER, [])
    assert len(upstream.seen) == 2


def test_a_reply_is_continued_as_often_as_it_breaks(client, upstream):
    again = cut(says(REST), REST[10:20], error=(529, "Overloaded"))
    upstream.plays(
        cut(says(ANSWER), DELTA, drop=True), again, fails(503, "Busy"), repeats_its_last_words(ANSWER)
    )
    assert client.ask(True) == (ANSWER, [])
    assert upstream.seen[-1].asked.request.messages[-2].text == ANSWER[:80]


def test_a_call_that_is_cut_after_text_reaches_the_client_whole_and_once(client, upstream):
    forgetful, mindful = repeats_its_last_words(ANSWER), says(thought(2), CALL)
    upstream.plays(cut(says(THOUGHT, ANSWER, CALL), "987654321"), forgetful, mindful)
    assert client.ask(True) == (ANSWER, [{"key": 987654321}])
    assert len(upstream.seen) == 3


def test_a_cut_after_whole_thinking_is_repeated(client, upstream):
    upstream.plays(cut(says(THOUGHT, CALL), "987654321"), says(thought(2), CALL))
    assert client.ask(True) == ("", [{"key": 987654321}])
    if client.form == "anthropic":
        assert [block.signature for block in client.reply.content[:-1]] == ["signed", "signed"]


def test_a_continued_response_keeps_its_ids_and_can_be_built_on(proxy, upstream):
    client = Client(proxy, "responses")
    upstream.plays(cut(says(ANSWER), DELTA), says(THOUGHT, REST), says("More."))
    client.ask(True)
    events, reply = client.events, client.reply
    assert reply.id == events[0].response.id
    assert {event.item_id for event in events if hasattr(event, "item_id")} == {
        item.id for item in reply.output
    }
    assert [event.sequence_number for event in events] == list(range(len(events)))
    client.ask(False, previous_response_id=reply.id)
    stored = upstream.seen[-1].body["previous_response_id"]
    assert stored != reply.id
    assert stored.encode() in upstream.seen[1].sent


@pytest.mark.parametrize(
    "rest",
    [
        says("Sure! Here is another answer."),
        says(ANSWER[:30] + "other words"),
        says(SAID),
        says(""),
        fails(401, "Invalid API key"),
    ],
    ids=["another reply", "another ending", "nothing new", "empty", "refused"],
)
def test_what_cannot_be_continued_makes_the_client_raise(client, upstream, rest):
    upstream.plays(cut(says(ANSWER), DELTA), rest)
    stops = {"stop": ["END"]} if client.form == "chat" else {}  # with which a first reply may be empty
    with pytest.raises(SDK_ERRORS):
        client.ask(True, **stops)
    assert "".join(client.shown) == SAID
    upstream.plays(cut(says(ANSWER), DELTA), rest)
    with pytest.raises(IncompleteRead):  # for a client that passes over error events
        client.post(stream=True)


def test_a_reply_under_a_schema_is_asked_for_again_and_must_come_out_the_same(proxy, upstream):
    client, fields = Client(proxy, "chat"), {"stream": True, "response_format": {"type": "json_object"}}
    upstream.plays(cut(says('{"town": "Oslo"}'), "town"), says('{"city": "Lima"}'), says('{"town": "Oslo"}'))
    events = [line[6:] for line in client.post(**fields).data.splitlines() if line.startswith(b"data: {")]
    assert (
        "".join(json.loads(e)["choices"][0]["delta"].get("content", "") for e in events) == '{"town": "Oslo"}'
    )
    assert len({seen.raw for seen in upstream.seen}) == 1


def test_unsigned_thinking_is_never_completed(proxy, upstream):
    upstream.plays(cut(says(THOUGHT, ANSWER), "Let me see"))
    with pytest.raises(anthropic.APIError):
        Client(proxy, "anthropic").ask(True)
    assert len(upstream.seen) == 1


def test_a_servers_own_tool_is_not_run_twice(proxy, upstream):
    ran = Opaque("responses", {"type": "mcp_call", "id": "mcp_1", "name": "pay"})
    upstream.plays(cut(says(ran, ANSWER), DELTA))
    with pytest.raises(openai.APIError):
        Client(proxy, "responses").ask(True)
    assert len(upstream.seen) == 1


@pytest.mark.parametrize(
    ("field", "fault", "attempts"),
    [
        ("previous_response_id", "error in a 200", 2),
        ("conversation", "rate limit", 2),
        ("conversation", "error in a 200", 1),
        ("conversation", "page", 1),
    ],
)
def test_stored_history_is_repeated_only_when_that_is_safe(proxy, upstream, field, fault, attempts):
    upstream.plays(EARLY_FAULTS[fault], says(ANSWER))
    response = Client(proxy, "responses").post(**{field: "stored_1"})
    assert (len(upstream.seen), response.status == 200) == (attempts, attempts == 2)


@pytest.mark.parametrize(
    ("fault", "status"), [("error in a 200", 529), ("empty", 502), ("page", 502), ("rate limit", 429)]
)
def test_a_lasting_failure_is_raised_and_only_one_layer_retries(client, upstream, stream, fault, status):
    upstream.plays(EARLY_FAULTS[fault])
    with pytest.raises(SDK_ERRORS) as caught:
        client.ask(stream)
    assert caught.value.status_code in (status, 502)
    assert caught.value.response.json()["error"]["message"]
    assert len([seen for seen in upstream.seen if seen.raw == upstream.seen[0].raw]) == 4


@pytest.mark.parametrize("form", [fails, fails_in_200])
def test_a_long_wait_reaches_the_client(client, upstream, stream, form):
    upstream.plays(form(429, "Rate limit reached. Please try again in 2h."))
    response = client.post(stream=stream)
    assert (response.status, response.getheader("retry-after"), len(upstream.seen)) == (429, "7200", 1)
    assert json.loads(response.data).keys() == client.codec.error_body(429, "").keys()


def test_a_bad_key_is_passed_on_at_once(client, upstream, stream):
    upstream.plays(fails(401, "Invalid API key"))
    response = client.post(stream=stream)
    assert (response.status, [seen.sent for seen in upstream.seen]) == (401, [response.data])


def test_an_upstream_that_is_down_is_a_502(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with running_proxy(url, tmp_path, "--base-delay", "0.001") as proxy:
            assert Client(proxy, "chat").post().status == proxy.call("/v1/models", method="GET").status == 502
            assert [line["event"] for line in proxy.log()] == ["repeated"] * 3 + ["stopped"] * 2


def test_a_stall_is_cut_but_a_slow_whole_reply_is_not(upstream, tmp_path):
    with running_proxy(upstream.url, tmp_path, "--base-delay", "0.001", "--stall-timeout", "0.5") as proxy:
        upstream.plays(paused(says(ANSWER), DELTA, threading.Event()), says(REST))
        assert Client(proxy, "chat").ask(True) == (ANSWER, [])
        upstream.plays(lambda seen: Response([1.0, *says(ANSWER)(seen).parts]))
        assert (Client(proxy, "chat").ask(False), len(upstream.seen)) == ((ANSWER, []), 1)


def test_a_refused_form_is_reshaped_for_that_conversation_and_healthy_requests_are_left_alone(
    proxy, upstream
):
    def no_system_role(seen):
        refused = any(
            item["role"] == "system" and "brief" in item["content"] for item in seen.body["messages"]
        )
        return (fails(400, "System role not supported") if refused else says(ANSWER))(seen)

    def post(system, *messages):
        body = client.body(messages, temperature=0.5)
        body["messages"].insert(0, {"role": "system", "content": system})
        upstream.plays(no_system_role)
        return proxy.call(client.path, body), body

    client = Client(proxy, "chat")
    response, _ = post("Be brief.", user("One."))
    assert (client.text(response), response.getheader("x-agentloop-reshaped")) == (ANSWER, "no-system")
    post("Be brief.", user("One."), assistant(ANSWER), user("Two."))
    [seen] = upstream.seen
    assert ("Be brief." in seen.body["messages"][0]["content"], seen.body["temperature"]) == (True, 0.5)
    _, body = post("Be kind.", user("Another conversation."))
    assert [seen.body for seen in upstream.seen] == [body]


def test_when_no_form_helps_the_client_gets_the_first_refusal(proxy, upstream):
    upstream.plays(fails(400, "Unrecognized request argument supplied: stream_options"), fails(400, "No."))
    response = Client(proxy, "chat").post(stream=True, stream_options={"include_usage": True})
    assert "stream_options" not in upstream.seen[1].body
    assert (response.status, response.data) == (400, upstream.seen[0].sent)


def test_a_client_gets_the_kind_of_reply_that_it_asked_for(client, upstream, stream):
    def the_other_kind(seen):
        seen.raw = json.dumps(seen.body | {"stream": not stream}).encode()
        return says(ANSWER, CALL)(seen)

    upstream.plays(the_other_kind)
    assert client.ask(stream) == (ANSWER, [{"key": 987654321}])


def test_a_cut_among_several_choices_is_no_answer(proxy, upstream):
    chunks = [{"index": 0, "delta": {"content": "One"}}, {"index": 0, "delta": {}, "finish_reason": "stop"}]
    events = [f"data: {json.dumps({'choices': [chunk]})}\n\n".encode() for chunk in chunks]
    upstream.plays(lambda _: Response([events[0], 0.05, events[1]], headers=EVENTS))
    with pytest.raises(IncompleteRead):
        Client(proxy, "chat").post(stream=True, n=2)


def test_a_server_that_never_gives_a_finish_reason_is_learned(proxy, upstream):
    def unlabelled(seen):
        response = says(ANSWER)(seen)
        del response.parts[-2]
        return response

    client = Client(proxy, "chat")
    upstream.plays(unlabelled)
    client.post(stream=True)
    upstream.plays(unlabelled)
    assert [client.post(stream=True).data] == [seen.sent for seen in upstream.seen]


@pytest.mark.parametrize("calls", [(), (CALL,)], ids=["answer", "call"])
def test_wherever_a_stream_is_cut_the_client_gets_the_whole_reply(client, upstream, calls):
    def cut_at(at):
        return lambda seen: Response([*says(THOUGHT, ANSWER, *calls)(seen).parts[:at], 0.02], headers=EVENTS)

    def again(seen):
        is_continuation = len(seen.asked.request.messages) > 1
        return (
            repeats_its_last_words(ANSWER, *calls) if is_continuation else says(thought(2), ANSWER, *calls)
        )(seen)

    upstream.plays(says(THOUGHT, ANSWER, *calls))
    raised = []
    for at in range(client.post(stream=True).data.count(b"\n\n")):
        upstream.plays(cut_at(at), again)
        try:
            assert client.ask(True) == (ANSWER, [call.arguments for call in calls])
        except SDK_ERRORS:
            raised.append(upstream.seen[0].sent)
    # Only a cut inside signed thinking is past mending.
    assert len(raised) <= 3
    assert not [sent for sent in raised if b"The river" in sent]


def test_a_whole_message_that_lost_only_its_last_event_gets_it(proxy, upstream):
    upstream.plays(cut(says(ANSWER), "end_turn", drop=True))
    assert Client(proxy, "anthropic").post(stream=True).data.endswith(b'{"type":"message_stop"}\n\n')
    assert len(upstream.seen) == 1
