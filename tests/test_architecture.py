"""The arrows between the parts, read from their imports."""

import ast
import subprocess
import sys

import pytest
from support import ROOT

import agentloop

ACTORS = ["session", "provider", "middleware", "compactor"]


def imports_of(*paths):
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return names | {
        f"{node.module}.{a.name}" for node in nodes if isinstance(node, ast.ImportFrom) for a in node.names
    }


def those_under(names, *prefixes):
    return {name for name in names if f"{name}.".startswith(tuple(f"{prefix}." for prefix in prefixes))}


def sources(name):
    path = ROOT / name
    return list(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]


@pytest.mark.parametrize("actor", ACTORS)
def test_no_actor_imports_another(actor):
    imported = imports_of(*sources(f"actors/{actor}"))
    assert not those_under(imported, *[f"actors.{other}" for other in ACTORS if other != actor])
    assert those_under(imported, "actors.protocol")


@pytest.mark.parametrize(
    ("part", "forbidden"),
    [
        ("actors", ["agentloop", "aiohttp"]),
        ("agentloop/wire", ["aiohttp", "anyio", "asyncio", "agentloop.providers"]),
        ("agentloop/proxy", ["actors.session", "agentloop.session", "agentloop.opening"]),
    ],
)
def test_the_arrows_point_one_way(part, forbidden):
    imported = imports_of(*sources(part))
    assert those_under(imported, "actors.domain")
    assert not those_under(imported, *forbidden)


def test_the_domain_has_no_task_clock_log_or_file():
    imported = imports_of(*(ROOT / "actors/domain").rglob("*.py"))
    assert not those_under(imported, "anyio", "asyncio", "time", "structlog", "logging", "os", "pathlib")
    assert those_under(imported, "actors") == those_under(imported, "actors.domain")


@pytest.mark.parametrize("name", agentloop.__all__)
def test_every_public_name_can_be_imported(name):
    assert hasattr(agentloop, name)


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


def test_the_loop_alone_imports_nothing_heavy():
    loaded = python("import agentloop, sys; print(*sys.modules)").stdout.split()
    assert "agentloop" in loaded
    assert not {
        "aiohttp",
        "jinja2",
        "mcp",
        "openai",
        "opentelemetry",
        "pydantic",
        "sqlite3",
        "structlog",
    } & set(loaded)


def test_a_module_that_shadows_actors_is_named(tmp_path):
    (tmp_path / "actors.py").write_text("")
    assert "actors.py shadows the package" in python("import agentloop", cwd=tmp_path).stderr
