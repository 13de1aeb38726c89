"""From weight to tokens, and what replies and rejections teach about the window."""

import pytest
from building import call, picture, reply, request, user

from actors.domain.classify import Verdict
from actors.domain.compaction import shares
from actors.domain.compaction.sizing import SizeEstimator, weigh, weigh_preamble, weigh_visible
from actors.domain.compaction.windows import NO_GUESS, Guess, restored
from actors.domain.conversation.entries import OtherEntry, WindowEntry
from actors.domain.conversation.messages import Opaque, Text, Thinking, Usage
from actors.domain.policies import Compaction
from actors.domain.requests import ToolSpec

FRESH = SizeEstimator(128_000, 128_000)


def after(*reports, start=FRESH):
    """Each report is the weight of a request that was taken, and the tokens that its reply counted."""
    for weight, tokens in reports:
        start = start.after_reply(weight, Usage(tokens, 999))
    return start


def overflow(limit=None, requested=None):
    return Verdict("overflow", "why", "rule", limit, requested)


@pytest.mark.parametrize(
    ("block", "weight"),
    [
        (Text("abcd"), 1),
        (Text("abcde"), 2),
        (Text("日本語だ"), 3),
        (Thinking("abcd" * 9, "a long signature"), 9),
        (call("c", "read", path="a.txt"), 6),
        (picture(10**6), 1200),
        (Opaque("chat", {"a": "b" * 33}), 10),
        (Opaque("chat", {"a": "b" * 10**5}), 4000),
    ],
)
def test_weight_is_a_quarter_of_the_bytes_and_three_for_the_message(block, weight):
    assert (weigh((block,)), weigh((block, block))) == (3 + weight, 3 + 2 * weight)


def test_the_weight_of_a_whole_request():
    assert weigh_preamble("abcd" * 5, [ToolSpec("read", "Read it.", {})] * 3) == 5 + 16
    messages = user("abcd", picture()), reply(Thinking("Hmm."), call("c"))
    assert weigh_visible(request(*messages, system="abcd" * 5)) == 5 + 3 + 1 + 2


@pytest.mark.parametrize(
    ("reports", "weight", "size"),
    [
        pytest.param([], 500, 500, id="a token for each unit at first"),
        pytest.param([(8000, 18_000)], 8000, 18_000, id="what was reported, without the output"),
        pytest.param([(8000, 18_000)], 9000, 20_000, id="dense text stays dense"),
        pytest.param([(8000, 3000)], 9001, 3501, id="sparse text stays sparse"),
        pytest.param([(10, 211)], 1010, 1311, id="a first small report is mostly the template"),
        pytest.param([(98_000, 10)], 99_000, 110, id="no text is sparser than a tenth"),
        pytest.param([(8000, 18_000), (8500, 0)], 9000, 20_000, id="a reply with no usage changes nothing"),
        pytest.param([(1000, 6048)], 1000, 6048, id="a token a byte, and a template"),
        pytest.param([(1000, 6049)], 1000, 1000, id="more is impossible"),
        pytest.param([(8000, 4000), (8100, 6448)], 8100, 6448, id="the same holds for what is new"),
        pytest.param([(8000, 4000), (8100, 6449)], 8100, 8100, id="such as a running total"),
        pytest.param(
            [(8000, 3999), (8100, 34_448)], 8100, 34_448, id="a count that left out a cache may jump"
        ),
        pytest.param([(8000, 3999), (8100, 34_449)], 8100, 8100, id="but not past the bytes"),
    ],
)
def test_the_size_follows_the_reports(reports, weight, size):
    assert after(*reports).size(weight) == size


def test_a_small_window_trusts_a_small_report_sooner():
    assert after((100, 300), start=SizeEstimator(6400, 6400)).density == 2


def test_cached_input_counts():
    assert FRESH.after_reply(500, Usage(1, 0, 20, 300)).size(500) == 321


def test_a_scenarios_reports_are_believed_however_unlikely():
    estimator = after((10, 50_000), (20, 90_000), start=SizeEstimator(128_000, 128_000, exact_usage=True))
    assert (estimator.size(20), estimator.density) == (90_000, 16)


def test_an_impossible_report_discredits_the_earlier_ones():
    estimator = after((8000, 18_000), (9000, 99_000), start=SizeEstimator(50_000, 60_000))
    assert estimator == SizeEstimator(50_000, 60_000, accepted=9000)


@pytest.mark.parametrize(
    ("reports", "window", "accepted", "calibrated"),
    [
        ([(3000, 0)], 4000, 3000, False),
        ([(3000, 1)], 4000, 1, True),
        ([(5000, 5500), (100, 0)], 5500, 5500, True),
        ([(9000, 9000)], 8000, 9000, True),
    ],
)
def test_a_guessed_window_rises_to_what_was_taken_but_not_past_a_stated_one(
    reports, window, accepted, calibrated
):
    found = after(*reports, start=SizeEstimator(4000, 8000))
    assert (found.window, found.ceiling, found.accepted, found.calibrated) == (
        window,
        8000,
        accepted,
        calibrated,
    )


