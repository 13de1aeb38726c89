"""The faults that a program is tried on, and the verdict on what it did. No I/O."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from agentloop.testing.script import MAX_TIMES, Script, ScriptedReply, ScriptedUsage, Words
from agentloop.testing.serving.received import Received

ANSWER = "The keeper counted seven ships before dawn and wrote each name in the log of the lighthouse"
# Seconds. Longer than the first step of a usual backoff, so that only a program that reads it keeps it.
STATED_WAIT = 3
# What a timer may fire early by.
WAIT_SLACK = 0.05
# One try and the usual three retries are wasteful, but end. From here on it is "again and again".
TOO_OFTEN = 5
# The overflow's window, and the size that the program's own request is made to have.
WINDOW, REQUESTED = 8192, 9000

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_NAMED_ERROR = re.compile(r"[\w.]*(Error|Exception)\b")


class Trial(NamedTuple):
    fault: str
    script: Script


class Run(NamedTuple):
    """What a program did. Its `status` is None if it had to be ended."""

    status: int | None
    output: str
    errors: str
    requests: Sequence[Received]
    seconds: float


class Finding(NamedTuple):
    fault: str
    result: Literal["recovered", "stopped", "wrong"]
    why: str


def _deltas(text: str) -> tuple[Words, ...]:
    return tuple(map(Words, re.findall(r"\s*\S+", text)))


def healthy(answer: str) -> Script:
    # The output's size is stated, since the overflow's tokens are not of the usual length.
    usage = ScriptedUsage(output=len(answer) // 4 + 1)
    return Script(replies=(ScriptedReply(deltas=_deltas(answer), usage=usage, times=MAX_TIMES),))


def trials(answer: str, healthy_requests: Sequence[Received]) -> list[Trial]:
    """Each fault comes once, but a bad key stays bad, and the window stays too small for the usual request."""
    good, half = healthy(answer).replies, _deltas(answer[: len(answer) // 2])
    busy = 529 if healthy_requests[0].path.endswith("/messages") else 503
    once = {
        "rate-limit": ScriptedReply(error="Rate limit reached.", status=429, retry_after=STATED_WAIT),
        "overloaded": ScriptedReply(error="Overloaded", status=busy),
        "error-in-stream": ScriptedReply(deltas=half, error="Overloaded", status=busy),
        "cut-stream": ScriptedReply(deltas=half, cut=True),
        "dropped-socket": ScriptedReply(deltas=half, drop=True),
        "empty-reply": ScriptedReply(),
    }
    largest = max(1, *(request.characters for request in healthy_requests))
    bad_key = ScriptedReply(error="Incorrect API key provided.", status=401, times=MAX_TIMES)
    return [
        *(Trial(fault, Script(replies=(reply, *good))) for fault, reply in once.items()),
        Trial("overflow", Script(replies=good, limit=WINDOW, chars_per_token=largest / REQUESTED)),
        Trial("bad-key", Script(replies=(bad_key,), summaries=(bad_key,))),
    ]


def _letters(text: str) -> str:
    """What is left of a text once it has been coloured, wrapped, boxed or quoted."""
    return re.sub(r"[\W_]+", "", _ESCAPES.sub("", text).replace("\\n", "")).casefold()


def holds(output: str, answer: str) -> bool:
    return _letters(answer) in _letters(output)


def hopeless_repeats(requests: Sequence[Received]) -> int:
    """The longest row of requests that were refused for good, each no smaller than the one before."""
    longest = row = size = 0
    for request in requests:
        if request.status == 401 or request.rejected:
            row = row + 1 if request.status == 401 or request.tokens >= size else 1
            longest, size = max(longest, row), request.tokens
    return longest


def _waited(requests: Sequence[Received]) -> float | None:
    """Between a rate limit and the same conversation's next request."""
    limited = next((request for request in requests if request.status == 429), None)
    again = (r for r in requests if limited and r.at > limited.at and r.messages[:1] == limited.messages[:1])
    return next((request.at - limited.at for request in again if limited), None)


def last_words(run: Run) -> str:
    """A traceback may end with notes, and a runtime's with its version, so a named error comes first."""
    lines = _ESCAPES.sub("", run.errors.strip() or run.output.strip()).splitlines() or ["it printed nothing"]
    return next(filter(_NAMED_ERROR.match, reversed(lines)), lines[-1]).strip()[:200]


def judge(fault: str, run: Run, answer: str) -> Finding:
    count = len(run.requests)
    if (repeats := hopeless_repeats(run.requests)) >= TOO_OFTEN:
        return Finding(fault, "wrong", f"it sent a hopeless request {min(repeats, TOO_OFTEN)} times or more")
    if (waited := _waited(run.requests)) is not None and waited < STATED_WAIT - WAIT_SLACK:
        return Finding(fault, "wrong", f"told to wait {STATED_WAIT} s, it asked again after {waited:.1f} s")
    if run.status is None:
        return Finding(fault, "wrong", f"it had not ended after {run.seconds:.0f} s")
    if holds(run.output, answer):
        return Finding(
            fault, "recovered", f"it printed the whole answer, after {count} request{'s' * (count != 1)}"
        )
    if run.status:
        return Finding(fault, "stopped", f"exit status {run.status}: {last_words(run)}")
    printed = "half of the answer" if holds(run.output, answer[: len(answer) // 2]) else "no answer"
    return Finding(fault, "wrong", f"it printed {printed}, and its exit status was 0")
