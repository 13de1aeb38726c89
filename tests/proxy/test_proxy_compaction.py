"""An overflow is repaired once, and the repair is found again for the same history and no other."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from proxy_support import (
    ANSWER,
    CALL,
    FORMATS,
    Client,
    assistant,
    cut,
    facts_in,
    fails,
    fails_in_200,
    result,
    running_proxy,
    says,
    turns,
    user,
    window,
)

from actors.domain.conversation.summary import Summary
from agentloop import Image, Text, ToolCall, Usage, UserMessage
from agentloop.proxy.memory import UNTOUCHED, Checkpoint, Memory

LIMIT = 4000
LONG = range(100, 110)
HEADER = "x-agentloop-compacted"
UNKNOWN_WORDING = fails(400, "acme E17: model is too long")


def recall(client, numbers, **keys):
    """The model must know these facts, and no others."""
    response = client.post([*turns(numbers), user("What do you know?")], **keys)
    assert facts_in(client.text(response)) == sorted(f"FACT-{n}" for n in numbers)
    return response


@pytest.mark.parametrize(
    "overflow",
    [
        None,
        UNKNOWN_WORDING,
        fails(500, "Context size has been exceeded."),
        fails_in_200(400, "prompt is too long"),
    ],
    ids=["stated", "guarded", "in a 500", "in a 200"],
)
def test_an_overflow_is_compacted_and_the_client_is_told(client, upstream, stream, overflow):
    upstream.plays(window(LIMIT, overflow))
    before = len(client.proxy.log())
    response = client.post([*turns(LONG), user("What do you know?")], stream=stream)
    assert (response.status, response.data) == (200, upstream.seen[-1].sent)
    assert response.getheader(HEADER).startswith("summarised=")
    assert len(facts_in(upstream.seen[-1].raw.decode())) == len(LONG)
    assert [line["event"] for line in client.proxy.log()[before:]] == ["compacted"]


def test_a_long_conversation_pays_for_each_summary_once(client, upstream):
    upstream.plays(window(LIMIT))
    for end in range(101, 131):
        recall(client, range(100, end))
    rejected = [seen for seen in upstream.seen if len(seen.raw) // 4 > LIMIT]
    assert 3 <= len(rejected) <= 7
    assert len(upstream.summaries) <= 2 * len(rejected)


def test_a_summary_is_found_again_when_marks_move_and_text_changes_its_form(proxy, upstream):
    client = Client(proxy, "anthropic")
    upstream.plays(window(LIMIT))
    for marked in (0, 2, 18):
        body = client.body([*turns(LONG), user("Go.")], system=f"It is {marked} o'clock.")
        for at, message in enumerate(body["messages"]):
            text = (
                message["content"] if isinstance(message["content"], str) else message["content"][0]["text"]
            )
            block = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
            message["content"] = [block] if at == marked else text
        assert proxy.call(client.path, body).getheader(HEADER)
        assert marked == 0 or len(upstream.seen) == 1
        sent = upstream.seen[-1].body
        assert (sent["messages"][-3:], sent["system"]) == (body["messages"][-3:], body["system"])
        upstream.plays(window(LIMIT))


def test_an_edited_history_gets_no_stale_summary(client, upstream):
    upstream.plays(window(LIMIT))
    for numbers in (LONG, [900, *LONG[1:]], [*LONG[:3], *range(800, 807)], LONG[2:], [*LONG, 110]):
        recall(client, numbers)


def test_a_history_that_fits_again_is_sent_as_it_is(client, upstream):
    upstream.plays(window(LIMIT))
    client.post([*turns([100, 101]), *turns([102], 14_000), user("Go.")])
    assert upstream.summaries
    assert recall(client, [100, 101]).getheader(HEADER) is None


def test_a_shorter_branch_that_overflows_takes_up_the_summary(client, upstream):
    upstream.plays(window(LIMIT))
    client.post([*turns(LONG), user("word " * 800)])
    upstream.plays(window(LIMIT))
    recall(client, LONG)
    recall(client, LONG)
    assert (len(upstream.seen), upstream.summaries) == (3, [])


@pytest.mark.parametrize(
    "other",
    [
        {"headers": {"authorization": "Bearer sk-second"}},
        {"headers": {"x-api-key": "k"}},
        {"model": "another"},
    ],
)
def test_no_two_keys_or_models_share_a_summary(client, upstream, other):
    upstream.plays(window(LIMIT))
    recall(client, LONG)
    upstream.plays(window(LIMIT))
    recall(client, LONG, **other)
    assert upstream.summaries
    assert all(seen.headers.items() >= other.get("headers", {}).items() for seen in upstream.seen)


def test_a_load_balancers_cookie_is_no_credential(proxy, upstream):
    client = Client(proxy, "chat")
    for cookie, pays in [
        ("who=first-user; AWSALB=1", True),
        ("AWSALB=2; who=first-user", False),
        ("who=other", True),
    ]:
        upstream.plays(window(LIMIT))
        recall(client, LONG, headers={"cookie": cookie})
        assert bool(upstream.summaries) == pays


def test_a_history_of_megabytes_is_compacted_and_found_again(proxy, upstream):
    client, history = Client(proxy, "chat"), [*turns(LONG, 150_000), user("Go.")]
    for pays in (True, False):
        upstream.plays(window(200_000))
        assert len(facts_in(client.text(client.post(history)))) == len(LONG)
        assert bool(upstream.summaries) == pays


def test_requests_that_overflow_together_share_one_summary(proxy, upstream):
    upstream.plays(window(LIMIT))
    recall(Client(proxy, "chat"), LONG)
    alone, client = len(upstream.summaries), Client(proxy, "chat")
    upstream.plays(window(LIMIT))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: recall(client, LONG), range(4)))
    assert len(upstream.summaries) == alone


def test_instructions_tools_and_the_clients_own_fields_stay(proxy, upstream):
    client, tools = Client(proxy, "chat"), [{"type": "function", "function": {"name": "lookup"}, "x": 1}]
    fields = {"tools": tools, "tool_choice": "required", "store": False, "stop": ["Notes"]}
    body = client.body([*turns(LONG), user("Go.")], **fields)
    rules = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Never guess."}]
    body["messages"][:2] = [rules[0], *body["messages"][:2], rules[1]]
    upstream.plays(window(LIMIT))
    proxy.call(client.path, body, {"idempotency-key": "once-only"})
    last, summary = upstream.seen[-1], upstream.summaries[0].body
    assert [item for item in last.body["messages"] if item["role"] in ("system", "developer")] == rules
    assert last.body | {"messages": None} == body | {"messages": None}
    assert summary.keys() & fields.keys() == {"store"}
    assert ["idempotency-key" in seen.headers for seen in upstream.seen].count(True) == 1


def test_a_huge_result_is_clipped_and_stays_clipped(client, upstream):
    history = [user("Look."), assistant(CALL), result(f"FACT-1 {'word ' * 9000} FACT-2")]
    upstream.plays(window(LIMIT))
    response = client.post(history)
    assert (client.text(response), response.getheader(HEADER)) == (
        "I know FACT-1 FACT-2",
        "summarised=0, shortened=1",
    )
    client.post([*history, assistant("Done."), user("Thanks.")])
    assert len(upstream.seen) == 3
    assert b"recall" not in upstream.seen[-1].raw


def test_the_task_outlasts_many_compactions_word_for_word(client, upstream):
    history = [user(task := "Count the bridges of Oslo, and never name a ferry.")]
    upstream.plays(window(LIMIT))
    for n in range(24):
        call = ToolCall(f"call_{n}", "lookup", {"key": n})
        history += [assistant(call), result(f"{'word ' * 200} FACT-{n} {'word ' * 200}", call)]
        assert len(facts_in(client.text(client.post(history)))) == n + 1
        messages = upstream.seen[-1].asked.request.messages
        assert task in messages[0].text
        calls = [call.id for m in messages if m.role == "assistant" for call in m.tool_calls]
        assert calls == [m.tool_call_id for m in messages if m.role == "toolResult"]
    assert len(upstream.summaries) >= 3


def test_old_images_leave_first(client, upstream):
    picture = UserMessage((Text("FACT-1"), Image("QUJD" * 9000, "image/png")))
    upstream.plays(window(LIMIT, fails(413, "Request exceeds the maximum size")))
    assert client.text(client.post([picture, assistant("Seen."), user("Go.")])) == "I know FACT-1"
    assert len(upstream.seen) == 2


def test_a_prompt_that_can_never_fit_fails_and_does_not_spoil_the_next(client, upstream):
    history = turns([1]) + turns([2], 40_000)[:1]
    upstream.plays(window(LIMIT))
    response = client.post(history)
    assert (response.status, upstream.summaries) == (400, [])
    assert "by itself" in json.loads(response.data)["error"]["message"]
    body = client.body(history)
    body[client.codec.HISTORY_FIELD].append({"role": "user", "content": "Never mind."})
    assert client.text(client.proxy.call(client.path, body)) == "I know FACT-1 FACT-2"


def test_a_cap_that_fills_the_window_is_lowered_and_costs_no_history(proxy, upstream):
    def counts_the_cap(seen):
        given, cap = len(seen.raw) // 4, seen.body["max_tokens"]
        text = f"input length and `max_tokens` exceed context limit: {given} + {cap} > 8000"
        return (fails(400, text) if given + cap > 8000 else says(ANSWER))(seen)

    client = Client(proxy, "anthropic")
    upstream.plays(counts_the_cap)
    response = client.post([*turns([1, 2]), user("Go.")], max_tokens=7900)
    first, second = upstream.seen
    assert (client.text(response), response.getheader("x-agentloop-reshaped")) == (ANSWER, "lower-cap")
    assert first.body["messages"] == second.body["messages"]


def test_a_reply_that_the_window_cut_short_is_asked_for_again(client, upstream):
    upstream.plays(says("The", stop_reason="length", usage=Usage(4090, 6)), window(LIMIT))
    assert recall(client, LONG[:7]).getheader(HEADER)


def test_input_that_the_server_dropped_in_silence_is_compacted(client, upstream):
    upstream.plays(*[says("I know little.", usage=Usage(2048, 5))] * 2, window(2048))
    assert client.text(client.post([*turns(LONG), user("One low count shows nothing.")])) == "I know little."
    assert recall(client, LONG).getheader(HEADER)


def test_half_a_surrogate_pair_does_not_stop_a_compaction(client, upstream):
    upstream.plays(window(LIMIT))
    body = json.dumps(client.body([*turns(LONG), user("Go.")])).replace("Noted.", "Noted \\ud83d")
    assert len(facts_in(client.text(client.proxy.call(client.path, body.encode())))) == len(LONG)


def test_a_summary_that_meets_a_long_wait_tells_the_client_to_wait(client, upstream):
    upstream.plays(window(LIMIT), fails(429, "Rate limit reached.", retry_after="3600"))
    response = client.post([*turns(LONG), user("Go.")])
    assert (response.status, response.getheader("retry-after"), response.getheader(HEADER)) == (
        429,
        "3600",
        None,
    )


def test_a_second_overflow_stops(client, upstream):
    upstream.plays(lambda seen: (says("Notes.") if seen.is_summary else UNKNOWN_WORDING)(seen))
    assert client.post([*turns(LONG), user("Go.")]).status == 400
    assert len(upstream.seen) - len(upstream.summaries) == 2


def test_stored_history_is_never_compacted(proxy, upstream):
    client, history = Client(proxy, "responses"), [*turns(LONG), user("Go.")]
    upstream.plays(window(LIMIT))
    client.post(history)
    upstream.plays(window(LIMIT))
    response = client.post(history, previous_response_id="resp_1")
    assert (response.status, [seen.sent for seen in upstream.seen]) == (400, [response.data])


def test_the_store_is_bounded_and_forgets_what_is_least_used():
    memory, checkpoint = Memory(100_000), Checkpoint(1, summary=Summary("word " * 2000))
    for n in range(100):
        memory.keep(b"scope", b"%d" % n, checkpoint)
        memory.longest_match(b"scope", [b"0"])
    kept = [n for n in range(100) if memory.longest_match(b"scope", [b"%d" % n]) != UNTOUCHED]
    assert kept == [0, *range(92, 100)]


@pytest.fixture(scope="module")
def rewriter(upstream, tmp_path_factory):
    options = "--rewrite-only", "--guard", "model is too long"
    with running_proxy(upstream.url, tmp_path_factory.mktemp("rewriter"), *options) as proxy:
        yield proxy


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("fault", [UNKNOWN_WORDING, fails_in_200(500, "acme E17: model is too long\r\nx: y")])
def test_rewrite_only_puts_an_overflow_in_the_vendors_words(rewriter, upstream, form, stream, fault):
    client = Client(rewriter, form)
    upstream.plays(fault)
    response = client.post([*turns(LONG), user("Go.")], stream=stream)
    assert (response.status, len(upstream.seen)) == (400, 1)
    assert (
        "prompt is too long" if form == "anthropic" else "context_length_exceeded"
    ) in response.data.decode()
    assert response.getheader("x-agentloop-original-error").startswith("acme E17: model is too long")
    assert rewriter.log()[-1]["event"] == "rewritten"
    assert "acme" not in rewriter.log_path.read_text()


@pytest.mark.parametrize("form", FORMATS)
def test_rewrite_only_passes_all_else_but_never_ends_a_cut_tidily(rewriter, upstream, form, stream):
    client = Client(rewriter, form)
    for answer in (fails(429, "Rate limit"), fails_in_200(529, "Overloaded"), says(""), window(10)):
        upstream.plays(answer)
        assert [client.post(stream=stream).data] == [seen.sent for seen in upstream.seen]
    upstream.plays(cut(says(CALL), "987654321"))
    assert client.post(stream=stream).status == 502
