"""Claims work for each subscription that has room for it, and starts the executors."""

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import cycle, islice
from typing import cast

from postroad.core.coroutines import run_now
from postroad.core.errors import ClaimLost, StoreError, StoreUnavailable
from postroad.core.limits import MAX_BODY
from postroad.core.messages.delivery import Delivery
from postroad.stores.protocol import MAX_CLAIM_BYTES
from postroad.telemetry.logs import log, report_transient_error
from postroad.worker.completer import Completer
from postroad.worker.executor import Executor
from postroad.worker.quarantine import Quarantine
from postroad.worker.runner import Capacity, SubscriptionRunner
from postroad.worker.runtime import Runtime

# Polling finds all work, and notifications only make that quicker. It backs off while the bus is idle.
_QUICKEST_POLL, _BLOCKED_POLL, _IDLE_POLL = 0.002, 0.02, 0.15
_NOTIFY_INTERVAL = 0.05  # seconds; a busy worker would otherwise notify the others after every commit
_ERROR_BACKOFF = 0.25  # seconds after an error of the store
_ORPHAN_CHECK = 5.0  # seconds between checks for claims that no executor has
_OVERRIDE_CHECK = 1.0  # seconds between checks for a concurrency that an operator has set
# At the limit on bytes, a subscription with nothing claimed may still claim this much. So a slow handler
# of large messages does not stop the handlers of small ones.
_SMALL_CLAIM = 64 * 1024
# The worker that sends a tick claims it. So schedules are polled a few at a time, for retries and operators.
_SCHEDULES_PER_POLL = 25


