"""The loop's own names for things, in a user's words. The terminal and the page share them."""

from actors.domain.conversation.messages import Usage

OUTCOMES = {
    "answered": "was answered",
    "truncated": "was cut off at the output limit",
    "failed": "failed",
    "aborted": "was aborted",
    "paused": "waits for approval",
    "unfinished": "is unfinished",
}
VERDICTS = {
    "transient": "Worth repeating",
    "overflow": "Needs a smaller context",
    "stop": "Not worth repeating as it is",
}
COMPACTION_REASONS = {
    "threshold": "near the window's limit",
    "overflow": "after an overflow",
    "manual": "on request",
    "saving": "to lower the bill",
}


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    units = (("days", 86_400), ("h", 3600), ("min", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("s", 1))
    return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"


def price(cost: float) -> str:
    """In whatever currency the scenario's prices are."""
    return f"{cost:,.2f}" if cost >= 1 else f"{cost:.4f}"


def model_name(provider: object, model: object) -> str:
    return "/".join(dict.fromkeys(str(name) for name in (provider, model) if name))


def cached_share(usage: Usage) -> str:
    """Rounded down, so that 100% means all of it."""
    return f"{100 * usage.cache_read // usage.prompt_tokens if usage.prompt_tokens else 0}%"


def usage_line(usage: Usage, always_share: bool = True) -> str:
    written = f", {usage.cache_write:,} written to it" if usage.cache_write else ""
    cache = f" ({cached_share(usage)} read from the cache{written})"
    if not (always_share or usage.cache_read or usage.cache_write):
        cache = ""
    return f"{count(usage.prompt_tokens, 'token')} in{cache}, {usage.output:,} out"
