"""How large the context is, and how large it may be.

*Weight* is a guess that needs no tokenizer: a quarter of the UTF-8 bytes. *Tokens* are what the provider
counts. A `SizeEstimator` turns one into the other from what replies and rejections have shown.
"""

from collections.abc import Iterable
from math import ceil

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from actors.domain.classify import Verdict
from actors.domain.conversation.messages import Content, Image, Opaque, Text, Thinking, ToolCall, Usage
from actors.domain.requests import Request, ToolSpec

BYTES_PER_WEIGHT = 4
MESSAGE_WEIGHT = 3  # the role and the separators
IMAGE_WEIGHT = 1200  # a screenshot, at most providers
# Past this, an unknown block is mostly encoded data, which is not counted by the byte.
OPAQUE_WEIGHT = 4000
# A rejection that states no limit may be a fluke, so it cannot shrink the window past this.
SMALLEST_GUESS = 2048
# Tokens per unit of weight. Figures outside these bounds say more about the reporter than about the text.
MIN_DENSITY, MAX_DENSITY = 0.1, 16.0
# A reply needs about this much room to be worth asking for.
USEFUL_REPLY = 256
# What a server may add to a request by itself: a chat template, and instructions for its tools.
TEMPLATE_TOKENS = 2048
# Margins for an estimate: one part in this many of the window, and of the tokens that no report has covered.
WINDOW_MARGIN, ESTIMATE_MARGIN = 50, 8
# A stated size matches ours within some tokens, one part in this many of the whole, and of the estimated part.
MATCH_TOKENS, MATCH_MARGIN, MATCH_ESTIMATE_MARGIN = 16, 100, 10
# Until a report covers this much, it is mostly the provider's template, and says little about the text.
PRIOR_TOKENS, PRIOR_WINDOW_PARTS = 2000, 64
# A context of this weight is a fair sample of its kind of text.
SAMPLE_WEIGHT = 1000
# A limit that refused what we thought would fit shows our estimate to be low, by one part in this many or more.
UNDERESTIMATE_PARTS = 10
# A count keeps up with a context if it grows by at least one token for this much new weight.
SLOWEST_GROWTH = 4
# A report below this density left something out, such as a cache, so the next may well jump.
SPARSEST = 0.5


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
        elif type(block) is Opaque:
            weight += min(len(msgspec.json.encode(block.data)) // BYTES_PER_WEIGHT, OPAQUE_WEIGHT)
    return weight


def weigh_visible(request: Request) -> int:
    """The weight of what every server counts. Many leave out old thinking, and images are anyone's guess."""
    blocks = [
        block
        for message in request.messages
        for block in message.content
        if isinstance(block, Text | ToolCall)
    ]
    return weigh_text(request.system) + weigh(tuple(blocks))


def weigh_preamble(system: str, tools: Iterable[ToolSpec]) -> int:
    """The part of every request that no compaction can shrink."""
    encoded = sum(len(msgspec.json.encode((tool.name, tool.description, tool.parameters))) for tool in tools)
    return weigh_text(system) + encoded // BYTES_PER_WEIGHT


def _plausible(density: float) -> float:
    return MIN_DENSITY if density < MIN_DENSITY else MAX_DENSITY if density > MAX_DENSITY else density


class SizeEstimator(Struct, frozen=True):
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
    # Its reports are taken as they are, however unlikely. A scenario's are.
    exact_usage: bool = False
    # The tokens and the weight of the last report that kept up with the context.
    peak: tuple[int, int] = (0, 0)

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
        doubt = self.window // WINDOW_MARGIN + max(0, size - self.anchor_tokens) // ESTIMATE_MARGIN
        return min(max_tokens, max(room - doubt, min(USEFUL_REPLY, room // 2), 1))

    def after_reply(self, weight: int, usage: Usage) -> "SizeEstimator":
        """A request of `weight` was accepted. Its output is no anchor: that may be reasoning we never see."""
        tokens, peak = usage.prompt_tokens, self.peak
        if tokens and not self._is_possible(tokens, weight):
            # Such a reporter's earlier figures are suspect too.
            return SizeEstimator(self.window, self.ceiling, min(self.accepted, weight))
        if not tokens:
            size = self.size(weight)
            density, anchor_tokens, anchor_weight = self.density, self.anchor_tokens, self.anchor_weight
        else:
            size = anchor_tokens = tokens
            anchor_weight = weight
            peak = (tokens, weight) if self.keeps_up(tokens, weight) else peak
            prior = min(self.window // PRIOR_WINDOW_PARTS, PRIOR_TOKENS)
            density = _plausible((tokens + prior) / (weight + prior))
        window = max(self.window, min(size, self.ceiling))
        calibrated = self.calibrated or tokens > 0
        accepted = max(self.accepted, size)
        return SizeEstimator(
            window,
            self.ceiling,
            accepted,
            density,
            anchor_tokens,
            anchor_weight,
            calibrated,
            self.exact_usage,
            peak,
        )

    def keeps_up(self, tokens: int, weight: int) -> bool:
        peak_tokens, peak_weight = self.peak
        return weight < peak_weight or (tokens - peak_tokens) * SLOWEST_GROWTH >= weight - peak_weight

    def _is_possible(self, tokens: int, weight: int) -> bool:
        """A token takes at least one byte, in the whole request and in what is new since the last report."""
        if self.exact_usage:
            return True
        peak_tokens, peak_weight = self.peak
        since_peak = peak_tokens + (weight - peak_weight) * BYTES_PER_WEIGHT
        most = (
            min(weight * BYTES_PER_WEIGHT, since_peak)
            if peak_tokens >= peak_weight * SPARSEST
            else weight * BYTES_PER_WEIGHT
        )
        return tokens <= most + TEMPLATE_TOKENS

    def anchored_at(self, tokens: int, weight: int) -> "SizeEstimator":
        """The context was rewritten, so earlier usage no longer describes it."""
        return replace(self, anchor_tokens=tokens, anchor_weight=weight, peak=(0, 0))

    def unanchored(self, weight: int) -> "SizeEstimator":
        """For other text of the same kind as a context of `weight`."""
        overall = self.size(weight) / weight if weight > SAMPLE_WEIGHT else self.density
        return replace(self, density=_plausible(overall), anchor_tokens=0, anchor_weight=0, peak=(0, 0))

    def blames_cap(self, weight: int, cap: int, verdict: Verdict) -> bool:
        """Whether the size that a rejection states is our input plus the output cap."""
        size = self.size(weight)
        if not verdict.requested or not (self.calibrated or cap > BYTES_PER_WEIGHT * size):
            return False
        # A cap that was fitted to the limit makes any input just past it look like that sum.
        if size + cap <= (verdict.limit or 0):
            return False
        doubt = (
            MATCH_TOKENS + size // MATCH_MARGIN + max(0, size - self.anchor_tokens) // MATCH_ESTIMATE_MARGIN
        )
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
            tokens = limit + limit // UNDERESTIMATE_PARTS
        estimator = self._recalibrated(weight, tokens) if tokens != size else self
        # What was accepted is no evidence once a smaller request is refused.
        accepted = estimator.accepted if estimator.accepted < tokens else 0
        guess = limit or max(accepted, tokens // 2, SMALLEST_GUESS)
        ceiling = min(self.ceiling, limit or self.ceiling)
        return replace(estimator, window=min(self.window, guess), ceiling=ceiling, accepted=accepted)

    def _recalibrated(self, weight: int, tokens: int) -> "SizeEstimator":
        if self.calibrated and weight > self.anchor_weight and tokens > self.anchor_tokens:
            # The anchor was measured, so the surprise lies in what came after it.
            return replace(
                self, density=_plausible((tokens - self.anchor_tokens) / (weight - self.anchor_weight))
            )
        density = _plausible(tokens / weight)
        accepted = self.accepted if self.calibrated else int(self.accepted * density / self.density)
        return replace(self, density=density, accepted=accepted, anchor_tokens=0, anchor_weight=0)
