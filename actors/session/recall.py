"""The built-in tool that searches the record for what has left the context."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from typing import Annotated, Any

import msgspec

from actors.domain.compaction.sizing import BYTES_PER_WEIGHT
from actors.domain.conversation.messages import Content
from actors.domain.conversation.recall import PAGE, WINDOW_SHARE, Search
from actors.domain.errors import ToolError
from actors.session.history import History
from actors.session.models import Models

# A search of a record in memory never waits, so it lets other sessions through after this many entries.
ENTRIES_PER_CHECKPOINT = 64


class _Arguments(msgspec.Struct):
    query: Annotated[str, msgspec.Meta(pattern=r"\S")]
    page: Annotated[int, msgspec.Meta(ge=1)] | None = None


class Recall(msgspec.Struct, frozen=True):
    history: History
    models: Models

    async def __call__(self, arguments: Mapping[str, Any]) -> Content:
        try:
            asked = msgspec.convert(arguments, _Arguments, strict=False)
        except msgspec.ValidationError as error:
            raise ToolError(str(error)) from None
        context, estimator = self.history.context, self.models.current.estimator
        characters = min(PAGE, int(estimator.window * WINDOW_SHARE / estimator.density * BYTES_PER_WEIGHT))
        in_view = {item.entry_id for item in context.items()} - context.edited_ids
        search, count = Search(asked.query, asked.page or 1, characters, in_view), 0
        async with aclosing(self.history.search(search.needle)) as entries:  # type: ignore[type-var]
            async for entry in entries:
                search.read(entry)
                if search.is_done:
                    break
                if (count := count + 1) % ENTRIES_PER_CHECKPOINT == 0:
                    await asyncio.sleep(0)
        return search.result()
