"""Make a provider actor: of a function, or for a server that speaks one of the wire formats."""

from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from typing import Any, Literal

from actors.domain.errors import name_of
from actors.protocol import ProviderActor
from actors.provider import FunctionActor, ProviderFunction


def provider(name: str) -> Callable[[ProviderFunction], FunctionActor]:
    """Decorates `async def f(request, reply)`. Returning ends the reply; raising fails the attempt."""
    if not isinstance(name, str):
        raise TypeError('a provider needs a name: write @agentloop.provider("name")')

    def decorate(function: ProviderFunction) -> FunctionActor:
        if not (iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)):
            raise TypeError(
                f"{name_of(function)} must be an `async def` function that calls `await reply.text(...)`, "
                "and must not yield"
            )
        return FunctionActor(name, function)

    return decorate


def _over_http(
    format: str,
    name: str,
    base_url: str | None,
    api_key: str | None,
    client: Any,
    params: Mapping[str, Any] | None,
    cap_field: str | None = None,
) -> ProviderActor:
    from agentloop.providers.http import HttpProvider  # so that `import agentloop` loads no codec

    return HttpProvider(format, name, base_url, api_key, client, params or {}, cap_field)


def openai_provider(
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    client: Any = None,
    params: Mapping[str, Any] | None = None,
    name: str = "openai",
    cap_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens",
) -> ProviderActor:
    """OpenAI-compatible chat completions. `client` is an `AsyncOpenAI`; `params` join every request's body."""
    return _over_http("chat", name, base_url, api_key, client, params, cap_field)


def responses_provider(
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    client: Any = None,
    params: Mapping[str, Any] | None = None,
    name: str = "openai-responses",
) -> ProviderActor:
    """OpenAI's Responses. `client` is an `AsyncOpenAI`; `params` join every request's body."""
    return _over_http("responses", name, base_url, api_key, client, params)


def anthropic_provider(
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    client: Any = None,
    params: Mapping[str, Any] | None = None,
    name: str = "anthropic",
) -> ProviderActor:
    """Anthropic messages. `client` is an `AsyncAnthropic`; `params` join every request's body."""
    return _over_http("anthropic", name, base_url, api_key, client, params)
