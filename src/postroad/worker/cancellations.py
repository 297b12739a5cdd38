"""Cancels the async runs whose conversation has been cancelled."""

import time
from collections.abc import Callable
from threading import Event

from postroad.core.errors import StoreError
from postroad.stores.protocol import Store
from postroad.telemetry.logs import report_transient_error
from postroad.worker.executor import Executor

_INTERVAL = 0.2  # seconds


def watch_cancellations(store: Store, executors: Callable[[], list[Executor]], stop: Event) -> None:
    """Only a run that takes a while costs a query."""
    while not stop.wait(_INTERVAL):
        try:
            _check(store, executors())
        except StoreError as error:
            report_transient_error(error)


def _check(store: Store, executors: list[Executor]) -> None:
    began_by = time.monotonic() - _INTERVAL
    slow = {
        each: current
        for each in executors
        if each.invoker and each.invoker.task and not each.is_cancelled
        if (each.busy_since or began_by) < began_by and (current := list(each.claim.current))
    }
    if slow:
        cancelled = store.workers.cancelled([each.message for current in slow.values() for each in current])
        for executor, current in slow.items():
            is_cancelled = all((executor.runner.id, each.message) in cancelled for each in current)
            if is_cancelled and executor.claim.current == current:
                executor.cancel()
