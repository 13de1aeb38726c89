"""Find a plainer form of a request that a server refused for its form.

`search` picks the next shape from the steps that `remedies` and `guesses` propose for a `case`.
`sending` applies a shape to a request. The record never changes.
"""

from actors.domain.recovery.reshaping.parts import with_notes
from actors.domain.recovery.reshaping.search import MAX_RESHAPES, Reshape, next_shape
from actors.domain.recovery.reshaping.sending import reshaped

__all__ = ["MAX_RESHAPES", "Reshape", "next_shape", "reshaped", "with_notes"]
