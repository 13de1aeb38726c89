"""The session's memory: the record, the context that it yields, and the size of that context.

An entry goes to the store before it goes anywhere else, so what a session holds is always on disk.
"""

from typing import Protocol

from attrs import evolve

from actors.domain.compaction.sizing import SizeEstimator
from actors.domain.conversation.context import OUTCOME_UNKNOWN, Context
from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    Entry,
    MessageEntry,
    OtherEntry,
    Record,
    WindowEntry,
)
from actors.domain.conversation.messages import Content, Message, Usage, error_result
from actors.domain.requests import Model


class Store(Protocol):
    def write(self, entry: Entry) -> None: ...
    async def sync(self) -> None: ...


class Journal:
    __slots__ = ("_model", "_reader", "_store", "context", "gauge", "preamble_weight", "record")
    context: Context

    def __init__(
        self, record: Record, store: Store | None, provider: str, model: Model, preamble_weight: int
    ):
        self.record = record
        self.preamble_weight = preamble_weight
        self._store = store
        self._model = model
        self._reader = (provider, model.name)
        self.gauge = SizeEstimator(model.context_window, model.context_window)
        for learned in record.windows:
            if (learned.provider, learned.model, learned.declared) == (*self._reader, model.context_window):
                self.gauge = SizeEstimator(
                    learned.window, learned.window if learned.stated else learned.declared
                )
        self._reload()

    @property
    def weight(self) -> int:
        return self.preamble_weight + self.context.weight

    def add(self, message: Message, tokens: int | None = None) -> str:
        window = None if tokens is None else self.gauge.window
        entry = MessageEntry(self.record.new_id(), self.record.leaf_id, message, tokens, window)
        self._append(entry)
        self.context.add(entry.id, message)
        return entry.id

    def close_open_calls(self) -> None:
        """After a kill, or a branch between a call and its result. The tool is never run again."""
        for recorded_id, call in list(self.context.open_calls.items()):
            self.add(error_result(evolve(call, id=recorded_id), OUTCOME_UNKNOWN))

    def edit(self, target_id: str, content: Content | None) -> None:
        """Call `rebuild` afterwards, unless the target is a failed attempt, which was never in the context."""
        self._append(ContextEdit(self.record.new_id(), self.record.leaf_id, target_id, content))

    def compact(self, summary: str, first_kept_id: str | None, before: int, after: int, usage: Usage) -> None:
        entry_id = self.record.new_id()
        kept = first_kept_id or entry_id
        self._append(CompactionEntry(entry_id, self.record.leaf_id, summary, kept, before, after, usage))

    def rebuild(self) -> None:
        call_ids = self.context.call_ids
        self.context = Context(self.record, self._reader)
        call_ids |= self.context.call_ids  # an id stays taken after its call has left the context
        self.context.call_ids = call_ids

    def learn(self, gauge: SizeEstimator) -> None:
        if gauge.window < self.gauge.window:
            place = self.record.new_id(), self.record.leaf_id
            declared, stated = self._model.context_window, gauge.window == gauge.ceiling
            self._append(WindowEntry(*place, *self._reader, declared, gauge.window, stated))
        self.gauge = gauge

    def branch(self, entry_id: str) -> None:
        # The last line of a record is its leaf, so a branch needs an entry in order to outlive the session.
        self._append(OtherEntry(self.record.new_id(), entry_id, "agentloop.branch"))
        self._reload()

    async def sync(self) -> None:
        if self._store:
            await self._store.sync()

    def _append(self, entry: Entry) -> None:
        if self._store:
            self._store.write(entry)
        self.record.append(entry)

    def _reload(self) -> None:
        self.context = Context(self.record, self._reader)
        self.gauge = self.gauge.anchored_at(0, 0)
        if self.context.measured:
            reply, weight_before = self.context.measured
            if (reply.provider, reply.model) == self._reader:
                weight = self.preamble_weight + weight_before
                self.gauge = self.gauge.after_reply(weight, reply.usage)
