"""The session actor. It owns the record, and serves its caller's commands one at a time."""

from asyncio import Future
from collections import deque
from collections.abc import Awaitable
from typing import TypeVar, assert_never

from attrs import evolve, frozen

from actors.channels import CancelToken, Inbox
from actors.domain.compaction.planning import plan_repair
from actors.domain.conversation.messages import UserMessage
from actors.domain.errors import HandlerError, RecordError
from actors.domain.events import AgentSettled
from actors.domain.policies import Retry
from actors.domain.recovery.decisions import Finish
from actors.domain.results import CompactionResult, Failure, PromptResult
from actors.prompting import Prompting
from actors.protocol import Branch, Command, CompactNow, Prompt
from actors.room import Room
from actors.turns import Turns

T = TypeVar("T")


@frozen(kw_only=True)
class SessionActor:
    commands: Inbox[Command]
    turns: Turns
    room: Room
    steering: deque[UserMessage]
    follow_ups: deque[UserMessage]
    retry: Retry
    max_turns: int

    async def run(self) -> None:
        try:
            async for command in self.commands:
                match command:
                    case Prompt():
                        await self._serve(self._prompt(command), command.done, command.abort)
                    case CompactNow():
                        await self._serve(self._compact(command), command.done, command.abort)
                    case Branch():
                        await self._serve(self._branch(command.entry_id), command.done, None)
                    case _:
                        assert_never(command)
        finally:
            self.turns.exchange.close()

    async def _serve(self, work: Awaitable[T], done: Future[T], abort: CancelToken | None) -> None:
        subscribers = self.turns.subscribers
        subscribers.abort, subscribers.mistake = abort, None
        try:
            result = await work
            if subscribers.mistake:
                raise subscribers.mistake
        except (RecordError, HandlerError) as error:
            if not done.done():
                done.set_exception(error)
        else:
            if not done.done():  # the caller may have been cancelled
                done.set_result(result)

    async def _branch(self, entry_id: str) -> None:
        self.turns.journal.branch(entry_id)
        await self.turns.journal.sync()

    async def _compact(self, command: CompactNow) -> CompactionResult:
        self.turns.journal.close_open_calls()
        situation = self.room.situation("manual")
        if plan_repair(situation) is None:
            return CompactionResult(
                "failed", situation.size, situation.size, error="There is nothing to compact."
            )
        result, _ = await self.room.compact(
            situation, self.turns.request_id, command.abort, command.instructions
        )
        await self.turns.journal.sync()
        return result

    async def _prompt(self, command: Prompt) -> PromptResult:
        prompting = Prompting(
            turns=self.turns,
            room=self.room,
            retry=self.retry,
            max_turns=self.max_turns,
            abort=command.abort,
            steering=self.steering,
            follow_ups=self.follow_ups,
            arriving=[command.message],
        )
        try:
            self.turns.journal.close_open_calls()
            finish = await prompting.converse()
            await self.turns.journal.sync()
        except RecordError as error:
            failure = Failure(str(error), "Mend the disk, then go on.", error)
            self._settle(command, prompting, Finish("failed", failure), raising=True)
            raise
        return self._settle(command, prompting, finish, raising=self.turns.subscribers.mistake is not None)

    def _settle(self, command: Prompt, prompting: Prompting, finish: Finish, raising: bool) -> PromptResult:
        undelivered: tuple[UserMessage, ...] = ()
        last = prompting.last
        self.follow_ups.extendleft(
            message for message in prompting.arriving if message is not command.message
        )
        # When no caller will get a result, queued messages wait for the next prompt.
        if not (raising or command.done.done()):
            undelivered = (*self.steering, *self.follow_ups)
            self.steering.clear()
            self.follow_ups.clear()
        result = PromptResult(finish.outcome, last.reply if last else None, undelivered)
        if failure := finish.failure:
            cause = failure.cause or (last.cause if last else None)
            result = evolve(result, error=failure.error, advice=failure.advice, cause=cause)
        if trace := self.turns.trace:
            trace("settled", self.turns.request_id, result.error, outcome=result.outcome)
        self.turns.subscribers.emit(AgentSettled(result))
        return result
