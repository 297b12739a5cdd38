"""Commits the settlements that no handler's transaction carries, as many at once as have piled up."""

import queue
import time
from collections.abc import Callable

from postroad.core.backoff import backoff
from postroad.core.errors import ClaimLost, StoreUnavailable, describe
from postroad.core.runs.settlement import Settlement
from postroad.stores.protocol import Store
from postroad.telemetry.logs import log, report_transient_error
from postroad.telemetry.masked_errors import masked_error
from postroad.worker import failure_policy
from postroad.worker.executor import Executor

_Item = tuple[Executor, Settlement]


class Completer:
    def __init__(self, store: Store, on_done: Callable[[Executor], None]) -> None:
        self._store = store
        self._on_done = on_done
        self._queue: queue.SimpleQueue[tuple[Executor, Settlement | None] | None] = queue.SimpleQueue()

    def submit(self, executor: Executor, settlement: Settlement) -> None:
        executor.claim.settling.append(settlement)
        self._queue.put((executor, settlement))

    def close(self, executor: Executor) -> None:
        """Call `on_done` once all that the executor has submitted is settled."""
        self._queue.put((executor, None))

    def serve(self) -> None:
        while self.flush():
            pass

    def stop(self) -> None:
        self._queue.put(None)

    def flush(self) -> bool:
        """Wait for something to be submitted, and settle all there is. Returns False after `stop`."""
        taken = [self._queue.get()]
        while not self._queue.empty():
            taken.append(self._queue.get())
        items = [each for each in taken if each]
        self._settle([(executor, settlement) for executor, settlement in items if settlement is not None])
        for executor, settlement in items:
            if settlement is None:
                self._on_done(executor)
            else:
                executor.claim.settling.popleft()
        return len(items) == len(taken)

    def _settle(self, items: list[_Item]) -> None:
        # A refused executor's claim is an orphan once it is done, and the dispatcher then releases it.
        items = [(executor, settlement) for executor, settlement in items if not executor.is_refused]
        try:
            if items:
                self._commit(items)
        except Exception as error:
            if len(items) > 1:
                for item in items:
                    self._settle([item])
            else:
                self._refused(*items[0], error)

    def _commit(self, items: list[_Item]) -> None:
        delays = backoff(0.02, 1.0)
        while True:
            try:
                self._store.commit(_merged([settlement for _, settlement in items]))
                break
            except StoreUnavailable as error:
                report_transient_error(error)
                for item in items:
                    _refund_attempts(*item)
                time.sleep(next(delays))
        for executor, settlement in items:
            executor.runtime.record_settled(executor.runner, executor.claim, settlement)

    def _refused(self, executor: Executor, settlement: Settlement, error: Exception) -> None:
        executor.is_refused = executor.is_stopping = True
        if isinstance(error, ClaimLost):
            return
        settled = {*settlement.finished, *(transition.message for transition in settlement.transitions)}
        deliveries = [each for each in executor.deliveries if each.message in settled]
        try:
            self._commit([(executor, executor.after_refusal(deliveries, error))])
        except Exception as again:
            subscription = executor.runner.subscription
            shown = masked_error(again, subscription.options.sensitivity.covers(deliveries))
            log.error("%s: cannot settle: %s", subscription.name, describe(shown))


def _merged(settlements: list[Settlement]) -> list[Settlement]:
    if len(settlements) == 1:
        return settlements
    merged: dict[int, Settlement] = {}
    for each in settlements:
        merged.setdefault(each.subscription, Settlement(each.subscription, each.worker)).absorb(each)
    return list(merged.values())


def _refund_attempts(executor: Executor, settlement: Settlement) -> None:
    """A handler that fails while the store is down has probably failed because of that."""
    deliveries = {delivery.message: delivery for delivery in executor.deliveries}
    for index, transition in enumerate(settlement.transitions):
        delivery = deliveries[transition.message]
        # Only while it holds its key: otherwise later messages of the key may have run already.
        is_refundable = transition.attempts > delivery.attempts and (transition.holds or delivery.key is None)
        if is_refundable and (interrupted := failure_policy.interrupted(delivery)):
            settlement.transitions[index] = interrupted
            settlement.outgoing = [sent for sent in settlement.outgoing if sent.cause != delivery.message]
            settlement.statistics.failed -= 1
            settlement.statistics.dead -= transition.state == "dead"