class Dispatcher:
    def __init__(
        self, runtime: Runtime, on_start: Callable[[SubscriptionRunner], None], max_bytes: int, max_runs: int
    ) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._on_start = on_start
        self.completer = Completer(runtime.store, self._done)
        self._max_bytes = max_bytes
        self._max_runs = max_runs
        self._runners = {runner.id: runner for runner in runtime.runners}
        schedules = [runner.id for runner in runtime.runners if runner.subscription.timetable]
        self._always_polled = self._runners.keys() - schedules
        self._polled_in_turn = cycle(schedules)
        self._quarantine = Quarantine()
        self._likely: set[int] = set()  # subscriptions that are worth a claim without asking first
        self._short_of_bytes: set[int] = set()  # subscriptions to try again when an executor ends
        self._last_to_claim: list[int] = []
        self._next_token = 1
        self._next_notification = 0.0
        self._next_orphan_check = 0.0
        self._next_override_check = 0.0
        self._wake = threading.Event()
        self._is_stopping = False

    def wake(self) -> None:
        self._wake.set()

    def expect(self, subscriptions: Iterable[int]) -> None:
        """Claim for these subscriptions without polling first."""
        self._likely.update(self._runners.keys() & subscriptions)
        self.wake()

    def on_notification(self) -> None:
        """A notification names no subscription, so the one that last had work is tried first, once."""
        guess, self._last_to_claim = self._last_to_claim, []
        self._likely.update(guess)
        self.wake()

    def executors(self) -> list[Executor]:
        running = [
            each for runner in self._runtime.runners if runner.executors for each in list(runner.executors)
        ]
        return cast(list[Executor], running)

    def stop(self) -> None:
        self._is_stopping = True
        for executor in self.executors():
            executor.is_stopping = True
        self.wake()

    def serve(self) -> None:
        pause = _QUICKEST_POLL
        while not self._is_stopping:
            self._wake.clear()
            try:
                has_claimed, is_blocked = self._dispatch()
            except StoreError as error:
                report_transient_error(error)
                self._next_orphan_check = 0.0
                time.sleep(_ERROR_BACKOFF)
                continue
            if self._wake.wait(_QUICKEST_POLL if has_claimed else pause) or has_claimed:
                pause = _QUICKEST_POLL
            else:
                pause = min(pause * 1.5, _BLOCKED_POLL if is_blocked else _IDLE_POLL)
        while not all(executor.is_abandoned for executor in self.executors()):
            self._wake.wait(_IDLE_POLL)
            self._wake.clear()
        self._apply_pending_changes()

    def _dispatch(self) -> tuple[bool, bool]:
        """Returns whether it claimed anything, and whether there was work, claimed or not."""
        if time.monotonic() >= self._next_orphan_check:
            self._next_orphan_check = time.monotonic() + _ORPHAN_CHECK
            tokens = {executor.token for executor in self.executors()} | self._quarantine.tokens()
            self._store.workers.release_orphans(self._runtime.worker, tokens)
            self._runtime.wake_newer_versions()
        if suspect := self._quarantine.next_to_start(self._runtime.runners):
            self._start(suspect[0], [[suspect[1]]])
        now = time.monotonic()
        busy = {id for id, runner in self._runners.items() if runner.executors or runner.paused_until > now}
        if self._runtime.has_sent and (not busy or now >= self._next_notification):
            self._runtime.has_sent, self._next_notification = False, now + _NOTIFY_INTERVAL
            self._store.notify()
        if busy:
            self._follow_overrides()
        full = {id for id in busy if self._runners[id].capacity().batches <= 0}
        likely = self._likely.copy() - full
        has_claimed = self._claim_for(likely)
        polled = self._always_polled.union(islice(self._polled_in_turn, _SCHEDULES_PER_POLL)) - full - likely
        with_work = self._store.with_work(list(polled)) if polled else []
        return self._claim_for(with_work) or has_claimed, bool(with_work)

    def _claim_for(self, subscriptions: Iterable[int]) -> bool:
        has_claimed = False
        # Connections and bytes go first to whoever has the least, and then to whoever has waited longest.
        runners = [self._runners[id] for id in subscriptions]
        for runner in sorted(runners, key=lambda each: (len(each.executors), each.last_claim)):
            if not self._is_stopping:
                self._likely.discard(runner.id)
                has_claimed |= self._claim(runner)
        return has_claimed

    def _follow_overrides(self) -> None:
        """A claim keeps to a lower concurrency by itself, but a higher one needs more batches here."""
        if time.monotonic() >= self._next_override_check:
            self._next_override_check = time.monotonic() + _OVERRIDE_CHECK
            overrides = self._store.workers.concurrency_overrides()
            for runner in self._runners.values():
                runner.concurrency = overrides.get(runner.id, runner.subscription.options.concurrency)
            self._runtime.resize_pool()

    def _capacity(self, runner: SubscriptionRunner, running: list[Executor], free_bytes: int) -> Capacity:
        """Its own room, within the limits that all subscriptions share."""
        batches, size, beside = runner.capacity()
        batches = min(batches, self._max_runs - len(running))
        if (free_bytes <= 0 and runner.executors) or self._quarantine.excludes(runner):
            batches = 0
        if runner.driver:
            in_use = sum(each.runner.driver is not None for each in running)
            batches = min(batches, self._store.slots.handler_room(in_use, has_any=bool(runner.executors)))
        return Capacity(batches, size, beside)

    def _claim(self, runner: SubscriptionRunner) -> bool:
        running = self.executors()
        free_bytes = self._max_bytes - sum(each.size for each in running)
        batches, size, beside = self._capacity(runner, running, free_bytes)
        del running  # a finished executor's bodies must not stay in memory while the next ones are read
        if batches <= 0:
            self._likely.add(runner.id)  # so that it has its turn as soon as there is room
            return False
        if (
            allowed := self._runtime.throttle.allowance(runner.id, runner.subscription, runner.count_claimed)
        ) is not None:
            batches = min(batches, allowed)  # even a claim of nothing applies the pending changes
            size = max(1, min(size, allowed // max(1, batches)))
        token, self._next_token = self._next_token, self._next_token + batches
        began = time.monotonic()
        max_bytes = min(max(free_bytes, _SMALL_CLAIM), MAX_CLAIM_BYTES)
        max_body = MAX_BODY if free_bytes > 0 else _SMALL_CLAIM
        deliveries = self._store.claim(
            runner.id,
            self._runtime.worker,
            token,
            batches,
            size,
            beside is None,
            max_bytes,
            max_body,
            runner.max_subqueues,
        )
        runner.observe_claim(deliveries, batches * size)
        if not deliveries:
            if free_bytes <= 0:
                self._short_of_bytes.add(runner.id)
            if beside:
                beside.has_all_keys = True
            return False
        self._last_to_claim, runner.last_claim = [runner.id], token
        if runner.has_backlog:
            self.wake()  # there may be more; otherwise a poll now would only hold up the handler's start
        if not self._store.has_one_writer:  # with one writer, a claim's time is mostly the wait for the lock
            runner.sizer.observe_claim(len(deliveries), time.monotonic() - began)
        if not self._quarantine.admit(runner, deliveries[0]):
            by_claim: dict[int, list[Delivery]] = {}
            for delivery in deliveries:
                by_claim.setdefault(delivery.claim, []).append(delivery)
            self._start(runner, list(by_claim.values()))
        return True

    def _start(self, runner: SubscriptionRunner, claims: list[list[Delivery]]) -> None:
        if self._is_stopping:
            return
        self._on_start(runner)
        executors = [
            Executor(self._runtime, runner, deliveries, self.completer.submit) for deliveries in claims
        ]
        runner.executors.update(executors)
        if runner.executes_on_loop:
            self._runtime.loop.start([self._run(executor) for executor in executors])
        else:
            for executor in executors:
                self._runtime.threads.start(partial(run_now, self._run(executor)))

    async def _run(self, executor: Executor) -> None:
        try:
            await executor.run()
        except BaseException as error:
            executor.is_refused |= not isinstance(error, StoreUnavailable)
            if isinstance(error, StoreError):
                report_transient_error(error)
                executor.runner.pause(_ERROR_BACKOFF)
            elif not isinstance(error, ClaimLost):
                log.exception(
                    "%s: a batch failed, and goes back to the queue", executor.runner.subscription.name
                )
                executor.runner.pause(_ORPHAN_CHECK)
        finally:
            self.completer.close(executor)

    def _done(self, executor: Executor) -> None:
        if executor.is_abandoned:
            return  # its claim must stand for as long as its handler may be running
        executor.runner.executors.discard(executor)
        executor.dispose()
        self._likely.add(executor.runner.id)
        while self._short_of_bytes:
            self._likely.add(self._short_of_bytes.pop())
        if executor.is_refused:
            self._next_orphan_check = 0.0
        self.wake()

    def _apply_pending_changes(self) -> None:
        """Claim nothing once more, as other services may be waiting for what the last commits handled."""
        try:
            for subscription in list(self._likely):
                self._store.claim(subscription, self._runtime.worker, 0, 0, 1)
        except StoreError as error:
            report_transient_error(error)
