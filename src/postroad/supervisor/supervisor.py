"""Keeps a number of workers running, until it is told to stop."""

import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait

from postroad.core.errors import PostroadError, StoreUnavailable
from postroad.stores.presence import LEASE
from postroad.stores.subscriptions.renaming import undeclared_warning
from postroad.supervisor.maintenance import Maintenance
from postroad.supervisor.orphans import reap_orphans
from postroad.supervisor.worker_handle import WorkerHandle
from postroad.telemetry.logs import fields, log
from postroad.worker.application import Application

_MAX_CONNECTIONS = 3  # for its maintenance tasks; a heartbeat that finds none free opens a fourth
EXIT_MARGIN = 5.0  # for a worker to close its resources, and for the store to take back its claims
_MAX_RESTART_BACKOFF = 5.0
# A wrong password can look like an outage, so the first worker is tried for no longer than this.
_START_TIMEOUT = 60.0
_STALLED_AFTER = 60.0  # seconds without a turn of the main loop


class Supervisor:
    def __init__(
        self,
        app: Application,
        start_worker: Callable[[], WorkerHandle],
        workers: int,
        grace: float,
        reaps_orphans: bool = False,
    ) -> None:
        self._app = app
        self._reaps_orphans = reaps_orphans  # never beside handlers, which wait for their own children
        self.store = self._app.store
        self.store.limit_idle_transactions(LEASE)
        self.store.slots.set_limits(_MAX_CONNECTIONS)
        self._start_worker = start_worker
        self._worker_count = workers
        self._grace = grace
        self._workers: list[WorkerHandle] = []
        self._maintenance = Maintenance(self._app, self._workers)
        self._stop_requests = 0
        self.has_run = threading.Event()  # whether a worker has become ready
        self._until_idle = False
        self._restart_backoff = 0.0
        self._next_start = 0.0
        self._start_deadline = float("inf")
        self._watched_at = float("inf")  # a long migration at the start does not count as a stall

    def stop(self) -> None:
        """The first call lets handlers finish. A second does not."""
        self._stop_requests += 1

    def stop_gracefully(self) -> None:
        """As `stop`, but it never counts as the second call."""
        self._stop_requests = max(1, self._stop_requests)

    def stop_when_idle(self) -> None:
        self._until_idle = True

    def why_unhealthy(self) -> str | None:
        """Only what a restart would fix. Workers and connections come back by themselves."""
        return "the supervisor has stalled" if time.monotonic() - self._watched_at > _STALLED_AFTER else None

    def why_unready(self) -> str | None:
        if self._stop_requests:
            return "stopping"
        if not any(worker.is_ready and not worker.frozen_since for worker in list(self._workers)):
            return "no worker is ready"
        if time.monotonic() - self._maintenance.last_heartbeat > LEASE:
            return "the store has taken no heartbeat"
        return self.why_unhealthy()

    def run(self) -> None:
        ids = [id for name, id in self._app.start().items() if name not in self._app.excluded]
        log.info(
            "%s: running %d subscription(s) with %d worker(s) on %s",
            self._app.name,
            len(ids),
            self._worker_count,
            self.store.address,
        )
        if self._app.excluded:
            log.info("%s: left to other workers: %s", self._app.name, ", ".join(sorted(self._app.excluded)))
        self._warn_of_undeclared()
        self._maintenance.start()
        self._start_deadline = time.monotonic() + _START_TIMEOUT
        try:
            while not self._stop_requests and not (self._until_idle and self._is_idle(ids)):
                self._start_missing_workers()
                self._watch(0.05 if self._until_idle else 0.1)
        finally:
            self._shut_down()

    def close(self) -> None:
        """After `run`, in a process that goes on."""
        self._maintenance.join()
        self.store.close()

    def _warn_of_undeclared(self) -> None:
        for each in self.store.registry.subscriptions(self._app.name):
            if each.undeclared and each.pattern != "schedule":  # Nothing piles up for a removed schedule.
                log.warning("%s", undeclared_warning(each.bus, each.name))

    def _is_idle(self, ids: list[int]) -> bool:
        ready = [worker for worker in self._workers if worker.is_ready and not worker.is_retiring]
        if refusal := next((worker.refusal for worker in ready if worker.refusal), None):
            raise PostroadError(refusal)
        if not ready or not all(worker.sources_are_idle for worker in ready):
            return False
        try:
            return not self.store.backlog.is_busy(ids)
        except StoreUnavailable:
            return False

    def _start_missing_workers(self) -> None:
        missing = self._worker_count - sum(not worker.is_retiring for worker in self._workers)
        if missing > 0 and time.monotonic() >= self._next_start:
            self._workers += [self._start_worker() for _ in range(missing)]

    def _watch(self, seconds: float) -> None:
        self._watched_at = time.monotonic()
        pipes = [worker.pipe for worker in self._workers if not worker.pipe.closed]
        wait(pipes, seconds if len(pipes) == len(self._workers) else 0.005)
        if self._reaps_orphans:
            reap_orphans([worker.pid for worker in self._workers])
        for worker in list(self._workers):
            was_ready = worker.is_ready
            worker.update()
            if worker.is_ready and not was_ready:
                self._restart_backoff = 0.0
                log.info("worker %d is ready", worker.pid, extra=fields(worker=worker.pid))
                self.has_run.set()
            if worker.exit_code is not None:
                self._maintenance.release_claims_of(worker)
                self._workers.remove(worker)
                self._handle_exit(worker)
            elif worker.frozen_since and time.monotonic() - worker.frozen_since > LEASE:
                worker.kill()

    def _handle_exit(self, worker: WorkerHandle) -> None:
        if self._stop_requests:
            return
        if worker.is_ready:
            if worker.crash:
                log.warning("%s (process %d); starting another", worker.crash, worker.pid)
            return
        failure = worker.cannot_start
        was_killed = (worker.exit_code or 0) in (-signal.SIGKILL, -signal.SIGTERM)
        cause = failure.error if failure else worker.crash
        may_recover = failure and failure.is_transient and time.monotonic() < self._start_deadline
        if not self.has_run.is_set() and not was_killed and not may_recover:
            raise PostroadError(f"a worker could not start: {cause}")
        if not was_killed:
            log.warning("a worker could not start: %s; trying again", cause)
            self._restart_backoff = min(max(0.25, self._restart_backoff * 2), _MAX_RESTART_BACKOFF)
            self._next_start = time.monotonic() + self._restart_backoff

    def _shut_down(self) -> None:
        log.info("%s: stopping", self._app.name)
        self.stop_gracefully()
        deadline = time.monotonic() + self._grace + EXIT_MARGIN
        for worker in self._workers:
            worker.stop()
        while self._workers:
            for worker in self._workers:
                if self._stop_requests > 1 or time.monotonic() > deadline or not worker.is_ready:
                    worker.is_exiting = True
                    worker.kill()
            self._watch(0.05)
        deadline = time.monotonic() + EXIT_MARGIN
        while not self._maintenance.has_released_all and time.monotonic() < deadline:
            time.sleep(0.005)
        self._maintenance.stop()
        log.info("%s: stopped", self._app.name)
