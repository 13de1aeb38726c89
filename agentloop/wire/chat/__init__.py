"""OpenAI's Chat Completions, as most other servers speak it too."""

from agentloop.wire.chat.decoding import decode_request
from agentloop.wire.chat.encoding import (
    CAP_FIELDS,
    HISTORY_FIELD,
    NAME,
    PATH,
    WIRE_CHANGES,
    add_history,
    encode_message,
    encode_settings,
    reshape_body,
)
from agentloop.wire.chat.reading import reader
from agentloop.wire.chat.writing import error_body, error_event, overflow_text, write_reply, write_stream

__all__ = [
    "CAP_FIELDS",
    "HISTORY_FIELD",
    "NAME",
    "PATH",
    "WIRE_CHANGES",
    "add_history",
    "decode_request",
    "encode_message",
    "encode_settings",
    "error_body",
    "error_event",
    "overflow_text",
    "reader",
    "reshape_body",
    "write_reply",
    "write_stream",
]
