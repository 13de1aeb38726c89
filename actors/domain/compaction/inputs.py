"""Everything that a repair is planned from."""

from msgspec import Struct
from msgspec.structs import replace

from actors.domain.classify import TOO_MUCH_MEDIA, Verdict
from actors.domain.compaction import shares
from actors.domain.compaction.clipping import image_bytes
from actors.domain.compaction.sizing import USEFUL_REPLY, SizeEstimator
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import AssistantMessage, Usage
from actors.domain.policies import Compaction
from actors.domain.results import CompactionReason
from actors.domain.shape import ORIGINAL, Shape


class Rejection(Struct, frozen=True):
    verdict: Verdict
    # The output cap of the rejected request.
    cap: int
    # For a reply that was cut short: the size at which it stopped.
    filled: int | None = None


class RepairInput(Struct, frozen=True):
    reason: CompactionReason
    items: tuple[Item, ...]
    preamble_weight: int
    estimator: SizeEstimator
    max_tokens: int
    policy: Compaction
    # The task and the user's messages that the model has yet to read; and those between, which it has read.
    pending: tuple[Item, ...] = ()
    seen: tuple[Item, ...] = ()
    rejection: Rejection | None = None
    # The provider has shown that it takes the pending prompt by itself.
    prompt_accepted: bool = False
    # Whether the model will have the tool `recall` once something has left the context.
    recall: bool = False
    # What it hides from the server must not come back in a summary.
    shape: Shape = ORIGINAL

    @property
    def weight(self) -> int:
        return self.preamble_weight + sum(item.weight for item in self.items)

    @property
    def size(self) -> int:
        return self.estimator.size(self.weight)

    @property
    def usable(self) -> float:
        """The weight that a conversation can reach before it is compacted."""
        density = self.estimator.density
        return (
            shares.threshold(self.estimator.window, self.preamble_weight * density, self.policy) / density
            - self.preamble_weight
        )

    @property
    def is_bare(self) -> bool:
        """Whether the context holds nothing but the pending prompt."""
        pending_ids = {item.entry_id for item in self.pending}
        return all(item.entry_id in pending_ids for item in self.items)

    @property
    def is_stuck(self) -> bool:
        """Whether the conversation cannot go on without a repair."""
        return self.reason == "overflow" or self.size + USEFUL_REPLY >= self.estimator.window

    def images_caused(self, verdict: Verdict) -> bool:
        """Whether a request had too many images, or too many bytes of them. That says nothing of the window."""
        images = sum(image_bytes(item.message.content) for item in self.items)
        text = 0 if verdict.rule == TOO_MUCH_MEDIA else sum(len(item.message.text) for item in self.items)
        return verdict.in_bytes and images > text

    def after_overflow(
        self, entry_id: str, reply: AssistantMessage, verdict: Verdict, cap: int
    ) -> "RepairInput":
        """The inputs once the attempt `entry_id` is set aside and its lesson is learned."""
        before = replace(self, items=tuple(item for item in self.items if item.entry_id != entry_id))
        if reply.stop_reason == "length":
            # A provider with a lower output cap of its own stops early too, so this teaches no window.
            return replace(before, rejection=Rejection(verdict, cap, before.size + reply.usage.output))
        estimator = self.estimator
        if not self.images_caused(verdict):
            estimator = estimator.after_rejection(self.weight, cap, verdict, self.is_bare)
        return replace(before, estimator=estimator, rejection=Rejection(verdict, cap))

    def after_probe(self, usage: Usage, cap: int, rejection: Verdict | None) -> "RepairInput":
        """The inputs once the pending prompt has been sent by itself."""
        estimator, weight = self.estimator, self.preamble_weight + sum(item.weight for item in self.pending)
        alone = estimator.anchored_at(0, 0)
        if rejection:
            alone = alone.after_rejection(weight, cap, rejection)
            return replace(self, estimator=replace(estimator, density=alone.density, ceiling=alone.ceiling))
        alone = alone.after_reply(weight, usage).unanchored(weight)
        estimator = replace(estimator, density=alone.density, window=alone.window, accepted=alone.accepted)
        return replace(self, estimator=estimator, prompt_accepted=True)
