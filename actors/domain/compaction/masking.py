"""Give up old tool traffic before the window asks for it, because every turn pays for it again.

Results go first, and long call arguments much later: a model returns to what it wrote more than to what it
read. A mask keeps the names that it held. Age is the weight that came after. Each change to the past costs a
rewrite of the prompt cache, so masks are made in large steps.
"""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from actors.domain.compaction.clipping import how_to_recall
from actors.domain.compaction.names import all_text, first_that_fit, names_in
from actors.domain.compaction.plans import Edit
from actors.domain.compaction.sizing import BYTES_PER_WEIGHT, weigh
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import AssistantMessage, Content, Text, ToolCall, ToolResultMessage

# A result is seldom used again after this much more has happened: some fifteen turns of a coding task.
RESULT_AGE = 10_000
# A large result also stays until this share of its own size has followed, as it may be what the talk is about.
OWN_SIZE_AGE = 1 / 2
# Code that the model wrote is edited again for much longer.
CALL_AGE = 40_000
# At this gain, what the old traffic has cost in cache reads is about what rewriting the cache costs.
STEP = 20_000
# The step grows with the context, which is what has to be rewritten.
STEP_SHARE = 1 / 5
# With less room than this, there is too little old traffic to be worth a rewrite before a summary is due.
SMALLEST_ROOM = 3 * RESULT_AGE
# In a small window, the step and the age of calls are these shares of what is usable.
STEP_ROOM_SHARE, CALL_ROOM_SHARE = 1 / 4, 1 / 2
# The share of a step that is enough between prompts, when the last task's results are least likely to be needed.
BETWEEN_PROMPTS = 1 / 2
# And when the cache has expired, so that the rewrite is paid for anyway.
CACHE_EXPIRED = 1 / 8
CACHE_SECONDS = 300
# Anything smaller is about the size of its mask.
SMALLEST_MASKED = 50
# The share of a mask's original that its names may take, so that masking a list of files still gains.
NAMES_SHARE = 1 / 3
# An argument up to this many characters is a path or a command, which says what the call did.
SHORT_ARGUMENT = 120
_MASK = "[Masked"
REASON = "old tool traffic is masked"


def is_mask(content: Content) -> bool:
    return any(
        block.text.startswith(_MASK)
        if type(block) is Text
        else type(block) is ToolCall and _MASK in str(block.arguments)
        for block in content
    )


def step_for(weight: int, usable: float) -> float:
    return min(max(STEP, weight * STEP_SHARE), usable * STEP_ROOM_SHARE)


def old_traffic(items: Sequence[Item], edited: frozenset[str], usable: float, step: float) -> list[int]:
    """The positions to mask now: none, unless that gains a `step`."""
    call_age = max(RESULT_AGE, min(CALL_AGE, usable * CALL_ROOM_SHARE))
    results: list[int] = []
    calls: list[int] = []
    result_gain = call_gain = after = age = 0
    for at in range(len(items) - 1, -1, -1):
        entry_id, message, weight, _ = items[at]
        if type(message) is not ToolResultMessage:
            # The results of one reply are as old as the last of them, so none goes before it has been read.
            is_old = type(message) is AssistantMessage and age >= call_age and entry_id not in edited
            if (
                is_old
                and weight > SMALLEST_MASKED
                and (gain := _long_arguments(message.content)) > SMALLEST_MASKED
            ):
                calls.append(at)
                call_gain += gain
            age = after + weight
        elif (
            weight > SMALLEST_MASKED
            and age >= max(RESULT_AGE, weight * OWN_SIZE_AGE)
            and entry_id
            and not is_mask(message.content)
        ):
            results.append(at)
            result_gain += weight
        after += weight
    # Calls lie further back, so masking them loses more of the cache, and must earn its own place.
    if call_gain < step / 2:
        calls, call_gain = [], 0
    return sorted(results + calls) if result_gain + call_gain >= step else []


def masks(items: Sequence[Item], positions: Sequence[int], recall: bool) -> dict[int, Edit]:
    """A name is listed once, at the first place that still shows it."""
    chosen, shown, edits = set(positions), set[str](), {}
    for at, item in enumerate(items[: max(positions, default=-1) + 1]):
        if at not in chosen:
            # Whole tool traffic may be masked later, so it cannot stand in for a name here.
            if item.weight <= SMALLEST_MASKED or item.message.role == "user" or is_mask(item.message.content):
                shown.update(names_in(all_text(item.message)))
            continue
        entry_id = str(item.entry_id)
        note = f"{_MASK}: {how_to_recall(entry_id, recall)}."
        if type(item.message) is ToolResultMessage:
            content: Content = (Text(_mask(note, item.message.text, shown)),)
        else:
            content = tuple(
                evolve(block, arguments=_shortened(block.arguments, note, shown))
                if type(block) is ToolCall
                else block
                for block in item.message.content
            )
        if weigh(content) < item.weight:
            edits[at] = Edit(entry_id, content, REASON)
    return edits


def _long_arguments(content: Content) -> int:
    calls = tuple(block for block in content if type(block) is ToolCall)
    return weigh(calls) - len(calls) * SHORT_ARGUMENT // BYTES_PER_WEIGHT if calls else 0


def _mask(note: str, text: str, shown: set[str]) -> str:
    names = first_that_fit([name for name in names_in(text) if name not in shown], len(text) * NAMES_SHARE)
    shown.update(names)
    return f"{note} It named: {' '.join(names)}]" if names else f"{note}]"


def _shortened(value: Any, note: str, shown: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(part, note, shown) for key, part in value.items()}
    if isinstance(value, list):
        return [_shortened(part, note, shown) for part in value]
    if not isinstance(value, str):
        return value
    if len(value) > SHORT_ARGUMENT:
        return _mask(note, value, shown)
    shown.update(names_in(value))
    return value
