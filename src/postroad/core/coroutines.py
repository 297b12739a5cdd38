"""Logic that serves both sync and async drivers is written once, as coroutines.

Over a sync driver such a coroutine never suspends, so it runs without an event loop.
"""

from collections.abc import Coroutine
from typing import Any, TypeVar, cast

Result = TypeVar("Result")


def run_now(coroutine: Coroutine[Any, Any, Result]) -> Result:
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(Result, finished.value)
    coroutine.close()
    raise RuntimeError("a coroutine suspended outside an event loop")
