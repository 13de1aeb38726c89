"""What a repair keeps, clips and summarises, and when it refuses a prompt."""

import pytest
from building import call, error, filler, items, picture, reply, result, turn, user
from msgspec.structs import replace

from actors.domain.classify import Verdict
from actors.domain.compaction.inputs import Rejection, RepairInput
from actors.domain.compaction.masking import FOLD_AGE, MASK_AGE, REASON, SMALLEST_ROOM
from actors.domain.compaction.planning import plan_repair, plan_saving, refuse_prompt
from actors.domain.compaction.plans import Edit, NeverFits, Plan, TryPromptAlone
from actors.domain.compaction.sizing import SizeEstimator, weigh
from actors.domain.conversation.messages import Text, Usage
from actors.domain.conversation.summary import Summary
from actors.domain.policies import Compaction
from actors.domain.recovery.reshaping.parts import mark
from actors.domain.results import Failure
from actors.domain.shape import Shape


def inputs_of(
    *messages,
    reason="threshold",
    window=10_000,
    known=(),
    pending=(),
    seen=(),
    preamble=0,
    policy=(),
    **fields,
):
    """`pending` and `seen` are positions. With a `rejection`, the reason is an overflow."""
    talk = items(*messages)
    return RepairInput(
        "overflow" if "rejection" in fields else reason,
        talk,
        preamble,
        SizeEstimator(window, **{"ceiling": window, **dict(known)}),
        fields.pop("max_tokens", 4096),
        Compaction(**dict(policy)),
        tuple(talk[at] for at in pending),
        tuple(talk[at] for at in seen),
        **fields,
    )


def planned(*messages, **fields):
    return plan_repair(inputs_of(*messages, **fields))


def overflow(limit=None, requested=None, in_bytes=False):
    return Verdict("overflow", "why", "rule", limit, requested, in_bytes=in_bytes)


def rejected(limit=None, requested=None, cap=4096, in_bytes=False, filled=None):
    return Rejection(overflow(limit, requested, in_bytes), cap, filled)


def answers(count, weight=100):
    """History of which a summary carries nothing word for word."""
    return [reply(weight)] * count


def weights(plan):
    return {edit.target_id: weigh(edit.content) for edit in plan.edits}


@pytest.mark.parametrize(
    ("count", "fields", "kept"),
    [
        pytest.param(80, {}, 20, id="a quarter of the context"),
        pytest.param(200, {}, 25, id="at most a third of what is usable"),
        pytest.param(200, {"preamble": 2000}, 20, id="which the preamble lessens"),
        pytest.param(80, {"policy": {"keep_recent_tokens": 700}}, 7, id="keep_recent_tokens"),
        pytest.param(80, {"policy": {"keep_recent_tokens": 0}}, 0, id="even of nothing"),
        pytest.param(200, {"policy": {"keep_recent_tokens": 3000}}, 30, id="or of more than the default"),
        pytest.param(
            80, {"policy": {"keep_recent_tokens": 700}, "known": {"density": 2}}, 3, id="it is in tokens"
        ),
        pytest.param(80, {"policy": {"reserve_tokens": 7000}}, 10, id="reserve_tokens"),
    ],
)
def test_how_much_recent_history_stays(count, fields, kept):
    inputs = inputs_of(*answers(count), **fields)
    plan = plan_repair(inputs)
    assert (plan.replaced, plan.edits) == (inputs.items[: count - kept], ())
    assert plan.first_kept_id == (f"e{count - kept}" if kept else None)
    assert plan.kept_tokens == inputs.preamble_weight + 100 * kept * inputs.estimator.density


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [
        pytest.param({}, 1875, id="a quarter of what is usable"),
        pytest.param({"max_tokens": 500}, 500, id="within the model's cap"),
        pytest.param({"rejection": rejected(10_000, 12_000)}, 1875, id="the stated window"),
        pytest.param(
            {"rejection": rejected(10_000), "known": {"accepted": 8000}}, 1500, id="no size was stated"
        ),
        pytest.param({"known": {"ceiling": 99_000, "accepted": 4000}}, 750, id="the window is a guess"),
        pytest.param({"known": {"ceiling": 99_000, "accepted": 50_000}}, 1875, id="never more than it"),
        pytest.param({"rejection": rejected()}, 384, id="no size is known to work"),
        pytest.param({"rejection": rejected(filled=4000)}, 750, id="where a reply was cut"),
        pytest.param({"rejection": rejected(), "preamble": 3000}, 192, id="some room beside the preamble"),
    ],
)
def test_a_plan_is_made_for_a_size_that_is_known_to_work(fields, tokens):
    assert planned(*answers(120), **fields).summary_tokens == tokens


