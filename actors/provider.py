"""The provider actor that runs a plain function: one call of the function for each request."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Literal

import anyio
from attrs import evolve, field, frozen

from actors.channels import Inbox, Outbox, cancel_scope, is_callees_fault
from actors.domain.classify import report_of
from actors.domain.conversation.cleaning import parse_call
from actors.domain.conversation.messages import (
    NO_USAGE,
    AssistantMessage,
    Block,
    Extra,
    StopReason,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from actors.domain.errors import sole_exception
from actors.domain.events import MessageUpdate
from actors.domain.hooks import flaw_of
from actors.domain.requests import Request
from actors.domain.shape import Shape
from actors.protocol import Call, End, Ping, ProviderOutput
from actors.variables import within

# A provider that never waits must still let an abort, and other sessions, through.
DELTAS_PER_CHECKPOINT = 128
# A cancelled function that waits on a thread cannot return. After these seconds its reply ends without it.
PATIENCE = 1.0


class Reply:
    """Where a provider function puts its reply, piece by piece. Returning from the function ends it."""

    __slots__ = ("_blocks", "_id", "_kind", "_notes", "_parts", "_send", "_sent", "_stop_reason", "_usage")

    def __init__(self, call: Call, outbox: Outbox[ProviderOutput]) -> None:
        self._id = call.request_id
        self._send: Callable[[ProviderOutput], None] = outbox.send
        self._sent = 0
        self._blocks: list[Block] = []
        self._kind = "text"
        self._parts: list[str] = []
        self._usage = NO_USAGE
        self._notes: dict[str, Any] | None = None
        self._stop_reason: StopReason = "stop"

    async def text(self, delta: str) -> None:
        if self._stream("text", delta):
            await asyncio.sleep(0)

    async def thinking(
        self, delta: str = "", *, signature: str | None = None, redacted: bool = False
    ) -> None:
        """A signature ends the block that it signs."""
        checkpoint = self._stream("thinking", delta)
        if signature is not None:
            self._blocks.append(Thinking("".join(self._parts), signature, redacted))
            self._parts.clear()
        if checkpoint:
            await asyncio.sleep(0)

    async def tool_call(
        self, name: str, arguments: Mapping[str, Any] | str = "", id: str | None = None
    ) -> None:
        """`arguments` may be the model's raw JSON text."""
        self._add(parse_call(id or "", name, arguments), streamed=False)

    async def block(self, block: Block, *, streamed: bool = False) -> None:
        """A whole block. If it was `streamed`, it stands for the deltas since the block before."""
        if flaw := flaw_of(AssistantMessage((block,))):
            raise TypeError(f"reply.block() was given {flaw}")
        self._add(block, streamed)

    async def replace(self, content: Iterable[Block]) -> None:
        """The whole content, in place of all that was streamed."""
        self._blocks.clear()
        self._parts.clear()
        for block in content:
            await self.block(block, streamed=True)

    def _add(self, block: Block, streamed: bool) -> None:
        if streamed:
            self._parts.clear()
        self._close_block()
        self._blocks.append(block)
        if type(block) is ToolCall:
            self._send(MessageUpdate(self._id, block.name, "tool_call"))
            if self._stop_reason == "stop":
                self._stop_reason = "toolUse"
        elif isinstance(block, Text | Thinking) and block.text and not streamed:
            self._send(MessageUpdate(self._id, block.text, "text" if type(block) is Text else "thinking"))

    async def extra(self, extra: Extra = None, *, model: str | None = None) -> None:
        """Fields of the whole message to get back with it, and the name that the server gave its model."""
        self._notes = (self._notes or {}) | {"extra": extra, "response_model": model}

    async def ping(self) -> None:
        """Show life without output, so that a long silence is not taken for a stall."""
        self._send(Ping(self._id))

    async def usage(self, input: int = 0, output: int = 0, cache_read: int = 0, cache_write: int = 0) -> None:
        """`input` leaves out the tokens read from, or written to, a cache."""
        self._usage = Usage(int(input), int(output), int(cache_read), int(cache_write))

    async def stop(self, reason: Literal["stop", "toolUse", "length", "full", "pause"]) -> None:
        """A reply is cut by the output cap at "length", and by the end of the window when it is "full"."""
        if reason not in ("stop", "toolUse", "length", "full", "pause"):
            raise ValueError(
                f"a stop reason is 'stop', 'toolUse', 'length', 'full' or 'pause', not {reason!r}"
            )
        self._stop_reason = "length" if reason == "full" else reason
        if reason == "full":
            self._notes = (self._notes or {}) | {"window_full": True}

    def _stream(self, kind: Literal["text", "thinking"], delta: str) -> bool:
        """Returns whether a checkpoint is due."""
        if not isinstance(delta, str):
            raise TypeError(f"reply.{kind}() takes a str, not {type(delta).__name__}")
        if kind != self._kind:
            self._close_block()
            self._kind = kind
        if delta:
            self._send(MessageUpdate(self._id, delta, kind))
            self._parts.append(delta)
        self._sent += 1
        return self._sent % DELTAS_PER_CHECKPOINT == 0

    def _close_block(self) -> None:
        if self._parts:
            text = "".join(self._parts)
            self._blocks.append(Text(text) if self._kind == "text" else Thinking(text))
            self._parts.clear()

    def _end(self, name: str, call: Call, cause: BaseException | None) -> None:
        if (send := self._send) is _refuse_late_output:
            return
        self._close_block()
        self._send = _refuse_late_output
        content, model = tuple(self._blocks), call.request.model
        if cause is None:
            stop_reason = "aborted" if call.cancel.cancelled else self._stop_reason
            message = AssistantMessage(content, stop_reason, name, model, self._usage)
            send(
                End(
                    self._id,
                    evolve(message, **self._notes) if self._notes else message,
                    checked=not self._notes,
                    variables=call.variables,
                )
            )
        else:
            text, status, wait, should_retry = report_of(cause, None, None, time.time())
            failed = AssistantMessage(
                content, "error", name, model, self._usage, text, status, wait, None, should_retry
            )
            send(End(self._id, failed, cause, variables=call.variables))


def _refuse_late_output(_: ProviderOutput) -> None:
    raise RuntimeError("this reply has ended: a provider function must finish its reply before it returns")


ProviderFunction = Callable[[Request, Reply], Awaitable[None]]


@frozen
class FunctionActor:
    name: str
    function: ProviderFunction
    # The shape that worked for each model, which its sessions share.
    shapes: dict[str, Shape] = field(factory=dict, eq=False, repr=False)

    async def run(self, inbox: Inbox[Call], outbox: Outbox[ProviderOutput]) -> None:
        while True:
            # One scope serves until a call is cancelled. One for each call would be a tenth of a turn's cost.
            with cancel_scope() as scope:
                while not scope.cancel_called:
                    await inbox.wait()
                    if not inbox.size:
                        return
                    await self._answer(inbox.receive_nowait(), outbox, scope)

    async def _answer(self, call: Call, outbox: Outbox[ProviderOutput], scope: anyio.CancelScope) -> None:
        reply = Reply(call, outbox)

        def stop() -> None:
            scope.cancel()
            asyncio.get_running_loop().call_later(PATIENCE, reply._end, self.name, call, None)

        cause = None
        if not call.cancel.cancelled:
            call.cancel.on_cancel(stop)
            try:
                await within(call.variables, call.variables.run(self.function, call.request, reply))
            except BaseException as error:
                if not is_callees_fault(error):
                    if scope.cancel_called:
                        reply._end(self.name, call, None)
                    raise
                cause = sole_exception(error)
            call.cancel.forget(stop)
        reply._end(self.name, call, cause)
