"""One run of a workflow's function, which is driven by hand and not by an event loop."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, NoReturn, cast

from postroad.core.errors import PostroadError
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import sending_refusal
from postroad.patterns.workflows.record import Entry
from postroad.patterns.workflows.replay import PAUSE, Perform, Replay

_ONLY_ITS_OWN = (
    "a workflow can await only its Workflow's request, gather, sleep and receive, which have their own "
    "timeout=. Do anything else in a handler, and request that"
)
_MAX_UNWINDING = 100  # awaits in `finally` blocks


class Ended(NamedTuple):
    result: Any = None
    error: BaseException | None = None


class Execution:
    def __init__(self, replay: Replay, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.replay = replay
        self._coroutine = coroutine
        replay.outermost = getattr(coroutine, "cr_frame", None)
        self._context = contextvars.Context()
        self._context.run(
            sending_refusal.set,
            _refusal(replay, "a workflow cannot use the bus: use flow.send, or request a handler"),
        )
        self._no_loop = _NoLoop(_refusal(replay, _ONLY_ITS_OWN))

    def advance(self, entries: Iterable[Entry], perform: Perform) -> Ended | None:
        """Run until the function waits for something that the entries do not have. A fault is raised."""
        replay, ended = self.replay, None
        replay.entries += entries
        replay.perform = perform
        try:
            with _running(self._no_loop):
                if self._context.run(self._coroutine.send, None) is not PAUSE:
                    replay.refuse(Reject(_ONLY_ITS_OWN))
        except StopIteration as stop:
            ended = Ended(stop.value)
        except (Exception, asyncio.CancelledError) as error:
            ended = Ended(error=error)
        finally:
            replay.check_awaited()
            replay.perform = None
        if replay.fault:
            raise replay.fault
        if ended and replay.entries:
            how = f"raises {type(ended.error).__name__}" if ended.error else "returns"
            raise replay.ended_early(how) from ended.error
        return ended

    def close(self) -> None:
        """Unwind the function. Its `finally` blocks run, and their calls have no effect."""
        with _running(self._no_loop), suppress(Exception, GeneratorExit, asyncio.CancelledError):
            for _ in range(_MAX_UNWINDING):
                if getattr(self._coroutine, "cr_frame", None) is None:
                    return
                self._context.run(self._coroutine.throw, GeneratorExit())

    def __del__(self) -> None:
        self.close()


def _refusal(replay: Replay, why: str) -> Callable[[], Exception]:
    def refuse() -> Exception:
        replay.refuse(replay.at_this_step(Reject(why)))
        return PostroadError(why)

    return refuse


class _NoLoop:
    """Stands in for the event loop, so that asyncio is refused before it starts anything."""

    def __init__(self, refusal: Callable[[], Exception]) -> None:
        self._refusal = refusal

    def __getattr__(self, name: str) -> NoReturn:
        raise self._refusal()


@contextmanager
def _running(loop: _NoLoop) -> Iterator[None]:
    real = asyncio._get_running_loop()
    asyncio._set_running_loop(cast(asyncio.AbstractEventLoop, loop))
    try:
        yield
    finally:
        asyncio._set_running_loop(real)
