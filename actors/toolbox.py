"""Run the calls of one reply. Whatever happens, each call gets exactly one result."""

import asyncio
from collections.abc import Callable, Iterable

import anyio

from actors.channels import CancelToken, is_own_cancellation
from actors.domain.conversation.cleaning import NO_OUTPUT, clean_content, well_formed
from actors.domain.conversation.messages import ToolCall, ToolResultMessage, error_result
from actors.domain.errors import sole_exception
from actors.domain.events import Event, ToolExecutionEnd, ToolExecutionStart
from actors.protocol import Tool

CUT_OFF = "Not run: the reply was cut off, so the arguments may be incomplete. Send a shorter call."
NOT_STARTED = "Not run: the prompt ended first."
INTERRUPTED = "Aborted while it ran. It may have had some or all of its effect."


class Toolbox:
    __slots__ = ("_emit", "_tools")

    def __init__(self, tools: Iterable[Tool], emit: Callable[[Event], None]) -> None:
        self._tools = {tool.spec.name: tool for tool in tools}
        self._emit = emit

    async def run(
        self, calls: tuple[ToolCall, ...], abort: CancelToken, cut_off: bool
    ) -> list[ToolResultMessage]:
        """The calls run concurrently; their results come back in the order of the calls."""
        results: dict[str, ToolResultMessage] = {}

        async def run_one(call: ToolCall) -> None:
            result = error_result(call, CUT_OFF) if cut_off else await self._result(call, abort)
            results[call.id] = result
            self._emit(ToolExecutionEnd(call, result))

        for call in calls:
            self._emit(ToolExecutionStart(call))
        if len(calls) == 1:  # a task group would cost more than the rest of the turn
            await run_one(calls[0])
        else:
            async with anyio.create_task_group() as tasks:
                for call in calls:
                    tasks.start_soon(run_one, call)
        return [results[call.id] for call in calls]

    async def _result(self, call: ToolCall, abort: CancelToken) -> ToolResultMessage:
        if abort.cancelled:
            return error_result(call, NOT_STARTED)
        if (tool := self._tools.get(call.name)) is None:
            return error_result(
                call, f"There is no tool {call.name!r}. Tools: {', '.join(self._tools) or 'none'}."
            )
        if call.malformed is not None:
            return error_result(call, f"Not run: the arguments are not a JSON object: {call.malformed:.200}")
        with abort.scope():
            try:
                content = clean_content(await tool.run(call.arguments))
            except (Exception, SystemExit, asyncio.CancelledError) as caught:  # argparse exits on a bad flag
                if is_own_cancellation(caught):
                    raise
                error = sole_exception(caught)
                return error_result(call, well_formed(f"{type(error).__name__}: {error}"))
            return ToolResultMessage(content or NO_OUTPUT, call.id, call.name)
        return error_result(call, INTERRUPTED)
