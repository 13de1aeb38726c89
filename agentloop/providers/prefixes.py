"""Which prefixes of a session's conversation its server has cached, as far as a client can know."""

from actors.domain.requests import Request

# Seconds that a server keeps a prefix after its last use.
_LIFETIME = 300


def _shared_length(old: list[int], new: list[int]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next((at for at, (one, other) in enumerate(zip(old, new, strict=False)) if one != other), len(new))


def _before_last_reply(request: Request) -> int:
    messages = request.messages
    return next((at for at in reversed(range(len(messages))) if messages[at].role == "assistant"), 0)


class StoredPrefixes:
    def __init__(self) -> None:
        self._preamble: object = None
        self._fingerprints: list[int] = []
        # The length of each, in messages, and when it was last used.
        self._used: dict[int, float] = {}
        self._marked: dict[int, float] = {}

    def longest(self, request: Request, fingerprints: list[int], now: float) -> int:
        """The most messages of this request that can be read from the cache."""
        preamble = (request.model, request.system, request.tools)
        shared = _shared_length(self._fingerprints, fingerprints) if preamble == self._preamble else 0
        used = {length: when for length, when in self._used.items() if length <= shared}
        if self._preamble is None:  # a conversation that was resumed: its last request ended there
            used = {_before_last_reply(request): now}
        if request.purpose == "summary":  # a mark on what has expired would pay to store it again
            self._marked = {}
            return max((length for length, when in used.items() if now - when < _LIFETIME), default=0)
        longest = max(used, default=0)
        self._preamble, self._fingerprints, self._used = preamble, fingerprints, used
        self._marked = dict.fromkeys((longest, request.settled, len(fingerprints)), now)
        return longest

    def accepted(self) -> None:
        """The server has taken the last request, and so has stored what that marked."""
        self._used |= self._marked
