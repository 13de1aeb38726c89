"""What a finish reason means. Gateways pass on one another's, so one table serves every format."""

import re
from typing import Literal

from actors.domain.classify import MARKER

Ending = Literal["stop", "toolUse", "length", "full", "pause", "filtered", "broken"]

# The first that matches decides. A reason that none knows, such as "eos", is a plain stop.
_MEANINGS: tuple[tuple[Ending, str], ...] = (
    ("broken", "malformed|unexpected_tool|too_many_tool|schema_enforcement|missing_thought|repetition"),
    ("full", "context_(window|length|limit|full)|model_length"),
    ("length", "length|max_.*tokens?|token_limit|max_messages|error_limit|^limit$|truncat"),
    (
        "filtered",
        "filter|refus|safety|recitation|block|prohibit|spii|sensitive|guardrail|toxic|moderat|policy|censor"
        "|flag|^language$",
    ),
    ("broken", "error|fail|abort|cancel|interrupt|time|deadline|insufficient|overload|incomplete"),
    ("broken", "rate_limit|unavailable|memory|^other$|^in_progress$|^queued$"),
    ("pause", "pause|compaction|steered"),
    ("toolUse", "tool_call|tool_use|function_call"),
)

STREAM_CUT = "The stream ended without a final event."
CALL_MISSING = "The stream ended without the tool call that it announced."
CALL_IN_TEXT = "The stream ended with a malformed function call: the server left it in the text."
ENDLESS = "The stream ended here, because the server had sent {} MiB with no final event."
MALFORMED = "The server sent a malformed event: {}"
BROKEN = "The stream ended with the finish reason {!r}."
FILTERED = "The reply was stopped by a content filter, with the finish reason {!r}."
DECLINED = "The reply was stopped by a content filter: the model declined, and said: {}"
FULL = f"{MARKER}: the server had no room for a reply, and gave the finish reason {{!r}}."


def ending_of(reason: str) -> Ending:
    reason = reason.lower()
    if reason in ("stop", "end_turn"):
        return "stop"
    return next((ending for ending, words in _MEANINGS if re.search(words, reason)), "stop")
