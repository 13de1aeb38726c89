"""The rules, in order. The first that matches gives the verdict.

Codes come first, then what is too large and over what span, then other wording, then the status. A false
overflow throws history away, so an overflow needs a clause which says that the conversation is too large.
What no rule knows stops.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from attrs import evolve

from actors.domain.classify import vocabulary as v
from actors.domain.classify.excerpts import MARKER, excerpt
from actors.domain.classify.figures import allowance, token_sizes
from actors.domain.classify.reading import Reading, has, read
from actors.domain.classify.size_claims import size_claims
from actors.domain.classify.verdict import Fault, Kind, Verdict
from actors.domain.classify.waits import stated_wait

LONG_WAIT = "long-wait"
CAP_FILLS_WINDOW = "cap-fills-window"
TOO_MUCH_MEDIA = "media"
_GARBLED = "garbled"
_HOUR = 3600
_DENYING_STATUSES = (401, 403, 404, 405, 407, 410)
_PASSING_STATUSES = (408, 409, 425, 429, 498, 499)


def _is_rationed(error: Reading) -> bool:
    return error.status in (402, 429) or has(error.words, v.RATIONED)


def _gives_both_sizes(error: Reading) -> bool:
    sizes = token_sizes(error)
    return bool(sizes.limit and sizes.requested)


def _cap_fills_window(error: Reading) -> bool:
    """Not even an empty conversation would fit beside the output cap."""
    if not (" input " in error.words and has(error.words, v.OUTPUT_CAP) and has(error.words, v.WINDOW)):
        return False
    limit, _, cap = token_sizes(error)
    return bool(limit and cap and cap >= limit)


def _conversation_too_large(error: Reading) -> bool:
    claims = size_claims(error)
    subjects = {subject for subject, _ in claims}
    if "window" in subjects or not subjects:
        return bool(subjects)
    if _is_rationed(error):
        # Only a plain statement will do, or figures that no ration explains.
        plainly: tuple[str, ...] = (" too long ", " too large ", "过长")
        names_ration = error.status in (402, 429) or has(error.words, v.PACING + v.NO_CREDIT)
        if not names_ration and _gives_both_sizes(error):
            plainly = v.EXCESS
        return any(subject == "conversation" and has(clause, plainly) for subject, clause in claims)
    return "conversation" in subjects or subjects == {"tokens"}


def _field_too_large(error: Reading) -> bool:
    return error.status != 429 and any(
        subject in ("field", "output cap") for subject, _ in size_claims(error)
    )


def _too_much_media(error: Reading) -> bool:
    if not has(error.words, v.MEDIA) or _is_rationed(error):
        return False
    return any(subject == "media" for subject, _ in size_claims(error))


def _overflow_code(error: Reading) -> bool:
    return has(error.words, v.OVERFLOW_CODES) and not _field_too_large(error)


def _figures_show_it(error: Reading) -> bool:
    """Two sizes side by side, with no word for "too large"."""
    if " cache " in error.words and " requires " in error.words and " available " in error.words:
        return has(error.words, v.TOKENS)  # a local server's cache is its window
    counts_input = has(error.words, v.TOKENS) and has(error.words, v.COUNTED)
    if not (counts_input or has(error.words, v.WINDOW)):
        return False
    if has(error.words, (*v.OUTPUT_CAP, *v.NOT_A_REQUEST)) or _is_rationed(error):
        return False
    return _gives_both_sizes(error) and not _field_too_large(error)


def _over_allowance(error: Reading) -> bool:
    figures = allowance(error.words) if " requested" in error.words else None
    return bool(
        figures and 0 < figures[0] < figures[1] and has(error.words, v.MINUTE) and " tok" in error.words
    )


def _cap_over_allowance(error: Reading) -> bool:
    return has(error.words, (" otpm ", " output tokens per min")) and _over_allowance(error)


def _no_room_for_output(error: Reading) -> bool:
    """A server subtracted the input from its window, and complains of the negative cap that it got."""
    return " -" in error.words and bool(
        re.search(r" max (?:new )?tokens [^|]{0,60}got -(?!1 )\d", error.words)
    )


def _credit_code(error: Reading) -> bool:
    # Some compatible servers give the same code for a minute's quota.
    return has(error.words, v.NO_CREDIT_CODES) and not has(error.words, v.MINUTE)


def _spent_for_long(error: Reading) -> bool:
    if has(error.words, (" limit 0 ", " limit of 0 ")):
        return True
    # An allowance that counts what was used, and names a wait, refills as it goes.
    spent = has(error.words, v.LONG_SPAN) and has(error.words, v.ALLOWANCE)
    return spent and not (has(error.words, (" used ", " try again in ")) and stated_wait(error))


def _no_credit(error: Reading) -> bool:
    spent = has(error.words, v.NO_CREDIT) or (has(error.words, v.PLAN) and not has(error.words, v.PASSING))
    return (spent or error.status == 402) and stated_wait(error) is None


def _no_such_model(error: Reading) -> bool:
    return has(error.words, v.MISSING) and any(
        has(clause, v.MISSING) and has(clause, v.MODEL) and not has(clause, v.REQUEST_PART)
        for clause in error.clauses
    )


def _content_refused(error: Reading) -> bool:
    if not has(error.words, v.CONTENT) or has(error.words, v.CLOSED_ACCOUNT):
        return False
    return not (error.status == 429 and has(error.words, v.PACING))  # a rate limit may cite a policy too


def _content_hinted(error: Reading) -> bool:
    return has(error.words, v.CONTENT_HINTS) and any(
        has(clause, v.CONTENT_HINTS) and not has(clause, v.REQUEST_PART) for clause in error.clauses
    )


def _part_refused(error: Reading) -> bool:
    """The same request would be refused again, whatever the status says of permission or of the server."""
    return has(error.words, v.TEMPLATE) or (
        has(error.words, v.NOT_TAKEN)
        and any(has(clause, v.NOT_TAKEN) and has(clause, v.REQUEST_PART) for clause in error.clauses)
    )


def _only_suggested(error: Reading) -> bool:
    """A plain overflow names two of the window, the conversation and a measure in one clause."""
    signs = (v.WINDOW, v.CONVERSATION + v.WHOLE_REQUEST, v.MEASURE)
    return all(sum(has(clause, sign) for sign in signs) < 2 for _, clause in size_claims(error))


def _asks_for_retry(error: Reading) -> bool:
    own_fault = " try again " in error.words and has(error.words, (" server error ", " internal error "))
    return error.status in _PASSING_STATUSES or own_fault or stated_wait(error) is not None


def _blames_client(error: Reading) -> bool:
    return 400 <= (error.status or 0) < 500 and error.status not in _PASSING_STATUSES


def _connection(error: Reading) -> bool:
    if has(error.words, v.INVALID):  # some proxies call whatever they do not know a connection error
        return not _blames_client(error) and has(error.words.replace(" api connection ", " "), v.CONNECTION)
    return has(error.words, v.CONNECTION)


def _invalid(error: Reading) -> bool:
    # A gateway's "invalid response" is the fault of what lies behind it.
    return (error.status or 0) < 502 and has(error.words, v.INVALID)


def _waits_long(error: Reading) -> bool:
    return (stated_wait(error) or 0) > _HOUR


def _with_status(*statuses: int) -> Callable[[Reading], bool]:
    return lambda error: error.status in statuses


def _saying(phrases: tuple[str, ...]) -> Callable[[Reading], bool]:
    return lambda error: has(error.words, phrases)


class Rule(NamedTuple):
    name: str
    # A fault stands for a `stop` with that fault.
    finding: Kind | Fault
    reason: str
    matches: Callable[[Reading], bool]


_MARKED = Rule("marker", "overflow", f"it carries the marker {MARKER}", lambda e: MARKER in e.raw)
RULES = (
    _MARKED,
    Rule(_GARBLED, "transient", "the model garbled its reply", _saying(v.GARBLED)),
    Rule("output-allowance", "form", "the output cap exceeds a whole minute's output", _cap_over_allowance),
    Rule("over-allowance", "overflow", "this one request exceeds a whole minute's tokens", _over_allowance),
    Rule(CAP_FILLS_WINDOW, "form", "the output cap alone fills the window", _cap_fills_window),
    Rule("overflow-code", "overflow", "its code means an overflow", _overflow_code),
    Rule("content", "content", "a content policy refused it", _content_refused),
    Rule("credit-code", "unavailable", "the account's quota is spent", _credit_code),
    Rule("long-span", "unavailable", "an allowance for a day or longer is spent", _spent_for_long),
    Rule(LONG_WAIT, "unavailable", "the limit lifts only after hours", _waits_long),
    Rule("per-minute", "transient", "a limit per minute or second was reached", _saying(v.MINUTE)),
    Rule("conversation", "overflow", "it says that the conversation is too large", _conversation_too_large),
    Rule(TOO_MUCH_MEDIA, "overflow", "the conversation holds too many images", _too_much_media),
    Rule("figures", "overflow", "it gives a size beyond the window", _figures_show_it),
    Rule("no-room", "overflow", "the input left no room for output", _no_room_for_output),
    Rule("no-credit", "unavailable", "the account has no credit or quota left", _no_credit),
    Rule("no-such-model", "unavailable", "the model does not exist", _no_such_model),
    Rule("rate-limit", "transient", "it is a rate limit", _saying(v.PACING)),
    Rule("one-field", "form", "a setting or a field is too large, not the conversation", _field_too_large),
    Rule("status-413", "overflow", "status 413 says that the request is too large", _with_status(413)),
    Rule("busy", "transient", "the service is busy for now", _saying(v.PASSING)),
    Rule("part-refused", "form", "the server does not take a part of the request", _part_refused),
    Rule("denied", "unavailable", "the key or the account was refused", _saying(v.DENIED + v.CLOSED_ACCOUNT)),
    Rule("content-hint", "content", "a content policy seems to have refused it", _content_hinted),
    Rule("connection", "transient", "the connection or the stream failed", _connection),
    Rule("asks-retry", "transient", "its status or a stated wait asks for a retry", _asks_for_retry),
    Rule("status-denied", "unavailable", "its status denies access", _with_status(*_DENYING_STATUSES)),
    Rule("invalid", "form", "the request was called invalid", _invalid),
    Rule("status-4xx", "form", "its status blames the request", _blames_client),
    Rule("status-5xx", "transient", "its status blames the server", lambda e: (e.status or 0) >= 500),
    Rule("server-fault", "transient", "the server reports a fault of its own", _saying(v.SERVER_FAULT)),
    Rule("unknown", "stop", "no rule knows this error", lambda _: True),
)
# These rules do not say what went wrong, so the error may be an overflow in unfamiliar words.
UNKNOWN = ("invalid", "status-4xx", "unknown")


def _overflow(rule: Rule, error: Reading, retry_after: float | None) -> Verdict:
    limit, requested = (rule.name == "over-allowance" and allowance(error.words)) or token_sizes(error)[:2]
    in_bytes = limit is None and (
        error.status == 413 or rule.name == TOO_MUCH_MEDIA or has(error.words, v.BYTES)
    )
    doubtful = rule.name == "conversation" and not (limit or in_bytes) and _only_suggested(error)
    return Verdict(
        "overflow", rule.reason, rule.name, limit, requested, retry_after, in_bytes, None, doubtful
    )


def _as_told(rule: Rule, should_retry: bool | None) -> Rule:
    """Obey x-should-retry, which knows nothing of a model's slips and cannot lift a content policy."""
    if (
        should_retry in (None, rule.finding == "transient")
        or rule.finding == "content"
        or rule.name == _GARBLED
    ):
        return rule
    finding: Kind | Fault = "transient" if should_retry else "unavailable"
    return Rule("should-retry", finding, "the header x-should-retry says so", rule.matches)


def classify_text(
    text: str,
    status: int | None = None,
    retry_after: float | None = None,
    should_retry: bool | None = None,
    *,
    overflow: bool = False,
) -> Verdict:
    """With `overflow`, the kind is already settled and only the figures are read."""
    text = excerpt(text)
    error = read(text, status)
    rule = _MARKED if overflow else next(rule for rule in RULES if rule.matches(error))
    if rule.finding != "overflow" and MARKER in text:  # it stands in an echo, a link or a page
        return evolve(_overflow(_MARKED, error, retry_after), doubtful=True)
    if rule.finding == "overflow":
        return _overflow(rule, error, retry_after)
    name, finding, reason, _ = _as_told(rule, should_retry)
    wait = stated_wait(error) if retry_after is None else retry_after
    if finding in ("form", "unavailable", "content"):
        return Verdict("stop", reason, name, retry_after=wait, fault=finding)
    return Verdict(finding, reason, name, retry_after=wait)
