"""One subscription inside one worker: where its executors run, and how many it has room for."""

import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from postroad.core.messages.delivery import Delivery
from postroad.core.subscriptions.subscription import Subscription
from postroad.drivers import registry
from postroad.sending.service import Service
from postroad.stores.protocol import MAX_BATCH
from postroad.worker.batch_sizer import BATCH_SECONDS, TRANSACTION_SECONDS, BatchSizer
from postroad.worker.dependencies import Dependencies

# Executors at once in one worker, where `concurrency` is not set.
_MAX_THREADS, _MAX_TASKS, _MAX_TRANSACTIONS = 16, 100, 8
# A handler that takes fewer seconds than these waits for nothing, so many executors would only contend.
_QUICK, _QUICK_IN_TRANSACTION = 0.0003, 0.01
_ROUND_TRIP = 0.0018  # seconds; a quick run that takes longer mostly waits for a distant server
_EXECUTORS_PER_CLAIM = 64  # more would all end together, and then all wait for the next claim
_SLOW_FIRST_RUN = 0.25  # seconds; a shorter first run may only have been connecting
_SLOW_BATCH = 6  # times the sizer's budget; a batch that is older no longer counts as ending soon


class Running(Protocol):
    """An executor, as its runner sees it."""

    deliveries: list[Delivery]
    token: int
    claimed_at: float
    has_all_keys: bool


class Capacity(NamedTuple):
    """How many more batches to claim now, and of what size."""

    batches: int
    size: int
    # A running batch that will end soon. Its keys are not marked as blocked, which saves two
    # writes a message.
    beside: Running | None = None


class SubscriptionRunner:
    def __init__(
        self,
        app: Service,
        subscription: Subscription,
        id: int,
        first_name: tuple[str, str],
        dependencies: Dependencies,
        has_timeout: bool = True,
    ) -> None:
        self.subscription = subscription
        self.id = id
        self.first_name = first_name
        self.dependencies = dependencies
        self.timeout = subscription.options.timeout if has_timeout else None
        self.executors: set[Running] = set()
        self.paused_until = 0.0
        self.last_claim = 0  # the token of its latest claim
        self.has_backlog = False  # whether that claim got all that it asked for
        self.concurrency = subscription.options.concurrency  # unless an operator sets another
        self.db_class = dependencies.db_class
        self.driver = driver = registry.driver_for(self.db_class) if self.db_class else None

        options, takes_lists = subscription.options, subscription.inputs.is_batch
        self._has_one_writer = app.store.has_one_writer
        # Whether the application asks for several messages in one call or one transaction.
        self.shares_runs = takes_lists or (driver is not None and (options.batch or 1) > 1)
        self.grouped_by: Sequence[str] = app.propagate if self.shares_runs else ()
        # A list or a shared transaction has one tenant, so its claims begin with one subqueue each.
        self.max_subqueues = 1 if self.shares_runs else MAX_BATCH
        budget = TRANSACTION_SECONDS if driver and not self._has_one_writer else BATCH_SECONDS
        self.sizer = BatchSizer(takes_lists, options.timeout, budget)

        self.is_async = any(each.is_async for each in dependencies.functions)  # each run is then a task
        if driver is None:
            self.executes_on_loop = {each.is_async for each in subscription.functions} == {True}
        else:  # waiting for the single writer's lock blocks, so that needs a thread
            self.executes_on_loop = driver.is_async and not self._has_one_writer
        self.blocks_loop = (
            driver is not None
            and not (driver.is_async or self._has_one_writer)
            and any(each.may_await for each in dependencies.db_users)
        )

    @property
    def may_connect(self) -> bool:
        """Whether each of its executors is likely to need a connection."""
        return self.driver is not None or (not self.executes_on_loop and registry.is_django_set_up())

    @property
    def max_executors(self) -> int:
        if self.driver is None:
            return self.concurrency or (_MAX_TASKS if self.executes_on_loop else _MAX_THREADS)
        return 1 if self._has_one_writer or self.blocks_loop else self.concurrency or _MAX_TRANSACTIONS

    def count_claimed(self) -> int:
        return sum(len(each.deliveries) for each in list(self.executors))

    def pause(self, seconds: float) -> None:
        self.paused_until = time.monotonic() + seconds

    def observe_claim(self, deliveries: Sequence[Delivery], wanted: int) -> None:
        self.has_backlog = len(deliveries) >= wanted
        if self.shares_runs and self.has_backlog:
            self.max_subqueues = max(1, self.max_subqueues // 2)
        elif self.shares_runs and len(deliveries) < wanted / 2:
            # The tenants have few messages each, so a claim needs more of them to be worth its cost.
            self.max_subqueues = max(1, 2 * len({each.tenant for each in deliveries}))

    def capacity(self) -> Capacity:
        size, now = self.sizer.size, time.monotonic()
        batches = self.max_executors - len(self.executors) if now >= self.paused_until else 0
        if not self._is_quick(now) and not self.subscription.inputs.is_batch:
            return Capacity(min(batches, _EXECUTORS_PER_CLAIM, max(1, MAX_BATCH // size)), size)
        width = self._quick_batches_at_once() if size > 1 else 1
        size = min(size, MAX_BATCH // width)
        recently = now - _SLOW_BATCH * self.sizer.budget
        under_way = [each for each in list(self.executors) if each.claimed_at > recently]
        # A claim costs as much as several transactions, so with a backlog half of the batches share one.
        at_once = max(1, width // 2) if self.has_backlog else 1
        if not under_way:
            return Capacity(min(batches, at_once), size)
        oldest = min(under_way, key=lambda executor: executor.token)
        has_room = len(under_way) + at_once <= width and not oldest.has_all_keys
        return Capacity(min(batches, at_once) if has_room else 0, size, beside=oldest)

    def _is_quick(self, now: float) -> bool:
        seconds = self.sizer.seconds_each
        if seconds is None and self.executors:  # The first run has not ended, and has taken at least this.
            so_far = now - min((each.claimed_at for each in list(self.executors)), default=now)
            seconds = so_far if so_far > _SLOW_FIRST_RUN else None
        if self.driver:
            return (seconds or 0) < _QUICK_IN_TRANSACTION
        return seconds is not None and seconds < _QUICK

    def _quick_batches_at_once(self) -> int:
        """With several, the worker runs one while the server works for another."""
        if self._has_one_writer or self.sizer.has_deadlocked:
            return 1
        is_waiting = (self.sizer.seconds_each or 0) > _ROUND_TRIP and not self.subscription.inputs.is_batch
        if self.driver and is_waiting:
            return self.max_executors
        if self.driver and not self.shares_runs:  # each waits for its own commits
            return _MAX_TRANSACTIONS if self.executes_on_loop else _MAX_TRANSACTIONS // 2
        if self.driver and self.executes_on_loop and not self.subscription.inputs.is_batch:
            return _MAX_TRANSACTIONS // 2
        return 2  # more threads would only fight for the GIL
