"""Give up old tool traffic before the window asks for it, because every turn pays for it again.

It goes in two stages, by its age: the weight that came after it. First a result is *masked*, and its call
stays word for word, since a model returns to what it wrote more than to what it read. Much later a run of
tool turns is *folded* into one of them. Both keep the names that were met. Each change to the past costs a
rewrite of the prompt cache, so changes are made in large steps.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from attrs import evolve
from msgspec import Struct

from actors.domain.compaction.clipping import how_to_recall
from actors.domain.compaction.names import all_text, first_that_fit, names_in, strings_in
from actors.domain.compaction.sizing import weigh
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import (
    AssistantMessage,
    Content,
    Message,
    Text,
    ToolResultMessage,
)
from actors.domain.conversation.recall import RECALL

# A result is seldom used again after this much more has happened: some ten turns of a coding task.
MASK_AGE = 5_000
# Anything large also stays until this share of its own size has followed, as it may be what the talk is about.
OWN_SIZE_AGE = 1 / 2
# Code that the model wrote is edited again for much longer.
FOLD_AGE = 30_000
# At this gain, what the old traffic has cost in cache reads is about what rewriting the cache costs.
STEP = 23_000
# The step grows with the context, which is what has to be rewritten.
STEP_SHARE = 1 / 5
# With less room than this, there is too little old traffic to be worth a rewrite before a summary is due.
SMALLEST_ROOM = 30_000
# In a small window, the step and the age of a fold are these shares of what is usable.
STEP_ROOM_SHARE, FOLD_ROOM_SHARE = 1 / 3, 2 / 5
# The share of a step that is enough between prompts, when the last task's results are least likely to be needed.
BETWEEN_PROMPTS = 1 / 4
# And when the cache has expired, so that the rewrite is paid for anyway.
CACHE_EXPIRED = 1 / 8
CACHE_SECONDS = 300
# Anything smaller is about the size of its mask.
SMALLEST_MASKED = 50
# Characters of names in one mask. A result with more is a listing, of which little is used.
MOST_NAMES = 3000
# A longer name that the model has only read, such as a link or a deep path, is hardly ever used.
LONGEST_UNUSED = 50
# An argument up to this many characters is a path or a command, which says what the call did.
SHORT_ARGUMENT = 240
# Up to this many characters beside a call only announce it, and read as noise once the call has gone.
ANNOUNCEMENT = 200
_MASK, _FOLD, _NAMED = "[Masked", "[Masked, with", " It named: "
_COMMANDS = "\nAmong the calls, in order:\n"
REASON = "it is old tool traffic"


class OldTraffic(Struct, frozen=True):
    """Positions in the context, in order."""

    masked: list[int]
    folded: list[int]


def is_mask(content: Content) -> bool:
    return any(type(block) is Text and block.text.startswith(_MASK) for block in content)


def _is_fold(message: Message) -> bool:
    return type(message) is ToolResultMessage and message.text.startswith(_FOLD)


def step_for(weight: int, usable: float) -> float:
    return min(max(STEP, weight * STEP_SHARE), usable * STEP_ROOM_SHARE)


def old_traffic(items: Sequence[Item], usable: float, step: float, fold: bool = True) -> OldTraffic | None:
    """What to give up now: nothing, unless that gains a `step`."""
    fold_age = max(2 * MASK_AGE, min(FOLD_AGE, usable * FOLD_ROOM_SHARE))
    masked: list[int] = []
    folded: list[int] = []
    # Each turn is one message and its results, which are all as old as the last of them.
    age, end = 0, len(items)
    for start in range(len(items) - 1, -1, -1):
        if type(items[start].message) is ToolResultMessage:
            continue
        turn, results = range(start, end), range(start + 1, end)
        weight = sum(items[at].weight for at in turn) if results else items[start].weight
        if (
            results
            and age >= MASK_AGE
            and all(items[at].entry_id and not _is_fold(items[at].message) for at in turn)
        ):
            masked += [
                at
                for at in results
                if SMALLEST_MASKED < items[at].weight <= age / OWN_SIZE_AGE
                and not is_mask(items[at].message.content)
            ]
            folded += turn if fold and age >= max(fold_age, weight * OWN_SIZE_AGE) else ()
        age, end = age + weight, start
    # Folds lie further back than masks and lose more of the cache, so they must gain a step by themselves.
    if sum(items[at].weight for at in set(folded).difference(masked)) < step:
        folded = []
    gain = sum(items[at].weight for at in {*masked, *folded})
    return OldTraffic(sorted(set(masked).difference(folded)), sorted(folded)) if gain >= step else None


def replacements(items: Sequence[Item], old: OldTraffic, recall: bool) -> dict[int, Content | None]:
    """The new content at each position, or None to leave it out. A name is listed at its first place only."""
    masked, folded, shown = set(old.masked), set(old.folded), set[str]()
    changes: dict[int, Content | None] = {}
    for is_folded, run in groupby(range(max(masked | folded) + 1), folded.__contains__):
        if is_folded:
            changes |= _fold(items, list(run), shown, recall)
            continue
        for at in run:
            entry_id, message, weight, _ = items[at]
            if at in masked:
                names = _new_names(items[at], shown)
                content = (Text(f"{_MASK}: {how_to_recall(entry_id, recall)}.{_named(names)}]"),)
                changes |= {at: content} if weigh(content) < weight else {}
            elif type(message) is not ToolResultMessage or is_mask(message.content):
                shown.update(names_in(all_text(message)), commands_in(message))
    return changes


def _fold(items: Sequence[Item], run: list[int], shown: set[str], recall: bool) -> dict[int, Content | None]:
    """What the model explained stays. So does one call, so that the note has a place that every server accepts."""
    replies = {at: message for at in run if type(message := items[at].message) is AssistantMessage}
    calls = [call for reply in replies.values() for call in reply.tool_calls]
    last = max(replies)
    kept = replies[last].tool_calls[0]
    made = dict.fromkeys(line for reply in replies.values() for line in commands_in(reply))
    shown.update(commands_in(AssistantMessage((kept,))))
    commands = [line for line in made if line not in shown]
    shown.update(commands, names_in(" ".join(commands)))
    names = [name for at in run for name in _new_names(items[at], shown)]
    counts = ", ".join(f"{count} to {name}" for name, count in Counter(call.name for call in calls).items())
    hint = "recall finds them" if recall else "make them again if they are needed"
    note = f"{_FOLD} the calls around it ({counts}): {hint}.{_named(names)}"
    note += _COMMANDS + "\n".join(commands) if commands else ""
    said = "\n\n".join(text for reply in replies.values() if len(text := reply.text) > ANNOUNCEMENT)
    call = evolve(kept, arguments=_shortened(kept.arguments))
    reply: Content = (Text(said), call) if said else (call,)
    result: Content = (Text(f"{note}]"),)
    gains = weigh(reply) + weigh(result) < sum(items[at].weight for at in run)
    return dict.fromkeys(run) | {last: reply, last + 1: result} if gains else {}


def commands_in(message: Message) -> list[str]:
    """Its calls that are one line of several words, such as shell commands. Names would not say what those did."""
    if type(message) is ToolResultMessage:
        return (
            message.text.partition(_COMMANDS)[2].removesuffix("]").splitlines() if _is_fold(message) else []
        )
    calls = message.tool_calls if type(message) is AssistantMessage else ()
    firsts = [
        (call.name, next((text for text in strings_in(call.arguments) if " " in text), "")) for call in calls
    ]
    return [
        f"{name}: {line}"
        for name, line in firsts
        if 0 < len(line) <= SHORT_ARGUMENT and line.isprintable() and name != RECALL.name
    ]


def _new_names(item: Item, shown: set[str]) -> list[str]:
    text, is_result = all_text(item.message), type(item.message) is ToolResultMessage
    if is_mask(item.message.content):
        text = text.partition(_NAMED)[2]
    fresh = [
        name
        for name in names_in(text)
        if name not in shown and not (is_result and len(name) > LONGEST_UNUSED)
    ]
    names = first_that_fit(fresh, MOST_NAMES)
    shown.update(names)
    return names


def _named(names: list[str]) -> str:
    return _NAMED + " ".join(names) if names else ""


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_shortened(part) for part in value]
    return f"{_MASK}]" if isinstance(value, str) and len(value) > SHORT_ARGUMENT else value
