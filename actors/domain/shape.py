"""The form in which a server is sent a conversation, once it has refused the original one."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

# Changes that a wire format makes. `recovery/reshaping` makes the others, for every provider.
NO_STREAM = "no-stream"  # and so no stream_options
NO_STREAM_OPTIONS = "no-stream-options"
NO_CACHE_MARKS = "no-cache-marks"  # nor any other field of ours about caching
OTHER_CAP_FIELD = "other-cap-field"  # max_tokens for max_completion_tokens, or the reverse
FILL_REASONING = "fill-reasoning"  # a reply without thinking gets one space of it
FILL_CONTENT = "fill-content"  # a reply of calls alone has the content "", in place of null
NAME_RESULTS = "name-results"  # a tool's result carries the tool's name
WIRE_CHANGES = frozenset(
    {
        NO_STREAM,
        NO_STREAM_OPTIONS,
        NO_CACHE_MARKS,
        OTHER_CAP_FIELD,
        FILL_REASONING,
        FILL_CONTENT,
        NAME_RESULTS,
    }
)


@frozen
class Shape:
    changes: frozenset[str] = frozenset()
    # An output cap that the server stated.
    max_tokens: int | None = None
    # Fingerprints of the parts of this conversation that are left out, or replaced by a note.
    hidden: frozenset[str] = frozenset()
    # Those of `changes` that were tried all at once, so that any one of them may be needless.
    unproven: frozenset[str] = frozenset()

    def shared(self) -> "Shape":
        """What holds for other conversations with the same model."""
        return Shape(self.changes - self.unproven, self.max_tokens)

    def to_json(self) -> dict[str, Any]:
        return {
            "changes": sorted(self.changes),
            "maxTokens": self.max_tokens,
            "hidden": sorted(self.hidden),
            "unproven": sorted(self.unproven),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Shape":
        """What cannot be read is left out: a shape that is needed will be found again."""
        cap = data.get("maxTokens")
        return cls(
            _names(data.get("changes")),
            cap if type(cap) is int and cap > 0 else None,
            _names(data.get("hidden")),
            _names(data.get("unproven")),
        )


def _names(listed: object) -> frozenset[str]:
    return frozenset(name for name in listed if type(name) is str) if type(listed) is list else frozenset()


ORIGINAL = Shape()
