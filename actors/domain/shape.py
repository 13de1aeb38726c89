"""The form in which a server is sent a conversation, once it has refused the original one."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

# Changes that a wire format makes. `recovery/reshaping` makes the others, for every provider.
NO_STREAM = "no-stream"
NO_STREAM_OPTIONS = "no-stream-options"
NO_CACHE_MARKS = "no-cache-marks"
OTHER_CAP_FIELD = "other-cap-field"
FILL_REASONING = "fill-reasoning"


@frozen
class Shape:
    changes: frozenset[str] = frozenset()
    # An output cap that the server stated.
    max_tokens: int | None = None
    # Fingerprints of the parts of this conversation that are replaced by a note.
    hidden: frozenset[str] = frozenset()

    def shared(self) -> "Shape":
        """What holds for other conversations with the same model."""
        return Shape(self.changes, self.max_tokens)

    def to_json(self) -> dict[str, Any]:
        return {"changes": sorted(self.changes), "maxTokens": self.max_tokens, "hidden": sorted(self.hidden)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Shape":
        return cls(
            frozenset(data.get("changes", ())), data.get("maxTokens"), frozenset(data.get("hidden", ()))
        )


ORIGINAL = Shape()