@pytest.mark.parametrize(
    ("report", "peak"),
    [
        ((4400, 4100), (4100, 4400)),
        ((4400, 4099), (4000, 4000)),
        ((3999, 900), (900, 3999)),
        ((4000, 900), (4000, 4000)),
    ],
)
def test_the_peak_is_the_last_count_that_kept_up(report, peak):
    assert after((4000, 4000), report).peak == peak


def test_a_rewrite_keeps_the_density_and_forgets_the_counts():
    estimator = after((8000, 18_000)).anchored_at(700, 500)
    assert (estimator.size(600), estimator.peak) == (900, (0, 0))


@pytest.mark.parametrize(("weight", "density"), [(2000, 2), (1000, 1)])
def test_other_text_is_as_dense_as_a_fair_sample(weight, density):
    known = SizeEstimator(9000, 9000, anchor_tokens=2500, anchor_weight=500, peak=(2500, 500))
    assert known.unanchored(weight) == SizeEstimator(9000, 9000, density=density)


def test_parts_before_the_anchor_share_what_was_measured():
    known = SizeEstimator(9000, 9000, density=0.5, anchor_tokens=900, anchor_weight=300)
    assert known.sizes([100, 200, 1, 100]) == [300, 600, 0.5, 50]
    assert SizeEstimator(9000, 9000, density=2).sizes([0, 100]) == [0, 200]


@pytest.mark.parametrize(
    ("size", "measured", "cap"),
    [
        pytest.param(1000, 1000, 4096, id="plenty of room"),
        pytest.param(8000, 8000, 1800, id="the room, less a fiftieth of the window"),
        pytest.param(8000, 7199, 1700, id="and an eighth of what is only estimated"),
        pytest.param(8000, 9000, 1800, id="a shrunken context earns nothing"),
        pytest.param(9400, 0, 256, id="margins leave a useful reply"),
        pytest.param(9899, 0, 50, id="or half the room"),
        pytest.param(9999, 0, 1, id="and never nothing"),
        pytest.param(10_000, 0, 256, id="with no room, the provider decides"),
    ],
)
def test_the_output_cap_fits_the_room(size, measured, cap):
    estimator = SizeEstimator(10_000, 10_000, anchor_tokens=measured)
    assert (estimator.output_cap(size, 4096), estimator.output_cap(size, 1)) == (cap, 1)


MEASURED = after((10_000, 10_000))


@pytest.mark.parametrize(
    ("known", "weight", "cap", "verdict", "blamed"),
    [
        pytest.param(MEASURED, 10_000, 4000, overflow(12_000, 14_000), True, id="the sum"),
        pytest.param(MEASURED, 10_000, 4000, overflow(None, 14_116), True, id="nearly"),
        pytest.param(MEASURED, 10_000, 4000, overflow(12_000, 14_117), False, id="too far above"),
        pytest.param(MEASURED, 10_000, 4000, overflow(12_000, 13_883), False, id="too far below"),
        pytest.param(MEASURED, 11_000, 4000, overflow(12_000, 15_226), True, id="an estimate is looser"),
        pytest.param(MEASURED, 11_000, 4000, overflow(12_000, 15_227), False, id="by a tenth"),
        pytest.param(MEASURED, 10_000, 100, overflow(10_000, 10_150), True, id="within half a small cap"),
        pytest.param(MEASURED, 10_000, 100, overflow(10_000, 10_151), False, id="and no further"),
        pytest.param(MEASURED, 10_000, 4000, overflow(14_000, 14_001), False, id="the cap was fitted"),
        pytest.param(MEASURED, 10_000, 4000, overflow(12_000), False, id="no size is stated"),
        pytest.param(FRESH, 1000, 4000, overflow(4500, 5000), False, id="dense text could explain it"),
        pytest.param(FRESH, 1000, 4001, overflow(4500, 5001), True, id="no text is that dense"),
    ],
)
def test_whether_a_stated_size_includes_the_cap(known, weight, cap, verdict, blamed):
    assert known.blames_cap(weight, cap, verdict) is blamed


