"""Take one prompt from turn to turn. A run is a series of turns; each recovery starts a fresh one."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from actors.channels import CancelToken
from actors.domain import events
from actors.domain.answers import MOST_ANSWERS, Misfit, Output
from actors.domain.compaction.sizing import weigh
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import UserMessage
from actors.domain.conversation.unanswered import Unanswered
from actors.domain.errors import HandlerError
from actors.domain.recovery.machine import Accept, Compact, FallBack, Stop, Wait
from actors.domain.recovery.progress import FRESH, Progress, after_turn
from actors.domain.recovery.reshaping import Reshape
from actors.domain.results import ABORTED, ANSWERED, PAUSED, TRUNCATED, Failure, Finish
from actors.session.attempts import Attempts, Recorded
from actors.session.compacting import Compacting
from actors.session.history import History
from actors.session.mailbox import Announcer, Mailbox
from actors.session.models import Models
from actors.session.recovering import Recovering
from actors.session.tools import CUT_OFF, ToolRunner

_Setback = Wait | Reshape | Compact | FallBack | Stop


class PromptLoop(Struct):
    """Each method that returns None lets the next turn start."""

    attempts: Attempts
    tools: ToolRunner
    recovering: Recovering
    compacting: Compacting
    history: History
    models: Models
    mailbox: Mailbox
    announcer: Announcer
    max_turns: int
    abort: CancelToken
    deps: Any
    output: Output | None
    unanswered: Unanswered
    # User messages that enter at the start of the next turn.
    arriving: list[UserMessage]
    last: Recorded | None = None
    # The typed answer.
    answer: Any = None
    _replies: int = 0
    _progress: Progress = FRESH
    # The answers in a row that did not fit the type.
    _misfits: int = 0

    async def converse(self, deny: Mapping[str, str] | None = None) -> Finish:
        """With `deny`, the prompt is a resumed one, and its calls that have not started are run first."""
        while True:
            outcome = await self._run(deny)
            finish, deny = outcome if isinstance(outcome, Finish) else await self._recover(outcome), None
            if finish and (finish := await self._wind_up(finish)):
                return finish

    async def _run(self, deny: Mapping[str, str] | None) -> Finish | _Setback:
        emit = self.announcer.emit
        self.attempts.runs += 1
        emit(events.AGENT_START)
        while True:
            emit(events.TURN_START)
            resumes_calls = deny is not None and self.history.context.open_calls
            outcome = await (self._resume_calls(deny or {}) if resumes_calls else self._turn())
            deny = None
            emit(events.TURN_END)
            if outcome is None or (type(outcome) is Finish and self._takes_more(outcome)):
                outcome = await self._before_next_turn()
            if outcome is not None:
                emit(events.AGENT_END)
                return outcome

    async def _turn(self) -> Finish | _Setback | None:
        recovering, mailbox = self.recovering, self.mailbox
        while True:  # steering may arrive during a compaction
            await self._deliver()
            if finish := await recovering.before_request(starts_prompt=self.last is None):
                return finish
            mailbox.collect()
            if not mailbox.steering or self.abort.cancelled:
                break
        if finish := recovering.over_budget():
            return finish
        request = self.attempts.request(recovering.shape, self.output.schema if self.output else None)
        last = self.last = await self.attempts.make(request, self.abort, recovering.spending, self.output)
        reply = last.reply
        self._replies += not reply.failed
        if reply.stop_reason == "aborted":
            return ABORTED
        if not isinstance(action := await recovering.decide(last), Accept):
            return action
        if not (calls := reply.tool_calls) and reply.stop_reason != "pause":
            return await self._answered(last)
        self.unanswered.mark_seen()
        if last.calls.pending and not self.abort.cancelled:
            return PAUSED
        refusal = CUT_OFF if reply.stop_reason == "length" else None
        results = await self.tools.run(last.entry_id, calls, self.deps, self.abort, refusal)
        for result in results if self.attempts.trace else ():
            self.attempts.note("tool", tool=result.tool_name, failed=result.is_error)
        if isinstance(progress := after_turn(self._progress, reply, results), Failure):
            return ABORTED if self.abort.cancelled else Finish("failed", progress)
        self._progress = progress
        return None

    async def _resume_calls(self, deny: Mapping[str, str]) -> None:
        reply_id, _ = self.history.call_status()
        allowed = await self.tools.decide(reply_id, list(self.history.context.open_calls.values()), deny)
        await self.tools.run(reply_id, allowed, self.deps, self.abort)

    async def _deliver(self) -> None:
        self.mailbox.collect()
        steering = self.mailbox.steering
        while self.arriving or (steering and not self.abort.cancelled):
            queue = self.arriving or steering
            # Taken off its queue only once it is recorded, so that a full disk loses nothing.
            entry_id = await self.history.add(message := queue[0])
            del queue[0]
            self.unanswered.add(Item(entry_id, message, weigh(message.content)))
            self.recovering.renew()
            self._progress = FRESH
            self.announcer.recorded(message, entry_id)
            self.mailbox.collect()

    async def _answered(self, last: Recorded) -> Finish | None:
        if (judged := last.judged) is not None:
            if isinstance(judged, Misfit):
                return await self._send_back(judged, last.complaint_id)
            if isinstance(judged, HandlerError):
                self.announcer.fail(judged)
                return ABORTED
            self.answer, self._misfits = judged.value, 0
        self.unanswered.clear()
        return TRUNCATED if last.reply.stop_reason == "length" else ANSWERED

    async def _send_back(self, misfit: Misfit, complaint_id: str) -> Finish | None:
        self._misfits += 1
        self.unanswered.mark_seen()
        self.unanswered.add(Item(complaint_id, misfit.complaint, weigh(misfit.complaint.content)))
        self.announcer.recorded(misfit.complaint, complaint_id)
        if self._misfits < MOST_ANSWERS:
            return None
        # They are all taken back, so that a later prompt is not misled.
        await self.history.omit(omitted := self.history.context.misfits())
        self.models.after_removal()
        for entry_id in omitted:
            self.announcer.emit(events.ContextEdited(entry_id, True, "no answer fitted the type"))
        error = f"None of {MOST_ANSWERS} answers fitted the type. The last: {misfit.reason}"
        return Finish("failed", Failure(error, "Loosen the type, or describe its fields."))

    def _takes_more(self, finish: Finish) -> bool:
        """Whether a queued message keeps an answered prompt going."""
        mailbox = self.mailbox
        mailbox.collect()
        if not (mailbox.steering or mailbox.follow_ups) or not finish.has_answer:
            return False
        if self.abort.cancelled or self._replies >= self.max_turns or self.recovering.over_budget():
            return False
        if not mailbox.steering:
            self.arriving.append(mailbox.follow_ups.pop(0))
        self.answer = None
        return True

    async def _before_next_turn(self) -> Finish | None:
        if self._replies >= self.max_turns:
            error = f"The model was still calling tools after {self._replies:,} turns."
            return Finish("failed", Failure(error, "Call resume() to let it go on, or raise max_turns."))
        is_due = self.unanswered.pending and self.compacting.is_short_of_room()
        if is_due and (finish := await self.recovering.make_room()):
            return finish
        return ABORTED if self.abort.cancelled else None

    async def _recover(self, setback: _Setback) -> Finish | None:
        assert self.last is not None
        if finish := await self.recovering.carry_out(setback, self.last):
            await self.tools.skip(list(self.history.context.open_calls.values()))
            if finish.has_answer:
                self.unanswered.clear()
        return finish

    async def _wind_up(self, finish: Finish) -> Finish | None:
        """Compact for the next prompt and sync the record, then take up any message sent meanwhile."""
        self.recovering.end_retries(success=False)
        if finish.has_answer and self.last and self.compacting.is_short_of_room():
            overflowed = self.last.reply.measured.prompt_tokens > self.models.current.estimator.window
            finish = await self.recovering.make_room("overflow" if overflowed else "threshold") or finish
        await self.history.sync()
        return None if self._takes_more(finish) else finish
