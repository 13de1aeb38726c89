"""Plan a repair whose result fits.

1. A prompt that cannot fit by itself is refused, and costs no history. In doubt, the provider is asked.
2. Old images go first, and results that take over half the room are clipped. That may be the whole repair.
3. Otherwise older history is summarised. The cut falls between groups, so a call stays with its results.
4. A pending prompt that the cut passes is copied into the summary word for word. A summary cannot hold an
   image, so a prompt with one stays in its place, and what follows it is omitted instead.
"""

from collections.abc import Sequence
from itertools import pairwise

from attrs import evolve, frozen

from actors.domain.compaction import shares
from actors.domain.compaction.clipping import clip, fair_share, image_bytes, without_images
from actors.domain.compaction.inputs import Rejection, RepairInput
from actors.domain.compaction.sizing import SMALLEST_GUESS, USEFUL_REPLY, weigh
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import Content, ToolResultMessage
from actors.domain.results import Failure

SMALLEST_CLIP = 48


@frozen
class Edit:
    target_id: str
    content: Content
    reason: str


@frozen
class Plan:
    """With no edits and nothing replaced, the repair is the request's new output cap."""

    edits: tuple[Edit, ...] = ()
    replaced: tuple[Item, ...] = ()
    pinned: tuple[Item, ...] = ()
    first_kept_id: str | None = None
    # Summarised entries that lie after the first kept one.
    omitted: tuple[str, ...] = ()
    summary_tokens: int = 0
    # The size of the result, less its summary.
    kept_tokens: float = 0


@frozen
class TryPromptAlone:
    """The prompt may not fit by itself. Send it alone before any history is given up for it."""


@frozen
class NeverFits:
    omit: tuple[str, ...]
    failure: Failure


@frozen
class _Sized:
    item: Item
    tokens: float
    edit: Edit | None = None

    def edited(self, content: Content, reason: str) -> "_Sized":
        if self.item.entry_id is None:
            return self
        item = evolve(self.item, message=evolve(self.item.message, content=content), weight=weigh(content))
        tokens = self.tokens * item.weight / self.item.weight
        return _Sized(item, tokens, Edit(self.item.entry_id, content, reason))


def _total(sized: Sequence[_Sized]) -> float:
    return sum(part.tokens for part in sized)


def _groups(sized: list[_Sized]) -> list[list[_Sized]]:
    starts = [at for at, part in enumerate(sized) if type(part.item.message) is not ToolResultMessage]
    return [sized[start:end] for start, end in pairwise([*starts, len(sized)])]


def _clip_results(group: list[_Sized], budget: float) -> list[_Sized]:
    call, *results = group
    share = fair_share([result.tokens for result in results], budget)
    for at, result in enumerate(results):
        weight = max(SMALLEST_CLIP, int(min(share / result.tokens, 1) * result.item.weight))
        if weight < result.item.weight:
            results[at] = result.edited(clip(result.item.message.content, weight), "too large for the window")
    return [call, *results]


