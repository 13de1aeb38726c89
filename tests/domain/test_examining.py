"""A reply beside the sizes that are known: a hint, a cut, or a count that shows lost input."""

import pytest
from building import error, picture, reply, request, user

from actors.domain.classify import Verdict
from actors.domain.compaction.sizing import SizeEstimator
from actors.domain.conversation.messages import Thinking
from actors.domain.recovery import evidence
from actors.domain.recovery.evidence import EARLY_LENGTH, examine, reached_cap

FRESH = SizeEstimator(100_000, 100_000)


@pytest.mark.parametrize("whole", [reply("Done.", used=(5000, 7)), reply(stop="aborted", used=(2048, 0))])
def test_a_whole_or_aborted_reply_has_no_verdict(whole):
    assert examine(whole, request(user(5000)), 5000, FRESH, 4096) == (whole, None)


@pytest.mark.parametrize(
    ("doubtful", "limit", "size", "stands"),
    [
        (True, None, 50_000, True),
        (True, None, 49_999, False),
        (True, 8000, 4000, True),
        (True, 8000, 3999, False),
        (True, 900_000, 50_000, True),
        (False, None, 10, True),
    ],
)
def test_a_hint_is_an_overflow_only_from_half_of_what_is_allowed(monkeypatch, doubtful, limit, size, stands):
    said = Verdict("overflow", "why", "rule", limit, doubtful=doubtful)
    monkeypatch.setattr(evidence, "judge_error", {error("Too long"): said}.get)
    refusal = Verdict("stop", "it hints at an overflow, but the request is small", "unknown", fault="form")
    assert examine(error("Too long"), request(user("Hi.")), size, FRESH, 4096)[1] == (
        said if stands else refusal
    )


@pytest.mark.parametrize(
    ("output", "cap", "reached"),
    [
        (4088, 4096, True),
        (4087, 4096, False),
        (14, 16, True),
        (17, 20, False),
        (13, 16, False),
        (1, 1, True),
        (0, 0, False),
    ],
)
def test_a_cap_is_reached_within_a_few_tokens(output, cap, reached):
    assert reached_cap(reply("a", used=(10, output)), cap) is reached


@pytest.mark.parametrize(
    ("tokens", "output", "cap", "is_window"),
    [
        pytest.param(5000, 4096, 4096, False, id="at the model's cap"),
        pytest.param(95_000, 4096, 4096, False, id="at the model's cap, however full"),
        pytest.param(5000, 1000, 1000, True, id="at a cap that was lowered for lack of room"),
        pytest.param(0, 0, 4096, False, id="no usage"),
        pytest.param(0, 0, 1000, True, id="no usage, and a lowered cap"),
        pytest.param(89_000, 1000, 4096, True, id="nine tenths of the window"),
        pytest.param(88_999, 1000, 4096, False, id="just under"),
        pytest.param(7168, 1024, 4096, False, id="a server's own cap, a power of two"),
        pytest.param(7842, 350, 4096, False, id="a server's own cap, a round figure"),
        pytest.param(5100, 16, 4096, False, id="the lowest such cap"),
        pytest.param(5100, 15, 4096, True, id="too low for a cap"),
        pytest.param(5000, 255, 4096, False, id="short, in a window with room"),
        pytest.param(5000, 257, 4096, False, id="neither figure is round"),
        pytest.param(7415, 777, 4096, True, id="the total is 8192"),
        pytest.param(9223, 777, 4096, True, id="the total is 10000"),
        pytest.param(7407, 777, 4096, True, id="8 under"),
        pytest.param(7406, 777, 4096, False, id="9 under"),
        pytest.param(7423, 777, 4096, True, id="8 over"),
        pytest.param(7424, 777, 4096, False, id="9 over"),
        pytest.param(219, 301, 4096, False, id="no window is as small as 512"),
        pytest.param(699, 301, 4096, True, id="but one may be 1000"),
    ],
)
def test_whether_the_window_or_a_cap_cut_a_reply(tokens, output, cap, is_window):
    cut = reply("And th", stop="length", used=(tokens, output))
    found = examine(cut, request(user("Hi."), cap=cap), tokens, FRESH, 4096)
    assert found == (cut, EARLY_LENGTH if is_window else None)


def test_the_estimate_stands_in_for_input_that_is_not_reported():
    cut = reply("And th", stop="length", used=(0, 1000))
    verdicts = [examine(cut, request(user("Hi.")), weight, FRESH, 4096)[1] for weight in (89_000, 88_999)]
    assert verdicts == [EARLY_LENGTH, None]


