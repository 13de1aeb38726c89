"""Plan a repair whose result fits.

1. A prompt that cannot fit by itself is refused, and costs no history. In doubt, the provider is asked.
2. Old images go first, and results that take over half the room are clipped. That may be the whole repair.
3. Otherwise older history is summarised. The cut falls between groups, so a call stays with its results.
   The summary carries the user's words and the names met, and old results in the tail are masked.
4. A pending prompt that the cut passes is copied into the summary word for word. A summary cannot hold an
   image, so a prompt with one stays in its place, and what follows it is omitted instead.
"""

from collections.abc import Sequence
from itertools import pairwise

from attrs import evolve
from msgspec import Struct
from msgspec.structs import replace

from actors.domain.compaction import masking, shares
from actors.domain.compaction.carrying import carry
from actors.domain.compaction.clipping import clip, fair_share, how_to_recall, image_bytes, without_images
from actors.domain.compaction.inputs import Rejection, RepairInput
from actors.domain.compaction.plans import Edit, NeverFits, Plan, TryPromptAlone
from actors.domain.compaction.sizing import SMALLEST_GUESS, USEFUL_REPLY, weigh, weigh_text
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import Content, ToolResultMessage
from actors.domain.recovery.reshaping import with_notes
from actors.domain.results import Failure

# Weight. A clip must hold its note, and a few words on either side.
SMALLEST_CLIP = 48
# A prompt, a system prompt or one reply's results are large when they take this share of the room.
LARGE_SHARE = 1 / 2
# After a rejection, results are also clipped to this share of the context: the window may be below our guess.
REJECTED_RESULTS_SHARE = 1 / 3
# Clipping is the whole answer to a rejection only if it leaves no more than this share. There is no second try.
CLIPPED_ENOUGH = 3 / 4
# However small the context is, its tail keeps at most this share of it, so that a compaction frees most.
TAIL_SHARE = 1 / 4
# Of the room that the prompt and the summary leave: the tail's share, and the share of results not yet read.
TAIL_FREE_SHARE, UNREAD_FREE_SHARE = 1 / 2, 0.9
# Of the room beside the pending prompt: the share of that prompt's other messages, such as steering.
STEERING_SHARE = 1 / 4
# Of the room that is left after all of those: the share of the user's earlier words and of names.
CARRIED_SHARE = 1 / 2
# A compaction costs a request, detail and the prompt cache, so a gain under this share of the context can wait.
SMALLEST_GAIN = 1 / 8
# No text has this many characters a token, twice the usual, once its indentation is taken out.
MOST_CHARACTERS_PER_TOKEN = 8
# A cut reply is worth repeating only with a cap this many times larger.
ROOMIER_CAP = 2
# With no size known to work, a plan leaves the pending prompt at least this much room.
SMALLEST_ROOM = SMALLEST_GUESS / 2


class _Sized(Struct, frozen=True):
    item: Item
    tokens: float
    edit: Edit | None = None

    def edited(self, content: Content, reason: str) -> "_Sized":
        if self.item.entry_id is None:
            return self
        item = self.item._replace(message=evolve(self.item.message, content=content), weight=weigh(content))
        tokens = self.tokens * item.weight / self.item.weight
        return _Sized(item, tokens, Edit(self.item.entry_id, content, reason))


def _total(sized: Sequence[_Sized]) -> float:
    return sum(part.tokens for part in sized)


def _groups(sized: list[_Sized]) -> list[list[_Sized]]:
    starts = [at for at, part in enumerate(sized) if type(part.item.message) is not ToolResultMessage]
    return [sized[start:end] for start, end in pairwise([*starts, len(sized)])]


def _clip_results(group: list[_Sized], budget: float, recall: bool) -> list[_Sized]:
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


def _refused_ids(inputs: RepairInput) -> set[str | None]:
    """The entries whose words the server has refused."""
    if not inputs.shape.hidden:
        return set()
    sent = with_notes([item.message for item in inputs.items], inputs.shape)
    return {
        item.entry_id
        for item, message in zip(inputs.items, sent, strict=True)
        if item.message.text not in message.text
    }


