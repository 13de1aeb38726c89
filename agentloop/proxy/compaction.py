"""Run a session's repair on a client's history, and keep the result as a checkpoint."""

import asyncio

from attrs import evolve

from actors.domain.compaction.inputs import RepairInput
from actors.domain.compaction.planning import plan_repair
from actors.domain.compaction.plans import NeverFits, Plan, Repaired
from actors.domain.compaction.sizing import SizeEstimator, weigh, weigh_preamble
from actors.domain.conversation.cleaning import clean_reply
from actors.domain.conversation.context import Item
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.policies import Compaction
from actors.domain.recovery import machine
from actors.domain.recovery.reshaping import Reshape
from actors.domain.recovery.verdicts import judge_error, provider_words
from actors.domain.requests import DEFAULT_MAX_TOKENS, Model, Request
from actors.domain.results import Failure
from actors.domain.shape import Shape
from actors.repair import Repair, Writer
from agentloop.proxy.attempt import Attempt, Outcome
from agentloop.proxy.conversation import UNKNOWN_WINDOW, Conversation
from agentloop.proxy.failures import Unmended
from agentloop.proxy.history import SUMMARY, History
from agentloop.proxy.log import RequestLog
from agentloop.proxy.memory import Checkpoint
from agentloop.proxy.settings import Settings
from agentloop.proxy.upstream import Upstream
from agentloop.wire.codec import PURPOSE_HEADER
from agentloop.wire.fields import dumps, without
from agentloop.wire.requests import encode_request

# A summary request keeps the client's other fields, as they may say where its text may go or be stored.
_OF_THE_CONVERSATION = (
    *("system", "instructions", "prompt", "tools", "functions", "mcp_servers", "container", "max_tool_calls"),
    *("thinking", "context_management", "modalities", "audio", "web_search_options"),
)


def _entry_id(position: int) -> str:
    """Ids sort as their positions do."""
    return f"{position:08}"


def _inputs(history: History, checkpoint: Checkpoint, shape: Shape, estimator: SizeEstimator) -> RepairInput:
    def item(at: int) -> Item:
        message = view.get(at) or history.message(at, checkpoint)
        return Item(
            _entry_id(at), message, weigh(message.content), checkpoint.summary if at == SUMMARY else None
        )

    request, view = history.asked.request, history.view(checkpoint)
    standing = {at: weigh(message.content) for at, message in view.items() if history.instructs(message)}
    pending, seen = history.prompt()
    return RepairInput(
        "overflow",
        tuple(item(at) for at in view if at not in standing),
        weigh_preamble(request.system, request.tools) + sum(standing.values()),
        estimator,
        # A client that wants short replies still needs a whole summary.
        max(request.max_tokens, DEFAULT_MAX_TOKENS),
        Compaction(save_early=False, recall=False),
        pending=tuple(map(item, pending)),
        seen=tuple(map(item, seen)),
        shape=shape,
    )


def _after(checkpoint: Checkpoint, repaired: Repaired, history: History) -> Checkpoint:
    plan = repaired.plan
    if repaired.summary is not None:
        replaced = {int(str(item.entry_id)) for item in plan.replaced}
        first_kept = len(history.messages) if plan.first_kept_id is None else int(plan.first_kept_id)
        in_place = {at for at in replaced if at >= first_kept} - set(map(int, plan.omitted))
        checkpoint = evolve(
            checkpoint,
            summary=repaired.summary,
            summarised=max(checkpoint.summarised, max(replaced) + 1),
            kept=(checkpoint.kept - replaced) | in_place,
        )
    edits = {**checkpoint.edits, **{int(edit.target_id): edit.content for edit in plan.edits if edit.content}}
    edits = {at: edit for at, edit in edits.items() if at >= checkpoint.summarised or at in checkpoint.kept}
    edited_end = history.group_end(max(edits)) if edits else 0
    return evolve(checkpoint, edits=edits, length=max(checkpoint.length, checkpoint.summarised, edited_end))


