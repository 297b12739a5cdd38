"""Notices runs that take long. Python cannot stop a thread, so one past its timeout retires the worker."""

import faulthandler
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator

from postroad.core.errors import describe
from postroad.core.runs.settlement import Settlement
from postroad.telemetry.logs import log
from postroad.worker.executor import Executor
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Runtime

CANCELLATION_GRACE = 2.0  # an async handler is cancelled, and then needs a moment to unwind

_SLOW_RUN = 0.25  # seconds, after which the messages behind a run go back to the queue
_FROZEN_GRACE = 5.0  # seconds past every timeout, after which a process that has frozen is ended
_ABORT_TIMEOUT = 2.0  # seconds for ending an abandoned run's transaction


class Watchdog:
    """For a worker inside the application's process, which cannot end in order to stop a handler."""

    def __init__(self) -> None:
        self._reported: dict[Executor, float | None] = {}  # when each overdue run began

    def expect(self, runner: SubscriptionRunner) -> None:
        """Called before one of the runner's executors starts."""

    def check(self, executors: list[Executor]) -> None:
        """Called every tenth of a second."""
        overdue = {each: each.busy_since for each in _overdue(executors)}
        for executor, _ in overdue.items() - self._reported.items():
            log.warning(
                "%s ran past its timeout, and only `postroad run` could stop it", executor.describe_run()
            )
        self._reported = overdue

    @property
    def blocks_store(self) -> bool:
        """Whether an abandoned run keeps the store's one write lock, which only an exit will then free."""
        return False


def _overdue(executors: list[Executor]) -> Iterator[Executor]:
    """Yield those that are past their timeout. Also release the messages that wait behind slow runs."""
    for executor in executors:
        invoker = executor.invoker
        if executor.is_abandoned:
            continue
        if time.monotonic() - (executor.busy_since or math.inf) > _SLOW_RUN:
            executor.release_others()
        if invoker and invoker.seconds_left() < (-CANCELLATION_GRACE if invoker.task else 0):
            yield executor


class RetiringWatchdog(Watchdog):
    """`retire` is given what to settle for an abandoned run, once this process has ended."""

    def __init__(self, runtime: Runtime, retire: Callable[[Settlement | None], None]) -> None:
        self._runtime = runtime
        self._retire = retire
        self._lock = threading.Lock()
        self._recent: set[SubscriptionRunner] = set()
        self._next_arming = 0.0
        self._last_check = time.monotonic()
        self._stalled_outside_runs = 0.0  # seconds
        self._aborting: dict[Executor, float] = {}  # since when

    def expect(self, runner: SubscriptionRunner) -> None:
        with self._lock:
            if runner not in self._recent:
                self._recent.add(runner)
                self._arm_faulthandler()

    def check(self, executors: list[Executor]) -> None:
        now = time.monotonic()
        elapsed, self._last_check = now - self._last_check, now
        if now >= self._next_arming:
            with self._lock:
                self._next_arming = now + 1
                self._recent = {runner for runner in self._recent if runner.executors}
                self._arm_faulthandler()
        blocker = self._watch_loop([each for each in executors if each.runner.is_async], elapsed)
        for executor in _overdue(executors):
            log.warning("%s ran past its timeout, so its worker is replaced", executor.describe_run())
            self._retire(executor.abandon(has_blocked_loop=executor is blocker))
            self._abort(executor)

    def _watch_loop(self, executors: list[Executor], elapsed: float) -> Executor | None:
        """Returns the one of these async executors that is blocking the event loop, if any is."""
        loop = self._runtime.loop
        if not executors or not loop.is_stalled():
            self._stalled_outside_runs = 0.0
            return None
        task = loop.running_task()
        blocker = next((each for each in executors if task and each.owns(task)), None)
        stalled = [each for each in executors if each is not blocker and not each.is_abandoned]
        # The loop may be blocked by a task that has outlived its run, and so has no timeout.
        self._stalled_outside_runs = 0.0 if blocker else self._stalled_outside_runs + elapsed
        timeout = min(
            (each.runner.subscription.options.timeout or math.inf for each in stalled), default=math.inf
        )
        if self._stalled_outside_runs > timeout + CANCELLATION_GRACE:
            log.warning(
                "code that belongs to no running handler blocks the event loop, so the worker is replaced"
            )
            self._retire(None)
        elif not (blocker and blocker.is_abandoned):
            for each in stalled:
                if each.invoker:
                    each.invoker.excused_seconds += elapsed
            return blocker
        for each in stalled:  # the loop may never turn again
            each.abandon_without_blame()
            self._abort(each)
        return blocker

    def _abort(self, executor: Executor) -> None:
        def abort() -> None:
            try:
                executor.transactions.abort()
                del self._aborting[executor]
            except Exception as error:
                log.warning("%s: cannot end its transaction: %s", executor.describe_run(), describe(error))

        self._aborting[executor] = time.monotonic()
        self._runtime.threads.start(abort)

    @property
    def blocks_store(self) -> bool:
        oldest = min(self._aborting.copy().values(), default=math.inf)
        return self._runtime.store.has_one_writer and time.monotonic() > oldest + _ABORT_TIMEOUT

    def _arm_faulthandler(self) -> None:
        # A handler that never lets go of the GIL, as in a runaway regular expression, stops this
        # thread too. faulthandler's thread needs no GIL: it prints all stacks, and ends the process.
        timeouts = [each.subscription.options.timeout for each in self._recent if each.subscription.functions]
        if timeouts and None not in timeouts and sys.__stderr__:
            limit = max(filter(None, timeouts)) + _FROZEN_GRACE
            faulthandler.dump_traceback_later(limit, exit=True, file=sys.__stderr__)
        else:
            faulthandler.cancel_dump_traceback_later()
