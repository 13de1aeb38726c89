"""Anthropic's Messages."""

from agentloop.wire.anthropic.decoding import decode_request
from agentloop.wire.anthropic.encoding import (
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
from agentloop.wire.anthropic.reading import reader
from agentloop.wire.anthropic.writing import error_body, error_event, overflow_text, write_reply, write_stream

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
