"""One client request: make attempts, and carry out what the recovery machine says about each."""

import asyncio
from typing import assert_never

from aiohttp import web
from attrs import evolve
from msgspec.structs import replace

from actors.domain.classify import Verdict
from actors.domain.compaction.sizing import SMALLEST_GUESS
from actors.domain.compaction.summaries import SMALLEST_FILL
from actors.domain.conversation.messages import AssistantMessage, Opaque
from actors.domain.recovery import machine
from actors.domain.recovery.evidence import examine
from actors.domain.recovery.reshaping import Reshape
from actors.domain.recovery.verdicts import provider_words
from actors.domain.results import Failure
from agentloop.proxy.attempt import Attempt, Outcome
from agentloop.proxy.call import Call
from agentloop.proxy.compaction import Compactor
from agentloop.proxy.continuation import Continuation, continuation_of
from agentloop.proxy.conversation import Conversation
from agentloop.proxy.delivery import ClientGone, Delivery
from agentloop.proxy.failures import Unmended
from agentloop.proxy.log import RequestLog
from agentloop.proxy.memory import Memory
from agentloop.proxy.settings import Settings
from agentloop.proxy.upstream import Upstream


class Exchange:
    def __init__(
        self, call: Call, settings: Settings, upstream: Upstream, memory: Memory, log: RequestLog
    ) -> None:
        self._call, self._settings, self._upstream, self._log = call, settings, upstream, log
        self._conversation = Conversation(call, memory)
        self._delivery = Delivery(call.request) if call.streams else None
        self._continuation: Continuation | None = None
        self._state = machine.START
        self._sent_bytes = 0
        # If no plainer form helps, the client needs the server's words about the form that it sent.
        self._first_refusal: Unmended | None = None

    async def run(self) -> web.StreamResponse:
        try:
            await self._conversation.recall()
            while True:
                outcome, verdict = await self._judge(await self._attempt())
                if verdict is None:
                    return await self._accept(outcome)
                failure = Unmended(self._call.codec, outcome, verdict)
                if self._settings.rewrite_only:
                    return await self._only_rewrite(failure)
                if (final := await self._recover(failure)) is not None:
                    return await (self._stop(final) if outcome.reply.failed else self._deliver(outcome))
        except ClientGone:
            return web.Response()

    async def _attempt(self) -> Outcome:
        conversation, continuation = self._conversation, self._continuation
        outgoing = conversation.outgoing(continuation.messages() if continuation else ())
        conversation.release()
        self._sent_bytes = len(outgoing.body)
        ends, notes = conversation.lessons.ends, conversation.notes()
        attempt = Attempt(
            self._call, self._settings, self._upstream, ends, self._delivery, continuation, notes=notes
        )
        return await attempt.run(*outgoing)

    async def _judge(self, outcome: Outcome) -> tuple[Outcome, Verdict | None]:
        conversation, reply = self._conversation, outcome.reply
        if 300 <= (outcome.status or 0) < 400 and not self._continuation:
            return outcome, None  # where a redirect may take the key is the client's choice
        if not (reply.failed or self._may_hide_overflow(reply)):
            return outcome, None
        await conversation.load()
        request, estimator = conversation.request(), conversation.estimator(self._sent_bytes)
        if reply.failed:  # doubtful words are weighed against the most that is known to fit
            estimator = replace(estimator, window=max(estimator.accepted, 2 * SMALLEST_GUESS))
        cap = min(filter(None, (request.max_tokens, conversation.cap, conversation.shape.max_tokens)))
        request = evolve(request, max_tokens=cap)
        reply, verdict = examine(reply, request, conversation.weight(), estimator, cap)
        return evolve(outcome, reply=reply), verdict

    def _may_hide_overflow(self, reply: AssistantMessage) -> bool:
        """Whether a reply that the client has not seen was cut, or counts far less input than was sent."""
        if self._settings.rewrite_only or (self._delivery and self._delivery.has_begun):
            return False
        counted = reply.usage.prompt_tokens
        is_cut = reply.stop_reason == "length" and counted + reply.usage.output >= SMALLEST_FILL
        return is_cut or self._conversation.has_plateaued(counted, self._sent_bytes)

    async def _recover(self, failure: Unmended) -> Unmended | None:
        """Returns None to make another attempt."""
        conversation, verdict = self._conversation, failure.verdict
        if not await self._can_send_again(failure.outcome):
            return failure
        if verdict.kind == "overflow" and await conversation.recall(overflowed=True):
            self._log("compacted", reused=True)
            return None
        if verdict.kind == "stop" and verdict.fault in (None, "form") and conversation.try_known_shape():
            self._first_refusal = failure
            self._log("reshaped", reused=True)
            return None
        match action := self._step(failure):
            case machine.Wait():
                conversation.release()
                await asyncio.sleep(action.seconds)
            case Reshape():
                self._first_refusal = self._first_refusal or failure
                conversation.shape = action.shape
            case machine.Compact():
                compactor = Compactor(conversation, self._settings, self._upstream, self._log)
                return await compactor.repair(failure, self._sent_bytes)
            case machine.Stop() | machine.FallBack() | machine.Accept():
                return (verdict.kind == "stop" and self._first_refusal) or failure
            case _:
                assert_never(action)
        return None

    def _step(self, failure: Unmended) -> machine.Action:
        conversation, history = self._conversation, self._conversation.history
        may_compact = bool(history and history.messages and not history.asked.stateful)
        reply, changes = failure.outcome.reply, self._call.codec.WIRE_CHANGES
        attempt = machine.Attempt(
            conversation.request(), reply, failure.verdict, conversation.prompt_at(), changes
        )
        self._state, action = machine.step(
            self._state, attempt, machine.Rules(self._settings.retry, may_compact)
        )
        if isinstance(action, Reshape) and history is None:
            return machine.Stop(Failure(provider_words(reply), "The request cannot be read."))
        if isinstance(action, machine.Wait | Reshape):
            self._log.repeat(attempt, self._state, action, continues=self._continuation is not None)
        return action

    async def _can_send_again(self, outcome: Outcome) -> bool:
        """Not if the upstream may have acted on the request, or if nothing can follow what the client has."""
        call, delivery = self._call, self._delivery
        if Opaque in map(type, outcome.reply.content) or (call.appends_upstream and outcome.was_taken):
            return False
        if delivery is None or not delivery.has_begun:
            return True
        owes_call = delivery.holds_call or bool(self._continuation and self._continuation.owes_call)
        self._continuation = await continuation_of(call, delivery, owes_call)
        return self._continuation is not None and self._conversation.history is not None

    async def _accept(self, outcome: Outcome) -> web.StreamResponse:
        conversation = self._conversation
        if not outcome.reply.failed:
            conversation.accepted(self._sent_bytes)
        if self._continuation and (ids := self._continuation.splice.ids):
            conversation.memory.keep_stored_id(conversation.scope, *ids)
        return await self._deliver(outcome)

    async def _deliver(self, outcome: Outcome) -> web.StreamResponse:
        if self._delivery and outcome.body is None:
            return await self._delivery.finish()
        headers = outcome.headers.copy()
        headers.update(self._conversation.notes())
        return web.Response(status=outcome.status or 200, headers=headers, body=outcome.body)

    async def _only_rewrite(self, failure: Unmended) -> web.StreamResponse:
        """The client mends its own requests, so all else that came whole is passed on as it came."""
        outcome = failure.outcome
        has_come = outcome.is_whole and (self._delivery or outcome.body is not None)
        if not outcome.reply.failed or (has_come and failure.verdict.kind != "overflow"):
            return await self._deliver(outcome)
        return await self._stop(failure)

    async def _stop(self, failure: Unmended) -> web.StreamResponse:
        verdict, notes = failure.verdict, self._conversation.notes()
        event = "rewritten" if self._settings.rewrite_only and verdict.kind == "overflow" else "stopped"
        words = provider_words(failure.outcome.reply)
        self._log(event, words, status=failure.status, rule=verdict.rule, reason=verdict.reason)
        if self._delivery and self._delivery.has_begun:
            return await self._delivery.fail(failure.event())
        would_be_retried = failure.status in (408, 409, 429) or failure.status >= 500
        if would_be_retried and self._settings.retry.max_retries and not self._settings.rewrite_only:
            notes["x-should-retry"] = "false"  # the SDKs' own retries would multiply ours
        return failure.response(notes)
