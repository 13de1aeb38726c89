"""The wait that an error's text asks for."""

import re
from functools import lru_cache

from actors.domain.classify.reading import Reading, has

_SECONDS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "秒": 1, "分": 60, "小": 3600}
_SPAN = r"(\d{1,12}(?:\.\d{1,20})?) ?(ms|mil(?=li)|[smhd])(?:lisec|ec|in|our|r|ay)?(?:ond|ute)?s?(?![a-z])"


@lru_cache(maxsize=1)  # several rules ask about one error
def stated_wait(reading: Reading) -> float | None:
    if not has(
        reading.words, (" retry", " again", " wait", " reset", " estimated time", " available in", "后")
    ):
        return None
    text = reading.raw.lower().replace(" one minute", " 1 minute").replace(" a minute", " 1 minute")
    verb = r"(?:again|retry|resets?|available|wait(?:ing)?)"
    lead = verb + r"(?:[ _-]?(?:in|after|for|delay))?(?: about)?[\"':=~ ]{1,6}"
    if found := re.search(f"{lead}((?:{_SPAN},? ?){{1,4}})", text):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_SPAN, found[1]))
    bare = r"(?:retry[ _-]?after|resets_in|reset(?=_sec)|estimated_time)([_-]?ms)?(?:_?seconds)?[\"':= ]{1,6}"
    if found := re.search(bare + r"(\d{1,12}(?:\.\d+)?)(?![\d:-])", text):
        return float(found[2]) * (0.001 if found[1] else 1)
    if found := re.search(r"(\d{1,12}) ?(秒|分|小)[钟时]?之?后", text):
        return float(found[1]) * _SECONDS[found[2]]
    return None
