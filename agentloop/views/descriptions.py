"""What each kind of entry is called, and what it holds."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, assert_never

from attrs import evolve

from actors.domain.compaction.masking import is_mask
from actors.domain.conversation.entries import (
    BRANCH,
    CALLS,
    FALLBACK,
    SHAPE,
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    NoteEntry,
    OtherEntry,
    WindowEntry,
)
from actors.domain.conversation.messages import (
    NO_USAGE,
    AssistantMessage,
    Message,
    ToolResultMessage,
    Usage,
    text_of,
)
from agentloop.views.parts import Part, as_json, content_parts, message_parts
from agentloop.views.terminal import one_line
from agentloop.views.wording import COMPACTION_REASONS, count, model_name

Tone = Literal["user", "reply", "tool", "failure", "repair", "change", "quiet"]
Effect = Literal["omitted", "clipped", "masked", "replaced"]

_REPLIES = {
    "error": "Failed reply",
    "aborted": "Aborted reply",
    "length": "Reply, cut off",
    "pause": "Reply, paused by the server",
}
# The entries that Pi writes.
_FOREIGN = {
    "bashExecution": "Shell command",
    "branchSummary": "Summary of another branch",
    "compactionSummary": "Summary",
    "custom": "Note from an extension",
    "label": "Bookmark",
    "model_change": "Model changed",
    "session_info": "Session named",
    "system": "System prompt changed",
    "thinking_level_change": "Thinking level changed",
    "usage": "Tokens used outside the conversation",
}
# Enough of a text's start to tell that a shorter one was cut from it.
_HEAD = 8


class Description(NamedTuple):
    tone: Tone
    label: str
    # One line that follows the label.
    detail: str = ""
    parts: Sequence[Part] = ()


def reply_of(entry: Entry) -> AssistantMessage | None:
    if isinstance(entry, MessageEntry) and isinstance(entry.message, AssistantMessage):
        return entry.message
    return None


def usage_of(entry: Entry) -> Usage:
    if reply := reply_of(entry):
        return reply.usage
    return entry.usage if isinstance(entry, CompactionEntry | OtherEntry) else NO_USAGE


def as_list(value: object) -> list[str]:
    """A file may hold anything where a list belongs."""
    return list(map(str, value)) if isinstance(value, list | tuple) else [str(value)] if value else []


def listed(entry: Entry, kind: str, key: str) -> list[str]:
    """A list in one of our `custom` entries, if the entry is of that kind."""
    return (
        as_list((entry.data or {}).get(key)) if isinstance(entry, OtherEntry) and entry.kind == kind else []
    )


def effect_of(edit: ContextEdit, target: Entry | None) -> Effect:
    if edit.content is None:
        return "omitted"
    if is_mask(edit.content):
        return "masked"
    old, new = target.message.text if isinstance(target, MessageEntry) else "", text_of(edit.content)
    return "clipped" if len(new) < len(old) and new[:_HEAD] == old[:_HEAD] else "replaced"


def describe_message(message: Message) -> Description:
    parts = message_parts(message)
    if isinstance(message, AssistantMessage):
        writer = one_line(model_name(message.provider, message.response_model or message.model))
        label = _REPLIES.get(message.stop_reason, "Reply")
        return Description("failure" if message.failed else "reply", label, writer and f"by {writer}", parts)
    if isinstance(message, ToolResultMessage):
        parts = [Part("code", "", part.text) if part.text and not part.label else part for part in parts]
        label = "Tool error" if message.is_error else "Tool result"
        return Description(
            "failure" if message.is_error else "tool", label, f"from {one_line(message.tool_name)}", parts
        )
    return Description("user", "User", "", parts)


def _edit(edit: ContextEdit, target: Entry | None) -> Description:
    parts: Sequence[Part] = content_parts(edit.content or ())
    if edit.content is not None and isinstance(target, MessageEntry):
        parts = describe_message(evolve(target.message, content=edit.content)).parts
    return Description(
        "quiet", effect_of(edit, target).capitalize(), f"entry {one_line(edit.target_id)}", parts
    )


def _compaction(entry: CompactionEntry) -> Description:
    why = COMPACTION_REASONS.get(str((entry.details or {}).get("reason")))
    sizes = f"from {count(entry.tokens_before, 'token')}"
    sizes += "" if entry.tokens_after is None else f" to {entry.tokens_after:,}"
    label = f"Compacted {why}" if why else "Compacted"
    return Description("repair", label, sizes, [Part("text", "", entry.summary)])


def _calls(entry: OtherEntry, entries: Mapping[str, Entry]) -> Description:
    """The status of a reply's calls. What a user decided is the difference from the status before it."""
    reply = reply_of(entries.get("".join(listed(entry, CALLS, "reply")), entry))
    by_id = {call.id: call for call in reply.tool_calls} if reply else {}

    def named(verb: str, ids: Sequence[str]) -> str:
        names = ", ".join(by_id[one].name if one in by_id else one for one in ids)
        return one_line(f"{verb} {names}", 200) if ids else ""

    started, waiting, pending = (listed(entry, CALLS, key) for key in ("started", "waiting", "pending"))
    if pending:
        return Description("change", "Paused for approval", named("of", pending))
    if asked := listed(entries.get(entry.parent_id or "", entry), CALLS, "pending"):
        denied = set(asked).difference(started, waiting)
        yes, no = ([one for one in asked if (one in denied) == is_denied] for is_denied in (False, True))
        if not yes:
            return Description("change", "Denied", named("", no))
        return Description("change", "Approved", named("", yes) + named("; denied", no))
    running = named("running", started), named("then", waiting)
    return Description("quiet", "Tools", ", ".join(filter(None, running)))


def _other(entry: OtherEntry, entries: Mapping[str, Entry]) -> Description:
    data: Mapping[str, Any] = entry.data or {}
    model = one_line(model_name(data.get("provider"), data.get("model")))
    if entry.kind == SHAPE:
        changes = "\n".join(listed(entry, SHAPE, "changes"))
        return Description(
            "change", "Reshape kept", f"for later requests to {model}", [Part("text", "", changes)]
        )
    if entry.kind == FALLBACK:
        why = Part("error", "The model before it failed with", str(data.get("error", "")))
        return Description("change", "Fell back", f"to {model}", [why])
    if entry.kind == CALLS:
        return _calls(entry, entries)
    if entry.kind == BRANCH:
        return Description("quiet", "Went back to an earlier entry")
    return _foreign(entry.kind, [Part("code", "", as_json(data))] if data else [])


def _foreign(kind: str, parts: Sequence[Part]) -> Description:
    if kind in _FOREIGN:
        return Description("quiet", _FOREIGN[kind], "", parts)
    return Description("quiet", "Another program's entry", one_line(kind), parts)


def describe(entry: Entry, entries: Mapping[str, Entry]) -> Description:
    """`entries` holds the whole record by id, because an entry may speak of another."""
    match entry:
        case MessageEntry():
            return describe_message(entry.message)
        case ContextEdit():
            return _edit(entry, entries.get(entry.target_id))
        case CompactionEntry():
            return _compaction(entry)
        case WindowEntry():
            source = "as the provider stated" if entry.stated else "guessed from a rejection"
            sizes = f"{count(entry.window, 'token')}, {source}; {entry.declared:,} were declared"
            return Description("change", "Window learned", sizes)
        case NoteEntry():
            return _foreign(
                entry.kind, content_parts(entry.content) or [Part("text", "", entry.preamble or "")]
            )
        case OtherEntry():
            return _other(entry, entries)
        case _:
            assert_never(entry)
