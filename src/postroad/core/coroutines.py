"""Lets logic for both sync and async drivers be written once, as coroutines.

With a sync driver such a coroutine never suspends, so it can run without an event loop.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


def run_now(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that never suspends, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: Result = finished.value
        return result
    coroutine.close()
    raise RuntimeError("a coroutine suspended outside an event loop")


class IOMode(NamedTuple):
    """How a coroutine makes a blocking call or sleeps: directly, or through the event loop."""

    call: Callable[..., Awaitable[Any]]
    sleep: Callable[[float], Awaitable[None]]


async def _call_now(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)


@cache
def _threads(pid: int, name: str) -> ThreadPoolExecutor:
    """One for each process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix=f"postroad {name}")


def _call_on_thread(pool: str, function: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
    """Sends that wait for a handler's lock must not fill the default executor, which it may need."""
    return asyncio.get_running_loop().run_in_executor(
        _threads(os.getpid(), pool), copy_context().run, function, *arguments
    )


BLOCKING = IOMode(_call_now, lambda seconds: _call_now(time.sleep, seconds))
AWAITING = IOMode(partial(_call_on_thread, "io"), asyncio.sleep)
# A web server may have hundreds of watchers. They have their own threads, so that no send queues behind them.
WATCHING = IOMode(partial(_call_on_thread, "watch"), asyncio.sleep)