class _Planner:
    def __init__(self, inputs: RepairInput) -> None:
        self.inputs = inputs
        self.estimator = estimator = inputs.estimator
        self.preamble, *sizes = estimator.sizes([inputs.preamble_weight, *(i.weight for i in inputs.items)])
        self.sized = list(map(_Sized, inputs.items, sizes))
        self.pending_ids = {item.entry_id for item in inputs.pending}
        self.refused_ids = _refused_ids(inputs)
        self.tokens_by_id = {part.item.entry_id: part.tokens for part in self.sized}
        self.core = self.preamble + self.tokens_of(inputs.pending)
        self.window = max(estimator.window, self.core + USEFUL_REPLY if inputs.prompt_accepted else 0)

    def tokens_of(self, items: Sequence[Item]) -> float:
        return sum(self.tokens_by_id.get(i.entry_id, i.weight * self.estimator.density) for i in items)

    def plan(self) -> Plan | TryPromptAlone | NeverFits | None:
        inputs, rejection = self.inputs, self.inputs.rejection
        if inputs.pending and not inputs.prompt_accepted and self._surely_too_large():
            return self.never_fits()
        if inputs.is_bare:
            return self._new_cap()
        if rejection and inputs.images_caused(rejection.verdict):
            if self._drop_images():
                return self._edits_only()
            if not inputs.prompt_accepted:
                return TryPromptAlone()
        if inputs.pending and self.core > self.window:
            return TryPromptAlone()
        if rejection and self._only_cap_was_wrong(rejection):
            return Plan(kept_tokens=inputs.size)
        plan = self._shrink()
        return TryPromptAlone() if plan and plan.replaced and self._prompt_is_untried() else plan

    def never_fits(self) -> NeverFits:
        inputs, preamble = self.inputs, round(self.preamble)
        limit = min(self.estimator.ceiling, round(self.core) - 1)
        bound = "the window is" if limit == self.estimator.ceiling else "the provider takes at most"
        window, needed = f"{bound} {limit:,}", f"{self.core:,.0f} tokens"
        # The largest goes first, and the rest stay if they then fit.
        omit, size = [], self.core
        for item in sorted(inputs.pending, key=lambda item: -item.weight):
            if size > limit and item.entry_id in self.tokens_by_id:
                omit.append(str(item.entry_id))
                size -= self.tokens_of([item])
        advice = "Send it in smaller parts. It is left out of the context, so the conversation can go on."
        if inputs.rejection and inputs.images_caused(inputs.rejection.verdict):
            images = sum(image_bytes(item.message.content) for item in inputs.pending)
            error = f"The prompt's images take {images:,} bytes, which is more than the provider takes."
        elif preamble > self.core * LARGE_SHARE:
            error = f"The system prompt and tools take about {preamble:,} of {needed}, and {window}."
            advice = "Shorten the system prompt, offer fewer tools, or use a model with a larger window."
        else:
            error = f"The prompt needs about {needed} by itself, and {window}."
        return NeverFits(tuple(omit), Failure(error, advice))

    def _prompt_is_untried(self) -> bool:
        """It takes most of a window that may have been declared too large, and nothing its size has passed."""
        large = self.core - self.preamble > (self.window - self.preamble) * LARGE_SHARE
        return (
            bool(self.inputs.pending)
            and large
            and self.core > self.estimator.accepted
            and not self.inputs.prompt_accepted
        )

    def _surely_too_large(self) -> bool:
        most = self.estimator.ceiling * MOST_CHARACTERS_PER_TOKEN / min(self.estimator.density, 1)
        texts = [item.message.text for item in self.inputs.pending]
        return sum(len(text) - 2 * text.count("  ") for text in texts) > most

    def _new_cap(self) -> Plan | NeverFits | None:
        """With nothing to summarise, only another output cap can change the outcome."""
        inputs, rejection = self.inputs, self.inputs.rejection
        if rejection is None:
            return None
        cap = self.estimator.output_cap(inputs.size, inputs.max_tokens)
        if rejection.filled is not None:
            return Plan(kept_tokens=inputs.size) if cap > ROOMIER_CAP * rejection.cap else None
        was_roomy = rejection.cap > max(cap, USEFUL_REPLY)
        helps = was_roomy and self.core < self.estimator.ceiling and not rejection.verdict.in_bytes
        return Plan(kept_tokens=inputs.size) if helps else self.never_fits()

    def _only_cap_was_wrong(self, rejection: Rejection) -> bool:
        inputs, limit = self.inputs, rejection.verdict.limit
        fits = inputs.size <= shares.threshold(self.estimator.window, self.preamble, inputs.policy)
        return bool(
            limit and fits and self.estimator.blames_cap(inputs.weight, rejection.cap, rejection.verdict)
        )

    def _drop_images(self) -> bool:
        """Drop old images, or failing those the newest results' own. A pending prompt keeps its images."""
        newest = len(self.sized) - len(_groups(self.sized)[-1])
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

    def _edits_only(self) -> Plan:
        edits = tuple(part.edit for part in self.sized if part.edit)
        return Plan(edits, kept_tokens=self.preamble + _total(self.sized))

    def _target(self) -> float:
        """The window to plan for. Recovery happens once, so in doubt it is a size that is known to work."""
        estimator, rejection = self.estimator, self.inputs.rejection
        if rejection and rejection.filled is not None:
            known = rejection.filled
        elif estimator.window == estimator.ceiling and (not rejection or rejection.verdict.requested):
            return self.window
        else:
            known = estimator.accepted
        return min(self.window, max(known, SMALLEST_GUESS, self.core + SMALLEST_ROOM))

    def _shrink(self) -> Plan | None:
        inputs, target = self.inputs, self._target()
        before = _total(self.sized)
        # What an image costs varies tenfold between providers, so dropping some is never known to be enough.
        dropped_images = inputs.reason == "overflow" and self._drop_images()
        results = (target - self.core) * LARGE_SHARE
        if inputs.rejection:
            results = min(results, max(before * REJECTED_RESULTS_SHARE, USEFUL_REPLY))
        groups = [_clip_results(group, results, inputs.recall) for group in _groups(self.sized)]
        self.sized = [part for group in groups for part in group]
        edits_only = self._edits_only()
        threshold = shares.threshold(int(target), self.preamble, inputs.policy)
        enough = min(threshold, self.preamble + before * CLIPPED_ENOUGH) if inputs.rejection else threshold
        may_suffice = edits_only.edits and not dropped_images and inputs.reason != "manual"
        if may_suffice and edits_only.kept_tokens <= enough:
            return edits_only

        plan = self._summarise(target, threshold - self.preamble, before, edits_only)
        gain = edits_only.kept_tokens - plan.kept_tokens
        if inputs.reason == "threshold" and not inputs.is_stuck:
            earlier = inputs.items[0].summary  # whose notes the new ones only replace
            gain -= (
                min(weigh_text(earlier.notes) * self.estimator.density, plan.summary_tokens) if earlier else 0
            )
            gain -= before * SMALLEST_GAIN
        if gain >= 1 or (inputs.rejection and not edits_only.edits):
            return plan
        return edits_only if edits_only.edits else None

    def _summarise(self, target: float, usable: float, before: float, edits_only: Plan) -> Plan:
        inputs, unmasked = self.inputs, [part.item for part in self.sized]
        # The past changes anyway, so any mask is worth making. It lets the tail reach further back.
        may_mask = inputs.policy.save_early and inputs.usable >= masking.SMALLEST_ROOM
        if may_mask and (old := masking.old_traffic(unmasked, inputs.usable, step=1, fold=False)):
            for at, content in masking.replacements(unmasked, old, inputs.recall).items():
                self.sized[at] = self.sized[at].edited(content or (), masking.REASON)
        notes = shares.summary_budget(usable, target - self.core, inputs.max_tokens)
        prompt = self._prompt_to_keep((target - self.core) * STEERING_SHARE)
        free = target - self.preamble - self.tokens_of(prompt) - notes
        tail = min(shares.tail_budget(usable, inputs.policy), before * TAIL_SHARE, free * TAIL_FREE_SHARE)
        plan = self._replace(unmasked[: self._cut(tail, free * UNREAD_FREE_SHARE)], prompt, notes, target)
        if inputs.rejection and edits_only.kept_tokens - plan.kept_tokens < 1 and not edits_only.edits:
            return self._replace(unmasked[: self._cut(0, 0)], prompt, notes, target)
        return plan

    def _cut(self, tail: float, newest: float) -> int:
        """Where the kept tail starts. What a model has yet to answer may exceed `tail`, up to `newest`."""
        cut, kept, unanswered = len(self.sized), 0.0, bool(self.inputs.pending)
        for group in reversed(_groups(self.sized)):
            is_pending = group[0].item.entry_id in self.pending_ids
            kept += _total(group)
            if unanswered and is_pending:
                newest += _total(group)
            elif group[0].item.summary or kept > (max(tail, newest) if unanswered and group[1:] else tail):
                break
            unanswered &= is_pending
            cut -= len(group)
        return cut

    def _prompt_to_keep(self, spare: float) -> tuple[Item, ...]:
        """What awaits an answer, and as much of the newest steering as fits in `spare`, in order."""
        prompt = list(self.inputs.pending)
        for item in reversed(self.inputs.seen):
            if (tokens := self.tokens_of([item])) <= spare:
                prompt.append(item)
                spare -= tokens
        task, *later = self.inputs.pending or [None]
        return (task, *prompt[: len(later) : -1], *later) if task else ()

    def _replace(self, replaced: list[Item], prompt: tuple[Item, ...], notes: int, target: float) -> Plan:
        in_place = [
            at
            for at, item in enumerate(replaced)
            if item.entry_id in self.pending_ids and image_bytes(item.message.content)
        ]
        kept = [self.sized[at] for at in in_place] + self.sized[len(replaced) :]
        kept_ids = {part.item.entry_id for part in kept}
        passed = replaced[in_place[0] :] if in_place else []
        pinned = [item for item in prompt if item.entry_id not in kept_ids]
        kept_tokens = self.preamble + _total(kept) + self.tokens_of(pinned)
        # The denser of two estimates, since words that do not fit would spoil the one repair.
        density = max(
            self.estimator.density, _total(self.sized) / sum(part.item.weight for part in self.sized)
        )
        spare = (target - kept_tokens - notes) * CARRIED_SHARE
        gone = [
            item
            for item in replaced
            if item.entry_id not in kept_ids and item.entry_id not in self.refused_ids
        ]
        carried = carry(gone, pinned, target / density, spare / density)
        optional = weigh_text(replace(carried, unanswered=()).render()[0])
        return Plan(
            edits=tuple(part.edit for part in kept if part.edit),
            replaced=tuple(replaced),
            carried=carried,
            first_kept_id=kept[0].item.entry_id if kept else None,
            omitted=tuple(
                item.entry_id for item in passed if item.entry_id and item.entry_id not in kept_ids
            ),
            summary_tokens=notes,
            kept_tokens=kept_tokens + optional * density,
        )


def plan_saving(inputs: RepairInput, share_of_step: float) -> Plan | None:
    """Give up old tool traffic alone, if that gains this share of a step."""
    items, usable = inputs.items, inputs.usable
    step = masking.step_for(inputs.weight, usable) * share_of_step
    if usable < masking.SMALLEST_ROOM or not (old := masking.old_traffic(items, usable, step)):
        return None
    changes = masking.replacements(items, old, inputs.recall)
    edits = tuple(Edit(str(items[at].entry_id), content, masking.REASON) for at, content in changes.items())
    gain = sum(items[at].weight - (weigh(content) if content else 0) for at, content in changes.items())
    return Plan(edits, kept_tokens=inputs.size * (1 - gain / inputs.weight)) if 2 * gain >= step else None


def plan_repair(inputs: RepairInput) -> Plan | TryPromptAlone | NeverFits | None:
    """None when there is nothing worth doing."""
    return _Planner(inputs).plan()


def refuse_prompt(inputs: RepairInput) -> NeverFits:
    """For when the provider has rejected the prompt by itself."""
    return _Planner(inputs).never_fits()
