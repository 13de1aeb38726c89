"""Plan a repair whose result fits.

1. A prompt that cannot fit by itself is refused, and costs no history. In doubt, the provider is asked.
2. Old images go first, and results that take over half the room are clipped. That may be the whole repair.
3. Otherwise older history is summarised, up to the place that `cutting.py` chooses.
"""

from actors.domain.compaction import masking, shares
from actors.domain.compaction.clipping import image_bytes
from actors.domain.compaction.cutting import plan_summary
from actors.domain.compaction.draft import Draft, total
from actors.domain.compaction.inputs import Rejection, RepairInput
from actors.domain.compaction.plans import Edit, NeverFits, Plan, TryPromptAlone
from actors.domain.compaction.sizing import SMALLEST_GUESS, USEFUL_REPLY, weigh
from actors.domain.results import Failure

# A prompt, a system prompt or one reply's results are large when they take this share of the room.
LARGE_SHARE = 1 / 2
# After a rejection, results are also clipped to this share of the context: the window may be below our guess.
REJECTED_RESULTS_SHARE = 1 / 3
# Clipping is the whole answer to a rejection only if it leaves no more than this share. There is no second try.
CLIPPED_ENOUGH = 3 / 4
# A compaction costs a request, detail and the prompt cache, so a gain under this share of the context can wait.
SMALLEST_GAIN = 1 / 8
# No text has this many characters a token, twice the usual, once its indentation is taken out.
MOST_CHARACTERS_PER_TOKEN = 8
# A cut reply is worth repeating only with a cap this many times larger.
ROOMIER_CAP = 2
# With no size known to work, a plan leaves the pending prompt at least this much room.
SMALLEST_ROOM = SMALLEST_GUESS / 2


def plan_repair(inputs: RepairInput) -> Plan | TryPromptAlone | NeverFits | None:
    """None when there is nothing worth doing."""
    draft, rejection = Draft(inputs), inputs.rejection
    if inputs.pending and not inputs.prompt_accepted and _surely_too_large(draft):
        return _never_fits(draft)
    if inputs.is_bare:
        return _new_cap(draft)
    if rejection and inputs.images_caused(rejection.verdict):
        if draft.drop_images():
            return draft.edits_only()
        if not inputs.prompt_accepted:
            return TryPromptAlone()
    if inputs.pending and draft.core > draft.window:
        return TryPromptAlone()
    if rejection and _only_cap_was_wrong(draft, rejection):
        return Plan(kept_tokens=inputs.size)
    plan = _shrink(draft)
    return TryPromptAlone() if plan and plan.replaced and _prompt_is_untried(draft) else plan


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


def refuse_prompt(inputs: RepairInput) -> NeverFits:
    """For when the provider has rejected the prompt by itself."""
    return _never_fits(Draft(inputs))


def _never_fits(draft: Draft) -> NeverFits:
    inputs, preamble = draft.inputs, round(draft.preamble)
    limit = min(draft.estimator.ceiling, round(draft.core) - 1)
    bound = "the window is" if limit == draft.estimator.ceiling else "the provider takes at most"
    window, needed = f"{bound} {limit:,}", f"{draft.core:,.0f} tokens"
    # The largest goes first, and the rest stay if they then fit.
    omit, size = [], draft.core
    for item in sorted(inputs.pending, key=lambda item: -item.weight):
        if size > limit and item.entry_id in draft.tokens_by_id:
            omit.append(str(item.entry_id))
            size -= draft.tokens_of([item])
    advice = "Send it in smaller parts. It is left out of the context, so the conversation can go on."
    if inputs.rejection and inputs.images_caused(inputs.rejection.verdict):
        images = sum(image_bytes(item.message.content) for item in inputs.pending)
        error = f"The prompt's images take {images:,} bytes, which is more than the provider takes."
    elif preamble > draft.core * LARGE_SHARE:
        error = f"The system prompt and tools take about {preamble:,} of {needed}, and {window}."
        advice = "Shorten the system prompt, offer fewer tools, or use a model with a larger window."
    else:
        error = f"The prompt needs about {needed} by itself, and {window}."
    return NeverFits(tuple(omit), Failure(error, advice))


