"""The Responses format keeps conversations on the server, and a request may point into them."""

from collections import OrderedDict
from collections.abc import Sequence

from agentloop.wire.codec import Stream
from agentloop.wire.fields import Json, loads
from agentloop.wire.sse import Splitter

# Each holds a whole history, and a client goes on from a recent one. Real servers forget old ones too.
MAX_RESPONSES = 1000


def _conversation(body: Json) -> str:
    named = body.get("conversation") or ""
    return str(named["id"] if isinstance(named, dict) else named)


class StoredResponses:
    def __init__(self) -> None:
        # Each response's input and output.
        self._kept: OrderedDict[str, tuple[Sequence[Json], list[Json]]] = OrderedDict()
        self._items: dict[str, Json] = {}
        # The last response of each conversation.
        self._latest: dict[str, str] = {}

    def keep(self, body: Json, history: Sequence[Json], response: Json) -> None:
        if body.get("store") is False:
            return
        self._kept[response["id"]] = history, response["output"]
        if conversation := _conversation(body):
            self._latest[conversation] = response["id"]
        self._items |= {item["id"]: item for item in response["output"]}
        if len(self._kept) > MAX_RESPONSES:
            _, (_, output) = self._kept.popitem(last=False)
            for item in output:
                self._items.pop(item["id"], None)

    def keep_streamed(self, body: Json, history: Sequence[Json], stream: Stream) -> None:
        [*_, last] = Splitter().feed(stream.final[-1])
        self.keep(body, history, loads(last.data)["response"])

    def with_history(self, body: Json) -> Json:
        """The body with all that it points to written out. Raises ValueError for an unknown id."""
        given = body.get("input") or []
        items = [{"role": "user", "content": given}] if isinstance(given, str) else [*map(self._item, given)]
        if previous := body.get("previous_response_id") or self._latest.get(_conversation(body)):
            if previous not in self._kept:
                raise ValueError(f"Previous response with id '{previous}' not found.")
            history, output = self._kept[previous]
            items = [*history, *output, *items]
        return body | {"input": items}

    def _item(self, item: Json) -> Json:
        if item.get("type") != "item_reference" and item.keys() != {"id"}:
            return item
        if item.get("id") not in self._items:
            raise ValueError(f"Item with id '{item.get('id')}' not found.")
        return self._items[item["id"]]