class _Planner:
    def __init__(self, situation: RepairInput) -> None:
        self.situation = situation
        self.gauge = gauge = situation.gauge
        self.preamble, *sizes = gauge.sizes([situation.preamble_weight, *(i.weight for i in situation.items)])
        self.sized = list(map(_Sized, situation.items, sizes))
        self.pending_ids = {item.entry_id for item in situation.pending}
        self.tokens_by_id = {part.item.entry_id: part.tokens for part in self.sized}
        self.core = self.preamble + self.tokens_of(situation.pending)
        self.window = max(gauge.window, self.core + USEFUL_REPLY if situation.prompt_accepted else 0)

    def tokens_of(self, items: Sequence[Item]) -> float:
        return sum(self.tokens_by_id.get(i.entry_id, i.weight * self.gauge.density) for i in items)

    def plan(self) -> Plan | TryPromptAlone | NeverFits | None:
        situation, rejection = self.situation, self.situation.rejection
        if situation.pending and not situation.prompt_accepted and self._surely_too_large():
            return self.never_fits()
        if situation.is_bare:
            return self._new_cap()
        if rejection and situation.images_caused(rejection.verdict):
            if self._drop_images():
                return self._edits_only()
            if not situation.prompt_accepted:
                return TryPromptAlone()
        if situation.pending and self.core > self.window:
            return TryPromptAlone()
        if rejection and self._only_cap_was_wrong(rejection):
            return Plan(kept_tokens=situation.size)
        plan = self._shrink()
        return TryPromptAlone() if plan and plan.replaced and self._prompt_is_untried() else plan

    def never_fits(self) -> NeverFits:
        situation, preamble = self.situation, round(self.preamble)
        limit = min(self.gauge.ceiling, round(self.core) - 1)
        bound = "the window is" if limit == self.gauge.ceiling else "the provider takes at most"
        window, needed = f"{bound} {limit:,}", f"{self.core:,.0f} tokens"
        # The largest goes first, and the rest stay if they then fit.
        omit, size = [], self.core
        for item in sorted(situation.pending, key=lambda item: -item.weight):
            if size > limit and item.entry_id in self.tokens_by_id:
                omit.append(str(item.entry_id))
                size -= self.tokens_of([item])
        advice = "Send it in smaller parts. It is left out of the context, so the conversation can go on."
        if situation.rejection and situation.images_caused(situation.rejection.verdict):
            images = sum(image_bytes(item.message.content) for item in situation.pending)
            error = f"The prompt's images take {images:,} bytes, which is more than the provider takes."
        elif preamble > self.core / 2:
            error = f"The system prompt and tools take about {preamble:,} of {needed}, and {window}."
            advice = "Shorten the system prompt, offer fewer tools, or use a model with a larger window."
        else:
            error = f"The prompt needs about {needed} by itself, and {window}."
        return NeverFits(tuple(omit), Failure(error, advice))

    def _prompt_is_untried(self) -> bool:
        """It takes most of a window that may have been declared too large, and nothing its size has passed."""
        large = self.core - self.preamble > (self.window - self.preamble) / 2
        return (
            bool(self.situation.pending)
            and large
            and self.core > self.gauge.accepted
            and not self.situation.prompt_accepted
        )

    def _surely_too_large(self) -> bool:
        """Even at eight characters a token, twice what text usually has, and with indentation free."""
        most = self.gauge.ceiling * 8 / min(self.gauge.density, 1)
        texts = [item.message.text for item in self.situation.pending]
        return sum(len(text) - 2 * text.count("  ") for text in texts) > most

    def _new_cap(self) -> Plan | NeverFits | None:
        """With nothing to summarise, only another output cap can change the outcome."""
        situation, rejection = self.situation, self.situation.rejection
        if rejection is None:
            return None
        cap = self.gauge.output_cap(situation.size, situation.max_tokens)
        if rejection.filled is not None:
            return Plan(kept_tokens=situation.size) if cap > 2 * rejection.cap else None
        was_roomy = rejection.cap > max(cap, USEFUL_REPLY)
        helps = was_roomy and self.core < self.gauge.ceiling and not rejection.verdict.in_bytes
        return Plan(kept_tokens=situation.size) if helps else self.never_fits()

    def _only_cap_was_wrong(self, rejection: Rejection) -> bool:
        situation, limit = self.situation, rejection.verdict.limit
        fits = situation.size <= shares.threshold(self.gauge.window, self.preamble, situation.policy)
        return bool(
            limit and fits and self.gauge.blames_cap(situation.weight, rejection.cap, rejection.verdict)
        )

    def _drop_images(self) -> bool:
        """Drop old images, or failing those the newest results' own. A pending prompt keeps its images."""
        newest = len(self.sized) - len(_groups(self.sized)[-1])
        holders = [
            at
            for at, part in enumerate(self.sized)
            if image_bytes(part.item.message.content) and part.item.entry_id not in self.pending_ids
        ]
        in_bytes = self.situation.rejection and self.situation.rejection.verdict.in_bytes
        dropped = [at for at in holders if at < newest] or (holders if in_bytes else [])
        for at in dropped:
            content = without_images(self.sized[at].item.message.content)
            self.sized[at] = self.sized[at].edited(content, "its images are left out")
        return bool(dropped)

    def _edits_only(self) -> Plan:
        edits = tuple(part.edit for part in self.sized if part.edit)
        return Plan(edits, kept_tokens=self.preamble + _total(self.sized))

    def _target(self) -> float:
        """The window to plan for. Recovery happens once, so in doubt it is a size that is known to work."""
        gauge, rejection = self.gauge, self.situation.rejection
        if rejection and rejection.filled is not None:
            known = rejection.filled
        elif gauge.window == gauge.ceiling and (not rejection or rejection.verdict.requested):
            return self.window
        else:
            known = gauge.accepted
        return min(self.window, max(known, SMALLEST_GUESS, self.core + SMALLEST_GUESS / 2))

    def _shrink(self) -> Plan | None:
        situation, target = self.situation, self._target()
        before = _total(self.sized)
        # What an image costs varies tenfold between providers, so dropping some is never known to be enough.
        dropped_images = situation.reason == "overflow" and self._drop_images()
        results = (target - self.core) / 2
        if situation.rejection:  # the window may be below the smallest that we guess
            results = min(results, max(before / 3, USEFUL_REPLY))
        groups = [_clip_results(group, results) for group in _groups(self.sized)]
        self.sized = [part for group in groups for part in group]
        edits_only = self._edits_only()
        threshold = shares.threshold(int(target), self.preamble, situation.policy)
        enough = min(threshold, self.preamble + before * 0.75) if situation.rejection else threshold
        may_suffice = edits_only.edits and not dropped_images and situation.reason != "manual"
        if may_suffice and edits_only.kept_tokens <= enough:
            return edits_only

        usable = threshold - self.preamble
        summary = shares.summary_budget(usable, target - self.core, situation.max_tokens)
        prompt = self._prompt_to_keep((target - self.core) / 4)
        free = target - self.preamble - self.tokens_of(prompt) - summary
        # However small the context is, a compaction frees most of it.
        tail = min(shares.tail_budget(usable, situation.policy), before / 4, free / 2)
        cut = self._cut(groups, tail, free * 0.9)
        plan = self._summarising(cut, prompt, summary)
        gain = edits_only.kept_tokens - plan.kept_tokens
        if situation.rejection and gain < 1 and not edits_only.edits:
            return self._summarising(self._cut(groups, 0, 0), prompt, summary)
        if situation.reason == "threshold" and not situation.is_stuck:
            # Each compaction costs a request, detail and the prompt cache, so a small gain can wait.
            gain -= min(self.sized[0].tokens, summary) if situation.items[0].is_summary else 0
            gain -= before / 8
        return plan if gain >= 1 else edits_only if edits_only.edits else None

    def _cut(self, groups: list[list[_Sized]], tail: float, newest: float) -> int:
        """Where the kept tail starts. What a model has yet to answer may exceed `tail`, up to `newest`."""
        cut, kept, unanswered = len(self.sized), 0.0, bool(self.situation.pending)
        for group in reversed(groups):
            is_pending = group[0].item.entry_id in self.pending_ids
            kept += _total(group)
            if unanswered and is_pending:
                newest += _total(group)
            elif group[0].item.is_summary or kept > (max(tail, newest) if unanswered and group[1:] else tail):
                break
            unanswered &= is_pending
            cut -= len(group)
        return cut

    def _prompt_to_keep(self, spare: float) -> tuple[Item, ...]:
        """What awaits an answer, and as many of this prompt's other messages as fit in `spare`, newest first."""
        prompt = list(self.situation.pending)
        for item in reversed(self.situation.answered if prompt else ()):
            if (tokens := self.tokens_of([item])) <= spare:
                prompt.append(item)
                spare -= tokens
        return tuple(sorted(prompt, key=lambda item: str(item.entry_id)))  # one session's ids only rise

    def _summarising(self, cut: int, prompt: tuple[Item, ...], summary_tokens: int) -> Plan:
        replaced = [part.item for part in self.sized[:cut]]
        in_place = [
            at
            for at, item in enumerate(replaced)
            if item.entry_id in self.pending_ids and image_bytes(item.message.content)
        ]
        kept = [self.sized[at] for at in in_place] + self.sized[cut:]
        kept_ids = {part.item.entry_id for part in kept}
        passed = replaced[in_place[0] :] if in_place else []
        pinned = tuple(item for item in prompt if item.entry_id not in kept_ids)
        return Plan(
            edits=tuple(part.edit for part in kept if part.edit),
            replaced=tuple(replaced),
            pinned=pinned,
            first_kept_id=kept[0].item.entry_id if kept else None,
            omitted=tuple(
                item.entry_id for item in passed if item.entry_id and item.entry_id not in kept_ids
            ),
            summary_tokens=summary_tokens,
            kept_tokens=self.preamble + _total(kept) + self.tokens_of(pinned),
        )


def plan_repair(situation: RepairInput) -> Plan | TryPromptAlone | NeverFits | None:
    """None when there is nothing worth doing."""
    return _Planner(situation).plan()


def refuse_prompt(situation: RepairInput) -> NeverFits:
    """For when the provider has rejected the prompt by itself."""
    return _Planner(situation).never_fits()