def _prompt_is_untried(draft: Draft) -> bool:
    """It takes most of a window that may have been declared too large, and nothing its size has passed."""
    large = draft.core - draft.preamble > (draft.window - draft.preamble) * LARGE_SHARE
    return (
        bool(draft.inputs.pending)
        and large
        and draft.core > draft.estimator.accepted
        and not draft.inputs.prompt_accepted
    )


def _surely_too_large(draft: Draft) -> bool:
    most = draft.estimator.ceiling * MOST_CHARACTERS_PER_TOKEN / min(draft.estimator.density, 1)
    texts = [item.message.text for item in draft.inputs.pending]
    return sum(len(text) - 2 * text.count("  ") for text in texts) > most


def _new_cap(draft: Draft) -> Plan | NeverFits | None:
    """With nothing to summarise, only another output cap can change the outcome."""
    inputs, rejection = draft.inputs, draft.inputs.rejection
    if rejection is None:
        return None
    cap = draft.estimator.output_cap(inputs.size, inputs.max_tokens)
    if rejection.filled is not None:
        return Plan(kept_tokens=inputs.size) if cap > ROOMIER_CAP * rejection.cap else None
    was_roomy = rejection.cap > max(cap, USEFUL_REPLY)
    helps = was_roomy and draft.core < draft.estimator.ceiling and not rejection.verdict.in_bytes
    return Plan(kept_tokens=inputs.size) if helps else _never_fits(draft)


def _only_cap_was_wrong(draft: Draft, rejection: Rejection) -> bool:
    inputs, limit = draft.inputs, rejection.verdict.limit
    fits = inputs.size <= shares.threshold(draft.estimator.window, draft.preamble, inputs.policy)
    return bool(
        limit and fits and draft.estimator.blames_cap(inputs.weight, rejection.cap, rejection.verdict)
    )


def _target(draft: Draft) -> float:
    """The window to plan for. Recovery happens once, so in doubt it is a size that is known to work."""
    estimator, rejection = draft.estimator, draft.inputs.rejection
    if rejection and rejection.filled is not None:
        known = rejection.filled
    elif estimator.window == estimator.ceiling and (not rejection or rejection.verdict.requested):
        return draft.window
    else:
        known = estimator.accepted
    return min(draft.window, max(known, SMALLEST_GUESS, draft.core + SMALLEST_ROOM))


def _shrink(draft: Draft) -> Plan | None:
    inputs, target = draft.inputs, _target(draft)
    before = total(draft.sized)
    # What an image costs varies tenfold between providers, so dropping some is never known to be enough.
    dropped_images = inputs.reason == "overflow" and draft.drop_images()
    results = (target - draft.core) * LARGE_SHARE
    if inputs.rejection:
        results = min(results, max(before * REJECTED_RESULTS_SHARE, USEFUL_REPLY))
    draft.clip_results(results)
    edits_only = draft.edits_only()
    threshold = shares.threshold(int(target), draft.preamble, inputs.policy)
    enough = min(threshold, draft.preamble + before * CLIPPED_ENOUGH) if inputs.rejection else threshold
    may_suffice = edits_only.edits and not dropped_images and inputs.reason != "manual"
    if may_suffice and edits_only.kept_tokens <= enough:
        return edits_only

    plan = plan_summary(draft, target, threshold - draft.preamble, before, edits_only)
    gain = edits_only.kept_tokens - plan.kept_tokens
    if inputs.reason == "threshold" and edits_only.kept_tokens + USEFUL_REPLY < draft.estimator.window:
        # The new notes may be as long as the summary that they replace.
        gain -= min(draft.sized[0].tokens, plan.summary_tokens) if inputs.items[0].summary else 0
        gain -= before * SMALLEST_GAIN
    if gain >= 1 or (inputs.rejection and not edits_only.edits):
        return plan
    return edits_only if edits_only.edits else None
