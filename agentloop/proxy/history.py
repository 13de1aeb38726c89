"""A client's history, the model's view of it, and the body that carries that view.

Whatever a repair does not touch goes upstream as the client wrote it.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import groupby

import msgspec
from attrs import evolve

from actors.domain.conversation.messages import (
    AssistantMessage,
    Block,
    Image,
    Message,
    Opaque,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)
from actors.domain.conversation.summary import summary_message
from actors.domain.recovery.reshaping import reshaped
from actors.domain.requests import DEFAULT_MAX_TOKENS, Messages, Request
from actors.domain.shape import Shape
from agentloop.proxy.call import Call
from agentloop.proxy.memory import Checkpoint
from agentloop.wire.fields import Json, own_fields, without
from agentloop.wire.requests import encode_messages, encode_request
from agentloop.wire.settings import INSTRUCTING

_canonical = msgspec.json.Encoder(order="sorted").encode
# The summary's place among the positions of a client's messages.
SUMMARY = -1


def _substance(block: Block) -> object:
    match block:
        case ToolCall():
            return block.name, block.arguments, block.malformed
        case Image():
            return block.data
        case Opaque():
            return without(block.data, ["cache_control"])
        case _:
            return None


def _is_answer(message: Message) -> bool:
    return type(message) is AssistantMessage and {ToolCall, Opaque}.isdisjoint(map(type, message.content))


def _is_function(tool: Json) -> bool:
    return "input_schema" in tool or tool.get("type") == "function"


class History:
    def __init__(self, call: Call) -> None:
        """Raises ValueError for a body that is not a request of its format."""
        self._codec, self._body = call.codec, call.body()
        self.asked = call.codec.decode_request(self._body)
        self.messages = list(self.asked.request.messages)
        self._digests: list[bytes] = []

    def instructs(self, message: Message) -> bool:
        """A system or developer message in the midst of the history. No summary may stand for it."""
        return own_fields(self._codec.NAME, message.extra).get("role") in INSTRUCTING

    def digests(self) -> list[bytes]:
        """For each length, a hash of what a summary of the prefix would be written from.

        Cache marks, ids, thinking, instructions and the parting of text into blocks are left out, because
        clients change those from one request to the next.
        """
        if digests := self._digests:
            return digests
        state = sha256()
        digests.append(state.digest())
        for message in self.messages:
            blocks = [found for block in message.content if (found := _substance(block)) is not None]
            state.update(
                _canonical(None if self.instructs(message) else (message.role, message.text, blocks))
            )
            digests.append(state.digest())
        return digests

    def replaceable(self) -> list[bytes]:
        """The digests of the prefixes that part no call from its results."""
        following = [*self.messages, None]
        pairs = zip(self.digests(), following, strict=True)
        return [digest for digest, message in pairs if type(message) is not ToolResultMessage]

    def group_end(self, position: int) -> int:
        """The length of the shortest replaceable prefix that holds this message."""
        later = range(position + 1, len(self.messages))
        return next((at for at in later if type(self.messages[at]) is not ToolResultMessage), later.stop)

    def prompt(self) -> tuple[list[int], list[int]]:
        """The user's messages since the last answer: the task and what awaits a reply, and then the others."""
        messages = self.messages
        start = next((at + 1 for at in range(len(messages) - 2, -1, -1) if _is_answer(messages[at])), 0)
        running = range(start, len(messages))
        own = [at for at in running if type(messages[at]) is UserMessage and not self.instructs(messages[at])]
        replies = [at for at in running if type(messages[at]) is AssistantMessage] or [len(messages)]
        task = [at for at in own if at < replies[0]][-1:]
        pending = task + [at for at in own if at > replies[-1]][-1:]
        return pending, [at for at in own if at not in pending]

    def message(self, position: int, checkpoint: Checkpoint) -> Message:
        message, edit = self.messages[position], checkpoint.edits.get(position)
        return message if edit is None else evolve(message, content=edit)

    def view(self, checkpoint: Checkpoint) -> dict[int, Message]:
        """What the model is to see, in order, by position."""
        view: dict[int, Message] = {}
        if checkpoint.summary is not None:
            view[SUMMARY] = summary_message(checkpoint.summary.render()[0])
        for at, message in enumerate(self.messages):
            if at >= checkpoint.summarised or at in checkpoint.kept or self.instructs(message):
                view[at] = self.message(at, checkpoint)
        return view

    def request(self, checkpoint: Checkpoint, shape: Shape, more: Sequence[Message] = ()) -> Request:
        """Before its shape is applied."""
        request, messages = self.asked.request, Messages([*self.view(checkpoint).values(), *more])
        cap = request.max_tokens or DEFAULT_MAX_TOKENS
        return evolve(request, messages=messages, max_tokens=cap, shape=shape)

    def body(self, request: Request) -> Json:
        """The client's body, changed as little as will make it ask for `request`."""
        codec, asked, sent = self._codec, self.asked, reshaped(request)
        if asked.stateful:  # with half of the history out of sight, a sound message can look like a stray one
            sent = evolve(sent, messages=request.messages)
        body, leading = dict(self._body), asked.items[: asked.sources[0].start if asked.sources else None]
        if sent.system != request.system:
            old, new = self._preamble(request), self._preamble(evolve(request, system=sent.system))
            changed = {name for name in old | new if old.get(name) != new.get(name)}
            body = without(body, changed) | {name: new[name] for name in changed if name in new}
            leading = new[codec.HISTORY_FIELD]
        if sent.tools != request.tools:
            tools = zip(body["tools"], self._preamble(sent)["tools"], request.tools, sent.tools, strict=True)
            # A server's own tool stays as it is: no codec can write one.
            body["tools"] = [
                raw if was == now or not _is_function(raw) else own for raw, own, was, now in tools
            ]
        body[codec.HISTORY_FIELD] = [*leading, *self._items(sent.messages, request.shape)]
        return codec.reshape_body(body, request.shape)

    def _preamble(self, request: Request) -> Json:
        return encode_request(self._codec, evolve(request, messages=Messages([]), max_tokens=1))

    def _items(self, messages: Sequence[Message], shape: Shape) -> Iterator[Json]:
        """Several messages may come from one item, which stays as it is only if all of them do."""
        asked = self.asked
        source_of = {
            id(message): source for message, source in zip(self.messages, asked.sources, strict=True)
        }
        sharing = {source: len(list(run)) for source, run in groupby(asked.sources)}
        changed: list[Message] = []
        for source, group in groupby(messages, lambda message: source_of.get(id(message))):
            run = list(group)
            if source is None or len(run) != sharing[source]:
                changed += run
                continue
            if changed:
                yield from encode_messages(self._codec, changed, shape)
                changed = []
            yield from asked.items[source.start : source.stop]
        if changed:
            yield from encode_messages(self._codec, changed, shape)
