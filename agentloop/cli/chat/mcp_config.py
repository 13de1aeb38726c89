"""Read the `mcpServers` JSON that MCP hosts share. Keys that only some hosts know are passed over."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from agentloop.cli import UsageError

# ${NAME}, ${NAME:-default} and VS Code's ${env:NAME}.
_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:-]+?)(?::-([^}]*))?\}")
# Editors allow comments and trailing commas. A string is matched first, so that it stays whole.
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*[\s\S]*?\*/")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])")
_TRANSPORTS = ("", "stdio", "http", "streamablehttp", "sse")

Scalar = str | int | float | bool


class ServerConfig(msgspec.Struct, rename="camel"):
    command: str = ""
    args: list[Scalar] = []
    env: dict[str, Scalar] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, Scalar] = {}
    type: str = ""
    disabled_tools: list[str] = []


def as_text(value: Scalar) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _variable(found: re.Match[str]) -> str:
    name, default = found.groups()
    if name not in os.environ and default is None:
        raise ValueError(f"the environment variable {name} is not set")
    return os.environ.get(name) or default or ""


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_expanded(each) for each in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _server(entry: Any) -> ServerConfig:
    if isinstance(entry, dict):
        entry = {"url": entry.get("serverUrl") or entry.get("httpUrl"), **entry}
    config = msgspec.convert(_expanded(entry), ServerConfig)
    if bool(config.command) == bool(config.url):
        raise ValueError('it needs either a "command" or a "url"')
    if config.url and not config.url.lower().startswith(("http://", "https://")):
        raise ValueError('its "url" must start with http:// or https://')
    if re.sub("[-_]", "", config.type.lower()) not in _TRANSPORTS:
        raise ValueError(f"its type is {config.type!r}, and not stdio, http or sse")
    return config


def _entries(path: str) -> dict[str, Any]:
    data = Path(path).read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
        for pattern in (_COMMENT, _TRAILING_COMMA):  # line ends stay, for the line in an error
            text = pattern.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}") from error
    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise UsageError(f'{path} must hold {{"mcpServers": {{"NAME": {{"command": ...}}}}}}')
    return entries


def read_configs(paths: Iterable[str]) -> dict[str, ServerConfig]:
    configs = {}
    for path in paths:
        for name, entry in _entries(path).items():
            if isinstance(entry, dict) and (entry.get("disabled") or entry.get("enabled") is False):
                continue
            try:
                if name in configs:
                    raise ValueError("an earlier file has a server of this name")
                configs[name] = _server(entry)
            except (ValueError, msgspec.ValidationError) as error:
                raise UsageError(f"{path}: the server {name}: {error}") from error
    return configs
