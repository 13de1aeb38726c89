"""Which calls of a reply have started, so that none ever runs twice.

A call with no result counts as started unless a `CALLS` entry says that it waits. Such an entry goes to the
record with the reply, and again before each later batch starts. A reply of one batch needs none.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from actors.domain.conversation.entries import BRANCH, CALLS, Entry, MessageEntry, OtherEntry
from actors.domain.errors import SessionError

# What a model is told of a call that has no result of its own.
OUTCOME_UNKNOWN = "The outcome of this call is unknown: the session ended before its result was recorded."
NOT_STARTED = "Not run: the prompt ended first."
NOT_APPROVED = "Not run: it was not approved, and the user has sent a new message."


class CallStatus(Struct, frozen=True):
    started: tuple[str, ...] = ()
    waiting: tuple[str, ...] = ()
    # Of those that wait, the ones that need approval.
    pending: tuple[str, ...] = ()

    def in_place_of_result(self, call_id: str) -> str:
        if call_id in self.pending:
            return NOT_APPROVED
        return NOT_STARTED if call_id in self.waiting else OUTCOME_UNKNOWN

    def to_json(self, reply_id: str) -> dict[str, Any]:
        return {
            "reply": reply_id,
            "started": list(self.started),
            "waiting": list(self.waiting),
            "pending": list(self.pending),
        }


ALL_STARTED = CallStatus()


def status_in(span: Sequence[Entry]) -> tuple[str, CallStatus]:
    """The id of the last reply, and the status of its calls if the span has one."""
    for entry in reversed(span):
        if type(entry) is OtherEntry and entry.kind == CALLS and (data := entry.data):
            ids = [tuple(data.get(key, ())) for key in ("started", "waiting", "pending")]
            return data.get("reply", ""), CallStatus(*ids)
        is_reply = type(entry) is MessageEntry and entry.message.role == "assistant"
        if is_reply or (type(entry) is OtherEntry and entry.kind == BRANCH):
            break
    return "", ALL_STARTED


def on_every_branch(reply_id: str, status: CallStatus, statuses: Iterable[Entry]) -> CallStatus:
    """What still waits, once the calls that another branch started are taken out."""
    notes = [entry.data for entry in statuses if type(entry) is OtherEntry and entry.data]
    started = {
        call_id for data in notes if data.get("reply") == reply_id for call_id in data.get("started", ())
    }
    waiting, pending = (
        tuple(one for one in ids if one not in started) for ids in (status.waiting, status.pending)
    )
    return CallStatus((), waiting, pending)


def check_decisions(pending: Sequence[str], approve: Sequence[str], deny: Mapping[str, str]) -> None:
    decided = {*approve, *deny}
    for ids, problem in (
        (decided.difference(pending), "no such call is pending"),
        (set(approve) & set(deny), "a call cannot be both approved and denied"),
        (set(pending) - decided, "every pending call must be approved or denied"),
    ):
        if ids:
            raise SessionError(f"Nothing was run, because {problem}: {', '.join(sorted(map(repr, ids)))}.")
