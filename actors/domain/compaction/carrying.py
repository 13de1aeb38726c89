"""What a summary carries word for word beside its notes, because models' notes drop it.

That is the user's own words, whose standing rules would be lost, and the commands and names met in tool traffic.
"""

from collections.abc import Sequence

from actors.domain.answers import is_complaint
from actors.domain.compaction.clipping import fair_share
from actors.domain.compaction.masking import commands_in
from actors.domain.compaction.names import all_text, first_that_fit, names_in
from actors.domain.compaction.sizing import BYTES_PER_WEIGHT, MESSAGE_WEIGHT, byte_length
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import AssistantMessage, ToolResultMessage, UserMessage
from actors.domain.conversation.summary import NO_SUMMARY, Summary

# Of the window. What people type in a working day fits in a tenth of a small one.
WORDS_SHARE, NAMES_SHARE = 1 / 10, 1 / 10
# Of what the names may take. Commands are few, and the newest of them are run again and again.
COMMANDS_SHARE = 1 / 4
# Of what is newly summarised, so that a compaction still gains enough.
NEW_WORDS_SHARE, NEW_NAMES_SHARE = 1 / 2, 1 / 4
# Bytes. The start of a long message says what it was for; less than this says nothing.
SHORTEST_HEAD = 240
_CUT = " [... more is left out] "
_LABEL_BYTES = MESSAGE_WEIGHT * BYTES_PER_WEIGHT


def carry(replaced: Sequence[Item], unanswered: Sequence[Item], window: float, spare: float) -> Summary:
    """All of `unanswered` stays. The rest takes at most `spare`. Both sizes are weights."""
    before = next((item.summary for item in replaced if item.summary), NO_SUMMARY)
    fresh = [item for item in replaced if not item.summary]
    pinned = {item.entry_id for item in unanswered}
    live = tuple(item.message.text for item in unanswered)
    new_bytes = sum(item.weight for item in fresh if item.entry_id not in pinned) * BYTES_PER_WEIGHT
    spare_bytes, window_bytes = spare * BYTES_PER_WEIGHT, window * BYTES_PER_WEIGHT

    old = [*before.earlier, *before.unanswered]
    said = [item.message.text for item in fresh if type(item.message) is UserMessage]
    # A repeated message keeps its last place, since a later rule overrides an earlier one.
    texts = [
        text
        for text in dict.fromkeys(reversed(old + said))
        if text and text not in live and not is_complaint(text)
    ]
    gainful = _size(old) + new_bytes * NEW_WORDS_SHARE
    words = _within(texts[::-1], min(window_bytes * WORDS_SHARE, gainful, spare_bytes))

    gainful = sum(len(line) + 1 for line in before.names + before.commands) + new_bytes * NEW_NAMES_SHARE
    budget = min(window_bytes * NAMES_SHARE, gainful, spare_bytes - _size(words))
    made = [*before.commands, *(line for item in fresh for line in commands_in(item.message))]
    commands = tuple(first_that_fit(list(dict.fromkeys(reversed(made))), budget * COMMANDS_SHARE))[::-1]
    names = _recent_names(before, fresh, budget - sum(len(line) + 1 for line in commands))
    return Summary("", names, tuple(words), live, commands)


def _size(texts: Sequence[str]) -> int:
    return sum(map(byte_length, texts)) + len(texts) * _LABEL_BYTES


def _within(texts: list[str], budget: float) -> list[str]:
    """The longest go first: cut to their ends, and then left out, the newest of equals first."""
    sizes = [byte_length(text) + _LABEL_BYTES for text in texts]
    smallest = SHORTEST_HEAD + len(_CUT) + _LABEL_BYTES
    share = int(min(max(fair_share(sizes, budget), smallest), max(sizes, default=0)))
    kept: dict[int, str] = {}
    for at in sorted(range(len(texts)), key=lambda at: min(sizes[at], share)):
        if (budget := budget - min(sizes[at], share)) < 0:
            break
        kept[at] = texts[at] if sizes[at] <= share else _ends(texts[at], share - len(_CUT) - _LABEL_BYTES)
    return [kept[at] for at in sorted(kept)]


def _ends(text: str, size: int) -> str:
    """The start, and with room to spare the end too, which is where a question follows a paste."""
    encoded, head = text.encode(), max(SHORTEST_HEAD, size // 2)
    return (
        encoded[:head].decode(errors="ignore")
        + _CUT
        + encoded[len(encoded) - (size - head) :].decode(errors="ignore")
    )


def _recent_names(before: Summary, fresh: Sequence[Item], budget: float) -> tuple[str, ...]:
    """Those that the model itself used come first, as it is likeliest to use them again."""
    used: list[str] = []
    met: list[str] = []
    for item in reversed(fresh):
        message = item.message
        if type(message) is ToolResultMessage or (type(message) is AssistantMessage and message.tool_calls):
            names = names_in(all_text(message))[::-1]
            met += names
            used += names if type(message) is AssistantMessage else ()
    met += reversed(before.names)
    chosen = set(first_that_fit(list(dict.fromkeys(used + met)), budget))
    return tuple(name for name in dict.fromkeys(met) if name in chosen)[::-1]
