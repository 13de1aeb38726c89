"""How the room in a window is shared out. Every share scales with the room that there is."""

from actors.domain.policies import Compaction

# Room for a long reply and a large tool result, between two checks of the size.
DEFAULT_RESERVE = 16_384
# The last few turns of a coding task.
DEFAULT_KEEP = 20_000
# In a small window the default reserve is this share of the room, and the default tail this share of the rest.
RESERVE_SHARE, KEEP_SHARE = 1 / 4, 1 / 3
# A reserve or a tail that the user set is kept up to these shares. Past them, each turn would compact.
MOST_RESERVE, MOST_KEEP = 0.9, 1 / 2
# A summary's share of what is usable, and of what the pending prompt leaves free.
SUMMARY_SHARE, SUMMARY_FREE_SHARE = 1 / 4, 1 / 2
# Less than a sentence is no summary.
SMALLEST_SUMMARY = 32


def threshold(window: int, preamble: float, policy: Compaction) -> float:
    """The size past which a context is compacted."""
    room, reserve = max(window - preamble, 0), policy.reserve_tokens
    if reserve is None or reserve > room * MOST_RESERVE:
        return window - min(DEFAULT_RESERVE if reserve is None else reserve, room * RESERVE_SHARE)
    return window - reserve


def tail_budget(usable: float, policy: Compaction) -> float:
    """The tokens of recent history that stay word for word, out of the `usable` below the threshold."""
    if policy.keep_recent_tokens is None:
        return min(DEFAULT_KEEP, usable * KEEP_SHARE)
    return min(policy.keep_recent_tokens, usable * MOST_KEEP)


def summary_budget(usable: float, free: float, max_tokens: int) -> int:
    """`free` is what the preamble and the pending prompt leave of the window."""
    return int(min(max_tokens, max(SMALLEST_SUMMARY, min(usable * SUMMARY_SHARE, free * SUMMARY_FREE_SHARE))))
