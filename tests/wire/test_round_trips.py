"""What one side of a codec writes, the other side and the official SDKs read."""

import json

import pytest
from anthropic.types import Message
from attrs import evolve
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

import agentloop
from agentloop import AssistantMessage, Text, Thinking, ToolCall, Usage
from agentloop.wire import CODECS, codec_for
from agentloop.wire.errors import error_text
from agentloop.wire.requests import encode_messages
from agentloop.wire.sse import Splitter

every = pytest.mark.parametrize("codec", CODECS.values(), ids=CODECS)
MARK = {"cache_control": {"type": "ephemeral"}}
PNG = "data:image/png;base64,AAAA"
REPLY = AssistantMessage(
    (
        Thinking("Hmm.", "sig"),
        Text("Größe ✓"),
        ToolCall("a", "look", {"path": "x"}),
        ToolCall("b", "ring", {}),
    ),
    "toolUse",
    usage=Usage(10, 5, 80, 9),
)
HISTORIES = {
    "chat": [
        {
            "role": "user",
            "name": "ann",
            "content": [
                {"type": "text", "text": "See.", **MARK},
                {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}},
                {"type": "file", "file": {"file_id": "f"}},
            ],
        },
        {
            "role": "assistant",
            "content": None,
            "reasoning": "Hmm.",
            "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}],
            "tool_calls": [
                {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"n":1}'}, "seal": 1},
                {"id": "b", "type": "custom", "custom": {"name": "sh", "input": "ls"}},
            ],
        },
        {"role": "tool", "tool_call_id": "a", "content": "one"},
        {"role": "tool", "tool_call_id": "b", "content": ""},
        {"role": "developer", "content": "Be brief."},
    ],
    "anthropic": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "See.", **MARK},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
                {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hmm.", "signature": "sig"},
                {"type": "redacted_thinking", "data": "sealed"},
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                {"type": "tool_use", "id": "f:0", "name": "f", "input": {"n": 1}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "f:0", "content": [], "is_error": True},
                {"type": "text", "text": "Go on."},
            ],
        },
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
    ],
    "responses": [
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "See."},
                {"type": "input_image", "image_url": PNG, "detail": "low"},
                {"type": "input_file", "file_id": "f"},
            ],
        },
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "phase": "commentary",
            "content": [
                {"type": "output_text", "text": "A", "annotations": []},
                {"type": "refusal", "refusal": "B"},
            ],
        },
        {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "f", "arguments": '{"n":1}'},
        {"type": "custom_tool_call", "call_id": "b", "name": "sh", "input": "ls"},
        {"type": "function_call_output", "call_id": "a", "output": "one"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "two"},
        {"role": "assistant", "content": "Done."},
        {"role": "developer", "content": "Be brief."},
    ],
}


def asked_of(codec):
    history = {codec.HISTORY_FIELD: [{"role": "user", "content": "Hi"}]}
    return codec.decode_request({"model": "m", "stream_options": {"include_usage": True}, **history})


def read(codec, data, size=None):
    reader, splitter, size = codec.reader({}), Splitter(), size or len(data)
    frames = [frame for at in range(0, len(data), size) for frame in splitter.feed(data[at : at + size])]
    frames += splitter.flush()
    assert b"".join(frame.raw for frame in frames) == data
    deltas = [delta for frame in frames for delta in reader.feed(frame)]
    return reader.end(), deltas


def essence(message):
    calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
    return message.content[0].text, message.text, calls, message.stop_reason, message.usage


@every
def test_a_history_comes_back_with_all_that_the_loop_does_not_know(codec):
    items = HISTORIES[codec.NAME]
    asked = codec.decode_request({codec.HISTORY_FIELD: items})
    assert encode_messages(codec, asked.request.messages) == items
    assert sorted({at for source in asked.sources for at in source}) == list(range(len(items)))
    assert [m.tool_name for m in asked.request.messages if m.role == "toolResult"][0] == "f"  # noqa: RUF015


@every
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("size", [1, 7, None])
def test_a_stream_is_read_in_chunks_of_any_size(codec, size, newline):
    content, final = codec.write_stream(asked_of(codec), REPLY, list)
    message, deltas = read(codec, b"\xef\xbb\xbf" + b"".join(content + final).replace(b"\n", newline), size)
    assert essence(message) == essence(REPLY)
    assert [delta.text for delta in deltas if delta.kind == "text"] == list(REPLY.text)


@every
@pytest.mark.parametrize("reply", [REPLY, evolve(REPLY, stop_reason="length")])
def test_a_whole_reply_is_read_by_us_and_by_the_official_sdk(codec, reply):
    body, reader = codec.write_reply(asked_of(codec), reply), codec.reader({})
    {"chat": ChatCompletion, "anthropic": Message, "responses": Response}[codec.NAME].model_validate(body)
    reader.read_whole(json.dumps(body).encode())
    assert essence(reader.end()) == essence(reply)


@every
def test_a_stream_that_is_cut_at_any_byte_of_its_content_is_no_answer(codec):
    data = b"".join(codec.write_stream(asked_of(codec), REPLY).content)
    errors = {read(codec, data[:end])[0].error_message for end in range(1, len(data) + 1, 5)}
    assert {agentloop.classify(error).kind for error in errors} == {"transient"}


@every
def test_an_overflow_is_one_as_a_body_and_as_an_event(codec):
    text = codec.overflow_text(8000, 9000)
    whole = error_text(400, json.dumps(codec.error_body(400, text)).encode())
    for error in (whole, read(codec, codec.error_event(400, text))[0].error_message):
        verdict = agentloop.classify(error)
        assert (verdict.kind, verdict.limit, verdict.requested) == ("overflow", 8000, 9000)
    assert agentloop.classify(codec.overflow_text()).kind == "overflow"


@every
@pytest.mark.parametrize(
    "history", [None, 7, {}, [7], [{"role": "wizard", "content": "Hi"}], [{"role": "user", "content": 7}]]
)
def test_a_body_that_is_no_request_is_a_value_error(codec, history):
    for body in (history, {codec.HISTORY_FIELD: history}):
        with pytest.raises(ValueError, match="request"):
            codec.decode_request(body)


def test_a_path_names_its_format():
    paths = [
        "/v1/chat/completions",
        "/api/v1/messages/",
        "/responses",
        "/v1/messages/count_tokens",
        "/v1/threads/t/messages",
    ]
    assert [codec_for(path) for path in paths] == [*CODECS.values(), None, None]
