"""Mend names into what providers accept, and keep them distinct."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence

from agentloop.tools import MAX_NAME_LENGTH, TOOL_NAME


def mended_names(names: Sequence[str]) -> list[str]:
    """A good name stays. The rest do not depend on their order, as a record's calls must keep their meaning."""
    plain = [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in names]
    counts, taken, mended = Counter(plain), set(plain), []
    kept: set[str] = set()
    for name, candidate in zip(names, plain, strict=True):
        is_own = counts[candidate] == 1 or (candidate == name and name not in kept)
        if not (is_own and re.match(TOOL_NAME, candidate)):
            stem, checksum = candidate, zlib.crc32(name.encode(errors="replace"))
            while candidate in taken:
                suffix = f"_{checksum:08x}"
                candidate, checksum = stem[: MAX_NAME_LENGTH - len(suffix)] + suffix, checksum + 1
            taken.add(candidate)
        kept.add(candidate)
        mended.append(candidate)
    return mended
