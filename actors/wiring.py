"""Make the four actors of a session, and join them with channels."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from msgspec import Struct

from actors.channels import Inbox, Outbox
from actors.client import Client
from actors.domain.conversation.entries import SHAPE, WINDOW, Entry
from actors.domain.conversation.recall import RECALL
from actors.domain.hooks import BeforeCompactHook, MessageEndHandler
from actors.domain.policies import Budget, Compaction, Retry
from actors.domain.recovery.machine import Rules
from actors.domain.requests import Model
from actors.middleware import Middleware
from actors.protocol import (
    Audience,
    Call,
    CompactorInput,
    Endpoint,
    ProviderActor,
    RequestObserver,
    SessionInput,
    Snapshot,
    Tool,
)
from actors.session.actor import SessionActor
from actors.session.attempts import Attempts
from actors.session.compacting import Compacting
from actors.session.history import History
from actors.session.mailbox import Announcer, Mailbox
from actors.session.models import Models
from actors.session.recall import recall_tool
from actors.session.tools import ToolRunner
from actors.store import Store
from actors.supervisor import Supervisor

Choice = tuple[ProviderActor, Model]


class Settings(Struct, frozen=True):
    # Who answers, in order of choice; and who writes summaries, if that is another.
    models: Sequence[Choice]
    summariser: Choice | None
    system: str
    tools: Sequence[Tool]
    handlers: tuple[MessageEndHandler, ...]
    hook: BeforeCompactHook | None
    retry: Retry
    compaction: Compaction
    budget: Budget | None
    max_turns: int
    observer: RequestObserver | None


async def start(
    supervisor: Supervisor,
    settings: Settings,
    store: Store,
    span: list[Entry],
    audience: Audience,
) -> tuple[Outbox[SessionInput], Callable[[], Snapshot]]:
    """`span` is what opening the store gave. Returns the way to reach the session, and the way to read it."""
    lessons = [*await store.custom(WINDOW), *await store.custom(SHAPE)] if span else []
    to_session, to_middleware = supervisor.inbox(), supervisor.inbox()
    choices = [*settings.models, settings.summariser] if settings.summariser else settings.models
    calls: dict[int, Inbox[Call]] = {}
    for provider, _ in choices:
        if id(provider) not in calls:
            calls[id(provider)] = inbox = supervisor.inbox()
            output = supervisor.link("provider", "middleware", to_middleware)
            supervisor.start(f"provider actor {provider.name!r}", provider.run(inbox, output))

    def endpoints(caller: str) -> list[Endpoint]:
        return [
            Endpoint.of(provider, model, supervisor.link(caller, "provider", calls[id(provider)]))
            for provider, model in choices
        ]

    def compactor(inbox: Inbox[CompactorInput]) -> Coroutine[Any, Any, None]:
        from actors.compactor import Compactor

        return Compactor(
            inbox=inbox,
            session=supervisor.link("compactor", "session", to_session),
            endpoints=endpoints("compactor"),
            hook=settings.hook,
            retry=settings.retry,
            observer=settings.observer,
            trace=supervisor.trace("compactor"),
        ).run()

    # Most conversations never need the compactor, so it starts with its first order.
    to_compactor = supervisor.on_demand("compactor actor", compactor)
    middleware = Middleware(
        inbox=to_middleware,
        session=supervisor.link("middleware", "session", to_session),
        compactor=supervisor.link("middleware", "compactor", to_compactor),
        handlers=settings.handlers,
        provider_names=" or ".join(map(repr, {provider.name: None for provider, _ in choices})),
        trace=supervisor.trace("middleware"),
    )
    supervisor.start("middleware actor", middleware.run())

    first, model = choices[0]
    tools = {tool.spec.name: tool for tool in settings.tools}
    wanted = settings.compaction.recall
    has_recall = (bool(tools) if wanted is None else wanted) and RECALL.name not in tools
    specs = tuple([tool.spec for tool in settings.tools])
    history = History(store, span, (first.name, model.name), settings.system, specs, has_recall)
    models = Models(history, endpoints("session"), len(settings.models), lessons)
    if has_recall:
        tools[RECALL.name] = recall_tool(history, models)
    mailbox, announcer = Mailbox(to_session, first.name), Announcer(audience)
    runner = ToolRunner(tools, history, mailbox, announcer)
    client = Client(to_session, settings.retry.stall_timeout, settings.observer, mailbox.file)
    attempts = Attempts(client, history, models, runner, announcer, supervisor.trace("session"))
    orders = supervisor.link("session", "compactor", to_compactor)
    compacting = Compacting(settings.compaction, orders, attempts, history, models, mailbox, announcer)
    rules = Rules(settings.retry, may_compact=settings.compaction.enabled)
    session = SessionActor(
        attempts,
        runner,
        compacting,
        history,
        models,
        mailbox,
        announcer,
        rules,
        settings.budget,
        settings.max_turns,
    )
    supervisor.start("session actor", session.run())
    return to_session, session.snapshot
