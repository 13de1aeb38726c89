"""How large the context is, and how large it may be.

*Weight* is a guess that needs no tokenizer: a quarter of the UTF-8 bytes. *Tokens* are what the provider
counts. A `SizeEstimator` turns one into the other from what replies and rejections have shown.
"""

from collections.abc import Iterable
from math import ceil

import msgspec
from attrs import evolve, frozen

from actors.domain.classify import Verdict
from actors.domain.conversation.messages import Content, Image, Text, Thinking, ToolCall, Usage
from actors.domain.requests import ToolSpec

BYTES_PER_WEIGHT = 4
MESSAGE_WEIGHT = 3  # the role and the separators
IMAGE_WEIGHT = 1200
# A rejection that states no limit may be a fluke, so it cannot shrink the window past this.
SMALLEST_GUESS = 2048
# Tokens per unit of weight. Figures outside these bounds say more about the reporter than about the text.
MIN_DENSITY, MAX_DENSITY = 0.1, 16.0
# A reply needs about this much room to be worth asking for.
USEFUL_REPLY = 256


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def weigh_text(text: str) -> int:
    return -(-byte_length(text) // BYTES_PER_WEIGHT)


def weigh(content: Content) -> int:
    weight = MESSAGE_WEIGHT
    for block in content:
        if type(block) is Text or type(block) is Thinking:
            weight += weigh_text(block.text)
        elif type(block) is ToolCall:
            weight += 1 + (len(block.name) + len(msgspec.json.encode(block.arguments))) // BYTES_PER_WEIGHT
        elif type(block) is Image:
            weight += IMAGE_WEIGHT
    return weight


def weigh_preamble(system: str, tools: Iterable[ToolSpec]) -> int:
    """The part of every request that no compaction can shrink."""
    encoded = sum(len(msgspec.json.encode((tool.name, tool.description, tool.parameters))) for tool in tools)
    return weigh_text(system) + encoded // BYTES_PER_WEIGHT


def _plausible(density: float) -> float:
    return MIN_DENSITY if density < MIN_DENSITY else MAX_DENSITY if density > MAX_DENSITY else density


@frozen
class SizeEstimator:
    # The size to keep to. It is below the ceiling only when it is a guess.
    window: int
    # The lowest limit that was declared or stated.
    ceiling: int
    # The largest size that the provider took.
    accepted: int = 0
    # Tokens per unit of weight, for whatever came after the anchor.
    density: float = 1.0
    # The first `anchor_weight` of the context is known to be `anchor_tokens`.
    anchor_tokens: int = 0
    anchor_weight: int = 0
    # Whether the provider has ever reported usage.
    calibrated: bool = False

    def size(self, weight: int) -> int:
        return self.anchor_tokens + ceil((weight - self.anchor_weight) * self.density)

    def sizes(self, weights: Iterable[int]) -> list[float]:
        """The tokens in each of the consecutive parts of a context."""
        anchored = _plausible(self.anchor_tokens / self.anchor_weight) if self.anchor_weight else self.density
        sizes, reached = [], 0
        for weight in weights:
            reached += weight
            sizes.append(weight * (anchored if reached <= self.anchor_weight else self.density))
        return sizes

    def output_cap(self, size: int, max_tokens: int) -> int:
        """Some providers count the cap against the window, so ask for no more than the room left."""
        room = self.window - size
        if room <= 0:
            return min(max_tokens, USEFUL_REPLY)
        doubt = self.window // 50 + max(0, size - self.anchor_tokens) // 8
        return min(max_tokens, max(room - doubt, min(USEFUL_REPLY, room // 2), 1))

    def after_reply(self, weight: int, usage: Usage) -> "SizeEstimator":
        """A request of `weight` was accepted. Its output is no anchor: that may be reasoning we never see."""
        tokens = usage.prompt_tokens
        if not tokens:
            size = self.size(weight)
            density, anchor_tokens, anchor_weight = self.density, self.anchor_tokens, self.anchor_weight
        else:
            size = anchor_tokens = tokens
            anchor_weight = weight
            # A short request is mostly the provider's template, which says little about the text.
            prior = min(self.window // 64, 2000)
            density = _plausible((tokens + prior) / (weight + prior))
        window = max(self.window, min(size, self.ceiling))
        calibrated = self.calibrated or tokens > 0
        accepted = max(self.accepted, size)
        return SizeEstimator(
            window, self.ceiling, accepted, density, anchor_tokens, anchor_weight, calibrated
        )

    def anchored_at(self, tokens: int, weight: int) -> "SizeEstimator":
        """The context was rewritten, so earlier usage no longer describes it."""
        return evolve(self, anchor_tokens=tokens, anchor_weight=weight)

    def unanchored(self, weight: int) -> "SizeEstimator":
        """For other text of the same kind as a context of `weight`."""
        overall = self.size(weight) / weight if weight > 1000 else self.density
        return evolve(self, density=_plausible(overall), anchor_tokens=0, anchor_weight=0)

    def blames_cap(self, weight: int, cap: int, verdict: Verdict) -> bool:
        """Whether the size that a rejection states is our input plus the output cap."""
        size = self.size(weight)
        if not verdict.requested or not (self.calibrated or cap > 4 * size):
            return False
        # A cap that was fitted to the limit makes any input just past it look like that sum.
        if size + cap <= (verdict.limit or 0):
            return False
        doubt = 16 + size // 100 + max(0, size - self.anchor_tokens) // 10
        return abs(verdict.requested - cap - size) <= min(doubt, cap // 2)

    def after_rejection(self, weight: int, cap: int, verdict: Verdict, bare: bool = False) -> "SizeEstimator":
        """Rejections only lower the window: to the stated limit, else to a size below the rejected one.

        A `bare` request has no history to blame, so the cap gets the benefit of any doubt.
        """
        size, limit = self.size(weight), verdict.limit
        tokens = size
        if verdict.requested:
            with_cap = self.blames_cap(weight, cap, verdict) or (bare and verdict.requested - size > cap / 2)
            tokens = verdict.requested - (cap if with_cap else 0)
        elif limit and size + (cap if self.calibrated or bare else 0) <= limit:
            tokens = limit + limit // 10  # the estimate was low, by at least this much
        gauge = self._recalibrated(weight, tokens) if tokens != size else self
        # What was accepted is no evidence once a smaller request is refused.
        accepted = gauge.accepted if gauge.accepted < tokens else 0
        guess = limit or max(accepted, tokens // 2, SMALLEST_GUESS)
        ceiling = min(self.ceiling, limit or self.ceiling)
        return evolve(gauge, window=min(self.window, guess), ceiling=ceiling, accepted=accepted)

    def _recalibrated(self, weight: int, tokens: int) -> "SizeEstimator":
        if self.calibrated and weight > self.anchor_weight and tokens > self.anchor_tokens:
            # The anchor was measured, so the surprise lies in what came after it.
            return evolve(
                self, density=_plausible((tokens - self.anchor_tokens) / (weight - self.anchor_weight))
            )
        density = _plausible(tokens / weight)
        accepted = self.accepted if self.calibrated else int(self.accepted * density / self.density)
        return evolve(self, density=density, accepted=accepted, anchor_tokens=0, anchor_weight=0)
