"""A context while a plan is worked out on it: the tokens of each message, and the edits made so far."""

from collections.abc import Sequence
from itertools import pairwise

from attrs import evolve
from msgspec import Struct

from actors.domain.compaction.clipping import clip, fair_share, how_to_recall, image_bytes, without_images
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.plans import Edit, Plan
from actors.domain.compaction.sizing import USEFUL_REPLY, weigh
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import Content, ToolResultMessage

# Weight. A clip must hold its note, and a few words on either side.
SMALLEST_CLIP = 48


class Sized(Struct, frozen=True):
    item: Item
    tokens: float
    edit: Edit | None = None

    def edited(self, content: Content, reason: str) -> "Sized":
        if self.item.entry_id is None:
            return self
        item = self.item._replace(message=evolve(self.item.message, content=content), weight=weigh(content))
        tokens = self.tokens * item.weight / self.item.weight
        return Sized(item, tokens, Edit(self.item.entry_id, content, reason))


def total(sized: Sequence[Sized]) -> float:
    return sum(part.tokens for part in sized)


def groups_of(sized: list[Sized]) -> list[list[Sized]]:
    starts = [at for at, part in enumerate(sized) if type(part.item.message) is not ToolResultMessage]
    return [sized[start:end] for start, end in pairwise([*starts, len(sized)])]


def _clip_results(group: list[Sized], budget: float, recall: bool) -> list[Sized]:
    call, *results = group
    if not results:
        return group
    share = fair_share([result.tokens for result in results], budget)
    for at, result in enumerate(results):
        weight = max(SMALLEST_CLIP, int(min(share / result.tokens, 1) * result.item.weight))
        if weight < result.item.weight:
            hint = how_to_recall(result.item.entry_id, recall)
            results[at] = result.edited(
                clip(result.item.message.content, weight, hint), "too large for the window"
            )
    return [call, *results]


class Draft:
    def __init__(self, inputs: RepairInput) -> None:
        self.inputs = inputs
        self.estimator = estimator = inputs.estimator
        self.preamble, *sizes = estimator.sizes([inputs.preamble_weight, *(i.weight for i in inputs.items)])
        self.sized = list(map(Sized, inputs.items, sizes))
        self.pending_ids = {item.entry_id for item in inputs.pending}
        self.tokens_by_id = {part.item.entry_id: part.tokens for part in self.sized}
        # What no repair can shrink.
        self.core = self.preamble + self.tokens_of(inputs.pending)
        self.window = max(estimator.window, self.core + USEFUL_REPLY if inputs.prompt_accepted else 0)

    def tokens_of(self, items: Sequence[Item]) -> float:
        return sum(self.tokens_by_id.get(i.entry_id, i.weight * self.estimator.density) for i in items)

    def drop_images(self) -> bool:
        """Drop old images, or failing those the newest results' own. A pending prompt keeps its images."""
        newest = len(self.sized) - len(groups_of(self.sized)[-1])
        holders = [
            at
            for at, part in enumerate(self.sized)
            if image_bytes(part.item.message.content) and part.item.entry_id not in self.pending_ids
        ]
        in_bytes = self.inputs.rejection and self.inputs.rejection.verdict.in_bytes
        dropped = [at for at in holders if at < newest] or (holders if in_bytes else [])
        for at in dropped:
            item = self.sized[at].item
            content = without_images(item.message.content, how_to_recall(item.entry_id, self.inputs.recall))
            self.sized[at] = self.sized[at].edited(content, "its images are left out")
        return bool(dropped)

    def edits_only(self) -> Plan:
        edits = tuple(part.edit for part in self.sized if part.edit)
        return Plan(edits, kept_tokens=self.preamble + total(self.sized))

    def clip_results(self, budget: float) -> None:
        """So that the results of no one reply take more than `budget`."""
        self.sized = [
            part
            for group in groups_of(self.sized)
            for part in _clip_results(group, budget, self.inputs.recall)
        ]