@pytest.mark.parametrize(
    ("known", "weight", "verdict", "window", "ceiling", "accepted"),
    [
        pytest.param(FRESH, 30_000, overflow(16_000), 16_000, 16_000, 0, id="the stated limit"),
        pytest.param(FRESH, 30_000, overflow(200_000), 128_000, 128_000, 0, id="it is never raised"),
        pytest.param(FRESH, 3000, overflow(1000), 1000, 1000, 0, id="however small"),
        pytest.param(FRESH, 30_001, overflow(), 15_000, 128_000, 0, id="else half"),
        pytest.param(FRESH, 3000, overflow(), 2048, 128_000, 0, id="but no tiny guess"),
        pytest.param(MEASURED, 12_000, overflow(), 10_000, 128_000, 10_000, id="or what was accepted"),
        pytest.param(MEASURED, 10_000, overflow(), 5000, 128_000, 0, id="unless that is now refused"),
        pytest.param(MEASURED, 8000, overflow(), 4000, 128_000, 0, id="or less than that is"),
    ],
)
def test_what_a_rejection_teaches_of_the_window(known, weight, verdict, window, ceiling, accepted):
    found = known.after_rejection(weight, 4000, verdict)
    assert (found.window, found.ceiling, found.accepted) == (window, ceiling, accepted)


@pytest.mark.parametrize(
    ("known", "weight", "verdict", "bare", "size", "density"),
    [
        pytest.param(FRESH, 5000, overflow(8000, 15_000), False, 15_000, 3, id="the stated size"),
        pytest.param(
            FRESH, 5000, overflow(8000, 14_000), True, 10_000, 2, id="less the cap, with no history"
        ),
        pytest.param(FRESH, 5000, overflow(6000, 7000), True, 7000, 1.4, id="unless it is too near ours"),
        pytest.param(FRESH, 5000, overflow(6000, 7500), True, 3500, 0.7, id="nearer ours with the cap"),
        pytest.param(MEASURED, 10_000, overflow(12_000, 14_000), False, 10_000, 1, id="the cap explains it"),
        pytest.param(
            MEASURED, 12_000, overflow(15_000, 18_000), False, 18_000, 4, id="the new part is to blame"
        ),
        pytest.param(MEASURED, 10_000, overflow(15_000, 20_000), False, 20_000, 2, id="nothing is new"),
        pytest.param(MEASURED, 20_000, overflow(8000, 10_000), False, 10_000, 0.5, id="the anchor was wrong"),
        pytest.param(
            FRESH, 10_000, overflow(10_000), False, 11_000, 1.1, id="a tenth past a limit that we met"
        ),
        pytest.param(FRESH, 10_001, overflow(10_000), False, 10_001, 1, id="we were past it already"),
        pytest.param(FRESH, 8000, overflow(10_000), True, 8000, 1, id="a bare request's cap may explain it"),
        pytest.param(MEASURED, 11_000, overflow(14_000), False, 11_000, 1, id="so may a measured one's"),
        pytest.param(MEASURED, 11_000, overflow(15_000), False, 16_500, 6.5, id="unless both would fit"),
    ],
)
def test_what_a_rejection_teaches_of_the_text(known, weight, verdict, bare, size, density):
    found = known.after_rejection(weight, 4000, verdict, bare)
    assert (found.size(weight), found.density) == (pytest.approx(size, abs=1), pytest.approx(density))


def test_an_accepted_size_that_was_only_estimated_is_corrected_with_the_density():
    estimated = SizeEstimator(
        128_000, 128_000, accepted=4000, density=2, anchor_tokens=600, anchor_weight=300
    )
    assert estimated.after_rejection(5000, 100, overflow(None, 15_000)) == SizeEstimator(
        7500, 128_000, 6000, 3
    )
    assert MEASURED.after_rejection(10_000, 100, overflow(None, 30_000)).accepted == 10_000


@pytest.mark.parametrize(
    ("window", "preamble", "reserve", "threshold"),
    [
        (200_000, 1000, None, 183_616),
        (9000, 1000, None, 7000),
        (9000, 1000, 0, 9000),
        (9000, 1000, 7200, 1800),
        (9000, 1000, 7201, 7000),
        (200_000, 0, 190_000, 150_000),
        (9000, 12_000, None, 9000),
    ],
)
def test_compaction_starts_at_the_window_less_the_reserve(window, preamble, reserve, threshold):
    assert shares.threshold(window, preamble, Compaction(reserve_tokens=reserve)) == threshold


@pytest.mark.parametrize(
    ("usable", "keep", "tail"),
    [
        (100_000, None, 20_000),
        (6000, None, 2000),
        (100_000, 0, 0),
        (100_000, 30_000, 30_000),
        (6000, 5000, 3000),
    ],
)
def test_the_tail_is_what_was_asked_for_if_the_room_allows(usable, keep, tail):
    assert shares.tail_budget(usable, Compaction(keep_recent_tokens=keep)) == tail


