"""Exceptions, sorted by who must act. A provider's failure is data, so only `ProviderError` carries one."""

from collections.abc import Mapping


class AgentLoopError(Exception):
    """The base of every exception that agentloop raises."""


class ProviderError(AgentLoopError):
    """Raised by a provider to fail one attempt."""

    def __init__(
        self,
        text: str,
        status: int | None = None,
        retry_after: float | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(text)
        self.status = status
        self.retry_after = retry_after
        self.headers = headers


class ToolError(AgentLoopError):
    """Raised by a tool to tell the model what went wrong. Of any other exception it learns only the type."""


class HandlerError(AgentLoopError):
    """A handler, a hook or a subscriber broke its contract."""


class ActorError(AgentLoopError):
    """An actor died or broke the protocol. The session cannot go on."""


class SessionError(AgentLoopError):
    """The session is busy or closed, or is not in the state that the call needs."""


class UnknownEntry(AgentLoopError, ValueError):
    """A record has no entry of the id that was given."""


class RecordError(AgentLoopError):
    """A record cannot be read, locked or written."""


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", None) or repr(function)


def sole_exception(error: BaseException) -> BaseException:
    """Unwrap groups of one, so that people see the exception that their own code raised."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
