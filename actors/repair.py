"""Carry out a plan: have its summary written, and plan again when that shows a smaller window.

This needs no actor. The compactor runs it for a session, and the proxy for a client.
"""

from collections.abc import Sequence
from typing import Protocol

from attrs import evolve
from msgspec import Struct
from msgspec.structs import replace

from actors.domain.classify import Verdict
from actors.domain.compaction import summaries
from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.planning import plan_repair, refuse_prompt
from actors.domain.compaction.plans import NeverFits, Plan, Repaired, TryPromptAlone
from actors.domain.compaction.sizing import SizeEstimator
from actors.domain.compaction.transcripts import transcript_of
from actors.domain.conversation.cleaning import EMPTY_REPLY
from actors.domain.conversation.messages import NO_USAGE, AssistantMessage
from actors.domain.policies import Retry
from actors.domain.recovery.evidence import examine
from actors.domain.recovery.machine import (
    START,
    Accept,
    Attempt,
    Compact,
    FallBack,
    Recovery,
    Rules,
    Stop,
    Wait,
    step,
)
from actors.domain.recovery.reshaping import Reshape, reshaped, with_notes, without_leftovers
from actors.domain.recovery.verdicts import provider_words
from actors.domain.requests import Messages, Model, Request
from actors.domain.results import Failure
from actors.domain.shape import ORIGINAL, Shape

# The output cap of a prompt that is sent alone. Some servers refuse a lower one.
PROBE_TOKENS = 16


class Writer(Struct, frozen=True):
    """A model that may be asked, and what is known of it."""

    # Tells it from the others. The host chooses it.
    key: int
    model: Model
    estimator: SizeEstimator
    shape: Shape = ORIGINAL
    wire_changes: frozenset[str] = frozenset()
    # How its shape was changed during this repair.
    changes: tuple[str, ...] = ()


class Host(Protocol):
    """What a repair needs done. Any of these may raise, to end it."""

    async def send(self, writer: Writer, request: Request, tokens: int) -> AssistantMessage:
        """Make one attempt, of about `tokens`. The reply has passed the handlers and `clean_reply`."""

    async def before_repeat(self, attempt: Attempt, state: Recovery, action: Wait | Reshape) -> None:
        """Tell whoever listens, and sit out a wait."""

    async def review(self, plan: Plan, inputs: RepairInput) -> str:
        """Notes to use in place of a model's, or an empty string."""


class _Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _FellBack(_Failed):
    pass


class _Refused(_Failed):
    """For what the request holds, or for its form."""


