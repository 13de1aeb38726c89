"""Start the four actors, join them with channels, and see that none outlives the session or fails unseen."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from inspect import iscoroutinefunction
from typing import Any

from actors.compactor import Compactor
from actors.domain.compaction.sizing import weigh_preamble
from actors.domain.conversation.cleaning import well_formed
from actors.domain.conversation.entries import Record
from actors.domain.hooks import BeforeCompactHook, MessageEndHandler
from actors.domain.policies import Compaction, Retry
from actors.domain.requests import Model
from actors.exchange import Exchange
from actors.journal import Journal
from actors.middleware import Middleware
from actors.protocol import Endpoint, ProviderActor, Tool
from actors.room import Room
from actors.session import SessionActor
from actors.toolbox import Toolbox
from actors.tracing import Logger, Trace
from actors.turns import Turns
from agentloop.session import Session
from agentloop.stage import Stage
from agentloop.tools import as_tools

MAX_TURNS = 10_000


def _check_provider(actor: object) -> None:
    if not (
        isinstance(getattr(actor, "name", None), str) and iscoroutinefunction(getattr(actor, "run", None))
    ):
        raise TypeError(
            f"{actor!r} is not a provider. Decorate a function with @agentloop.provider(name), "
            "or pass an object with a `name` and an `async def run(inbox, outbox)`."
        )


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
    max_turns: int = MAX_TURNS,
    record: str | os.PathLike[str] | None = None,
    log: Logger | None = None,
    log_text: bool = False,
) -> AsyncIterator[Session]:
    """Run one conversation. `record` is a file to keep it in; `log` is a structlog logger to trace it to."""
    for given, kind in (
        (model, Model),
        (summary_model or model, Model),
        (retry, Retry),
        (compaction, Compaction),
    ):
        if not isinstance(given, kind):
            raise TypeError(f"expected an agentloop.{kind.__name__}(...), not {given!r}")
    providers = [provider, summary_provider] if summary_provider else [provider]
    for each in providers:
        _check_provider(each)
    made = as_tools(tools)
    system, specs = well_formed(system), tuple([tool.spec for tool in made])
    session_id = os.urandom(4).hex()
    stage = Stage(None if log is None else Trace(log, session_id, log_text))
    file = session = None
    try:
        commands, to_session, to_middleware, to_compactor = [stage.inbox() for _ in range(4)]
        calls = [stage.inbox() for _ in providers]
        replies = Endpoint(provider.name, model, stage.link("session", "provider", calls[0]))
        probes = summaries = Endpoint(provider.name, model, stage.link("compactor", "provider", calls[0]))
        if summary_provider or summary_model:
            outbox = stage.link("compactor", "provider", calls[-1])
            summaries = Endpoint(providers[-1].name, summary_model or model, outbox)
        if record is not None:
            from agentloop.storage.writer import RecordFile

            file = RecordFile(record)
        history = await file.load() if file else Record()
        journal = Journal(history, file, provider.name, model, weigh_preamble(system, specs))
        session = Session(session_id, commands, journal)
        subscribers = session._subscribers
        orders = stage.link("session", "compactor", to_compactor)
        turns = Turns(
            exchange=Exchange(to_session, retry.stall_timeout),
            provider=replies,
            system=system,
            tools=specs,
            toolbox=Toolbox(made, subscribers.emit),
            journal=journal,
            subscribers=subscribers,
            trace=stage.trace("session"),
        )
        session_actor = SessionActor(
            commands=commands,
            turns=turns,
            room=Room(journal, compaction, replies, to_session, orders, subscribers),
            steering=session._steering,
            follow_ups=session._follow_ups,
            retry=retry,
            max_turns=max_turns,
        )
        middleware = Middleware(
            inbox=to_middleware,
            session=stage.link("middleware", "session", to_session),
            compactor=stage.link("middleware", "compactor", to_compactor),
            handlers=tuple(on_message_end),
            provider_names=" or ".join(map(repr, dict.fromkeys((provider.name, summaries.name)))),
            trace=stage.trace("middleware"),
        )
        compactor = Compactor(
            inbox=to_compactor,
            session=stage.link("compactor", "session", to_session),
            provider=probes,
            summariser=summaries,
            system=system,
            tools=specs,
            hook=before_compact,
            retry=retry,
            trace=stage.trace("compactor"),
        )
        stage.on_failure = session._fail
        stage.start("session actor", session_actor.run())
        stage.start("middleware actor", middleware.run())
        stage.start("compactor actor", compactor.run())
        for each, inbox in zip(providers, calls, strict=True):
            output = stage.link("provider", "middleware", to_middleware)
            stage.start(f"provider actor {each.name!r}", each.run(inbox, output))
        # With the actors waiting, a task that the caller starts next runs before the first prompt does.
        await asyncio.sleep(0)
        yield session
    finally:
        if session:
            session._close()
        try:
            await stage.close()
        finally:
            if session:
                session._finish()
            if file:
                file.close()
    session._raise_unreported()