def test_a_large_prompt_leaves_half_of_the_rest_to_the_summary_and_half_of_that_to_the_tail():
    plan = planned(*answers(80), user(7000), *answers(20), pending=[80], preamble=1000, prompt_accepted=True)
    assert (plan.summary_tokens, plan.first_kept_id, plan.kept_tokens) == (1000, "e96", 8500)
    assert plan.carried.unanswered == (filler(7000),)


def test_the_cut_never_parts_a_call_from_its_results():
    last = reply(call("a"), call("b")), result("a", 300), result("b", 300)
    plan = planned(*answers(70), *last, reply(100), policy={"keep_recent_tokens": 700})
    assert plan.first_kept_id == "e73"


@pytest.mark.parametrize(
    ("newest", "pending", "first_kept"),
    [
        pytest.param([user(3000)], [81], "e81", id="a pending prompt"),
        pytest.param(turn("a", 3000), [0], "e81", id="results that have not been read"),
        pytest.param([*turn("a", 3000), user(3000)], [0, 83], "e81", id="both"),
        pytest.param([*turn("a", 3000), *turn("b", 900)], [0], "e83", id="but not those that have"),
        pytest.param([reply(3000)], [0], None, id="nor an answer"),
        pytest.param(turn("a", 3000), [], None, id="nor anything, with no prompt running"),
    ],
)
def test_what_the_model_has_yet_to_answer_may_exceed_the_tail(newest, pending, first_kept):
    plan = planned(
        user("The task."), *answers(80), *newest, pending=pending, policy={"keep_recent_tokens": 50}
    )
    assert (plan.first_kept_id, plan.edits) == (first_kept, ())


@pytest.mark.parametrize(("weight", "first_kept"), [(4020, "e81"), (4021, "e83")])
def test_unread_results_take_nine_tenths_of_the_free_room_at_most(weight, first_kept):
    newest = reply(filler(2998), call("a")), result("a", weight)
    plan = planned(
        user(225), *answers(80), *newest, user(100), pending=[0, 83], policy={"keep_recent_tokens": 0}
    )
    assert plan.first_kept_id == first_kept


def test_a_prompt_that_the_cut_passes_is_pinned_with_the_newest_steering_that_fits():
    asked = [
        user(100),
        user(filler(1200, "a")),
        user(2000),
        user(filler(1000, "b")),
        user(filler(1400, "c")),
        user("new"),
    ]
    plan = planned(*asked, *answers(40), pending=[0, 5], seen=[1, 2, 3, 4])
    assert plan.carried.unanswered == tuple(asked[at].text for at in (0, 3, 4, 5))


def test_a_prompt_with_an_image_stays_in_its_place_and_what_follows_is_omitted():
    history = [reply(4000), user("See.", picture()), *turn("a", 1995), reply(3000), reply(100)]
    plan = planned(*history, pending=[1])
    assert (len(plan.replaced), plan.first_kept_id, plan.omitted) == (5, "e1", ("e2", "e3", "e4"))
    assert (plan.carried, plan.kept_tokens) == (Summary(""), 1304)


@pytest.mark.parametrize(
    ("fields", "weight"),
    [
        pytest.param({}, 1000, id="a tenth of the window"),
        pytest.param({"known": {"density": 2}}, 500, id="in tokens"),
        pytest.param(
            {"known": {"anchor_tokens": 24_000, "anchor_weight": 12_000}}, 500, id="of the denser kind"
        ),
        pytest.param({"preamble": 8400}, 650, id="half of what is left"),
        pytest.param({"preamble": 4200, "known": {"density": 2}}, 325, id="also in tokens"),
    ],
)
def test_the_users_earlier_words_are_carried_and_counted(fields, weight):
    inputs = inputs_of(user(3000), reply(9000), **fields)
    plan = plan_repair(inputs)
    assert weigh((Text(plan.carried.earlier[0]),)) == weight
    assert plan.kept_tokens == pytest.approx(
        inputs.size / inputs.weight * (inputs.preamble_weight + weight + 15), abs=4
    )


