"""Hangs up a handler's connection that has gone silent, since only its timeout would end the wait.

The driver then raises as for any lost connection, which spends no attempt.
"""

import time
from collections.abc import Callable

from postroad.drivers.protocol import SUSPICIOUS_SILENCE, Awaited
from postroad.telemetry.logs import log
from postroad.worker.executor import Executor

_TICK = 0.5
_LONGEST_PAUSE = 30.0


def watch_connections(executors: Callable[[], list[Executor]]) -> None:
    """Runs for as long as the worker does."""
    next_looks: dict[Awaited, float] = {}
    while True:
        time.sleep(_TICK)
        next_looks = _look_at_all(executors(), next_looks)


def _look_at_all(executors: list[Executor], earlier: dict[Awaited, float]) -> dict[Awaited, float]:
    next_looks = {}
    for executor in executors:
        if awaited := executor.transactions.awaited():
            next_looks[awaited] = earlier.get(awaited, awaited.since + SUSPICIOUS_SILENCE)
            if time.monotonic() >= next_looks[awaited] and awaited.is_quiet():
                _look(executor, awaited)
                now = time.monotonic()  # each look costs a connection, so a slow statement gets few
                next_looks[awaited] = now + min((now - awaited.since) / 2, _LONGEST_PAUSE)
    return next_looks


def _look(executor: Executor, awaited: Awaited) -> None:
    async def hang_up() -> None:
        if executor.transactions.awaited() == awaited and awaited.is_quiet():
            name = executor.runner.subscription.name
            log.warning("%s: its connection to the store has gone silent; trying again on a new one", name)
            awaited.hang_up()

    runtime = executor.runtime
    if runtime.store.owes_no_answer(awaited, runtime.worker, executor.token):
        # On an async handler's own loop, which may have read the answer and not yet passed it on.
        runtime.complete(executor.runner, hang_up())
