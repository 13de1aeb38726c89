"""A run's trace as a sequence diagram: who sent what to whom, and what each actor decided."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from agentloop.views.terminal import one_line
from agentloop.views.wording import COMPACTION_REASONS, OUTCOMES, VERDICTS, count, duration, model_name

ACTORS = ("session", "provider", "middleware", "compactor")
# The first stretch of interest starts open, unless it is longer than about a screen and a half.
OPEN_HOPS = 50

_ENDS = {
    "toolUse": "tool calls",
    "length": "reply, cut off",
    "pause": "reply, paused",
    "error": "error",
    "aborted": "aborted",
}
_REPAIRS = {"Repaired": "compacted", "Cancelled": "cancelled", "NeverFits": "it can never fit"}
_IDS = ("actor", "session", "run", "request", "to", "text")


class Hop(NamedTuple):
    """A message from one actor to another or, with the same actor at both ends, a decision."""

    source: int
    target: int
    label: str
    # "failure", "repair", "change", or "" for the ordinary.
    tone: str


class Stretch(NamedTuple):
    first: int
    last: int
    hops: list[Hop]
    gist: str
    is_open: bool


def _plan(fields: Mapping[str, Any]) -> str:
    verbs = {"summarised": "summarise {}", "edited": "shorten {}", "pinned": "keep {} whole"}
    steps = [verb.format(count(fields[key], "message")) for key, verb in verbs.items() if fields.get(key)]
    return f"Plans to {', '.join(steps) or 'ask for a shorter reply'}"


def _said(event: str, fields: Mapping[str, Any]) -> tuple[str, str]:
    """The label and the tone of a line of the trace."""
    is_summary = fields["request"].startswith("summary")
    match event, fields:
        case "sized", {"tokens": tokens, "window": window}:
            return f"About {count(tokens, 'token')}, in a window of {window:,}", ""
        case "call", _:
            return ("summary request", "repair") if is_summary else ("request", "")
        case "end", {"stop_reason": stop}:
            tone = "failure" if stop in ("error", "aborted") else "repair" if is_summary else ""
            return _ENDS.get(stop, "summary" if is_summary else "reply"), tone
        case "rewritten", {"stop_reason": stop}:
            return f"A handler rewrites the {'error' if stop == 'error' else 'reply'}", "change"
        case "verdict", {"kind": kind}:
            limit = f"; the limit is {fields['limit']:,}" if fields.get("limit") else ""
            return VERDICTS[kind] + limit, "failure"
        case "omitted", _:
            return "Leaves the attempt out of the context", "change"
        case "wait", {"seconds": seconds, "retry": retry}:
            return f"Waits {duration(seconds)} before retry {retry}", "change"
        case "reshaped", {"change": change}:
            return f"Reshapes the request: {change}", "change"
        case "fallback", _:
            return f"Falls back to {model_name(fields.get('provider'), fields.get('model'))}", "change"
        case "compact", {"reason": reason}:
            return f"compact, {COMPACTION_REASONS[reason]}", "repair"
        case "planned", _:
            return _plan(fields), "repair"
        case "compacted", {"result": result}:
            return _REPAIRS.get(result, "compaction failed"), "repair" if result == "Repaired" else "failure"
        case "killed", _:
            return "The process is killed", "failure"
        case "tool", {"tool": tool, "failed": failed}:
            return f"The tool {one_line(tool, 40)} {'failed' if failed else 'returned'}", ""
        case "settled", {"outcome": outcome}:
            tone = {"answered": "", "paused": "change"}.get(outcome, "failure")
            return f"The prompt {OUTCOMES[outcome]}", tone
    details = ", ".join(f"{key} {value}" for key, value in fields.items() if key not in _IDS)
    return f"{event}: {details}".removesuffix(": ").replace("_", " "), ""


def _gist(hops: list[Hop]) -> str:
    tones = {hop.tone for hop in hops}
    met = [name for tone, name in (("failure", "a failure"), ("repair", "a compaction")) if tone in tones]
    return f"with {' and '.join(met or ['a change of course'])}" if tones - {""} else "went as planned"


class HopLog:
    """A logger that keeps the trace, request by request. A compaction goes with the request before it."""

    def __init__(self) -> None:
        self._requests: list[list[Hop]] = [[]]
        self._has_ended = False

    def info(self, event: str, /, **fields: Any) -> None:
        if event == "sized" and self._has_ended:
            self._requests.append([])
            self._has_ended = False
        source, target = (ACTORS.index(fields.get(key, fields["actor"])) for key in ("actor", "to"))
        self._has_ended |= event == "end" and ACTORS[target] == "session"
        label, tone = _said(event, fields)
        self._requests[-1].append(Hop(source, target, one_line(label, 200), tone))

    def stretches(self, earlier: int) -> Iterator[Stretch]:
        """Ordinary requests fold together. `earlier` counts those that the record held before the run."""
        troubled = [any(hop.tone for hop in hops) for hops in self._requests]
        # The request after trouble shows whether the repair worked.
        eventful = [now or before for now, before in zip(troubled, [False, *troubled], strict=False)]
        may_open, is_calm = True, not any(troubled)
        for is_eventful, group in groupby(range(len(eventful)), eventful.__getitem__):
            numbers = list(group)
            if hops := [hop for number in numbers for hop in self._requests[number]]:
                is_open = may_open and (is_eventful or is_calm) and len(hops) <= OPEN_HOPS
                may_open &= not is_open
                first, last = earlier + numbers[0] + 1, earlier + numbers[-1] + 1
                yield Stretch(first, last, hops, _gist(hops), is_open)