@pytest.mark.parametrize(
    ("history", "fields", "is_made"),
    [
        pytest.param(1000, {}, False, id="an eighth can wait"),
        pytest.param(1002, {}, True, id="more is worth it"),
        pytest.param(10, {"reason": "manual"}, True, id="the user asked"),
        pytest.param(10, {"preamble": 2733}, False, id="a reply still has room"),
        pytest.param(10, {"preamble": 2734}, True, id="it has none"),
    ],
)
def test_a_small_gain_is_not_worth_a_compaction(history, fields, is_made):
    plan = planned(reply(history), user(7000), pending=[1], prompt_accepted=True, **fields)
    assert (plan and len(plan.replaced)) == (1 if is_made else None)


def summarised_before(notes, *messages, **fields):
    inputs = inputs_of(user(notes), *messages, **fields)
    first = inputs.items[0]._replace(summary=Summary(filler(notes)))
    return replace(inputs, items=(first, *inputs.items[1:]))


@pytest.mark.parametrize(
    ("notes", "history", "density", "is_made"),
    [
        (1000, 900, 1, False),
        (1000, 1100, 1, True),
        (2500, 100, 1, False),
        (3300, 100, 1, True),
        (500, 450, 2, False),
    ],
)
def test_notes_that_only_replace_earlier_notes_are_no_gain(notes, history, density, is_made):
    prompt = user(6000 // density) if notes < 2000 else user(5000)
    inputs = summarised_before(
        notes, reply(history), prompt, pending=[2], prompt_accepted=True, known={"density": density}
    )
    assert (plan_repair(inputs) is not None) is is_made


def test_an_earlier_summary_is_never_kept_beside_a_new_one():
    assert plan_repair(summarised_before(10, user(900), pending=[1], reason="manual")).first_kept_id == "e1"


def test_there_may_be_nothing_to_do():
    assert planned(reason="manual") is None
    assert planned(user(9000), pending=[0]) is None
    assert planned(user(100), *turn("a", 900), pending=[0], reason="manual") is None


def test_after_a_rejection_even_unread_results_are_summarised_if_nothing_else_can_be():
    plan = planned(user(100), *turn("a", 200), pending=[0], rejection=rejected())
    assert (len(plan.replaced), plan.first_kept_id, plan.carried.unanswered) == (3, None, (filler(100),))


def test_a_rejection_gets_its_plan_however_little_that_gains():
    assert (
        len(planned(user("Hi."), *answers(1, 4), user(100), pending=[2], rejection=rejected()).replaced) == 2
    )


def results_of(*sizes):
    ids = [f"c{at}" for at in range(len(sizes))]
    return reply(*map(call, ids)), *map(result, ids, sizes)


@pytest.mark.parametrize(
    ("sizes", "fields", "clipped"),
    [
        pytest.param([9000], {}, {"e2": 4500}, id="to half the room beside the prompt"),
        pytest.param([9000, 500, 7000], {}, {"e2": 2000, "e4": 2000}, id="the small stay whole"),
        pytest.param([9000], {"known": {"density": 2}}, {"e2": 2000}, id="in tokens"),
        pytest.param(
            [10_995], {"rejection": rejected(10_000, 12_000)}, {"e2": 4000}, id="a third, once rejected"
        ),
    ],
)
def test_clipping_large_results_may_be_the_whole_repair(sizes, fields, clipped):
    inputs = inputs_of(user(1000), *results_of(*sizes), pending=[0], recall=True, **fields)
    plan = plan_repair(inputs)
    assert (weights(plan), plan.replaced) == (clipped, ())
    lost = sum(item.weight - clipped[item.entry_id] for item in inputs.items if item.entry_id in clipped)
    assert plan.kept_tokens == pytest.approx(inputs.size - lost * inputs.estimator.density)
    assert plan.edits[0].reason == "too large for the window"
    assert 'recall("e2")' in plan.edits[0].content[0].text


def test_a_clip_keeps_room_for_its_note():
    plan = planned(user(10), *results_of(*[48] * 30, 49), pending=[0], window=2200)
    assert weights(plan) == {"e32": 48}


@pytest.mark.parametrize(
    ("history", "size", "fields", "is_summarised"),
    [
        pytest.param(2495, 9000, {}, False, id="clipped to the threshold"),
        pytest.param(2496, 9000, {}, True, id="clipped, and still past it"),
        pytest.param(2495, 5500, {}, False, id="however little was clipped"),
        pytest.param(100, 9000, {"reason": "manual"}, True, id="the user asked for a summary"),
        pytest.param(
            2495, 3500, {"rejection": rejected(10_000, 12_000), "preamble": 500}, False, id="to 3/4"
        ),
        pytest.param(
            2505, 3490, {"rejection": rejected(10_000, 12_000), "preamble": 500}, True, id="too little"
        ),
    ],
)
def test_history_is_summarised_when_clipping_is_not_enough(history, size, fields, is_summarised):
    assert bool(planned(reply(history), *turn("a", size), **fields).replaced) is is_summarised


@pytest.mark.parametrize("size", [4000, 9000])
def test_a_clip_is_still_made_when_a_summary_would_gain_too_little(size):
    plan = planned(reply(100), user(5000), *turn("a", size), pending=[1], prompt_accepted=True)
    assert (weights(plan), plan.replaced) == ({"e3": 2500}, ())


PICTURES = [
    user("Old.", picture(9000)),
    *turn("a", picture(9000)),
    user("New.", picture(9000)),
    *turn("b", picture(9000)),
]


@pytest.mark.parametrize(
    ("first", "dropped"), [(0, ["e0", "e2"]), (3, ["e2"])], ids=["the old", "else the newest results'"]
)
def test_a_limit_in_bytes_is_met_by_dropping_images_alone(first, dropped):
    plan = planned(*PICTURES[first:], pending=[3 - first], rejection=rejected(in_bytes=True), recall=True)
    assert ([edit.target_id for edit in plan.edits], plan.replaced) == (dropped, ())
    note = Text('[An image is left out: recall("e2") shows it.]')
    assert plan.edits[-1] == Edit("e2", (note,), "its images are left out")


@pytest.mark.parametrize(
    ("history", "fields", "dropped"),
    [
        pytest.param(
            [*PICTURES[:1], reply(100)], {"rejection": rejected(99_000, 99_999)}, ["e80"], id="an overflow"
        ),
        pytest.param([*PICTURES[:1], reply(100)], {}, [], id="no overflow"),
        pytest.param(PICTURES[4:], {"rejection": rejected(99_000, 99_999)}, [], id="the newest stay"),
    ],
)
def test_a_limit_in_tokens_needs_a_summary_as_well(history, fields, dropped):
    plan = planned(*answers(80), *history, window=99_000, **fields)
    assert (list(weights(plan)), bool(plan.replaced)) == (dropped, True)


MEASURED = {"calibrated": True, "anchor_tokens": 7000, "anchor_weight": 7000}


@pytest.mark.parametrize(
    ("count", "rejection", "is_enough"),
    [
        (75, rejected(10_000, 11_596), True),
        (76, rejected(10_000, 11_696), False),
        (75, rejected(None, 11_596), False),
        (75, rejected(10_000, 13_000), False),
    ],
)
def test_a_lower_cap_is_the_whole_repair_when_the_input_fits(count, rejection, is_enough):
    plan = planned(*answers(count), known=MEASURED, rejection=rejection)
    assert (plan == Plan(kept_tokens=100 * count)) is is_enough


@pytest.mark.parametrize(
    ("size", "rejection", "expected"),
    [
        pytest.param(8000, rejected(), Plan, id="a smaller cap may do"),
        pytest.param(1000, rejected(), NeverFits, id="the cap would be the same"),
        pytest.param(9900, rejected(cap=257), Plan, id="the cap was of some use"),
        pytest.param(9900, rejected(cap=256), NeverFits, id="it was small already"),
        pytest.param(10_000, rejected(), NeverFits, id="the prompt fills the window"),
        pytest.param(8000, rejected(in_bytes=True), NeverFits, id="a cap takes no bytes"),
        pytest.param(1000, rejected(cap=2047, filled=3000), Plan, id="a cut reply can have twice the room"),
        pytest.param(1000, rejected(cap=2048, filled=3000), type(None), id="it cannot"),
    ],
)
def test_with_no_history_only_another_cap_can_help(size, rejection, expected):
    plan = planned(user(size), pending=[0], rejection=rejection)
    assert type(plan) is expected
    assert expected is not Plan or plan == Plan(kept_tokens=size)


@pytest.mark.parametrize(
    ("prompt", "fields", "expected"),
    [
        pytest.param("x" * 80_001, {}, NeverFits, id="over eight characters a token"),
        pytest.param("x" * 80_000, {}, TryPromptAlone, id="less might fit"),
        pytest.param("x" * 80_001, {"known": {"density": 2}}, NeverFits, id="dense text changes nothing"),
        pytest.param("x" * 80_000, {"known": {"density": 2}}, TryPromptAlone, id="either way"),
        pytest.param(
            "x" * 160_000, {"known": {"density": 0.5}}, TryPromptAlone, id="sparse text is allowed for"
        ),
        pytest.param("    x" * 80_000, {}, TryPromptAlone, id="indentation does not count"),
        pytest.param("    x" * 80_001, {}, NeverFits, id="what is indented does"),
        pytest.param("x" * 80_001, {"prompt_accepted": True}, Plan, id="the provider has taken it"),
        pytest.param(4500, {"preamble": 1000}, Plan, id="half the room"),
        pytest.param(4501, {"preamble": 1000}, TryPromptAlone, id="more than half, and untried"),
        pytest.param(6000, {"known": {"accepted": 6000}}, Plan, id="its size has passed"),
        pytest.param(10_000, {"known": {"accepted": 20_000}}, Plan, id="even at the window"),
        pytest.param(10_001, {"known": {"accepted": 20_000}}, TryPromptAlone, id="but not past it"),
    ],
)
def test_no_history_is_given_up_for_a_prompt_that_may_never_fit(prompt, fields, expected):
    assert type(planned(*answers(80), user(prompt), pending=[80], **fields)) is expected


@pytest.mark.parametrize(("is_accepted", "expected"), [(False, TryPromptAlone), (True, Plan)])
def test_a_prompts_own_images_are_tried_alone(is_accepted, expected):
    fields = {"rejection": rejected(in_bytes=True), "prompt_accepted": is_accepted}
    assert type(planned(reply(100), user(picture(9000)), pending=[1], **fields)) is expected


SPLIT = "Send it in smaller parts. It is left out of the context, so the conversation can go on."


@pytest.mark.parametrize(
    ("prompt", "fields", "why", "advice"),
    [
        (
            user(12_000),
            {},
            "The prompt needs about 12,000 tokens by itself, and the window is 10,000.",
            SPLIT,
        ),
        (
            user(3000),
            {"preamble": 3000},
            "The prompt needs about 6,000 tokens by itself, and the provider takes at most 5,999.",
            SPLIT,
        ),
        (
            user(5000),
            {"preamble": 7000},
            "The system prompt and tools take about 7,000 of 12,000 tokens, and the window is 10,000.",
            "Shorten the system prompt, offer fewer tools, or use a model with a larger window.",
        ),
        (
            user(picture(9000), picture(1)),
            {"rejection": rejected(in_bytes=True)},
            "The prompt's images take 9,001 bytes, which is more than the provider takes.",
            SPLIT,
        ),
    ],
)
def test_a_refusal_names_the_sizes_and_what_is_to_blame(prompt, fields, why, advice):
    assert refuse_prompt(inputs_of(prompt, pending=[0], **fields)) == NeverFits(("e0",), Failure(why, advice))


@pytest.mark.parametrize(
    ("sizes", "omitted"), [([4000, 7000, 6000], ("e1",)), ([4001, 7000, 6000], ("e1", "e2"))]
)
def test_the_largest_messages_are_left_out_until_the_rest_fit(sizes, omitted):
    assert refuse_prompt(inputs_of(*map(user, sizes), pending=[0, 1, 2])).omit == omitted


def test_a_prompt_that_only_a_summary_holds_is_counted_but_cannot_be_omitted():
    task, steering = items(user(6000), user(100))
    inputs = RepairInput(
        "overflow", (steering,), 0, SizeEstimator(9000, 9000, density=2), 4096, Compaction(), (task, steering)
    )
    refusal = refuse_prompt(inputs)
    assert (refusal.omit, "12,200 tokens" in refusal.failure.error) == (("e1",), True)


@pytest.mark.parametrize(
    ("fields", "masked"),
    [
        ({"window": 200_000}, ["e201"]),
        ({"window": 200_000, "policy": {"save_early": False}}, []),
        ({"window": SMALLEST_ROOM, "policy": {"reserve_tokens": 0}}, ["e201"]),
        ({"window": SMALLEST_ROOM - 1, "policy": {"reserve_tokens": 0}}, []),
    ],
)
def test_old_results_in_the_tail_are_masked_with_a_summary(fields, masked):
    plan = planned(*answers(200, 1000), *turn("a", 900), reply(MASK_AGE), recall=True, **fields)
    assert plan.edits == tuple(
        Edit(one, (Text(f'[Masked: recall("{one}") shows it.]'),), REASON) for one in masked
    )
    assert plan.replaced


def saving(size, age=MASK_AGE, share=1.0, window=SMALLEST_ROOM, **fields):
    """In this window, a step is a third of it."""
    inputs = inputs_of(
        *turn("a", size), *turn("b", size), reply(age), window=window, policy={"reserve_tokens": 0}, **fields
    )
    return inputs, plan_saving(inputs, share)


def test_saving_early_waits_for_a_step_or_the_share_of_one_that_is_asked():
    sixth = SMALLEST_ROOM // 6
    assert saving(sixth)[1] is not None
    assert saving(sixth - 1)[1] is None
    assert saving(sixth // 4, share=1 / 4)[1] is not None
    assert saving(sixth, window=SMALLEST_ROOM - 1)[1] is None


@pytest.mark.parametrize(("age", "targets"), [(MASK_AGE, ["e1", "e3"]), (FOLD_AGE, ["e0", "e1", "e2", "e3"])])
def test_saving_early_is_edits_alone(age, targets):
    inputs, plan = saving(900, age, 0.0001, 2 * SMALLEST_ROOM, known={"density": 2}, recall=True)
    assert [(edit.target_id, edit.reason) for edit in plan.edits] == [(one, REASON) for one in targets]
    assert "recall" in plan.edits[-1].content[0].text
    left = {item.entry_id: item.message.content for item in inputs.items} | {
        e.target_id: e.content for e in plan.edits
    }
    assert plan.kept_tokens == pytest.approx(2 * sum(weigh(content) for content in left.values() if content))


@pytest.mark.parametrize(("padding", "is_made"), [(416, False), (417, True)])
def test_masks_that_are_mostly_names_gain_too_little(padding, is_made):
    listing = " ".join(f"file_{number:04}" for number in range(300))
    inputs = inputs_of(
        *turn("a", listing, padding), reply(MASK_AGE), window=SMALLEST_ROOM, policy={"reserve_tokens": 0}
    )
    assert (plan_saving(inputs, 800 / (SMALLEST_ROOM / 3)) is not None) is is_made


def test_an_overflow_teaches_the_window():
    inputs = inputs_of(reply(3000), user(2000), pending=[1])
    after = inputs.after_overflow("failed", error("Too long"), overflow(4000, 10_000), 4096)
    assert (after.estimator, after.items) == (SizeEstimator(4000, 4000, density=2), inputs.items)
    assert after.rejection == rejected(4000, 10_000)


def test_with_no_history_an_overflow_is_put_down_to_the_cap():
    after = inputs_of(user(5000), pending=[0]).after_overflow("failed", error(""), overflow(8000, 9000), 4000)
    assert after.estimator == SizeEstimator(8000, 8000)


def test_a_cut_reply_is_set_aside_and_teaches_only_where_it_stopped():
    cut = reply(100, stop="length", used=(0, 77))
    inputs = inputs_of(user(2000), cut)
    after = inputs.after_overflow("e1", cut, overflow(), 4096)
    assert (after.items, after.estimator, after.rejection) == (
        inputs.items[:1],
        inputs.estimator,
        rejected(filled=2077),
    )


@pytest.mark.parametrize(
    ("size", "in_bytes", "window"), [(101, True, 10_000), (100, True, 2048), (101, False, 2048)]
)
def test_too_many_bytes_say_nothing_of_the_window_if_most_are_images(size, in_bytes, window):
    inputs = inputs_of(user("x" * 100, picture(size)))
    assert (
        inputs.after_overflow("failed", error(""), overflow(in_bytes=in_bytes), 4096).estimator.window
        == window
    )


def test_a_prompt_sent_alone_teaches_its_density_and_leaves_the_anchor():
    anchor = {"anchor_tokens": 900, "anchor_weight": 300}
    inputs = inputs_of(reply(200), user(5900), pending=[1], preamble=100, known={"ceiling": 99_000, **anchor})
    taken = inputs.after_probe(Usage(12_000), 16, None)
    assert (taken.estimator, taken.prompt_accepted) == (
        SizeEstimator(12_000, 99_000, 12_000, 2, **anchor),
        True,
    )
    refused = inputs.after_probe(Usage(), 16, overflow(11_000, 12_000))
    assert (refused.estimator, refused.prompt_accepted) == (
        SizeEstimator(10_000, 11_000, 0, 2, **anchor),
        False,
    )
    assert inputs.after_probe(Usage(), 16, None).estimator.accepted == 6000


@pytest.mark.parametrize(("oldest", "count"), [(500, 3), (501, 2)])
def test_steering_takes_a_quarter_of_the_room_beside_the_task(oldest, count):
    talk = user(2000), user(oldest), user(300), user(1200), *answers(60)
    assert len(planned(*talk, pending=[0], seen=[1, 2, 3]).carried.unanswered) == 1 + count


def test_a_pending_prompt_far_back_makes_no_room_for_what_came_before_it():
    talk = *answers(80), *turn("a", 3000), user(100), reply(100)
    assert planned(*talk, pending=[82]).first_kept_id == "e82"


def test_words_that_the_server_refused_are_not_carried():
    talk = [user("Refused."), user("Taken."), *answers(80)]
    shape = Shape(hidden=frozenset({mark("text", talk, 0)}))
    assert planned(*talk, shape=shape).carried.earlier == ("Taken.",)


def test_a_result_that_is_both_stripped_and_clipped_stays_stripped():
    talk = *turn("a", picture(), 9000), reply(100)
    plan = planned(*answers(400), *talk, rejection=rejected(99_000, 99_999), window=99_000, preamble=89_000)
    assert plan.replaced[-1].message.text.startswith("[An image is left out")


def test_a_prompts_size_is_the_measured_one_where_there_is_one():
    inputs = inputs_of(user(4000), pending=[0], known={"anchor_tokens": 12_000, "anchor_weight": 4000})
    assert "about 12,000 tokens" in refuse_prompt(inputs).failure.error


def test_the_newest_message_keeps_its_images_while_older_ones_can_go():
    plan = planned(user(picture(9000)), user(picture(9000)), rejection=rejected(in_bytes=True))
    assert list(weights(plan)) == ["e0"]


def test_the_tail_is_masked_but_never_folded():
    talk = *answers(200, 1000), *turn("a", 900), reply(FOLD_AGE)
    plan = planned(*talk, window=200_000, policy={"keep_recent_tokens": 2 * FOLD_AGE})
    assert list(weights(plan)) == ["e201"]


def test_too_many_images_say_nothing_of_the_window_however_small_they_are():
    verdict = Verdict("overflow", "why", "media", in_bytes=True)
    assert [inputs_of(user(9000, *images)).images_caused(verdict) for images in ([picture(1)], [])] == [
        True,
        False,
    ]