@pytest.mark.parametrize(
    ("usable", "free", "tokens"),
    [(100_000, 100_000, 4096), (6000, 8000, 1500), (6000, 1000, 500), (6000, 10, 32)],
)
def test_a_summarys_share(usable, free, tokens):
    assert shares.summary_budget(usable, free, 4096) == tokens


GUESSED, STATED = SizeEstimator(2048, 9000), SizeEstimator(2048, 2048)


@pytest.mark.parametrize(
    ("lowered", "rejected", "window"),
    [(GUESSED, 2047, 8000), (GUESSED, 2048, 2048), (GUESSED, None, 2048), (STATED, 100, 2048)],
)
def test_a_guess_from_a_tiny_request_holds_for_its_retry_alone(lowered, rejected, window):
    guess = Guess(compactions=5).after_lowering(SizeEstimator(8000, 9000), lowered, rejected)
    assert (guess.after_reply(lowered)[0].window, guess.compactions) == (window, 0)


def test_a_window_that_is_given_back_stays_under_a_limit_stated_since():
    guess = NO_GUESS.after_lowering(FRESH, GUESSED, 100)
    assert guess.after_reply(SizeEstimator(2048, 5000))[0] == SizeEstimator(5000, 5000)


@pytest.mark.parametrize(("replies", "is_believed"), [(7, True), (8, False)])
def test_a_second_tiny_rejection_soon_after_is_no_fluke(replies, is_believed):
    guess = NO_GUESS.after_lowering(FRESH, GUESSED, 100)
    for _ in range(replies):
        _, guess = guess.after_reply(FRESH)
    assert (guess.provisional, guess.compactions) == (None, 0)
    assert guess.after_lowering(FRESH, GUESSED, 100).provisional == (None if is_believed else 128_000)


def test_a_guess_is_given_up_after_sixteen_compactions():
    estimator, guess, windows = GUESSED, NO_GUESS, []
    for _ in range(16):
        estimator, guess = guess.after_compaction(estimator)
        windows.append(estimator.window)
    assert (windows, guess) == ([2048] * 15 + [9000], Guess(tries=1))


def test_a_guess_that_is_made_again_is_kept_four_times_longer():
    lessons = [lesson(3000), lesson(9000, stated=True), lesson(3000)]
    (estimator, guess), compactions = restored(lessons, ("p", "m"), 9000, False), 0
    while estimator.window < 9000:
        (estimator, guess), compactions = guess.after_compaction(estimator), compactions + 1
    assert compactions == 64


def lesson(window, stated=False, provider="p", model="m", declared=9000):
    return WindowEntry("id", None, provider, model, declared, window, stated)


@pytest.mark.parametrize(
    ("lessons", "window", "ceiling", "age"),
    [
        ([OtherEntry("id", None, "other")], 9000, 9000, 0),
        ([lesson(10, provider="q"), lesson(10, model="n"), lesson(10, declared=8000)], 9000, 9000, 0),
        ([lesson(6000, stated=True)], 6000, 6000, 0),
        ([lesson(6000, stated=True), lesson(3000)], 3000, 6000, 0),
        ([lesson(3000), lesson(3000), lesson(3500)], 3500, 9000, 2),
        ([lesson(3000), lesson(3000), lesson(2500)], 2500, 9000, 0),
    ],
)
def test_a_record_gives_back_this_models_window_and_the_age_of_a_guess(lessons, window, ceiling, age):
    expected = SizeEstimator(window, ceiling, exact_usage=True), Guess(age)
    assert restored(lessons, ("p", "m"), 9000, True) == expected


def test_a_guess_that_is_borne_out_again_is_kept_four_times_longer():
    guess = Guess(tries=1).after_lowering(FRESH, GUESSED, 5000)
    assert Guess(62, tries=guess.tries).after_compaction(GUESSED) == (GUESSED, Guess(63, tries=1))
    assert Guess(63, tries=guess.tries).after_compaction(GUESSED) == (
        SizeEstimator(9000, 9000),
        Guess(tries=2),
    )
    assert Guess(tries=1).after_lowering(FRESH, GUESSED, 100).tries == 1


def test_a_rejection_that_bears_out_our_size_leaves_the_anchor():
    assert MEASURED.after_rejection(10_000, 4000, overflow(12_000, 14_000)).anchor_tokens == 10_000


def test_sizes_stay_whole_numbers_because_they_are_sent_and_stored():
    estimator = FRESH.after_rejection(9000, 4000, overflow(9999))
    assert (estimator.size(9000), SizeEstimator(9999, 9999).output_cap(8000, 4096)) == (10_998, 800)


def test_a_record_counts_the_times_that_a_guess_was_given_up():
    lessons = [lesson(9000, stated=True), lesson(3000), lesson(9000, stated=True), lesson(3000)]
    assert restored(lessons, ("p", "m"), 9000, False)[1] == Guess(tries=1)
