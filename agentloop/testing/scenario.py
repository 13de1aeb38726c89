"""Read a scenario from TOML, JSON or a mapping, and refuse one that is too large to play."""

import io
import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from agentloop.testing.scenario_format import Scenario, says_something
from agentloop.testing.script import MAX_TIMES, ScenarioError, Table, Words, convert
from agentloop.tools import TOOL_NAME

__all__ = ["Scenario", "ScenarioError", "load_scenario"]

MAX_FILE_BYTES = 64 * 2**20
MAX_PLAYED_CHARACTERS = 2_000_000_000
# What a call, a delta or an action costs to play, however short it is, in characters.
ITEM_CHARACTERS = 100

ScenarioSource = Scenario | Mapping[str, Any] | str | os.PathLike[str]


def _characters(value: object) -> int:
    """Of everything in a part of a scenario, with each `times` played out."""
    if isinstance(value, Words):
        return value.length
    if isinstance(value, Table):
        return sum(map(_characters, msgspec.structs.astuple(value))) * max(1, getattr(value, "times", 1))
    if isinstance(value, dict):
        return sum(len(key) + _characters(item) for key, item in value.items())
    if isinstance(value, tuple | list):
        return sum((ITEM_CHARACTERS if type(value) is tuple else 1) + _characters(item) for item in value)
    return len(value) if isinstance(value, str) else 0


def _played_characters(scenario: Scenario) -> int:
    results = {name: _characters(tool) for name, tool in scenario.tools.items()}
    return _characters(scenario) + sum(
        results.get(call.name, 0) * reply.times
        for script in scenario.scripts
        for reply in script.all_replies
        for call in reply.tool_calls
    )


def _check_whole(scenario: Scenario) -> None:
    """Limits that no single key shows. Nothing is expanded until its size is known."""
    steps = scenario.steps
    if (count := sum(step.times for step in steps)) > MAX_TIMES:
        raise ValueError(f"`times` makes {count:,} steps; the limit is {MAX_TIMES:,} - at `$.steps`")
    if (played := _played_characters(scenario)) > MAX_PLAYED_CHARACTERS:
        raise ValueError(
            f"`times` makes {played:,} characters in all; the limit is {MAX_PLAYED_CHARACTERS:,}"
        )
    for position, step in enumerate(steps):
        says_something(f"$.steps[{position}].prompt", step.prompt)
    for name in scenario.tools:
        if not re.match(TOOL_NAME, name):
            raise ValueError(f"the name {name!r} is not 1 to 64 letters, digits, _ or - - at `$.tools`")
    names = [script.name for script in scenario.scripts]
    if len(set(names)) < len(names):
        raise ValueError("each provider needs a `name` of its own - at `$.fallbacks`")
    if scenario.expect.max_cost is not None and not all(script.prices for script in scenario.scripts):
        raise ValueError("`max_cost` needs `prices` for each provider - at `$.expect`")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key `{key}` is given twice")
        table[key] = value
    return table


def bundled_scenarios() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    in_wheel, in_checkout = package / "scenarios", package.parent / "examples" / "scenarios"
    return {
        path.stem: path for path in sorted((in_wheel if in_wheel.is_dir() else in_checkout).glob("*.toml"))
    }


def _read(name: str) -> Any:
    path = Path(name)
    if not path.exists():
        bundled = bundled_scenarios()
        if name not in bundled:
            raise ValueError(f"no such file, and no bundled scenario of that name ({', '.join(bundled)})")
        path = bundled[name]
    if (suffix := path.suffix.lower()) not in (".toml", ".json"):
        raise ValueError("a scenario's file name must end in .toml or .json")
    with path.open("rb") as file:  # a pipe or a device states no size
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    return tomllib.loads(text) if suffix == ".toml" else json.loads(text, object_pairs_hook=_without_repeats)


def load_scenario(source: ScenarioSource, *, needs_steps: bool = True) -> Scenario:
    """`source` is a file, the name of a bundled scenario, or a mapping with the same keys."""
    if isinstance(source, Scenario):
        return source
    name = "scenario" if isinstance(source, Mapping) else os.fspath(source)
    try:
        data = source if isinstance(source, Mapping) else _read(name)
        if not needs_steps and isinstance(data, Mapping):
            data = {"steps": (), **data}
        scenario: Scenario = convert(data, Scenario)
        _check_whole(scenario)
    except UnicodeDecodeError as error:
        raise ScenarioError(f"{name}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except RecursionError:
        raise ScenarioError(f"{name}: nested too deeply") from None
    except (ValueError, OSError) as error:
        raise ScenarioError(f"{name}: {error}") from None
    return scenario
