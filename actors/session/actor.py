"""The session actor. It owns the conversation, and serves its caller's commands one at a time."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from attrs import evolve
from msgspec import Struct, field

from actors.domain.compaction.planning import plan_repair
from actors.domain.compaction.plans import NeverFits
from actors.domain.conversation.calls import check_decisions
from actors.domain.conversation.messages import NO_USAGE, Usage, UserMessage
from actors.domain.conversation.unanswered import Unanswered
from actors.domain.errors import HandlerError, RecordError, SessionError, UnknownEntry
from actors.domain.events import AgentSettled
from actors.domain.policies import Budget
from actors.domain.recovery.machine import Rules
from actors.domain.results import CompactionResult, Failure, Finish, PromptResult
from actors.domain.spending import Spending
from actors.protocol import Branch, Close, CompactNow, Prompt, Snapshot
from actors.session.attempts import Attempts
from actors.session.compacting import Compacting
from actors.session.history import History
from actors.session.mailbox import Announcer, Mailbox
from actors.session.models import Models
from actors.session.prompt import PromptLoop
from actors.session.recovering import Recovering
from actors.session.tools import ToolRunner
from actors.variables import within


class SessionActor(Struct):
    attempts: Attempts
    tools: ToolRunner
    compacting: Compacting
    history: History
    models: Models
    mailbox: Mailbox
    announcer: Announcer
    rules: Rules
    budget: Budget | None
    max_turns: int
    # Of the commands before the latest, and of the latest.
    _usage: Usage = NO_USAGE
    _spending: Spending = field(default_factory=Spending)
    _prompting: bool = False

    def snapshot(self) -> Snapshot:
        history, mailbox = self.history, self.mailbox
        return Snapshot(
            tokens=self.models.size,
            window=self.models.current.estimator.window,
            usage=self._usage + self._spending.usage,
            queued=(tuple(mailbox.steering), tuple(mailbox.follow_ups)),
            enqueued=mailbox.enqueued,
            pending=history.pending_calls(),
            unfinished=history.is_unfinished,
            span=history.span,
            runs_calls=self._prompting,
        )

    async def run(self) -> None:
        mailbox = self.mailbox
        try:
            while not isinstance(command := await mailbox.next_command(), Close):
                await self._serve(command)
                del command  # an idle session holds neither its last prompt nor that prompt's deps
        finally:
            self.attempts.close()

    def _work_for(self, command: Prompt | CompactNow | Branch) -> Awaitable[Any]:
        match command:
            case Prompt():
                return within(command.variables, self._prompt(command))
            case CompactNow():
                return within(command.variables, self._compact(command))
            case Branch():
                return self._branch(command.entry_id)

    async def _serve(self, command: Prompt | CompactNow | Branch) -> None:
        announcer, done = self.announcer, command.done
        announcer.abort, announcer.mistake = None if isinstance(command, Branch) else command.abort, None
        if self._spending.usage is not NO_USAGE:
            self._usage += self._spending.usage
        self._spending = Spending(self.budget, asyncio.get_running_loop().time() if self.budget else 0)
        try:
            result = await self._work_for(command)
            if announcer.mistake:
                raise announcer.mistake
        except (RecordError, HandlerError, SessionError, UnknownEntry) as error:
            if not done.done():
                done.set_exception(error)
        else:
            if not done.done():  # the caller may have been cancelled
                done.set_result(result)

    async def _branch(self, entry_id: str) -> None:
        await self.tools.store_late_results()
        await self.history.branch(entry_id)
        self.models.measure_afresh()
        await self.history.sync()

    async def _compact(self, command: CompactNow) -> CompactionResult:
        if self.history.pending_calls():
            raise SessionError("Calls wait for approval. Decide on them with resume() before compacting.")
        await self.tools.close_calls()
        # An unfinished prompt may yet be resumed.
        unanswered = Unanswered.of(self.history.context)
        inputs = self.compacting.inputs("manual", unanswered.pending, unanswered.seen)
        if isinstance(plan := plan_repair(inputs), NeverFits):  # so a summary is all that can be kept of it
            inputs = self.compacting.inputs("manual")
            plan = plan_repair(inputs)
        if plan is None:
            return CompactionResult("failed", inputs.size, inputs.size, error="There is nothing to compact.")
        shape = self.models.current.shape
        done = await self.compacting.compact(
            inputs, plan, command.abort, self._spending, shape, command.instructions
        )
        await self.history.sync()
        return done.result

    async def _prompt(self, command: Prompt) -> PromptResult:
        history, resumes = self.history, command.message is None
        if resumes:
            if not history.is_unfinished:
                raise SessionError("There is nothing to resume: no prompt is unfinished.")
            check_decisions(
                [call.id for call in history.pending_calls()], command.approve, command.deny or {}
            )
        unanswered = Unanswered.of(history.context) if resumes else Unanswered()
        recovering = Recovering(
            self.rules,
            self.attempts,
            self.compacting,
            history,
            self.models,
            self.announcer,
            command.abort,
            self._spending,
            unanswered,
        )
        loop = PromptLoop(
            self.attempts,
            self.tools,
            recovering,
            self.compacting,
            history,
            self.models,
            self.mailbox,
            self.announcer,
            self.max_turns,
            command.abort,
            command.deps,
            command.output,
            unanswered,
            [command.message] if command.message else [],
        )
        self._prompting = True
        try:
            if history.context.open_calls:
                await self.tools.close_calls(keep_waiting=resumes)
            finish = await loop.converse(command.deny)
        except RecordError as error:
            failure = Failure(str(error), "Mend the disk or the database, then call resume().", error)
            self._settle(command, loop, Finish("failed", failure), raising=True)
            raise
        return self._settle(command, loop, finish, raising=self.announcer.mistake is not None)

    def _settle(self, command: Prompt, loop: PromptLoop, finish: Finish, raising: bool) -> PromptResult:
        mailbox, last, self._prompting = self.mailbox, loop.last, False
        mailbox.collect()
        if loop.arriving:
            mailbox.follow_ups[:0] = [message for message in loop.arriving if message is not command.message]
        undelivered: tuple[UserMessage, ...] = ()
        # When no caller will get a result, queued messages wait for the next prompt.
        if (mailbox.steering or mailbox.follow_ups) and not (raising or command.done.done()):
            undelivered = (*mailbox.steering, *mailbox.follow_ups)
            mailbox.steering.clear()
            mailbox.follow_ups.clear()
        result = PromptResult(
            finish.outcome,
            last.reply if last else None,
            undelivered,
            usage=self._spending.usage,
            output=loop.answer,
        )
        if failure := finish.failure:
            result = evolve(
                result,
                error=failure.error,
                advice=failure.advice,
                cause=failure.cause or (last.cause if last else None),
            )
        elif finish.outcome == "paused":
            result = evolve(result, pending=self.history.pending_calls())
        if self.attempts.trace:
            self.attempts.note("settled", result.error, outcome=result.outcome)
        self.announcer.emit(AgentSettled(result))
        if undelivered and self.announcer.mistake:  # a subscriber has just kept the result from its caller
            mailbox.follow_ups.extend(undelivered)
        return result
