"""Streams as real servers send them, each with its one possible reading."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mock_server import anthropic_block, anthropic_end, anthropic_event, openai_chunk

import agentloop
from actors.domain.conversation.cleaning import clean_reply
from agentloop import Usage
from agentloop.wire import CODECS
from agentloop.wire.fields import dumps
from agentloop.wire.requests import encode_messages
from agentloop.wire.sse import Splitter

TOOLS = {"tools": [{"type": "function", "function": {"name": name}} for name in ("save_note", "f", "g")]}
STOP = openai_chunk(finish="stop")


def read(format, *events, body=TOOLS):
    reader, splitter = CODECS[format].reader(body), Splitter()
    frames = splitter.feed("".join(events).encode()) + splitter.flush()
    deltas = [delta for frame in frames for delta in reader.feed(frame)]
    shown = {kind: "".join(d.text for d in deltas if d.kind == kind) for kind in ("text", "thinking")}
    return clean_reply(reader.end()), shown


def sent_back(format, message):
    return encode_messages(CODECS[format], [message])


def piece(index, id, name, arguments):
    return openai_chunk(
        {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}
    )


def texts(*contents):
    return [openai_chunk({"content": content}) for content in contents]


A, B, HEAD, TAIL = '{"n": 1}', '{"n": 2}', '{"n":', " 1}"
ONE, TWO = [("f", {"n": 1})], [("f", {"n": 1}), ("f", {"n": 2})]
CALLS = {
    "a name in pieces": (
        [(0, "a", "save_", ""), (0, None, "note", None), (0, None, None, A)],
        [("save_note", {"n": 1})],
    ),
    "a name that grows": ([(0, "a", "save", ""), (0, None, "save_note", A)], [("save_note", {"n": 1})]),
    "a name on every piece": ([(0, "a", "f", HEAD), (0, "a", "f", TAIL), (0, "a", "f", "")], ONE),
    "a name after the arguments": ([(0, "a", None, A), (0, None, "f", None)], ONE),
    "a new id on every piece": ([(0, "a", "f", HEAD), (0, "b", "f", " 1"), (0, "c", "", "}")], ONE),
    "a new index on every piece": ([(0, "a", "f", HEAD), (1, None, None, TAIL)], ONE),
    "one index": ([(0, "a", "f", A), (0, "b", "f", B)], TWO),
    "one index, interleaved": ([(0, "a", "f", HEAD), (0, "b", "f", B), (0, "a", None, TAIL)], TWO),
    "one index and one id": ([(0, "a", "f", A), (0, "a", "f", ""), (0, None, None, B)], TWO),
    "a head at the index before": ([(0, "a", "f", A), (0, "b", "f", HEAD), (1, None, None, " 2}")], TWO),
    "no index and no id": ([(None, None, "f", A), (None, None, "f", B)], TWO),
    "no index, id or arguments": ([(None, "", "f", ""), (None, "", "g", "")], [("f", {}), ("g", {})]),
    "pieces, then the whole": ([(0, "a", "f", HEAD), (0, None, None, TAIL), (0, None, None, A)], ONE),
    "the whole again, respaced": ([(0, "a", "f", '{"n":1}'), (0, "a", "f", A)], ONE),
    "each piece the whole so far": ([(0, "a", "f", "{"), (0, None, None, HEAD), (0, None, None, A)], ONE),
    "a placeholder first": ([(0, "a", "f", "{}"), (0, None, None, HEAD), (0, None, None, TAIL)], ONE),
    "a placeholder last": ([(0, "a", "f", A), (0, None, None, "{}")], ONE),
    "a placeholder with no name": ([(0, "a", "f", A), (1, "", "", "{}")], ONE),
    "a name in another style": ([(0, "a", " functions.SaveNote<|channel|>x", A)], [("save_note", {"n": 1})]),
    "a name of no tool": ([(0, "a", "save_notes", A)], [("save_notes", {"n": 1})]),
    "null": ([(0, "a", "f", "null")], [("f", {})]),
    "an object": ([(0, "a", "f", {"n": 1})], ONE),
    "quoted": ([(0, "a", "f", json.dumps(A))], ONE),
    "a raw line break": ([(0, "a", "f", '{"n": "x\ny"}')], [("f", {"n": "x\ny"})]),
    "one call at two indexes": ([(0, "a", "f", A), (1, "a", "f", A)], ONE),
    "two calls alike but for their ids": ([(0, "a", "f", A), (1, "b", "f", A)], ONE * 2),
    "two calls alike with no ids": ([(0, "", "f", A), (1, "", "f", A)], ONE * 2),
    "an empty piece after": ([(0, "a", "f", A), (1, "", "", "")], ONE),
}


@pytest.mark.parametrize(("pieces", "calls"), CALLS.values(), ids=CALLS)
def test_tool_calls_are_joined(pieces, calls):
    message, _ = read("chat", *[piece(*one) for one in pieces], STOP)
    assert [(call.name, call.arguments, call.malformed) for call in message.tool_calls] == [
        (*c, None) for c in calls
    ]
    assert message.stop_reason == "toolUse"


@pytest.mark.parametrize("pieces", [[A, B], [HEAD], ["[1]"], ['{"text": "x = ', "{}"]])
def test_arguments_with_no_one_reading_are_never_guessed(pieces):
    message, _ = read("chat", piece(0, "a", "f", ""), *[piece(0, None, None, one) for one in pieces], STOP)
    assert [call.malformed for call in message.tool_calls] == ["".join(pieces)]


TEXTS = {
    "tags in pieces": (["\n<thi", "nk>Hm.</th", "ink>\n", "\nFour."], "Hm.", "Four."),
    "other tags": (["[THINK]Hm.[/THINK]Four."], "Hm.", "Four."),
    "a mention": (["Use <think>", " and </think>."], "", "Use <think> and </think>."),
    "nearly a tag": (["<th", "ead>"], "", "<thead>"),
    "the start of a tag": (["<th"], "", "<th"),
    "typed parts": (
        [[{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Fo"}], "ur."],
        "Hm.",
        "Four.",
    ),
    "a real repeat": (["ha ", "ha ", "ha "], "", "ha ha ha "),
}


@pytest.mark.parametrize(("contents", "thinking", "text"), TEXTS.values(), ids=TEXTS)
def test_thinking_is_told_from_text_as_it_streams(contents, thinking, text):
    message, shown = read("chat", *texts(*contents), STOP)
    assert shown == {"thinking": thinking, "text": text}
    assert [block.text for block in message.content] == [one for one in (thinking, text) if one]


WHOLE = {"index": 0, "message": {"content": "It is Oslo."}, "finish_reason": "stop"}
ANSWERS = {
    "a closing tag straight after a sentence": [*texts("Hm.</think>It is Oslo."), STOP],
    "events framed twice": [f"data: {event}" for event in (*texts("It is Oslo."), STOP)],
    "only a closing tag": [*texts("Hm.\n</think>\n\nIt is Oslo."), STOP],
    "each piece the whole so far": [*texts("It", "It is", "It is Oslo."), STOP],
    "the whole again with the finish": [
        *texts("It is", " Oslo."),
        openai_chunk({"content": "It is Oslo."}, "stop"),
    ],
    "a message after the deltas": [*texts("It is Oslo."), openai_chunk(choices=[WHOLE])],
    "a message and no deltas": [openai_chunk(choices=[WHOLE | {"delta": {"role": "assistant"}}])],
    "an empty reason on each piece": [
        openai_chunk({"content": "It is"}, ""),
        openai_chunk({"content": " Oslo."}, "eos"),
    ],
    "keep-alives": [
        ": hi\n\n",
        "data:\n\n",
        "data: ping\n\n",
        "event: ping\ndata: {}\n\n",
        *texts("It is Oslo."),
        STOP,
    ],
    "no blank lines": [line[:-1] for line in (*texts("It is", " Oslo."), STOP, "data: [DONE]\n\n")],
    "an error that is none": [openai_chunk(error={"code": 0, "message": ""}), *texts("It is Oslo."), STOP],
    "rubbish after the finish": [*texts("It is Oslo."), STOP, "data: {cost\n\n"],
    "text after the final event": [*texts("It is Oslo."), STOP, "data: [DONE]\n\n", *texts("!")],
}


@pytest.mark.parametrize("events", ANSWERS.values(), ids=ANSWERS)
def test_the_answer_is_whole_and_is_there_once(events):
    message, _ = read("chat", *events)
    assert (message.stop_reason, message.text) == ("stop", "It is Oslo.")


def test_a_call_left_in_the_text_is_asked_for_again_if_its_tool_was_offered():
    call = '<tool_call>{"name": "save_note"}</tool_call>\n'
    assert agentloop.classify(read("chat", *texts(call), STOP)[0].error_message).kind == "transient"
    assert not read("chat", *texts(call), STOP, body={})[0].failed
    assert not read("chat", *texts(call, "is how it is written."), STOP)[0].failed


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (openai_chunk({"content": "The prompt is too long."})[:-20], "transient"),
        ('data: {"code": 400, "message": "The prompt is too long."}\n\n', "overflow"),
        ("data: {'error': 'The prompt is too long.'}\n\n", "overflow"),
        ('data: {"message": "ping"}\n\n', "transient"),
        (openai_chunk(prompt_filter_results=[{"content_filter_results": {}}]), "transient"),
    ],
)
def test_the_servers_last_words_decide_on_a_cut_stream_and_the_models_do_not(last, kind):
    assert agentloop.classify(read("chat", *texts("So"), last)[0].error_message).kind == kind


def test_a_character_may_be_split_between_events():
    assert read("chat", *texts("\ud83d", "\ude00"), STOP)[0].text == "😀"


def test_a_tag_that_never_closes_is_thinking_unless_the_reply_is_an_answer():
    assert read("chat", *texts("<think> opens it."), STOP)[0].text == "<think> opens it."
    assert read("chat", *texts("<think>Hm"), openai_chunk(finish="length"))[0].text == ""


def test_further_choices_are_part_of_the_reply_unless_they_were_asked_for():
    events = [*texts("A"), openai_chunk(choices=[{"index": 1, "delta": {"content": "B"}}]), STOP]
    assert [read("chat", *events, body=body)[0].text for body in ({}, {"n": 2})] == ["AB", "A"]


def finishing(format, reason, text="Some words"):
    if format == "chat":
        return [*texts(text), openai_chunk(finish=reason), STOP]
    if format == "anthropic":
        return anthropic_block(0, {"type": "text", "text": text}) + anthropic_end(reason)
    response = {"status": "incomplete", "incomplete_details": {"reason": reason}}
    return [
        anthropic_event("response.output_text.delta", delta=text),
        anthropic_event("response.incomplete", response=response),
    ]


@pytest.mark.parametrize("format", CODECS)
@pytest.mark.parametrize(
    ("meaning", "reasons"),
    {
        "stop": "stop end_turn stop_sequence eos_token COMPLETE",
        "length": "length max_tokens MAX_TOKENS max_output_tokens model_length model_context_window_exceeded "
        "truncated limit",
        "pause": "pause_turn compaction",
        "content": "content_filter refusal SAFETY RECITATION sensitive guardrail_intervened ERROR_TOXIC",
        "transient": "error abort network_error insufficient_system_resource server_timeout OTHER tool_calls "
        "schema_enforcement_failed MALFORMED_FUNCTION_CALL reasoning_deadline_exceeded tool_use repetition time_limit",
    }.items(),
)
def test_a_finish_reason_is_acted_on_as_what_it_means(format, meaning, reasons):
    for reason in reasons.split():
        message, _ = read(format, *finishing(format, reason))
        verdict = agentloop.classify(message.error_message or "")
        assert (verdict.fault or verdict.kind if message.failed else message.stop_reason) == meaning, reason


@pytest.mark.parametrize("format", CODECS)
def test_a_full_window_is_an_overflow_when_it_left_no_room_for_a_word(format):
    reason = "model_context_window_exceeded"
    assert read(format, *finishing(format, reason))[0].window_full
    assert not read(format, *finishing(format, "length"))[0].window_full
    assert (
        agentloop.classify(read(format, *finishing(format, reason, ""))[0].error_message).kind == "overflow"
    )


NO_ANSWERS = {
    "an event whose start was lost": ("chat", *texts("Fo"), 'data: ent": "u"}}]}\n\n', *texts("r."), STOP),
    "a reason that says nothing": ("chat", *texts("Fo"), openai_chunk(finish="unknown"), "data: [DONE]\n\n"),
    "thinking that never closes": ("chat", *texts("<think>\nLet me"), STOP),
    "a call that has no closing mark": ("chat", *texts('[TOOL_CALLS][{"name": "save_note"}]'), STOP),
    "a final event in the middle of a call": (
        "anthropic",
        anthropic_event("content_block_start", index=0, content_block={"type": "tool_use", "name": "f"}),
        anthropic_event("message_stop"),
    ),
}


@pytest.mark.parametrize("name", NO_ANSWERS)
def test_what_only_looks_finished_is_asked_for_again(name):
    assert agentloop.classify(read(*NO_ANSWERS[name])[0].error_message or "").kind == "transient"


DECLINING = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "refusal", "refusal": "I will not."}],
}


@pytest.mark.parametrize(
    "events",
    [
        ("chat", openai_chunk({"refusal": "I will"}), openai_chunk({"refusal": " not."}), STOP),
        ("responses", anthropic_event("response.completed", response={"output": [DECLINING]})),
    ],
)
def test_a_models_marked_refusal_stops_the_prompt_with_its_words(events):
    error = read(*events)[0].error_message or ""
    assert (agentloop.classify(error).fault, error.endswith("I will not.")) == ("content", True)


def test_a_token_that_came_as_a_number_is_text():
    assert read("chat", *texts("It is ", 4, 0, "."), STOP)[0].text == "It is 40."


def test_a_call_that_only_the_closing_message_holds_is_read():
    whole = {"content": "Hm", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": A}}]}
    closing = openai_chunk(choices=[{"message": whole, "finish_reason": "tool_calls"}])
    for before in ([], [piece(0, "a", "f", A)]):
        message, _ = read("chat", *texts("Hm"), *before, closing)
        assert (message.text, [(it.name, it.arguments) for it in message.tool_calls]) == ("Hm", ONE)


def test_a_routers_tidy_reason_does_not_hide_the_vendors():
    choice = {"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}
    assert read("chat", *texts("Hm"), openai_chunk(choices=[choice]))[0].failed


@pytest.mark.parametrize(
    ("usage", "counted"),
    [
        ({"prompt_tokens": 90, "completion_tokens": 5, "total_tokens": 400}, Usage(90, 310)),
        ({"prompt_tokens": "90", "completion_tokens": None, "prompt_cache_hit_tokens": 80}, Usage(10, 0, 80)),
        ({"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 80}}, Usage(10, 0, 80)),
        ({"prompt_tokens": -1, "completion_tokens": "many", "total_tokens": 400}, Usage()),
    ],
)
def test_usage_is_counted_once_and_in_full(usage, counted):
    zeros = openai_chunk(usage={"prompt_tokens": 0, "completion_tokens": 0})
    assert read("chat", *texts("Hi"), STOP, openai_chunk(usage=usage), zeros)[0].usage == counted


def test_signatures_and_unknown_fields_go_back_joined():
    def detail(**fields):
        return openai_chunk(
            {"reasoning": fields.get("text"), "channel": "analysis", "reasoning_details": [fields]}
        )

    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "x"}
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}, "seal": {"by": "g"}}
    message, _ = read(
        "chat",
        *[detail(**text, text=one, signature="") for one in ("Hm", "Hm")],
        detail(**text, signature="sig"),
        detail(**sealed),
        *[openai_chunk({"tool_calls": [{"index": 0, **call}], "state": "s1", "nothing": None})] * 2,
        STOP,
    )
    details = [text | {"text": "HmHm", "signature": "sig"}, sealed]
    fields = {"reasoning": "HmHm", "reasoning_details": details, "state": "s1", "tool_calls": [call]}
    assert sent_back("chat", message) == [{"role": "assistant", "content": None, **fields}]
    assert sent_back("anthropic", message)[0]["content"] == [
        {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    ]


def test_thinking_in_tags_goes_back_beside_a_call_and_not_beside_an_answer():
    thought = texts("<think>Hm.</think>So.")
    assert sent_back("chat", read("chat", *thought, STOP)[0])[0]["content"] == "So."
    assert (
        sent_back("chat", read("chat", *thought, piece(0, "a", "f", A), STOP)[0])[0]["content"]
        == "<think>Hm.</think>So."
    )


def test_anthropic_blocks_go_back_as_they_came():
    search, found = (
        {"type": "server_tool_use", "id": "s", "name": "web_search"},
        {"type": "novel", "content": []},
    )
    message, _ = read(
        "anthropic",
        *anthropic_block(
            0, {"type": "compaction", "content": None}, {"type": "compaction_delta", "content": "Notes"}
        ),
        *anthropic_block(1, {"type": "thinking", "thinking": "H"}, {"thinking": "m."}),
        *anthropic_block(2, search | {"input": {}}, {"partial_json": HEAD}, {"partial_json": TAIL}),
        *anthropic_block(3, found),
        *anthropic_block(
            4,
            {"type": "text", "citations": None},
            {"citation": {"url": "u"}},
            {"text": "A"},
            {"signature": "late"},
        ),
        *anthropic_block(5, {"type": "text", "text": " "}),
        *anthropic_block(6, {"type": "text", "text": "B"}),
        *anthropic_end(),
    )
    assert sent_back("anthropic", message)[0]["content"] == [
        {"type": "compaction", "content": "Notes"},
        {"type": "thinking", "thinking": "Hm.", "signature": "late"},
        search | {"input": {"n": 1}},
        found,
        {"type": "text", "text": "A ", "citations": [{"url": "u"}]},
        {"type": "text", "text": "B"},
    ]
    assert sent_back("chat", message) == [{"role": "assistant", "content": "A B"}]


START = anthropic_event("message_start", message={})
CALL = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
HALF = anthropic_block(0, CALL, {"partial_json": HEAD})[:-1]
OSLO = anthropic_block(0, {"type": "text"}, {"text": "It is"}, {"text": " Oslo."})
UNTIDY = {
    "a retry spliced in": [START, *HALF, START, *OSLO],
    "a second start that is only a repeat": [START, *OSLO[:2], START, *OSLO[2:]],
    "no block start": OSLO[1:],
    "thinking inside a text block": anthropic_block(
        0, {"type": "text"}, {"thinking": "Hm."}, {"text": "It is Oslo."}
    ),
    "another model takes over": [
        *HALF,
        anthropic_event("content_block_stop", index=0, incomplete=True),
        *anthropic_block(0, {"type": "fallback"}),
        *OSLO,
    ],
}


@pytest.mark.parametrize("events", UNTIDY.values(), ids=UNTIDY)
def test_an_untidy_anthropic_stream_has_one_answer(events):
    message, _ = read("anthropic", *events, *anthropic_end())
    assert (message.stop_reason, message.text) == ("stop", "It is Oslo.")


def test_a_call_that_the_server_calls_incomplete_is_not_run():
    events = [*anthropic_block(0, CALL)[:1], anthropic_event("content_block_stop", index=0, incomplete=True)]
    assert read("anthropic", *events, *anthropic_end("max_tokens"))[0].tool_calls[0].malformed is not None


ITEMS = [
    {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"},
    {
        "type": "message",
        "id": "m",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "So.", "annotations": []}],
    },
    {"type": "function_call", "id": "fc", "call_id": "a", "name": "f", "arguments": '{"n":1}'},
]
DONE = [
    anthropic_event("response.output_item.done", output_index=at, item=item) for at, item in enumerate(ITEMS)
]
DELTAS = [
    DONE[0],
    anthropic_event("response.output_item.added", output_index=1, item=ITEMS[1] | {"content": []}),
    anthropic_event("response.output_text.delta", output_index=1, item_id="changes", delta="So."),
    anthropic_event("response.output_item.added", output_index=2, item=ITEMS[2] | {"arguments": ""}),
    anthropic_event("response.function_call_arguments.done", output_index=2, arguments=A),
]


@pytest.mark.parametrize(
    ("events", "output"), [([], ITEMS), (DONE, []), (DONE * 2, ITEMS), (DELTAS, None), (DELTAS + DONE, ITEMS)]
)
def test_a_response_is_read_from_whichever_events_hold_it(events, output):
    message, shown = read(
        "responses", *events, anthropic_event("response.completed", response={"output": output})
    )
    assert (sent_back("responses", message), shown["text"]) == (ITEMS, "So.")


def test_items_give_no_ids_once_their_reasoning_is_left_out():
    message, _ = read("responses", anthropic_event("response.completed", response={"output": ITEMS[1:]}))
    assert [item.get("id") for item in sent_back("responses", message)] == [None, None]


def test_a_failed_response_gives_its_error_and_not_its_output():
    response = {"output": ITEMS, "error": {"code": "server_error", "message": "No."}}
    message, _ = read("responses", anthropic_event("response.failed", response=response))
    assert message.error_message == 'No. {"code":"server_error"}'


def with_one_change(value, draw):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    if not keys or draw(st.integers(0, 5)) == 0:
        return draw(st.sampled_from([None, 7, "x", "\ud83d", True, [], [7], {}, {"a": [1]}]))
    value = value.copy()
    key = draw(st.sampled_from(keys))
    value[key] = with_one_change(value[key], draw)
    return value


@pytest.mark.parametrize("format", CODECS)
@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(data=st.data())
def test_no_field_of_any_type_makes_a_reader_raise(format, data):
    codec = CODECS[format]
    reply = agentloop.AssistantMessage(
        (agentloop.Thinking("Hm", "s"), agentloop.Text("Hi"), agentloop.ToolCall("a", "f", {}))
    )
    content, final = codec.write_stream(codec.decode_request({codec.HISTORY_FIELD: []}), reply)
    events = [json.loads(frame.data) for frame in Splitter().feed(b"".join(content + final[:1]))]
    at = data.draw(st.integers(0, len(events) - 1))
    events[at] = with_one_change(events[at], data.draw)
    message, _ = read(
        format,
        *[f"data: {json.dumps(event)}\n\n" for event in events[: at + data.draw(st.sampled_from([1, 99]))]],
    )
    assert message.failed or dumps(sent_back(format, message))


@pytest.mark.parametrize(
    ("first", "last", "is_summed"),
    [
        (9000, {"input_tokens": 27000}, True),
        (0, {"input_tokens": 27000, "server_tool_use": {"web_search_requests": 2}}, True),
        (1, {"input_tokens": 27000}, False),
        (27000, {"input_tokens": 0, "server_tool_use": {"web_search_requests": 0}}, False),
    ],
)
def test_input_that_is_summed_over_a_servers_own_turns_is_billed_and_marked(first, last, is_summed):
    start = anthropic_event("message_start", message={"usage": {"input_tokens": first}})
    message, _ = read(
        "anthropic", start, *OSLO, anthropic_event("message_delta", usage=last), *anthropic_end()
    )
    assert (message.usage.input, message.extra) == (27000, {"usage": {"summed": True}} if is_summed else None)
