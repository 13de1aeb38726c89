"""Run the calls of one reply, each in a task of its own. Whatever happens, each gets exactly one result."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import anyio
from attrs import evolve
from msgspec import Struct, field

from actors.channels import CancelToken, cancel_scope
from actors.domain import events
from actors.domain.conversation.calls import ALL_STARTED, NOT_STARTED, CallStatus
from actors.domain.conversation.cleaning import NO_OUTPUT, clean_content, well_formed
from actors.domain.conversation.messages import ToolCall, ToolResultMessage, error_result
from actors.domain.errors import RecordError, ToolError, sole_exception
from actors.protocol import CallEnded, Tool, ToolContext, current_call, left_running
from actors.session.history import History
from actors.session.mailbox import Announcer, Mailbox

CUT_OFF = "Not run: the reply was cut off, so the arguments may be incomplete. Send a shorter call."
INTERRUPTED = "Aborted while it ran. It may have had some or all of its effect."
# Seconds that a call waits for the thread of a cancelled call of its tool. One that hangs must not cost the tool.
LEFT_RUNNING_PATIENCE = 10.0
_Ending = tuple[ToolResultMessage, BaseException | None]


def _ids(calls: Sequence[ToolCall]) -> tuple[str, ...]:
    return tuple([call.id for call in calls])


class ToolRunner(Struct):
    tools: Mapping[str, Tool]
    history: History
    mailbox: Mailbox
    announcer: Announcer
    # By the name of a tool that must not overlap.
    _left_running: dict[str, Future[None]] = field(default_factory=dict)

    def first_status(self, calls: Sequence[ToolCall]) -> CallStatus:
        """What is recorded with a reply. While one call waits for approval, none starts."""
        if len(calls) == 1 and not self._needs_approval(calls[0]):
            return ALL_STARTED
        if pending := list(filter(self._needs_approval, calls)):
            return CallStatus((), _ids(calls), _ids(pending))
        return self._status(calls)

    async def run(
        self,
        reply_id: str,
        calls: Sequence[ToolCall],
        deps: Any,
        abort: CancelToken,
        refusal: str | None = None,
    ) -> list[ToolResultMessage]:
        """The first batch is on record as started. With a `refusal`, each call gets that in place of a run."""
        results: list[ToolResultMessage] = []
        while calls:
            size = self._batch_size(calls) if len(calls) > 1 else 1
            if results and not (refusal or abort.cancelled):
                await self.history.start_calls(reply_id, self._status(calls))
                if any(map(self._needs_approval, calls[:size])):  # not even a power cut may repeat it
                    await self.history.sync()
            results += await self._run_batch(calls[:size], deps, abort, refusal)
            calls = calls[size:]
        return results

    async def decide(
        self, reply_id: str, waiting: Sequence[ToolCall], deny: Mapping[str, str]
    ) -> list[ToolCall]:
        """Put the decisions on disk, so that no later process can be asked for them again. Returns what may run."""
        allowed = [call for call in waiting if call.id not in deny]
        denied = [
            error_result(call, well_formed(f"Not run: it was denied. {deny[call.id]}".strip()))
            for call in waiting
            if call.id in deny
        ]
        entry_ids = await self.history.start_calls(reply_id, self._status(allowed), denied)
        await self.history.sync()
        for entry_id, result in zip(entry_ids, denied, strict=True):
            self.announcer.recorded(result, entry_id)
        return allowed

    async def close_calls(self, keep_waiting: bool = False) -> None:
        """Answer the calls that a kill, a branch or a pause has left open. One that started never runs again."""
        await self.store_late_results()
        status = self.history.call_status()[1]
        for recorded_id, call in list(self.history.context.open_calls.items()):
            if not (keep_waiting and recorded_id in status.waiting):
                text = status.in_place_of_result(recorded_id)
                await self.history.add(error_result(evolve(call, id=recorded_id), text))

    async def store_late_results(self) -> None:
        """What the record could not take when its calls ended."""
        mailbox = self.mailbox
        mailbox.collect()
        for ended in mailbox.unstored:
            was_given_up = isinstance(ended.exception, asyncio.CancelledError)
            if self.history.context.open_calls.get(ended.call.id) is ended.call and not was_given_up:
                self.announcer.recorded(ended.result, await self.history.add(ended.result))
        mailbox.unstored = ()

    async def skip(self, calls: Sequence[ToolCall]) -> None:
        """The prompt is ending, but every call must have its result."""
        for call in calls:
            result = error_result(call, NOT_STARTED)
            self.announcer.recorded(result, await self.history.add(result))

    def _needs_approval(self, call: ToolCall) -> bool:
        return (
            (tool := self.tools.get(call.name)) is not None and tool.needs_approval and call.malformed is None
        )

    def _batch_size(self, calls: Sequence[ToolCall]) -> int:
        for at, call in enumerate(calls):
            if (tool := self.tools.get(call.name)) and not tool.concurrent:
                return at or 1
        return len(calls)

    def _status(self, calls: Sequence[ToolCall]) -> CallStatus:
        size = self._batch_size(calls)
        return CallStatus(_ids(calls[:size]), _ids(calls[size:]))

    async def _run_batch(
        self, calls: Sequence[ToolCall], deps: Any, abort: CancelToken, refusal: str | None
    ) -> list[ToolResultMessage]:
        emit, inbox, loop = self.announcer.emit, self.mailbox.inbox, asyncio.get_running_loop()
        running: dict[str, asyncio.Task[None]] = {}
        for call in calls:
            emit(events.ToolExecutionStart(call))
        for call in calls:
            running[call.id] = loop.create_task(self._call(call, deps, abort, refusal))
        results: list[ToolResultMessage] = []
        entry_ids: list[str] = []
        try:
            while running:
                if not inbox.size:
                    await inbox.wait()
                if type(ended := inbox.receive_nowait()) is CallEnded and ended.call.id in running:
                    entry_ids.append(await self.history.add(ended.result))
                    results.append(ended.result)
                    del running[ended.call.id]
                    emit(events.ToolExecutionEnd(ended.call, ended.result, ended.exception))
                else:
                    self.mailbox.file(ended)
        except RecordError:
            self.mailbox.file(ended)
            raise
        finally:
            for task in running.values():
                task.cancel()
            for result, entry_id in zip(results, entry_ids):  # noqa: B905 (they grow together)
                self.announcer.recorded(result, entry_id)
        return results

    async def _call(self, call: ToolCall, deps: Any, abort: CancelToken, refusal: str | None) -> None:
        """The body of a call's own task."""
        tool, exception = self.tools.get(call.name), None
        if call.name in self._left_running and not refusal:
            await self._wait_for_thread(call.name, abort)
        if refusal or abort.cancelled:
            result = error_result(call, refusal or NOT_STARTED)
        elif tool is None:
            known = ", ".join(spec.name for spec in self.history.tools) or "none"
            result = error_result(call, f"There is no tool {call.name!r}. Tools: {known}.")
        elif call.malformed is not None:
            result = error_result(
                call, f"Not run: the arguments are not a JSON object: {call.malformed:.200}"
            )
        else:
            current_call.set(ToolContext(call.id, deps))
            result, exception = await _run(tool, call, abort) or self._cut_short(tool, call, abort)
        if not self.mailbox.inbox.is_closed:
            self.mailbox.inbox.send(CallEnded(call, result, exception))

    async def _wait_for_thread(self, name: str, abort: CancelToken) -> None:
        """A thread cannot be cancelled, and a model's answer to a timeout is often the same call again."""
        with abort.scope(), anyio.move_on_after(LEFT_RUNNING_PATIENCE):
            await asyncio.wrap_future(self._left_running[name])
        if not abort.cancelled:
            del self._left_running[name]

    def _cut_short(self, tool: Tool, call: ToolCall, abort: CancelToken) -> _Ending:
        if not tool.concurrent and (work := left_running.get(None)):
            self._left_running[call.name] = work
        if abort.cancelled:
            return error_result(call, INTERRUPTED), None
        late = f"Timed out after {tool.timeout:g} s, and was cancelled. It may have had some or all of its effect."
        return error_result(call, late), TimeoutError(late)


async def _run(tool: Tool, call: ToolCall, abort: CancelToken) -> _Ending | None:
    """None if an abort or its timeout cut it short."""
    scope = cancel_scope(math.inf if tool.timeout is None else anyio.current_time() + tool.timeout)
    abort.on_cancel(scope.cancel)
    try:
        with scope:
            content = clean_content(await tool.run(call.arguments)) or NO_OUTPUT
            return ToolResultMessage(content, call.id, call.name), None
    # This task is the tool's alone, so even an exit or a cancellation is its failure.
    except BaseException as caught:
        if isinstance(error := sole_exception(caught), ToolError):
            with suppress(Exception):  # even its text is users' code
                return error_result(call, well_formed(str(error)).strip() or "The tool failed."), error
        if not scope.cancel_called:  # some libraries answer a cancellation with an error of their own
            # Its text may hold a secret, such as a connection string.
            return error_result(call, f"The tool failed with {type(error).__name__}."), error
    finally:
        abort.forget(scope.cancel)
    return None
