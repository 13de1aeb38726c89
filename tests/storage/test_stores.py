"""What every store promises, on each of them."""

import pytest

from actors.domain.conversation.entries import (
    CompactionEntry,
    ContextEdit,
    MessageEntry,
    OtherEntry,
    WindowEntry,
)
from actors.domain.conversation.messages import (
    AssistantMessage,
    Image,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from agentloop.storage.files import FileStore

pytestmark = pytest.mark.anyio
X = {"acme": {"odd": [1, None, "\0"]}}
EVERY_FIELD = [
    MessageEntry("a", None, UserMessage((Text("nul \0 \u2028 🙂", X), Image("AAAA", "image/png", X)), X)),
    MessageEntry(
        "b",
        "a",
        AssistantMessage(
            (
                Opaque("acme", {"n": 1}),
                Thinking("Hm", "sig", True, X),
                Opaque("acme", {}),
                Text("So"),
                ToolCall("c1", "read", {"path": "x"}, "{", X),
                Opaque("acme", {"n": 3}),
            ),
            "pause",
            "p",
            "m",
            Usage(1, 2, 3, 4),
            "E",
            500,
            1.5,
            "was",
            False,
            True,
            "m-2027",
            X,
        ),
        10,
        20,
    ),
    MessageEntry("c", "b", ToolResultMessage((Text("long"), Opaque("acme", {})), "c1", "read", True, X)),
    ContextEdit("d", "c", "c", (Opaque("acme", {}), Text("short"))),
    WindowEntry("e", "d", "p", "m", 9000, 3000, True),
    OtherEntry("f", "e", "agentloop.shape", Usage(5), {"changes": ["x"]}),
    CompactionEntry("g", "f", "Summary.", "a", 9, 3, Usage(7, 1), {"reason": "overflow"}),
]


async def test_every_field_comes_back(tmp_path):
    store = FileStore(tmp_path / "r")
    assert await store.open() == []
    await store.append(EVERY_FIELD)
    await store.sync()
    assert await store.custom("agentloop.shape") == [EVERY_FIELD[5]]
    await store.close()
    assert list(store.read()) == EVERY_FIELD == await store.open()
    assert [e.id async for e in store.search("g", "LONG")] == list("gfedc")
    assert await store.custom("agentloop.window") == [EVERY_FIELD[4]]
    await store.close()
