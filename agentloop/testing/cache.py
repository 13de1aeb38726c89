"""A provider's prompt cache: what a request shares with the start of an earlier one is read, not paid in full."""

from collections.abc import Sequence
from typing import NamedTuple


class Prefix(NamedTuple):
    """A request up to the end of one of its messages."""

    fingerprint: int
    characters: int


class PromptCache:
    """Each request stores its preamble and its whole self, as if both were marked. A read renews an entry."""

    def __init__(self, ttl: float, min_characters: float) -> None:
        self._ttl = ttl
        self._min_characters = min_characters
        self._expiries: dict[tuple[int, int], float] = {}

    def use(self, preamble: Prefix, prefixes: Sequence[Prefix], now: float) -> tuple[int, int]:
        """The characters that were read, and those that were written."""
        start = Prefix(0, 0)
        whole = prefixes[-1] if prefixes else start
        if preamble.characters + whole.characters < self._min_characters:
            return 0, 0

        def is_stored(prefix: Prefix) -> bool:
            return self._expiries.get((preamble.fingerprint, prefix.fingerprint), -1) >= now

        found = next(filter(is_stored, reversed(prefixes)), start if is_stored(start) else None)
        read = preamble.characters + found.characters if found else 0
        for prefix in (start, found or start, whole):
            if preamble.characters + prefix.characters >= self._min_characters:
                self._expiries[preamble.fingerprint, prefix.fingerprint] = now + self._ttl
        return read, preamble.characters + whole.characters - read
