"""`open_session`: check the arguments, start the actors, and see that nothing outlives the block."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from inspect import iscoroutinefunction
from typing import Any

import anyio

from actors import wiring
from actors.domain.conversation.cleaning import well_formed
from actors.domain.hooks import BeforeCompactHook, MessageEndHandler
from actors.domain.policies import Budget, Compaction, Retry
from actors.domain.requests import Model
from actors.protocol import ProviderActor, Tool
from actors.store import MemoryStore, Store
from actors.supervisor import Supervisor
from actors.tracing import Logger, Trace
from agentloop.link import Link
from agentloop.session import Session
from agentloop.subscribers import Subscribers
from agentloop.tools import as_tools

# Far above any real task. It ends a model that calls tools for ever.
MAX_TURNS = 10_000


def _expect(given: object, kind: type) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"expected an agentloop.{kind.__name__}(...), not {given!r}")


def _choice(pair: object) -> wiring.Choice:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise TypeError(f"each fallback is a pair of a provider and its Model, not {pair!r}")
    actor, model = pair
    if not (
        isinstance(getattr(actor, "name", None), str) and iscoroutinefunction(getattr(actor, "run", None))
    ):
        raise TypeError(
            f"{actor!r} is not a provider. Decorate a function with @agentloop.provider(name), "
            "or pass an object with a `name` and an `async def run(inbox, outbox)`."
        )
    _expect(model, Model)
    return actor, model


def _store(record: str | os.PathLike[str] | Store | None) -> Store:
    if record is None:
        return MemoryStore()
    if isinstance(record, str | bytes | os.PathLike):
        from agentloop.storage.files import FileStore

        return FileStore(record)
    if not isinstance(record, Store):
        raise TypeError(f"`record` is a path or an agentloop.sql_record(...), not a {type(record).__name__}")
    return record


@asynccontextmanager
async def open_session(
    provider: ProviderActor,
    *,
    model: Model,
    system: str = "",
    tools: Iterable[Tool | Callable[..., Any]] = (),
    on_message_end: Iterable[MessageEndHandler] = (),
    before_compact: BeforeCompactHook | None = None,
    retry: Retry = Retry(),  # noqa: B008 (frozen)
    compaction: Compaction = Compaction(),  # noqa: B008 (frozen)
    summary_provider: ProviderActor | None = None,
    summary_model: Model | None = None,
    fallbacks: Iterable[tuple[ProviderActor, Model]] = (),
    budget: Budget | None = None,
    max_turns: int = MAX_TURNS,
    record: str | os.PathLike[str] | Store | None = None,
    log: Logger | None = None,
    log_text: bool = False,
    tracer: Any = None,
    trace_text: bool = False,
) -> AsyncIterator[Session]:
    """Run one conversation, kept in `record`. `log` is a structlog logger, and `tracer` an OpenTelemetry one."""
    _expect(retry, Retry)
    _expect(compaction, Compaction)
    if not isinstance(system, str):
        raise TypeError(f"`system` must be a str, not {type(system).__name__}")
    if not max_turns >= 1:
        raise ValueError(f"`max_turns` must be at least 1, not {max_turns!r}")
    if budget is not None:
        _expect(budget, Budget)
    models = (_choice((provider, model)), *map(_choice, fallbacks))
    summariser = (
        _choice((summary_provider or provider, summary_model or model))
        if summary_provider or summary_model
        else None
    )
    made, session_id, telemetry = as_tools(tools), os.urandom(4).hex(), None
    if tracer is not None:
        from agentloop.telemetry import Telemetry

        telemetry = Telemetry(
            tracer, session_id=session_id, provider=provider.name, model=model.name, with_text=trace_text
        )
        made = list(map(telemetry.wrap, made))
    settings = wiring.Settings(
        models,
        summariser,
        well_formed(system),
        made,
        tuple(on_message_end),
        before_compact,
        retry,
        compaction,
        budget,
        max_turns,
        telemetry,
    )
    store, link = _store(record), Link()
    subscribers = Subscribers(telemetry.on_event) if telemetry else Subscribers()
    supervisor = Supervisor(None if log is None else Trace(log, session_id, log_text), link.fail)
    span = await store.open()
    try:
        link.open(*await wiring.start(supervisor, settings, store, span, subscribers))
        del span  # or it would be held for as long as the session is open
        try:
            # With the actors waiting, a task that the caller starts next runs before the first prompt does.
            await asyncio.sleep(0)
            yield Session(session_id, link, subscribers, store, telemetry)
        finally:
            link.close()
    finally:
        # Even a cancelled caller lets the prompt in hand settle, so that its history is whole.
        with anyio.CancelScope(shield=True):
            try:
                await supervisor.close()
            finally:
                unreported = link.finish()
                subscribers.end_streams()
                await store.close()
    if unreported:
        raise unreported
