"""The changes that can be made to a request, as the record names them and as people are told."""

from collections import Counter
from typing import NamedTuple

from actors.domain import shape as wire
from actors.domain.shape import Shape

PLAIN_IDS = "plain-ids"
PLAIN_NAMES = "plain-names"
PLAIN_ARGUMENTS = "plain-arguments"
PLAIN_TEXT = "plain-text"
PLAIN_CONTENT = "plain-content"
TRUE_IMAGE_TYPES = "true-image-types"
TEXT_BESIDE_CALLS = "text-beside-calls"
NO_TEXT_BESIDE_CALLS = "no-text-beside-calls"
NO_REASONING = "no-reasoning"
NO_RESULT_IMAGES = "no-result-images"
NO_FIELD = "no-field:"  # followed by the name of a field that a server sent, and refuses to take back

MERGE_ROLES = "merge-roles"
USER_AT_BOTH_ENDS = "user-at-both-ends"
REPLY_AFTER_RESULTS = "reply-after-results"
IMAGES_AFTER_RESULTS = "images-after-results"
SINGLE_CALLS = "single-calls"
CALLS_IN_WORDS = "calls-in-words"
NO_CALLS_WITHOUT_TOOLS = "no-calls-without-tools"
NO_SYSTEM = "no-system"

OUTPUT_IN_WORDS = "output-in-words"
PLAIN_SCHEMAS = "plain-schemas"
NO_EMPTY_PARAMETERS = "no-empty-parameters"
FIT_DESCRIPTIONS = "fit-descriptions"
SUMMARY_WITHOUT_TOOLS = "summary-without-tools"

_TOLD = {
    wire.NO_STREAM: "no streaming",
    wire.NO_STREAM_OPTIONS: "stream_options left out",
    wire.NO_CACHE_MARKS: "cache marks left out",
    wire.OTHER_CAP_FIELD: "the output cap under its other name",
    wire.FILL_REASONING: "missing reasoning filled in",
    wire.FILL_CONTENT: "empty content in place of null",
    wire.NAME_RESULTS: "tool results named",
    PLAIN_IDS: "call ids mended",
    PLAIN_NAMES: "tool names mended",
    PLAIN_ARGUMENTS: "malformed arguments left out",
    PLAIN_TEXT: "control characters and special tokens escaped",
    PLAIN_CONTENT: "texts sent as plain strings",
    TRUE_IMAGE_TYPES: "image types corrected",
    TEXT_BESIDE_CALLS: "text added beside calls",
    NO_TEXT_BESIDE_CALLS: "text beside calls left out",
    NO_REASONING: "reasoning left out",
    NO_RESULT_IMAGES: "images from tools replaced by notes",
    MERGE_ROLES: "messages of one role merged",
    USER_AT_BOTH_ENDS: "a user message first and last",
    REPLY_AFTER_RESULTS: "a reply between tool results and the user",
    IMAGES_AFTER_RESULTS: "images moved out of tool results",
    SINGLE_CALLS: "one call to a message",
    CALLS_IN_WORDS: "past calls told in words",
    NO_CALLS_WITHOUT_TOOLS: "past calls told in words, as no tools are offered",
    NO_SYSTEM: "the system prompt moved into the first message",
    OUTPUT_IN_WORDS: "the answer's schema moved into the system prompt",
    PLAIN_SCHEMAS: "tool schemas simplified, with their constraints in words",
    NO_EMPTY_PARAMETERS: "empty tool schemas left out",
    FIT_DESCRIPTIONS: "tool descriptions fitted",
    SUMMARY_WITHOUT_TOOLS: "no tools in a summary request",
}
# A server that needed one of a pair, and now asks for the other, has changed.
_PAIRS = [(wire.FILL_REASONING, NO_REASONING), (TEXT_BESIDE_CALLS, NO_TEXT_BESIDE_CALLS)]
_OPPOSITE = dict(_PAIRS) | {second: first for first, second in _PAIRS}

# The kinds of part that a shape can hide. A fingerprint is a kind, a colon and a digest.
IMAGE, TEXT, THINKING, EXTRAS, CALLS, SCHEMA = "image", "text", "thinking", "extras", "calls", "schema"
_TOLD_OF_PARTS = {
    IMAGE: "{} image{} replaced by a note",
    TEXT: "{} message{} replaced by a note",
    THINKING: "the reasoning of {} message{} left out",
    EXTRAS: "the server's own blocks and fields of {} message{} left out",
    CALLS: "the calls of {} message{} told in words",
    SCHEMA: _TOLD[OUTPUT_IN_WORDS],
}


class Step(NamedTuple):
    """What one attempt adds to a shape."""

    changes: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    max_tokens: int | None = None
    unproven: bool = False

    def onto(self, shape: Shape) -> Shape:
        changes = shape.changes.union(self.changes) - {_OPPOSITE.get(change) for change in self.changes}
        if wire.OTHER_CAP_FIELD in shape.changes.intersection(self.changes):  # back to the first name
            changes -= {wire.OTHER_CAP_FIELD}
        unproven = shape.unproven.union(self.changes) if self.unproven else shape.unproven
        return Shape(changes, self.max_tokens or shape.max_tokens, shape.hidden.union(self.hidden), unproven)

    def __str__(self) -> str:
        told = [
            _TOLD.get(name) or f"the field {name.removeprefix(NO_FIELD)!r} left out" for name in self.changes
        ]
        for kind, count in Counter(mark.partition(":")[0] for mark in self.hidden).items():
            told.append(_TOLD_OF_PARTS[kind].format(count, "s" * (count > 1)))
        if self.max_tokens:
            told.append(f"the output cap lowered to {self.max_tokens:,}")
        return "; ".join(told)


def making(*changes: str) -> Step:
    return Step(changes)
