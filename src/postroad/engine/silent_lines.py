"""Hangs up a handler's connection that has gone silent, since only its timeout would end the wait.

The driver then raises as for any lost connection, which spends no attempt.
"""

import time
from collections.abc import Callable

from postroad.drivers.protocol import SUSPICIOUS_SILENCE, Awaited
from postroad.engine.batch import Batch
from postroad.engine.logs import log
from postroad.engine.transactional_batch import TransactionalBatch

_TICK = 0.5
_LONGEST_PAUSE = 30.0


def watch_lines(batches: Callable[[], list[Batch]]) -> None:
    """Runs for as long as the worker does."""
    next_looks: dict[Awaited, float] = {}
    while True:
        time.sleep(_TICK)
        earlier, next_looks = next_looks, {}
        for batch in batches():
            if isinstance(batch, TransactionalBatch) and (awaited := batch.awaited()):
                next_looks[awaited] = earlier.get(awaited, awaited.since + SUSPICIOUS_SILENCE)
                if time.monotonic() >= next_looks[awaited] and awaited.is_quiet():
                    _look(batch, awaited)
                    now = time.monotonic()  # each look costs a connection, so a slow statement gets few
                    next_looks[awaited] = now + min((now - awaited.since) / 2, _LONGEST_PAUSE)


def _look(batch: TransactionalBatch, awaited: Awaited) -> None:
    async def hang_up() -> None:
        if batch.awaited() == awaited and awaited.is_quiet():
            name = batch.flow.subscription.name
            log.warning("%s: its connection to the store has gone silent; trying again on a new one", name)
            awaited.hang_up()

    runtime = batch.runtime
    if runtime.store.owes_no_answer(awaited, runtime.worker, batch.claim):
        # On an async handler's own loop, which may have read the answer and not yet passed it on.
        runtime.complete(batch.flow, hang_up())
