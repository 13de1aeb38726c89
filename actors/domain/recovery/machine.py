"""The recovery of one request, as a state machine with no I/O.

The session, the compactor and the proxy each make an attempt, call `step`, and carry out its action.

| The attempt                                  | Action                                               |
|----------------------------------------------|------------------------------------------------------|
| did not fail                                 | `Accept`                                             |
| failed for now                               | `Wait` and repeat, while the request has retries     |
| overflowed                                   | `Compact` and repeat, once                           |
| was refused for its form                     | `Reshape` and repeat, while there is a plainer form  |
| shows that this model cannot answer          | `FallBack`, if another can                           |
| anything else                                | `Stop`                                               |
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from actors.domain.classify import LONG_WAIT, Verdict
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.policies import Retry
from actors.domain.recovery import advice
from actors.domain.recovery.reshaping import Reshape, next_shape
from actors.domain.recovery.verdicts import provider_words
from actors.domain.requests import Request
from actors.domain.results import Failure

# The share of a backoff that is added at random, so that clients which failed together do not return together.
JITTER = 0.2


class Attempt(NamedTuple):
    # As it was before its shape was applied.
    request: Request
    reply: AssistantMessage
    # None unless it failed.
    verdict: Verdict | None
    # The position of the running prompt's first message, and the changes of shape that the provider honours.
    prompt_at: int | None = None
    wire_changes: frozenset[str] = frozenset()


class Rules(Struct, frozen=True):
    retry: Retry
    may_compact: bool = True
    may_fall_back: bool = False


class Recovery(Struct, frozen=True):
    """What one request has used up so far."""

    retries: int = 0
    compacted: bool = False
    reshapes: tuple[Reshape, ...] = ()
    # If no plainer form helps, the server's first words are those that the user needs.
    first_refusal: Failure | None = None


class Accept(Struct, frozen=True):
    pass


class Wait(Struct, frozen=True):
    seconds: float
    error: str


class Compact(Struct, frozen=True):
    verdict: Verdict


class FallBack(Struct, frozen=True):
    failure: Failure


class Stop(Struct, frozen=True):
    failure: Failure


Action = Accept | Wait | Reshape | Compact | FallBack | Stop
START, ACCEPT = Recovery(), Accept()


def step(state: Recovery, attempt: Attempt, rules: Rules) -> tuple[Recovery, Action]:
    verdict = attempt.verdict
    if verdict is None:
        return START, ACCEPT
    if verdict.kind == "overflow":
        return _after_overflow(state, attempt.reply, verdict, rules)
    if verdict.kind == "transient" or verdict.rule == LONG_WAIT:  # how long is too long is the user's choice
        return _after_transient(state, attempt, verdict, rules)
    failure = advice.hopeless(attempt.reply, verdict)
    if verdict.fault == "unavailable":  # a firewall that blocks one old message looks like a denied key
        return _reshape(state, attempt, verdict, failure) or _give_up(state, failure, rules)
    return _reshape(state, attempt, verdict, failure) or (state, Stop(state.first_refusal or failure))


def _after_overflow(
    state: Recovery, reply: AssistantMessage, verdict: Verdict, rules: Rules
) -> tuple[Recovery, Action]:
    if not rules.may_compact:
        return state, Stop(advice.unrepaired(reply, "Compaction is switched off."))
    if state.compacted:
        return state, Stop(advice.unrepaired(reply, advice.OVERFLOWED_AGAIN))
    return Recovery(compacted=True, reshapes=state.reshapes[-1:]), Compact(verdict)


def _after_transient(
    state: Recovery, attempt: Attempt, verdict: Verdict, rules: Rules
) -> tuple[Recovery, Action]:
    words, stated, policy = provider_words(attempt.reply), verdict.retry_after, rules.retry
    if not policy.enabled:
        return _give_up(state, Failure(words, "Retries are switched off. Send the prompt again."), rules)
    if stated and stated > policy.max_wait:
        too_long = f"{advice.lifts_in(stated)} That is past max_wait ({policy.max_wait:g} s)."
        return _give_up(state, Failure(words, too_long), rules)
    if state.retries < policy.max_retries:
        return replace(state, retries=state.retries + 1), Wait(_delay(state.retries, stated, policy), words)
    spent = Failure(words, f"It still failed after {state.retries} retries. Try later, or raise max_retries.")
    # Some servers report a request that their chat template refuses as a fault of their own.
    blames_itself = (attempt.reply.error_status or 0) >= 500
    return (blames_itself and _reshape(state, attempt, verdict, spent)) or _give_up(state, spent, rules)


def _delay(retries: int, stated: float | None, policy: Retry) -> float:
    backoff = policy.base_delay * 2.0 ** min(retries, 64)  # a larger power would overflow a float
    # A stated wait is believed as it stands once. If it was not enough, backoff applies as well.
    wait = backoff if stated is None else stated if retries == 0 else max(stated, backoff)
    return min(wait + min(wait, backoff) * JITTER * policy.jitter(), policy.max_wait)


def _reshape(
    state: Recovery, attempt: Attempt, verdict: Verdict, failure: Failure
) -> tuple[Recovery, Action] | None:
    request, reply, _, prompt_at, wire_changes = attempt
    reshape = next_shape(
        request, reply, verdict, state.reshapes, prompt_at=prompt_at, wire_changes=wire_changes
    )
    if reshape is None:
        return None
    return replace(
        state, reshapes=(*state.reshapes, reshape), first_refusal=state.first_refusal or failure
    ), reshape


def _give_up(state: Recovery, failure: Failure, rules: Rules) -> tuple[Recovery, Action]:
    return (START, FallBack(failure)) if rules.may_fall_back else (state, Stop(failure))
