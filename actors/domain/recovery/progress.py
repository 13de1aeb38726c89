"""Notice a prompt that pays for turn after turn and gets nowhere."""

from collections.abc import Sequence

from msgspec import Struct

from actors.domain.conversation.messages import AssistantMessage, ToolResultMessage
from actors.domain.results import Failure

# Enough for a model to sit out a passing fault, and few enough to cost little.
MOST_REPEATS = 20
# Each cut reply costs a whole output cap, and the model was told of the first.
MOST_CUTS = 5
# A longer cycle of calls is left to max_turns.
REMEMBERED_CALLS = 32


class Progress(Struct, frozen=True):
    # Hashes of the latest calls with their results. Nothing is kept until something has gone wrong.
    seen: tuple[int, ...] = ()
    # Turns that went wrong since one brought anything new.
    repeats: int = 0
    cuts: int = 0


FRESH = Progress()


def after_turn(
    progress: Progress, reply: AssistantMessage, results: Sequence[ToolResultMessage]
) -> Progress | Failure:
    if reply.stop_reason == "length":
        if progress.cuts + 1 < MOST_CUTS:
            return Progress(progress.seen, progress.repeats, progress.cuts + 1)
        error = f"The model's tool call was cut at max_tokens {MOST_CUTS} times in a row."
        return Failure(error, "Raise max_tokens, or ask for the work in smaller parts.")
    failed = [result.tool_name for result in results if result.is_error]
    went_wrong = bool(failed) or not results  # a paused reply has none
    if not (went_wrong or progress.seen):
        return FRESH
    calls = {call.id: (call.name, call.arguments, call.malformed) for call in reply.tool_calls}
    marks = [hash(repr((calls.get(result.tool_call_id), result.content))) for result in results] or [
        hash(repr(reply.content))
    ]
    if news := [mark for mark in marks if mark not in progress.seen]:
        return Progress((*progress.seen, *news)[-max(REMEMBERED_CALLS, len(marks)) :], int(went_wrong))
    if (repeats := progress.repeats + went_wrong) < MOST_REPEATS:
        return Progress(progress.seen, repeats)
    if not failed:
        return Failure(f"The server paused with the same reply {repeats} times.", "Try again later.")
    error = f"The call to {failed[0]} failed in the same way {repeats} times, with nothing new between."
    return Failure(error, "Mend the tool, or raise a ToolError that tells the model what to do instead.")
