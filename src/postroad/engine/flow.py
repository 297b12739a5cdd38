"""One subscription inside one worker: how its batches run, and how many it has room for."""

import time
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from postroad.core.subscription import Subscription
from postroad.drivers import catalogue
from postroad.engine.application import Application
from postroad.engine.pace import BATCH_SECONDS, MAX_BATCH, MAX_SAVEPOINTS, TRANSACTION_SECONDS, Pace

if TYPE_CHECKING:
    from postroad.engine.batch import Batch

# Batches at once in one worker, where `concurrency` is not set.
_THREADS, _TASKS, _TRANSACTIONS = 16, 100, 4
# Quicker than this a handler is not waiting for anything, and many batches at once would only contend.
_QUICK, _QUICK_IN_TRANSACTION = 0.0003, 0.01
_WAVE = 64  # batches in one claim; more would all end together, and then all wait for the next
_SLOW_BATCH = 6  # budgets


class Room(NamedTuple):
    """How many more batches to claim now, and of what size."""

    lanes: int
    size: int
    beside: "Batch | None" = None  # a quick batch, whose keys will be free too soon to be worth holding for


class Flow:
    def __init__(self, app: Application, subscription: Subscription, id: int) -> None:
        self.bus = app.name
        self.subscription = subscription
        self.id = id
        self.batches: set[Batch] = set()
        self.sent_to: set[tuple[str, str]] | None = None  # channels and kinds, while a throttle wants them
        self.resting_until = 0.0
        self.db_class = app.db_class(subscription)
        self.db_annotations = tuple(app.db_annotations(subscription))
        self.driver = catalogue.driver_for(self.db_class) if self.db_class else None
        self.is_on_sqlite = app.store.address.dialect == "sqlite"
        budget = TRANSACTION_SECONDS if self.driver and not self.is_on_sqlite else BATCH_SECONDS
        self.pace = Pace(subscription.inputs.is_batch, subscription.options.timeout, budget)
        if self.driver is None:
            self.runs_on_loop = {function.is_async for function in subscription.functions} == {True}
        else:
            self.runs_on_loop = self.driver.is_async and not self.is_on_sqlite
        self.blocks_loop = (
            self.driver is not None
            and not (self.driver.is_async or self.is_on_sqlite)
            and any(function.is_async for function in subscription.functions)
        )
        self.concurrency = subscription.options.concurrency  # unless an operator sets another

    @property
    def max_lanes(self) -> int:
        if self.driver is None:
            return self.concurrency or (_TASKS if self.runs_on_loop else _THREADS)
        return 1 if self.is_on_sqlite or self.blocks_loop else self.concurrency or _TRANSACTIONS

    def rest(self, seconds: float) -> None:
        self.resting_until = time.monotonic() + seconds

    def room(self) -> Room:
        size, each, now = self.pace.size, self.pace.seconds_each, time.monotonic()
        if self.pace.expects_failures and not self.is_on_sqlite and not self.subscription.inputs.is_batch:
            size = min(size, MAX_SAVEPOINTS)
        lanes = self.max_lanes - len(self.batches) if now >= self.resting_until else 0
        is_quick = (each or 0) < _QUICK_IN_TRANSACTION if self.driver else each is not None and each < _QUICK
        if not is_quick and not self.subscription.inputs.is_batch:
            return Room(min(lanes, _WAVE, max(1, MAX_BATCH // size)), size)
        width = self._width if size > 1 and not self.pace.fears_deadlock else 1
        size = min(size, MAX_BATCH // width)
        recently = now - _SLOW_BATCH * self.pace.budget
        under_way = [batch for batch in list(self.batches) if batch.claimed_at > recently]
        if not under_way:
            return Room(min(lanes, 1), size)
        oldest = min(under_way, key=lambda batch: batch.claim)
        has_room = len(under_way) < width and not oldest.has_all_keys
        return Room(min(lanes, 1) if has_room else 0, size, beside=oldest)

    @cached_property
    def _width(self) -> int:
        """Quick batches at once. Out of step, they keep the worker and the server busy together."""
        if self.is_on_sqlite:
            return 1
        if self.driver and self.runs_on_loop and not self.subscription.inputs.is_batch:
            return _TRANSACTIONS
        return 2  # more threads would only fight for the GIL
