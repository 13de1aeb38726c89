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
    ProviderOutput,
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
from actors.session.recall import Recall
from actors.session.tools import ToolRunner
from actors.store import Store
from actors.supervisor import OnDemand, Supervisor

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

    @property
    def choices(self) -> Sequence[Choice]:
        return [*self.models, self.summariser] if self.summariser else self.models


class _Wiring(Struct, frozen=True):
    supervisor: Supervisor
    settings: Settings
    to_session: Inbox[SessionInput]
    # The inbox of each provider, by its identity: one actor may serve several models.
    to_providers: dict[int, Inbox[Call]]

    def start_providers(self, to_middleware: Inbox[ProviderOutput]) -> None:
        supervisor = self.supervisor
        for provider, _ in self.settings.choices:
            if id(provider) not in self.to_providers:
                self.to_providers[id(provider)] = inbox = supervisor.inbox()
                output = supervisor.link("provider", "middleware", to_middleware)
                supervisor.start(f"provider actor {provider.name!r}", provider.run(inbox, output))

    def middleware(self, inbox: Inbox[ProviderOutput], to_compactor: Outbox[CompactorInput]) -> Middleware:
        supervisor, settings = self.supervisor, self.settings
        return Middleware(
            inbox=inbox,
            session=supervisor.link("middleware", "session", self.to_session),
            compactor=supervisor.link("middleware", "compactor", to_compactor),
            handlers=settings.handlers,
            provider_names=" or ".join({repr(provider.name): None for provider, _ in settings.choices}),
            trace=supervisor.trace("middleware"),
        )

    def run_compactor(self, inbox: Inbox[CompactorInput]) -> Coroutine[Any, Any, None]:
        from actors.compactor import Compactor

        supervisor, settings = self.supervisor, self.settings
        return Compactor(
            inbox=inbox,
            session=supervisor.link("compactor", "session", self.to_session),
            endpoints=self._endpoints("compactor"),
            hook=settings.hook,
            retry=settings.retry,
            observer=settings.observer,
            trace=supervisor.trace("compactor"),
        ).run()

    def session(
        self,
        store: Store,
        span: list[Entry],
        lessons: Sequence[Entry],
        audience: Audience,
        to_compactor: Outbox[CompactorInput],
    ) -> SessionActor:
        supervisor, settings = self.supervisor, self.settings
        first, model = settings.models[0]
        tools = {tool.spec.name: tool for tool in settings.tools}
        wanted = settings.compaction.recall
        has_recall = (bool(tools) if wanted is None else wanted) and RECALL.name not in tools
        specs = tuple([tool.spec for tool in settings.tools])
        history = History(store, span, (first.name, model.name), settings.system, specs, has_recall)
        models = Models(history, self._endpoints("session"), len(settings.models), lessons)
        if has_recall:
            tools[RECALL.name] = Tool(RECALL, Recall(history, models), concurrent=True)
        mailbox, announcer = Mailbox(self.to_session, first.name), Announcer(audience)
        runner = ToolRunner(tools, history, mailbox, announcer)
        client = Client(self.to_session, settings.retry.stall_timeout, settings.observer, mailbox.file)
        attempts = Attempts(client, history, models, runner, announcer, supervisor.trace("session"))
        orders = supervisor.link("session", "compactor", to_compactor)
        compacting = Compacting(settings.compaction, orders, attempts, history, models, mailbox, announcer)
        rules = Rules(settings.retry, may_compact=settings.compaction.enabled)
        limits = settings.budget, settings.max_turns
        return SessionActor(attempts, runner, compacting, history, models, mailbox, announcer, rules, *limits)

    def _endpoints(self, caller: str) -> list[Endpoint]:
        link = self.supervisor.link
        return [
            Endpoint.of(provider, model, link(caller, "provider", self.to_providers[id(provider)]))
            for provider, model in self.settings.choices
        ]


async def start(
    supervisor: Supervisor, settings: Settings, store: Store, span: list[Entry], audience: Audience
) -> tuple[Outbox[SessionInput], Callable[[], Snapshot]]:
    """`span` is what opening the store gave. Returns the way to reach the session, and the way to read it."""
    lessons = [*await store.custom(WINDOW), *await store.custom(SHAPE)] if span else ()
    to_session, to_middleware = supervisor.inbox(), supervisor.inbox()
    wiring = _Wiring(supervisor, settings, to_session, {})
    # Most conversations never need the compactor, so it starts with its first order.
    to_compactor = OnDemand(supervisor, "compactor actor", wiring.run_compactor)
    wiring.start_providers(to_middleware)
    supervisor.start("middleware actor", wiring.middleware(to_middleware, to_compactor).run())
    session = wiring.session(store, span, lessons, audience, to_compactor)
    supervisor.start("session actor", session.run())
    return to_session, session.snapshot
