import collections
import dataclasses
import enum
import itertools
import threading
import time
from datetime import date
from functools import wraps

import anyio
import attrs
import pydantic
import pytest
from calling import call, results_of

import agentloop
from agentloop.tools import results

pytestmark = pytest.mark.anyio


class Account(pydantic.BaseModel):
    opened: date = date(2030, 1, 2)
    password: str = pydantic.Field("hunter2", exclude=True)


@pydantic.dataclasses.dataclass
class Login:
    password: str = pydantic.Field("hunter2", exclude=True)


@dataclasses.dataclass
class Page:
    rows: object


@attrs.frozen
class Shelf:
    rows: object


class Colour(str, enum.Enum):  # noqa: UP042
    RED = "red"


class Unprintable:
    def __str__(self):
        raise RuntimeError


ACCOUNT = '{"opened":"2030-01-02"}'
LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Account(), ACCOUNT),
        ({"found": [Account()]}, f'{{"found":[{ACCOUNT}]}}'),
        (Page(Account()), f'{{"rows":{ACCOUNT}}}'),
        (Shelf(Account()), f'{{"rows":{ACCOUNT}}}'),
        ([Login()], "[{}]"),
        (Page(Login()), '{"rows":{}}'),
        ({(1, 2): Account()}, "{(1, 2): {'opened': '2030-01-02'}}"),
        (Colour.RED, "red"),
        ("naïve".encode(), "naïve"),
        (b"\xff\x00", '"/wA="'),
        ({1}, "[1]"),
        ({"a": 1}.values(), "[1]"),
        (collections.deque([1]), "[1]"),
        (map(str, range(2)), '["0","1"]'),
        ({"rows": iter([1])}, '{"rows":[1]}'),
        (Page(iter([1])), '{"rows":[1]}'),
        ([float("inf"), None], "[Infinity,null]"),
        ({1: date(2030, 1, 2)}, '{"1":"2030-01-02"}'),
        (LOOP, "[[...]]"),
        (Unprintable(), "[The tool ran, and returned a Unprintable that cannot be shown.]"),
    ],
)
async def test_the_model_is_sent_the_value_and_not_its_printed_form(value, text):
    result = await call(lambda: value)
    assert (result.text, result.is_error) == (text, False)


def lines():
    yield threading.current_thread() is threading.main_thread()
    yield "restarted"


async def lines_async():
    yield False
    yield "restarted"


@wraps(lines_async)
def behind_a_sync_decorator():
    return lines_async()


async def forgets_to_await():
    return anyio.to_thread.run_sync(lambda: list(lines()))


@pytest.mark.parametrize("function", [lines, lines_async, behind_a_sync_decorator, forgets_to_await])
async def test_a_lazy_tool_is_run_and_a_sync_one_off_the_event_loop(function):
    assert (await call(function)).text == '[false,"restarted"]'


async def test_a_generator_may_yield_images():
    image = agentloop.Image("aGk=", "image/png")
    result = await call(lambda: iter(["A chart:", image]))
    assert result.content == (agentloop.Text("A chart:"), image)


def fails_midway():
    yield "one"
    raise ValueError("hunter2")


@pytest.mark.parametrize(
    "function",
    [fails_midway, lambda: {"rows": fails_midway()}, lambda: Shelf(fails_midway()), lambda: next(iter([]))],
)
async def test_a_late_failure_is_no_success(function):
    result = await call(function)
    assert (result.is_error, "hunter2" in result.text) == (True, False)


async def count_async():
    for number in itertools.count():
        yield number


@pytest.mark.parametrize(
    "function", [lambda: itertools.count(), count_async, lambda: itertools.repeat("x" * 40)]
)
async def test_an_endless_tool_is_stopped_and_the_model_is_told(function, monkeypatch):
    monkeypatch.setattr(results, "MAX_ITEMS", 200)
    monkeypatch.setattr(results, "MAX_CHARACTERS", 100)
    text = (await call(function)).text
    assert (text.endswith(f'"{results.CUT_SHORT}"]'), len(text) < 1000) == (True, True)


async def test_a_timeout_stops_a_generator_in_its_thread():
    closed = threading.Event()

    def tail():
        try:
            while True:
                yield time.sleep(0.01)
        finally:
            closed.set()

    async def on_the_real_clock():
        [result] = await results_of([agentloop.tool(tail, timeout=0.05)], ("tail", {}))
        assert result.is_error
        assert await anyio.to_thread.run_sync(closed.wait, 20)

    await anyio.to_thread.run_sync(anyio.run, on_the_real_clock)


async def test_sync_tools_neither_wait_for_the_hosts_threads_nor_use_them_up():
    everyone = threading.Barrier(60, timeout=20)
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    seen = []

    async def session():
        seen.append((await call(lambda: everyone.wait())).text)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, everyone.wait)
        for _ in range(59):
            tasks.start_soon(session)
    assert len({int(text) for text in seen}) == 59
