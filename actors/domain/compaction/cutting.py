"""Where a summary ends, and what stays beside it.

The cut never parts a call from its results. A pending prompt that the cut passes is copied into the summary
word for word. A summary cannot hold an image, so a prompt with one stays in its place, and what follows it is
omitted instead.
"""

from msgspec.structs import replace

from actors.domain.compaction import masking, shares
from actors.domain.compaction.carrying import carry
from actors.domain.compaction.clipping import image_bytes
from actors.domain.compaction.draft import Draft, groups_of, total
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.plans import Plan
from actors.domain.compaction.sizing import weigh_text
from actors.domain.conversation.context import Item
from actors.domain.recovery.reshaping import with_notes

# However small the context is, its tail keeps at most this share of it, so that a compaction frees most.
TAIL_SHARE = 1 / 4
# Of the room that the prompt and the summary leave: the tail's share, and the share of results not yet read.
TAIL_FREE_SHARE, UNREAD_FREE_SHARE = 1 / 2, 0.9
# Of the room beside the pending prompt: the share of that prompt's other messages, such as steering.
STEERING_SHARE = 1 / 4
# Of the room that is left after all of those: the share of the user's earlier words and of names.
CARRIED_SHARE = 1 / 2


def plan_summary(draft: Draft, target: float, usable: float, before: float, edits_only: Plan) -> Plan:
    """For a window of `target`. `before` is the history's size, and `edits_only` the plan with no summary."""
    inputs, unmasked = draft.inputs, [part.item for part in draft.sized]
    # The past changes anyway, so any mask is worth making. It lets the tail reach further back.
    may_mask = inputs.policy.save_early and inputs.usable >= masking.SMALLEST_ROOM
    if may_mask and (old := masking.old_traffic(unmasked, inputs.usable, step=1, fold=False)):
        for at, content in masking.replacements(unmasked, old, inputs.recall).items():
            draft.sized[at] = draft.sized[at].edited(content or (), masking.REASON)
    notes = shares.summary_budget(usable, target - draft.core, inputs.max_tokens)
    prompt = _prompt_to_keep(draft, (target - draft.core) * STEERING_SHARE)
    free = target - draft.preamble - draft.tokens_of(prompt) - notes
    tail = min(shares.tail_budget(usable, inputs.policy), before * TAIL_SHARE, free * TAIL_FREE_SHARE)
    plan = _replace(draft, unmasked[: _cut(draft, tail, free * UNREAD_FREE_SHARE)], prompt, notes, target)
    if inputs.rejection and edits_only.kept_tokens - plan.kept_tokens < 1 and not edits_only.edits:
        return _replace(draft, unmasked[: _cut(draft, 0, 0)], prompt, notes, target)
    return plan


def _cut(draft: Draft, tail: float, newest: float) -> int:
    """Where the kept tail starts. What a model has yet to answer may exceed `tail`, up to `newest`."""
    cut, kept, unanswered = len(draft.sized), 0.0, bool(draft.inputs.pending)
    for group in reversed(groups_of(draft.sized)):
        is_pending = group[0].item.entry_id in draft.pending_ids
        kept += total(group)
        if unanswered and is_pending:
            newest += total(group)
        elif group[0].item.summary or kept > (max(tail, newest) if unanswered and group[1:] else tail):
            break
        unanswered &= is_pending
        cut -= len(group)
    return cut


def _prompt_to_keep(draft: Draft, spare: float) -> tuple[Item, ...]:
    """What awaits an answer, and as much of the newest steering as fits in `spare`, in order."""
    steering: list[Item] = []
    for item in reversed(draft.inputs.seen):
        if (tokens := draft.tokens_of([item])) <= spare:
            steering.append(item)
            spare -= tokens
    pending = draft.inputs.pending
    return (*pending[:1], *reversed(steering), *pending[1:])


def _replace(draft: Draft, replaced: list[Item], prompt: tuple[Item, ...], notes: int, target: float) -> Plan:
    in_place = [
        at
        for at, item in enumerate(replaced)
        if item.entry_id in draft.pending_ids and image_bytes(item.message.content)
    ]
    kept = [draft.sized[at] for at in in_place] + draft.sized[len(replaced) :]
    kept_ids = {part.item.entry_id for part in kept}
    passed = replaced[in_place[0] :] if in_place else []
    pinned = [item for item in prompt if item.entry_id not in kept_ids]
    kept_tokens = draft.preamble + total(kept) + draft.tokens_of(pinned)
    # The denser of two estimates, since words that do not fit would spoil the one repair.
    density = max(draft.estimator.density, total(draft.sized) / sum(part.item.weight for part in draft.sized))
    spare = (target - kept_tokens - notes) * CARRIED_SHARE
    refused_ids = _refused_ids(draft.inputs)
    gone = [item for item in replaced if item.entry_id not in kept_ids and item.entry_id not in refused_ids]
    carried = carry(gone, pinned, target / density, spare / density)
    optional = weigh_text(replace(carried, unanswered=()).render()[0])
    return Plan(
        edits=tuple(part.edit for part in kept if part.edit),
        replaced=tuple(replaced),
        carried=carried,
        first_kept_id=kept[0].item.entry_id if kept else None,
        omitted=tuple(item.entry_id for item in passed if item.entry_id and item.entry_id not in kept_ids),
        summary_tokens=notes,
        kept_tokens=kept_tokens + optional * density,
    )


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
