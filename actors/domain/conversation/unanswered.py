"""The user's messages that the running prompt has yet to answer. No compaction may lose them."""

from msgspec import Struct, field

from actors.domain.conversation.context import Context, Item


class Unanswered(Struct):
    # The task, and what the model has yet to read.
    pending: list[Item] = field(default_factory=list)
    # Steering that the model has read. It may be summarised if it piles up.
    seen: list[Item] = field(default_factory=list)
    # The entry that the prompt began with.
    first_id: str | None = None

    @classmethod
    def of(cls, context: Context) -> "Unanswered":
        """Of the prompt that a context leaves unfinished."""
        if not (items := context.unanswered()):
            return cls()
        return cls([items[0], *items[1:][-1:]], items[1:-1], items[-1].entry_id)

    def add(self, item: Item) -> None:
        self.pending.append(item)
        self.first_id = self.first_id or item.entry_id

    def mark_seen(self) -> None:
        self.seen += self.pending[1:]
        del self.pending[1:]

    def clear(self) -> None:
        self.pending, self.seen = [], []
