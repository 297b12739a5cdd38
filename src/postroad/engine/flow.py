"""One subscription inside one worker: how its batches run, and how many it has room for."""

import time
from typing import TYPE_CHECKING

from postroad.core.subscription import Subscription
from postroad.drivers import catalogue
from postroad.engine.application import Application
from postroad.engine.pace import MAX_BATCH, MAX_SAVEPOINTS, Pace

if TYPE_CHECKING:
    from postroad.engine.batch import Batch

# Batches at once in one worker, where `concurrency` is not set.
_THREADS, _TASKS, _TRANSACTIONS = 16, 100, 4
# Quicker than this a handler is not waiting for anything, and batches side by side would only contend.
_QUICK, _QUICK_IN_TRANSACTION = 0.0003, 0.01
_SLOW_BATCH = 0.25


class Flow:
    def __init__(self, app: Application, subscription: Subscription, id: int) -> None:
        self.subscription = subscription
        self.id = id
        self.pace = Pace()
        self.batches: set[Batch] = set()
        self._resting_until = 0.0
        self.db_class = app.db_class(subscription)
        self.db_annotations = tuple(app.db_annotations(subscription))
        self.driver = catalogue.driver_for(self.db_class) if self.db_class else None
        self.is_on_sqlite = app.store.address.dialect == "sqlite"
        if self.driver is None:
            self.runs_on_loop = all(function.is_async for function in subscription.functions)
            self.max_lanes = subscription.options.concurrency or (_TASKS if self.runs_on_loop else _THREADS)
        else:
            self.runs_on_loop = self.driver.is_async and not self.is_on_sqlite
            self.max_lanes = 1 if self.is_on_sqlite else subscription.options.concurrency or _TRANSACTIONS

    def rest(self, seconds: float) -> None:
        self._resting_until = time.monotonic() + seconds

    def room(self) -> tuple[int, int]:
        """How many more batches to claim now, and of what size."""
        size, each, now = self.pace.size, self.pace.seconds_each, time.monotonic()
        if self.pace.expects_failures and not self.is_on_sqlite and not self.subscription.inputs.is_batch:
            size = min(size, MAX_SAVEPOINTS)
        lanes = self.max_lanes - len(self.batches) if now >= self._resting_until else 0
        is_quick = (each or 0) < _QUICK_IN_TRANSACTION if self.driver else each is not None and each < _QUICK
        if is_quick or self.subscription.inputs.is_batch:
            is_under_way = any(now - batch.claimed_at < _SLOW_BATCH for batch in list(self.batches))
            lanes = 0 if is_under_way else min(lanes, 1)
        return min(lanes, max(1, MAX_BATCH // size)), size
