"""How the room in a window is shared out. Every share scales with the room that there is."""

from actors.domain.policies import Compaction

DEFAULT_RESERVE = 16_384
DEFAULT_KEEP = 20_000


def threshold(window: int, preamble: float, policy: Compaction) -> float:
    """The size past which a context is compacted."""
    room, reserve = max(window - preamble, 0), policy.reserve_tokens
    if reserve is None or reserve > room * 0.9:
        return window - min(DEFAULT_RESERVE if reserve is None else reserve, room / 4)
    return window - reserve


def tail_budget(usable: float, policy: Compaction) -> float:
    """The tokens of recent history that stay word for word, out of the `usable` below the threshold."""
    if policy.keep_recent_tokens is None:
        return min(DEFAULT_KEEP, usable / 3)
    return min(policy.keep_recent_tokens, usable / 2)


def summary_budget(usable: float, free: float, max_tokens: int) -> int:
    """`free` is what the preamble and the pending prompt leave of the window."""
    return int(max(1, min(max_tokens, max(32, min(usable / 4, free / 2)))))
