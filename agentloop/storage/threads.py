"""Threads for the stores alone. Tools can fill asyncio's pool and anyio's, and no record may wait for them."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

# A thread is made only when all others are busy. This many lets the syncs of many sessions share a flush.
_MAX_THREADS = 64


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(_MAX_THREADS, "agentloop-store")


def in_thread(function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    return asyncio.get_running_loop().run_in_executor(_pool(os.getpid()), function, *arguments)
