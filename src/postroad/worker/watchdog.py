"""Notices runs that take long. Python cannot stop a thread, so one past its timeout retires the worker."""

import faulthandler
import math
import sys
import threading
import time
from collections.abc import Callable

from postroad.core.settlement import Settlement
from postroad.engine.logs import log
from postroad.worker.executor import Executor
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Runtime

CANCELLATION_GRACE = 2.0  # an async handler is cancelled, and then needs a moment to unwind

_RESCUE_AFTER = 0.25
_FROZEN_GRACE = 5.0
_ABORT_TIMEOUT = 2.0


class Watchdog:
    """`retire` is given what to settle for an abandoned run, once this process has ended."""

    def __init__(self, runtime: Runtime, retire: Callable[[Settlement], None]) -> None:
        self._runtime = runtime
        self._retire = retire
        self._lock = threading.Lock()
        self._recent: set[SubscriptionRunner] = set()
        self._next_arming = 0.0
        self._last_look = time.monotonic()
        self._aborting: dict[Executor, float] = {}  # since when

    def expect(self, runner: SubscriptionRunner) -> None:
        """Called before one of its executors starts."""
        with self._lock:
            if runner not in self._recent:
                self._recent.add(runner)
                self._arm()

    def look(self, executors: list[Executor]) -> None:
        """Called every tenth of a second."""
        now = time.monotonic()
        elapsed, self._last_look = now - self._last_look, now
        if now >= self._next_arming:
            with self._lock:
                self._next_arming = now + 1
                self._recent = {runner for runner in self._recent if runner.executors}
                self._arm()
        blocker = self._loop_blocker(executors)
        for executor in executors:
            invoker = executor.invoker
            if executor.is_abandoned:
                continue
            if blocker and executor is not blocker and executor.runner.is_async:
                self._excuse(executor, blocker, elapsed)
            if now - (executor.busy_since or math.inf) > _RESCUE_AFTER:
                executor.rescue()
            if invoker and invoker.seconds_left() < (-CANCELLATION_GRACE if invoker.task else 0):
                log.warning("%s ran past its timeout, so its worker is replaced", executor.describe_run())
                self._retire(executor.abandon(has_blocked_loop=executor is blocker))
                self._abort(executor)

    def _loop_blocker(self, executors: list[Executor]) -> Executor | None:
        on_loop = [each for each in executors if each.runner.is_async and each.invoker]
        if on_loop and (task := self._runtime.loop.blocking_task()):
            return next(
                (each for each in on_loop if task in (each.task, each.invoker and each.invoker.task)), None
            )
        return None

    def _excuse(self, executor: Executor, blocker: Executor, seconds: float) -> None:
        """The time for which another handler blocks the event loop does not count towards a timeout."""
        if blocker.is_abandoned:  # the loop may never turn again, so this goes back to the queue at the exit
            executor.rescue()
            executor.is_abandoned = True
            self._abort(executor)
        elif executor.invoker:
            executor.invoker.excused_seconds += seconds

    def _abort(self, executor: Executor) -> None:
        def abort() -> None:
            executor.transactions.abort()
            del self._aborting[executor]

        self._aborting[executor] = time.monotonic()
        self._runtime.threads.submit(abort)

    @property
    def blocks_store(self) -> bool:
        """Whether an abandoned run keeps the store's one write lock, which only an exit will then free."""
        oldest = min(self._aborting.copy().values(), default=math.inf)
        return self._runtime.store.has_one_writer and time.monotonic() > oldest + _ABORT_TIMEOUT

    def _arm(self) -> None:
        # A handler that never lets go of the GIL, as in a runaway regular expression, stops this
        # thread too. faulthandler's needs no GIL: it shows where everyone is, and ends the process.
        timeouts = [each.subscription.options.timeout for each in self._recent if each.subscription.functions]
        if timeouts and None not in timeouts and sys.__stderr__:
            limit = max(filter(None, timeouts)) + _FROZEN_GRACE
            faulthandler.dump_traceback_later(limit, exit=True, file=sys.__stderr__)
        else:
            faulthandler.cancel_dump_traceback_later()