class Repair:
    """After `run`, whatever its end, `inputs.estimator`, `writers` and `unavailable` hold what it learned."""

    def __init__(
        self,
        host: Host,
        retry: Retry,
        inputs: RepairInput,
        conversation: Request,
        reader: Writer,
        writers: Sequence[Writer] = (),
        instructions: str = "",
    ) -> None:
        """`conversation` is what `reader` would be sent now. `writers` are asked in turn; by default, the reader."""
        self.inputs = inputs
        self.writers = {writer.key: writer for writer in (reader, *writers)}
        self.unavailable: dict[int, Failure] = {}
        self._host, self._retry, self._conversation, self._reader = host, retry, conversation, reader.key
        self._order = [writer.key for writer in writers] or [reader.key]
        self._instructions = instructions
        self._usage = NO_USAGE
        self._summariser = self._next_summariser()

    async def run(self, plan: Plan | TryPromptAlone | NeverFits | None) -> Repaired | NeverFits | Failure:
        """`plan` is what the planner made of the inputs."""
        try:
            return await self._repair(plan)
        except _Failed as failed:
            return failed.failure
        finally:
            self._keep_lessons()

    async def _repair(
        self, proposed: Plan | TryPromptAlone | NeverFits | None
    ) -> Repaired | NeverFits | Failure:
        if isinstance(plan := await self._settle(proposed), NeverFits):
            return plan
        notes = await self._host.review(plan, self.inputs)
        if not plan.replaced:
            return Repaired(plan, None, self._usage, round(plan.kept_tokens))
        summarised = len(plan.replaced) if notes else 0
        while summarised < len(plan.replaced):
            try:
                notes = await self._summarise(plan, summarised, notes)
            except _Refused as refusal:
                notes = await self._summarise_without_leftovers(plan, summarised, notes, refusal)
            summarised = len(plan.replaced)
            if not self._keep_lessons():
                break
            # A window that turned out smaller needs a shorter tail, which must be read in its turn.
            if isinstance(revised := await self._settle(plan_repair(self.inputs)), NeverFits):
                return revised
            if len(revised.replaced) >= summarised:
                plan = revised
        tokens = summaries.size_after(self.inputs, plan, notes, self._summariser.estimator.density)
        if isinstance(tokens, Failure):
            return tokens
        return Repaired(plan, replace(plan.carried, notes=notes), self._usage, tokens)

    async def _settle(self, plan: Plan | TryPromptAlone | NeverFits | None) -> Plan | NeverFits:
        while isinstance(plan, TryPromptAlone):
            pending = self.inputs.pending
            alone = Messages([item.message for item in pending])
            request = evolve(
                self._conversation,
                purpose="summary",
                messages=alone,
                max_tokens=PROBE_TOKENS,
                output_schema=None,
                settled=0,
            )
            weight = self.inputs.preamble_weight + sum(item.weight for item in pending)
            reply, rejection = await self._ask(
                self._reader, request, weight, self.inputs.estimator.unanchored(weight), is_probe=True
            )
            self.inputs = self.inputs.after_probe(reply.usage, PROBE_TOKENS, rejection)
            plan = refuse_prompt(self.inputs) if rejection else plan_repair(self.inputs)
        return plan or Plan(kept_tokens=self.inputs.size)

    def _next_summariser(self) -> summaries.Summariser:
        inputs, writer = self.inputs, self.writers[self._order[0]]
        if writer.key != self._reader:
            return summaries.Summariser(writer.model, writer.estimator.anchored_at(0, 0), self._instructions)
        filled = inputs.rejection.filled if inputs.rejection else None
        thinks = summaries.has_thinking(self._conversation.messages)
        estimator = inputs.estimator.unanchored(inputs.weight)
        return summaries.Summariser(writer.model, estimator, self._instructions, filled, thinks=thinks)

    def _keep_lessons(self) -> bool:
        """Returns whether the plan is out of date: the reader's window has shrunk, or it refuses some words."""
        shape = self.writers[self._reader].shape
        refuses_more = bool(shape.hidden - self.inputs.shape.hidden)
        self.inputs = replace(self.inputs, shape=shape)
        key, learned, known = self._order[0], self._summariser.estimator, self.inputs.estimator
        if key != self._reader:
            self.writers[key] = replace(self.writers[key], estimator=learned)
        elif learned.window < known.window:
            known = replace(known, window=learned.window, ceiling=learned.ceiling, accepted=learned.accepted)
            self.inputs = replace(self.inputs, estimator=known)
            return True
        return refuses_more

    async def _summarise(self, plan: Plan, first: int, notes: str) -> str:
        """Carry `notes` forward through what the plan replaces, from its `first` item."""
        if not first and self._order[0] == self._reader:
            piece = self._summariser.in_place(self._conversation, self.inputs, plan)
            if piece and (written := await self._write(piece)):
                return written
        # What the server has refused stays out of the transcript too.
        messages = with_notes([item.message for item in plan.replaced], self.writers[self._order[0]].shape)
        items = [
            item._replace(message=message) for item, message in zip(plan.replaced, messages, strict=True)
        ]
        transcript, start = transcript_of(items[first:]), 0
        while start < len(transcript):
            piece = self._summariser.next_piece(transcript, start, notes, plan.summary_tokens)
            if written := await self._write(piece):
                notes, start = written, piece.end
        return notes

    async def _summarise_without_leftovers(
        self, plan: Plan, first: int, notes: str, refusal: _Refused
    ) -> str:
        """A refused prompt that an overflow follows would otherwise block every summary, and so every prompt."""
        items, pending = self.inputs.items, {item.entry_id for item in self.inputs.pending}
        # A running prompt that is in no item is in the summary, so all that follows is its own.
        positions = (at for at, item in enumerate(items) if item.entry_id in pending)
        prompt_at = next(positions, 0 if pending else len(items))
        key = self._order[0]
        writer = self.writers[key]
        reshape = without_leftovers([item.message for item in items], prompt_at, writer.shape)
        if reshape is None:
            raise refusal
        self.writers[key] = replace(writer, shape=reshape.shape, changes=writer.changes + reshape.changes)
        try:
            return await self._summarise(plan, first, notes)
        except BaseException:  # only a note that helped is kept
            self.writers[key] = writer
            raise

    async def _write(self, piece: summaries.Piece) -> str | None:
        """The notes after this piece, or None to ask again in another way."""
        try:
            reply, rejection = await self._ask(
                self._order[0], piece.request, piece.weight, self._summariser.estimator
            )
        except _FellBack:
            self._keep_lessons()
            del self._order[0]
            self._summariser = self._next_summariser()
            return None
        if rejection:
            if (smaller := self._summariser.after_rejection(piece, rejection)) is None:
                raise _Failed(Failure(f"No summary request fits: {provider_words(reply)}", summaries.ADVICE))
            self._summariser = smaller
            return None
        self._summariser, notes = self._summariser.after_reply(piece, reply, self.inputs.is_stuck)
        if isinstance(notes, Failure):
            raise _Failed(notes)
        return notes

    async def _ask(
        self, key: int, request: Request, weight: int, estimator: SizeEstimator, is_probe: bool = False
    ) -> tuple[AssistantMessage, Verdict | None]:
        """Recover as for any request, except that an overflow is handed back as its verdict."""
        writer, state = self.writers[key], START
        rules = Rules(self._retry, may_fall_back=len(self._order) > 1)
        request = evolve(request, shape=writer.shape)
        while True:
            reply = await self._host.send(writer, reshaped(request), estimator.size(weight))
            self._usage += reply.usage
            reply, verdict = examine(reply, request, weight, estimator, request.max_tokens)
            # What is wrong with a summary that was cut is for the summariser to judge, and a probe is not read.
            if not reply.failed or (is_probe and reply.error_message == EMPTY_REPLY):
                verdict = None
            attempt, before = (
                Attempt(request, reply, verdict, len(request.messages) - 1, writer.wire_changes),
                state,
            )
            state, action = step(state, attempt, rules)
            match action:
                case Accept():
                    if before.reshapes:
                        self.writers[key] = replace(
                            writer, shape=request.shape, changes=writer.changes + before.reshapes[-1].changes
                        )
                    return reply, None
                case Compact():
                    return reply, action.verdict
                case Wait() | Reshape():
                    await self._host.before_repeat(attempt, state, action)
                    request = evolve(request, shape=action.shape) if isinstance(action, Reshape) else request
                case FallBack():
                    self.unavailable[key] = action.failure
                    raise _FellBack(action.failure)
                case Stop():
                    is_refusal = verdict and verdict.kind == "stop" and verdict.fault != "unavailable"
                    error = f"The summary request failed: {action.failure.error}"
                    raise (_Refused if is_refusal else _Failed)(replace(action.failure, error=error))