class Compactor:
    """The host of one `Repair`."""

    def __init__(
        self, conversation: Conversation, settings: Settings, upstream: Upstream, log: RequestLog
    ) -> None:
        self._conversation, self._settings, self._upstream, self._log = conversation, settings, upstream, log
        self._call = conversation.call
        self._requests = 0
        self._last: Outcome | None = None

    async def repair(self, overflow: Unmended, sent_bytes: int) -> Unmended | None:
        """Returns what to tell the client if the history cannot be made to fit."""
        conversation, history = self._conversation, self._conversation.history
        assert history
        async with conversation.memory.lock(conversation.scope, history.digests()[-2]):
            if await conversation.recall(overflowed=True):
                self._log("compacted", reused=True)
                return None
            return await self._repair(history, overflow, sent_bytes)

    async def _repair(self, history: History, overflow: Unmended, sent_bytes: int) -> Unmended | None:
        conversation, verdict, request = self._conversation, overflow.verdict, history.asked.request
        cap = min(request.max_tokens, conversation.shape.max_tokens or request.max_tokens)
        if sent_bytes <= conversation.lessons.accepted:  # the window has shrunk, or bytes say little here
            conversation.lessons.accepted = 0
        inputs = _inputs(
            history, conversation.checkpoint, conversation.shape, conversation.estimator(sent_bytes)
        )
        inputs = inputs.after_overflow("", overflow.outcome.reply, verdict, cap)
        model = Model(request.model, UNKNOWN_WINDOW, inputs.max_tokens)
        writer = Writer(0, model, inputs.estimator, inputs.shape, self._call.codec.WIRE_CHANGES)
        repair = Repair(self, self._settings.retry, inputs, conversation.request(), writer)
        result = await repair.run(plan_repair(inputs))
        if not isinstance(result, Repaired):
            return self._failure(overflow, result)
        plan, estimator = result.plan, repair.inputs.estimator
        changes_history = bool(plan.edits or plan.replaced)
        # A window that is only a guess is no reason to cut a reply short.
        may_lower = cap and (verdict.limit or not changes_history)
        if may_lower and (fitted := estimator.output_cap(result.tokens_after, cap)) < cap:
            conversation.cap = fitted
        elif not changes_history:
            return evolve(overflow, explanation="Nothing in it can be summarised.")
        if changes_history:
            conversation.keep(_after(conversation.checkpoint, result, history))
        self._log(
            "compacted",
            provider_words(overflow.outcome.reply),
            status=overflow.outcome.reply.error_status,
            rule=verdict.rule,
            limit=verdict.limit,
            tokens_before=inputs.size,
            tokens_after=result.tokens_after,
            summarised=len(plan.replaced),
            shortened=len(plan.edits),
            summary_requests=self._requests,
            cap=conversation.cap,
        )
        return None

    def _failure(self, overflow: Unmended, result: NeverFits | Failure) -> Unmended:
        """If a summary request met a rate limit or a bad key, that is what the client must act on."""
        if isinstance(result, NeverFits):
            return evolve(overflow, explanation=result.failure.error)
        if self._last and self._last.reply.failed:
            verdict = judge_error(self._last.reply)
            if verdict.kind == "transient" or verdict.fault == "unavailable" or verdict.retry_after:
                return Unmended(self._call.codec, self._last, verdict)
        return evolve(overflow, explanation=result.error)

    async def send(self, writer: Writer, request: Request, tokens: int) -> AssistantMessage:
        call = self._call
        params = {"stream_options": None, **without(call.fields, _OF_THE_CONVERSATION)}
        body = encode_request(call.codec, request, params, stream=call.streams)
        body = body if body.get("stream_options") else without(body, ["stream_options"])
        headers = call.headers_for_another_body()
        headers[PURPOSE_HEADER] = "summary"
        self._requests += 1
        attempt = Attempt(
            call, self._settings, self._upstream, self._conversation.lessons.ends, purpose="summary"
        )
        self._last = await attempt.run(headers, dumps(body), bool(body.get("stream")))
        return clean_reply(self._last.reply)

    async def before_repeat(
        self, attempt: machine.Attempt, state: machine.Recovery, action: machine.Wait | Reshape
    ) -> None:
        self._log.repeat(attempt, state, action, purpose="summary")
        if isinstance(action, machine.Wait):
            await asyncio.sleep(action.seconds)

    async def review(self, plan: Plan, inputs: RepairInput) -> str:
        return ""
