"""Where a request marks the prompt cache.

The server stores the prefix up to each mark, and finds a stored prefix only within about 20 blocks before one.
So a request marks its own end, to be stored; the longest prefix that is stored already, to be found however
much was added; the messages that will outlast the next change to the past; and its tools and system prompt,
which outlive a compaction. A summary is never continued, so it marks only what it can read.
"""

from collections.abc import Sequence

from actors.domain.requests import Request
from agentloop.wire.codec import Encoded
from agentloop.wire.fields import Json, dumps

MARK_FIELD = "cache_control"
_MOST_MARKS = 4
# Thinking cannot be marked, and of a block that we do not know we cannot tell.
_MARKABLE = tuple(b'{"type":"%s"' % kind for kind in (b"text", b"image", b"tool_use", b"tool_result"))
_PREAMBLE = ("system", "tools")


def _mark_message(history: list[Encoded], length: int, mark: Json) -> None:
    message, pieces = history[length - 1]
    pieces = list(pieces)
    for position in reversed(range(len(pieces))):
        if pieces[position].startswith(_MARKABLE):
            pieces[position] = b'%s,"cache_control":%s}' % (pieces[position][:-1], dumps(mark))
            history[length - 1] = message, pieces
            return


def marked(
    body: Json, history: Sequence[Encoded], request: Request, cached: int
) -> tuple[Json, list[Encoded]]:
    history, automatic = list(history), body.get(MARK_FIELD)
    # The user's own mark on the whole body stands at its end, and no shorter-lived one may come before it.
    mark = automatic or {"type": "ephemeral"}
    theirs = sum(bool(block.get(MARK_FIELD)) for name in _PREAMBLE for block in body.get(name, ()))
    room = _MOST_MARKS - theirs - bool(automatic)
    is_reply = request.purpose == "reply"
    lengths = [len(history)] if is_reply and not automatic else []
    for length in (cached, request.settled if is_reply else 0):
        if 0 < length < len(history) and length not in lengths:
            lengths.append(length)
    for length in lengths[: max(room, 0)]:
        _mark_message(history, length, mark)
    last = next((name for name in _PREAMBLE if body.get(name)), None)
    if last and room > len(lengths) and (is_reply or cached):
        *before, block = body[last]
        if not (block.get(MARK_FIELD) or block.get("defer_loading")):  # a deferred tool takes no mark
            body = body | {last: [*before, {**block, MARK_FIELD: mark}]}
    return body, history
