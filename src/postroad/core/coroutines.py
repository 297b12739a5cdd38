"""Logic that serves both sync and async drivers is written once, as coroutines.

Over a sync driver such a coroutine never suspends, so it runs without an event loop.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


def run_now(coroutine: Coroutine[Any, Any, Result]) -> Result:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: Result = finished.value
        return result
    coroutine.close()
    raise RuntimeError("a coroutine suspended outside an event loop")


class IOMode(NamedTuple):
    """How such a coroutine does what blocks."""

    call: Callable[..., Awaitable[Any]]
    sleep: Callable[[float], Awaitable[None]]


async def _call_now(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)


BLOCKING = IOMode(_call_now, lambda seconds: _call_now(time.sleep, seconds))
AWAITING = IOMode(asyncio.to_thread, asyncio.sleep)
