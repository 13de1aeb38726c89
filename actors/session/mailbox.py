"""The session's one inbox, the messages that wait their turn, and the events that go out."""

from actors.channels import CancelToken, Inbox
from actors.client import stray
from actors.domain.conversation.messages import Message, UserMessage
from actors.domain.errors import HandlerError, name_of
from actors.domain.events import Event, MessageEnd, MessageStart
from actors.protocol import Audience, CallEnded, Close, Command, Enqueue, SessionInput


class Mailbox:
    __slots__ = ("_blamed", "commands", "enqueued", "follow_ups", "inbox", "steering", "unstored")

    def __init__(self, inbox: Inbox[SessionInput], blamed: str) -> None:
        """`blamed` is the provider to name when a message arrives that nobody waits for."""
        self.inbox = inbox
        self._blamed = blamed
        self.commands: list[Command] = []
        self.steering: list[UserMessage] = []
        self.follow_ups: list[UserMessage] = []
        # How many of those have ever arrived.
        self.enqueued = 0
        # Calls that ended once the record had failed.
        self.unstored: tuple[CallEnded, ...] = ()

    def file(self, item: SessionInput) -> None:
        """Put aside what the work in hand is not waiting for."""
        if type(item) is Enqueue:
            (self.steering if item.steers else self.follow_ups).append(item.message)
            self.enqueued += 1
        elif isinstance(item, Command):
            self.commands.append(item)
        elif type(item) is CallEnded:
            self.unstored += (item,)
        else:
            raise stray(self._blamed, item)

    async def next_command(self) -> Command:
        while not self.commands:
            if not self.inbox.size:
                await self.inbox.wait()
            self.file(self.inbox.receive_nowait() if self.inbox.size else Close())
        return self.commands.pop(0)

    def collect(self) -> None:
        """File all that has arrived. Do this before looking at a queue."""
        while self.inbox.size:
            self.file(self.inbox.receive_nowait())


class Announcer:
    """Tells subscribers what happens, without letting a broken one leave the history half written."""

    __slots__ = ("_audience", "abort", "mistake")

    def __init__(self, audience: Audience) -> None:
        self._audience = audience
        # The first mistake in users' code aborts the work in hand, and is raised once that has settled.
        self.abort: CancelToken | None = None
        self.mistake: HandlerError | None = None

    def emit(self, event: Event) -> None:
        for subscriber in self._audience.functions:
            try:
                subscriber(event)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                mistake = HandlerError(
                    f"The subscriber {name_of(subscriber)} raised {error!r} on {event.type}."
                )
                mistake.__cause__ = error
                self.fail(mistake)

    def recorded(self, message: Message, entry_id: str) -> None:
        self.emit(MessageStart(message))
        self.emit(MessageEnd(message, entry_id))

    def fail(self, mistake: HandlerError) -> None:
        self.mistake = self.mistake or mistake
        if self.abort:
            self.abort.cancel()
