"""Notices handlers that run long. Python cannot stop a thread, so one past its timeout costs the process."""

import faulthandler
import sys
import threading
import time
from collections.abc import Iterator

from postroad.engine.batch import Batch
from postroad.engine.flow import Flow

_RESCUE_AFTER = 0.25
_CANCELLATION_GRACE = 2.0  # an async handler is cancelled at its timeout, and needs a moment to unwind
_FROZEN_GRACE = 5.0


class Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: set[Flow] = set()
        self._next_arming = 0.0

    def expect(self, flow: Flow) -> None:
        """Called before a flow's batch starts."""
        with self._lock:
            if flow not in self._recent:
                self._recent.add(flow)
                self._arm()

    def overdue(self, batches: list[Batch]) -> Iterator[Batch]:
        if time.monotonic() >= self._next_arming:
            with self._lock:
                self._next_arming = time.monotonic() + 1
                self._recent = {flow for flow in self._recent if flow.batches}
                self._arm()
        for batch in batches:
            subscription, seconds = batch.flow.subscription, batch.seconds_in_hand()
            if seconds > _RESCUE_AFTER:
                batch.rescue()
            if subscription.options.timeout is not None and not batch.is_abandoned:
                can_be_cancelled = any(function.is_async for function in subscription.functions)
                if seconds > subscription.options.timeout + (_CANCELLATION_GRACE if can_be_cancelled else 0):
                    yield batch

    def _arm(self) -> None:
        # A handler that never lets go of the GIL, as in a runaway regular expression, stops this
        # thread too. faulthandler's needs no GIL: it shows where everyone is, and ends the process.
        timeouts = [flow.subscription.options.timeout for flow in self._recent if flow.subscription.functions]
        if timeouts and None not in timeouts and sys.__stderr__:
            limit = max(filter(None, timeouts)) + _FROZEN_GRACE
            faulthandler.dump_traceback_later(limit, exit=True, file=sys.__stderr__)
        else:
            faulthandler.cancel_dump_traceback_later()
