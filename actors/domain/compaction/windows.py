"""How long a window is kept that no server has stated.

A rejection with no figures may have been a fluke, or a limit that has since been lifted. So a guess made from
a tiny request holds for its retry alone unless it happens again, and any guess is tried again in time.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from actors.domain.compaction.sizing import SMALLEST_GUESS, SizeEstimator
from actors.domain.conversation.context import Reader
from actors.domain.conversation.entries import Entry, WindowEntry

# Trying the declared window again risks one rejection, which is little beside this many compactions.
GUESS_COMPACTIONS = 16
# A guess that has been borne out again is kept this many times longer.
BACKOFF = 4
# A second rejection of a tiny request within this many replies is no fluke.
TRIAL_REPLIES = 8


class Guess(Struct, frozen=True):
    # The compactions that it has caused.
    compactions: int = 0
    # The window to go back to after the next reply.
    provisional: int | None = None
    # The replies for which a tiny request's rejection is still remembered.
    on_trial: int = 0
    # How often the declared window has been tried again.
    tries: int = 0

    def after_lowering(self, before: SizeEstimator, after: SizeEstimator, rejected: int | None) -> "Guess":
        is_stated, is_tiny = after.window == after.ceiling, rejected is not None and rejected < SMALLEST_GUESS
        return (
            Guess(0, before.window, TRIAL_REPLIES, self.tries)
            if is_tiny and not (is_stated or self.on_trial)
            else Guess(tries=self.tries)
        )

    def after_reply(self, estimator: SizeEstimator) -> tuple[SizeEstimator, "Guess"]:
        if self.provisional:
            estimator = replace(estimator, window=min(self.provisional, estimator.ceiling))
        return estimator, replace(self, provisional=None, on_trial=self.on_trial - 1)

    def after_compaction(self, estimator: SizeEstimator) -> tuple[SizeEstimator, "Guess"]:
        if self.compactions + 1 < GUESS_COMPACTIONS * BACKOFF**self.tries:
            return estimator, replace(self, compactions=self.compactions + 1)
        return replace(estimator, window=estimator.ceiling), Guess(tries=self.tries + 1)


NO_GUESS = Guess()


def restored(
    lessons: Sequence[Entry], reader: Reader, declared: int, exact_usage: bool
) -> tuple[SizeEstimator, Guess]:
    """What a record has learned. A guess is written again at each compaction, which gives its age."""
    window, ceiling, guess = declared, declared, NO_GUESS
    for entry in lessons:
        if type(entry) is WindowEntry and (entry.provider, entry.model, entry.declared) == (
            *reader,
            declared,
        ):
            is_older = not entry.stated and window < ceiling and entry.window >= window
            tries = guess.tries + (window < ceiling == entry.window)
            guess = Guess(guess.compactions + 1 if is_older else 0, tries=tries)
            window, ceiling = entry.window, entry.window if entry.stated else ceiling
    return SizeEstimator(window, ceiling, exact_usage=exact_usage), guess
