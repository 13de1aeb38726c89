"""What OpenAI's two formats share: usage, and the shape of an error."""

import re
from collections.abc import Mapping
from typing import Any

from actors.domain.classify import MARKER
from actors.domain.conversation.messages import Usage
from agentloop.wire.errors import error_type
from agentloop.wire.fields import Json, count

_OVERFLOW = re.compile(f"{MARKER}|maximum context length|exceeds the context window")
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


def read_usage(usage: Mapping[str, Any]) -> Usage:
    given = count(usage.get("prompt_tokens") or usage.get("input_tokens"))
    output = count(usage.get("completion_tokens") or usage.get("output_tokens"))
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    read = count(
        details.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("cache_read_input_tokens")
        or usage.get("cached_tokens")
    )
    written = count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))
    if read + written > given:  # then this server counts as Anthropic does, and leaves the cache out
        given += read + written
    if given:  # hidden reasoning may show only in the total, and it spends the output cap all the same
        output = max(output, count(usage.get("total_tokens")) - given)
    return Usage(given - read - written, output, read, written)


def write_usage(usage: Usage, input_name: str, output_name: str) -> Json:
    return {
        input_name: usage.prompt_tokens,
        f"{input_name}_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        output_name: usage.output,
        f"{output_name}_details": {"reasoning_tokens": 0},
        "total_tokens": usage.prompt_tokens + usage.output,
    }


def error_fields(status: int, text: str, history_field: str) -> Json:
    kind = "server_error" if status >= 500 else error_type(status)
    if _OVERFLOW.search(text):
        return {"message": text, "type": kind, "param": history_field, "code": MARKER}
    return {"message": text, "type": kind, "param": None, "code": _CODES.get(status)}
