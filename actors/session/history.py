"""The one writer of the record, and the context that it yields.

An entry goes to the store before it goes anywhere else. Only the span that the context is built from is held
here, so memory follows the context and not the record.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from actors.domain.compaction.plans import Repaired
from actors.domain.compaction.sizing import weigh_preamble
from actors.domain.conversation.calls import ALL_STARTED, CallStatus, on_every_branch, status_in
from actors.domain.conversation.context import Context, Reader
from actors.domain.conversation.entries import (
    BRANCH,
    CALLS,
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    OtherEntry,
    WindowEntry,
    emptied,
    pruned,
    span_of,
)
from actors.domain.conversation.messages import AssistantMessage, Message, ToolCall
from actors.domain.conversation.recall import RECALL
from actors.domain.errors import UnknownEntry
from actors.domain.requests import Prefix, ToolSpec
from actors.domain.results import CompactionReason
from actors.store import Store


class History:
    __slots__ = (
        "_own_tools",
        "_own_weight",
        "_reader",
        "_span",
        "_store",
        "context",
        "has_recall",
        "leaf_id",
        "preamble_weight",
        "system",
        "tools",
    )
    context: Context

    def __init__(
        self,
        store: Store,
        span: list[Entry],
        reader: Reader,
        system: str,
        tools: tuple[ToolSpec, ...],
        has_recall: bool,
    ) -> None:
        self._store, self._span, self._reader = store, span, reader
        self.leaf_id = span[-1].id if span else None
        self.system, self.has_recall = system, has_recall
        self.tools = self._own_tools = tools
        self.preamble_weight = self._own_weight = weigh_preamble(system, tools)
        self._build(set())

    @property
    def weight(self) -> int:
        """Of a request made now."""
        return self.preamble_weight + self.context.weight

    @property
    def span(self) -> Sequence[Entry]:
        return Prefix(self._span)

    @property
    def is_unfinished(self) -> bool:
        return self.context.is_unfinished

    def call_status(self) -> tuple[str, CallStatus]:
        """The last reply's id, and which of its calls without a result have not started."""
        return status_in(self._span) if self.context.open_calls else ("", ALL_STARTED)

    def pending_calls(self) -> tuple[ToolCall, ...]:
        open_calls = self.context.open_calls
        return tuple([open_calls[one] for one in self.call_status()[1].pending if one in open_calls])

    async def add(self, message: Message) -> str:
        entry = MessageEntry(self._store.new_id(), self.leaf_id, message)
        await self._append((entry,))
        self.context.add(entry.id, message)
        return entry.id

    async def add_reply(self, reply: AssistantMessage, tokens: int, window: int, calls: CallStatus) -> str:
        entry = MessageEntry(self._store.new_id(), self.leaf_id, reply, tokens, window)
        await self._append((entry, self._status(entry.id, entry.id, calls)) if calls.waiting else (entry,))
        if reply.failed:
            self._span[-1] = emptied(entry)
        self.context.add(entry.id, reply)
        return entry.id

    async def add_misfit(
        self, reply: AssistantMessage, tokens: int, window: int, complaint: Message
    ) -> tuple[str, str]:
        """In one write, so that no kill leaves an answer of the wrong type as the last word."""
        entry = MessageEntry(self._store.new_id(), self.leaf_id, reply, tokens, window)
        after = MessageEntry(self._store.new_id(), entry.id, complaint)
        await self._append((entry, after))
        self.context.add(entry.id, reply)
        self.context.add(after.id, complaint)
        return entry.id, after.id

    async def start_calls(
        self, reply_id: str, calls: CallStatus, denied: Sequence[Message] = ()
    ) -> list[str]:
        """Returns the ids of the results of the `denied` calls, which are stored with the decision."""
        entries: list[Entry] = [self._status(self.leaf_id, reply_id, calls)]
        for result in denied:
            entries.append(MessageEntry(self._store.new_id(), entries[-1].id, result))
        await self._append(entries)
        for entry, result in zip(entries[1:], denied, strict=True):
            self.context.add(entry.id, result)
        return [entry.id for entry in entries[1:]]

    async def omit(self, entry_ids: Iterable[str], in_context: bool = True) -> None:
        """A failed attempt was never in the context, which then need not be built again."""
        entries: list[Entry] = []
        for target_id in entry_ids:
            entries.append(ContextEdit(self._store.new_id(), self._after(entries), target_id, None))
        await self._append(entries)
        if in_context:
            self._rebuild()

    async def compact(self, repair: Repaired, reason: CompactionReason, tokens_before: int) -> None:
        plan, new_id = repair.plan, self._store.new_id
        entries: list[Entry] = []
        for edit in plan.edits:
            entries.append(ContextEdit(new_id(), self._after(entries), edit.target_id, edit.content))
        if repair.summary:
            entry_id, (text, details) = new_id(), repair.summary.render()
            details |= {"reason": reason, "summarised": list(plan.omitted)}
            sizes = tokens_before, repair.tokens_after, repair.usage
            entries.append(
                CompactionEntry(
                    entry_id, self._after(entries), text, plan.first_kept_id or entry_id, *sizes, details
                )
            )
        for target_id in plan.omitted:  # last, so that a torn write cannot leave them out with no summary
            entries.append(ContextEdit(new_id(), self._after(entries), target_id, None))
        await self._append(entries)
        self._rebuild()

    async def note(self, kind: str, data: Mapping[str, Any]) -> None:
        await self._append((OtherEntry(self._store.new_id(), self.leaf_id, kind, data=data),))

    async def note_window(self, reader: Reader, declared: int, window: int, stated: bool) -> None:
        await self._append(
            (WindowEntry(self._store.new_id(), self.leaf_id, *reader, declared, window, stated),)
        )

    async def branch(self, entry_id: str) -> None:
        try:
            span = await self._store.span(entry_id)
        except KeyError:
            raise UnknownEntry(f"the record has no entry {entry_id!r}") from None
        # The last line of a record is its leaf, so a branch needs an entry in order to outlive the session.
        entries = [OtherEntry(self._store.new_id(), entry_id, BRANCH)]
        reply_id, calls = status_in(span)
        is_reply = type(last := span[-1]) is MessageEntry and type(last.message) is AssistantMessage
        statuses = await self._store.custom(CALLS) if calls.waiting or is_reply else ()
        if is_reply:  # whose status was written with it, and so lies just past the fork
            written = [entry for entry in statuses if entry.parent_id == entry_id]
            reply_id, calls = status_in(written[:1])
        if calls.waiting:
            calls = on_every_branch(reply_id, calls, statuses)
            entries.append(self._status(entries[0].id, reply_id, calls))
        await self._append(entries)
        self._span = [*span, *entries]
        self._build(set())

    def read_as(self, reader: Reader) -> None:
        self._reader = reader
        self._rebuild()

    def search(self, needle: str) -> AsyncIterator[Entry]:
        assert self.leaf_id is not None
        return self._store.search(self.leaf_id, needle)

    async def sync(self) -> None:
        await self._store.sync()

    def _after(self, entries: list[Entry]) -> str | None:
        return entries[-1].id if entries else self.leaf_id

    def _status(self, parent_id: str | None, reply_id: str, calls: CallStatus) -> OtherEntry:
        return OtherEntry(self._store.new_id(), parent_id, CALLS, data=calls.to_json(reply_id))

    async def _append(self, entries: Sequence[Entry]) -> None:
        if entries:
            await self._store.append(entries)
            self._span += entries
            self.leaf_id = entries[-1].id

    def _rebuild(self) -> None:
        self._span = pruned(span_of(reversed(self._span)))
        self._build(self.context.call_ids)  # an id stays taken after its call has left the context

    def _build(self, taken: set[str]) -> None:
        self.context = context = Context(self._span, self._reader)
        taken |= context.call_ids
        context.call_ids = taken
        # A new tool costs the whole prompt cache, so `recall` appears with the first change to the past.
        if self.has_recall and context.edited_ids:
            self.tools = (*self._own_tools, RECALL)
            self.preamble_weight = self._own_weight + weigh_preamble("", (RECALL,))
        else:
            self.tools, self.preamble_weight = self._own_tools, self._own_weight