def test_a_server_that_says_its_window_is_full_is_believed():
    cut = reply("And th", stop="length", used=(10, 4096), window_full=True)
    assert examine(cut, request(user("Hi.")), 10, FRESH, 4096)[1] == EARLY_LENGTH


def dropped_at(tokens, messages, weight, **known):
    """The limit, if a count of `tokens` shows that the server dropped input."""
    answer = reply("Done.", used=(tokens, 5))
    recorded, verdict = examine(
        answer, request(*messages), weight, SizeEstimator(100_000, 100_000, **known), 4096
    )
    if verdict is None:
        assert recorded == answer
        return None
    assert (verdict.kind, recorded.stop_reason, recorded.text) == ("overflow", "error", "Done.")
    assert "dropped input" in recorded.error_message
    return verdict.limit


@pytest.mark.parametrize(
    ("tokens", "messages", "weight", "limit"),
    [
        pytest.param(2048, [user(4097)], 4097, 2048, id="a round count of under half the text"),
        pytest.param(2048, [user(4097)], 4096, None, id="half the weight"),
        pytest.param(2048, [user(4096)], 9000, None, id="half the text"),
        pytest.param(2100, [user(9000)], 9000, None, id="no window has that size"),
        pytest.param(1024, [user(9000)], 9000, None, id="too few, so a cache held the rest"),
        pytest.param(2048, [user("See.", *[picture()] * 9)], 10_804, None, id="images may be cheap"),
        pytest.param(
            2048, [reply(Thinking("hmm " * 9000), "a")], 9004, None, id="old thinking may not count"
        ),
    ],
)
def test_a_first_count_that_shows_dropped_input(tokens, messages, weight, limit):
    assert dropped_at(tokens, messages, weight) == limit


def test_a_scenarios_counts_are_taken_as_they_are():
    assert dropped_at(2048, [user(9000)], 9000, exact_usage=True) is None


@pytest.mark.parametrize(
    ("peak", "tokens", "weights", "limit"),
    [
        pytest.param((4000, 4000), 4000, [4000, 128], 4000, id="it stands still while the context grows"),
        pytest.param((4000, 4000), 4000, [4000, 127], None, id="too little growth to show"),
        pytest.param((4000, 4000), 4000, [4100, 100], None, id="the newest message is too small to show"),
        pytest.param((4000, 4000), 4000, [4100, 100, 200], 4000, id="it is the newest that must show"),
        pytest.param((4000, 4000), 5000, [4000, 4000], None, id="a token for four of weight keeps up"),
        pytest.param((4000, 4000), 4999, [4000, 4000], 4999, id="less does not"),
        pytest.param((4000, 4000), 2400, [4000, 500], 4000, id="whole messages were dropped"),
        pytest.param((4096, 4000), 2048, [4000, 500], 4096, id="cut to half of a window"),
        pytest.param((2000, 2000), 1024, [2000, 500], 2000, id="of a small one too"),
        pytest.param((4097, 4000), 2048, [4000, 500], None, id="more than that window was taken"),
        pytest.param((4000, 4000), 2399, [4000, 500], None, id="so far below that a cache explains it"),
        pytest.param((4000, 4000), 2500, [4000, 127], None, id="a fall with no growth"),
        pytest.param((4000, 4000), 3599, [4000, 503], 4000, id="under four fifths of the text"),
        pytest.param((4000, 4000), 3600, [4000, 503], None, id="tokenizers differ by this much"),
        pytest.param((2000, 4000), 1800, [4000, 503], None, id="sparse text is allowed for"),
        pytest.param((2000, 4000), 1500, [4000, 503], 2000, id="sparse text can still fall short"),
        pytest.param((2000, 4000), 1499, [4000, 503], None, id="no server holds so few"),
        pytest.param((8000, 4000), 6000, [4000, 503], None, id="dense text is not counted on"),
    ],
)
def test_a_later_count_that_shows_dropped_input(peak, tokens, weights, limit):
    known = {"peak": peak, "anchor_tokens": peak[0], "anchor_weight": peak[1]}
    assert dropped_at(tokens, map(user, weights), sum(weights), **known) == limit


def test_a_count_summed_over_a_servers_own_turns_is_no_size():
    summed = reply("And th", stop="length", used=(95_000, 777), extra={"usage": {"summed": True}})
    assert examine(summed, request(user("Hi.")), 100, FRESH, 4096) == (summed, None)
