"""Run the calls of one reply, each in a task of its own. Whatever happens, each gets exactly one result."""

import asyncio
import math
from collections.abc import Mapping, Sequence

import anyio
from attrs import evolve
from msgspec import Struct

from actors.channels import CancelToken
from actors.domain import events
from actors.domain.conversation.calls import ALL_STARTED, CallStatus
from actors.domain.conversation.cleaning import NO_OUTPUT, clean_content, well_formed
from actors.domain.conversation.context import OUTCOME_UNKNOWN
from actors.domain.conversation.messages import ToolCall, ToolResultMessage, error_result
from actors.domain.errors import ToolError, sole_exception
from actors.protocol import CallEnded, Caller, Tool, ToolContext, current_call
from actors.session.history import History
from actors.session.mailbox import Announcer, Mailbox

CUT_OFF = "Not run: the reply was cut off, so the arguments may be incomplete. Send a shorter call."
NOT_STARTED = "Not run: the prompt ended first."
NOT_APPROVED = "Not run: it was not approved, and the user has sent a new message."
INTERRUPTED = "Aborted while it ran. It may have had some or all of its effect."


def _ids(calls: Sequence[ToolCall]) -> tuple[str, ...]:
    return tuple([call.id for call in calls])


class ToolRunner(Struct):
    tools: Mapping[str, Tool]
    history: History
    mailbox: Mailbox
    announcer: Announcer

    def first_status(self, calls: Sequence[ToolCall]) -> CallStatus:
        """What is recorded with a reply. While one call waits for approval, none starts."""
        pending = [
            call
            for call in calls
            if (tool := self.tools.get(call.name)) and tool.needs_approval and call.malformed is None
        ]
        if pending:
            return CallStatus((), _ids(calls), _ids(pending))
        return self._status(calls) if len(calls) > 1 else ALL_STARTED

    async def run(
        self,
        reply_id: str,
        calls: Sequence[ToolCall],
        caller: Caller,
        abort: CancelToken,
        refusal: str | None = None,
    ) -> list[ToolResultMessage]:
        """The first batch is on record as started. With a `refusal`, each call gets that in place of a run."""
        results: list[ToolResultMessage] = []
        while calls:
            if results and not (refusal or abort.cancelled):
                await self.history.start_calls(reply_id, self._status(calls))
            size = self._batch_size(calls)
            results += await self._run_batch(calls[:size], caller, abort, refusal)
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
        status = self.history.call_status()[1]
        for recorded_id, call in list(self.history.context.open_calls.items()):
            waits = recorded_id in status.waiting
            if not (waits and keep_waiting):
                text = (
                    NOT_APPROVED
                    if recorded_id in status.pending
                    else NOT_STARTED
                    if waits
                    else OUTCOME_UNKNOWN
                )
                await self.history.add(error_result(evolve(call, id=recorded_id), text))

    async def skip(self, calls: Sequence[ToolCall]) -> None:
        """The prompt is ending, but every call must have its result."""
        for call in calls:
            result = error_result(call, NOT_STARTED)
            self.announcer.recorded(result, await self.history.add(result))

    def _batch_size(self, calls: Sequence[ToolCall]) -> int:
        for at, call in enumerate(calls):
            if (tool := self.tools.get(call.name)) and not tool.concurrent:
                return at or 1
        return len(calls)

    def _status(self, calls: Sequence[ToolCall]) -> CallStatus:
        size = self._batch_size(calls)
        return CallStatus(_ids(calls[:size]), _ids(calls[size:]))

    async def _run_batch(
        self, calls: Sequence[ToolCall], caller: Caller, abort: CancelToken, refusal: str | None
    ) -> list[ToolResultMessage]:
        emit, inbox, create_task = (
            self.announcer.emit,
            self.mailbox.inbox,
            asyncio.get_running_loop().create_task,
        )
        for call in calls:
            emit(events.ToolExecutionStart(call))
        running = {
            call.id: create_task(self._call(call, caller, abort, refusal), context=caller.context.copy())
            for call in calls
        }
        stored: list[tuple[ToolResultMessage, str]] = []
        try:
            while running:
                if not inbox.size:
                    await inbox.wait()
                if type(ended := inbox.receive_nowait()) is CallEnded and ended.call.id in running:
                    del running[ended.call.id]
                    stored.append((ended.result, await self.history.add(ended.result)))
                    emit(events.ToolExecutionEnd(ended.call, ended.result, ended.exception))
                else:
                    self.mailbox.file(ended)
        finally:
            for task in running.values():
                task.cancel()
            for result, entry_id in stored:
                self.announcer.recorded(result, entry_id)
        return [result for result, _ in stored]

    async def _call(self, call: ToolCall, caller: Caller, abort: CancelToken, refusal: str | None) -> None:
        """The body of a call's own task."""
        tool, exception = self.tools.get(call.name), None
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
            current_call.set(ToolContext(call.id, caller.deps))
            result, exception = await _run(tool, call, abort)
        if not self.mailbox.inbox.is_closed:
            self.mailbox.inbox.send(CallEnded(call, result, exception))


async def _run(
    tool: Tool, call: ToolCall, abort: CancelToken
) -> tuple[ToolResultMessage, BaseException | None]:
    scope = anyio.CancelScope(
        deadline=math.inf if tool.timeout is None else anyio.current_time() + tool.timeout
    )
    abort.on_cancel(scope.cancel)
    try:
        with scope:
            return ToolResultMessage(
                clean_content(await tool.run(call.arguments)) or NO_OUTPUT, call.id, call.name
            ), None
    except (
        BaseException
    ) as caught:  # this task is the tool's alone, so even an exit or a cancellation is its failure
        error = sole_exception(caught)
        # Any other exception's text may hold a secret, such as a connection string.
        text = str(error) if isinstance(error, ToolError) else f"The tool failed with {type(error).__name__}."
        return error_result(call, well_formed(text).strip() or "The tool failed."), error
    finally:
        abort.forget(scope.cancel)
    if abort.cancelled:
        return error_result(call, INTERRUPTED), None
    late = (
        f"Timed out after {tool.timeout:g} s, and was cancelled. It may have had some or all of its effect."
    )
    return error_result(call, late), TimeoutError(late)
