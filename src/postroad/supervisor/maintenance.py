"""The supervisor's maintenance tasks. Each has a thread, so that a slow one delays no other."""

import threading
import time
from collections import deque
from collections.abc import Callable

from postroad.core.errors import ClaimLost, StoreError, StoreUnavailable, describe
from postroad.sending.service import Service
from postroad.stores.pool import IDLE_SECONDS
from postroad.supervisor.alerts import announce_dead_letters
from postroad.supervisor.rolling_deploy import RollingDeploy
from postroad.supervisor.worker_handle import WorkerHandle
from postroad.telemetry.logs import log, report_transient_error

# Seconds between passes over the whole log. In between, pruning skips old messages that were unfinished.
_FULL_PRUNE_INTERVAL = 3600.0
_STEP_PAUSE = 0.005  # seconds between the steps of a long task, which lets other writers in


class Maintenance:
    def __init__(self, service: Service, workers: list[WorkerHandle]) -> None:
        self._bus = service.name
        self._store = service.store
        self._workers = workers
        self._exited: deque[WorkerHandle] = deque()  # whose claims have not been released yet
        self._was_stalled: set[int] = set()
        self._deploy = RollingDeploy(service)
        self.last_heartbeat = float("-inf")  # when the store last took one
        self._pruned_to = 0
        self._next_full_prune = 0.0
        self._stop = threading.Event()
        self._has_exit = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        store = self._store
        self._every(1.0, "heartbeat", self._heartbeat)
        self._every(0.25, "exited-workers", self._release_exited, self._has_exit)
        self._every(0.5, "stalled-workers", self._take_over_stalled)
        self._every(0.25, "backlog-jobs", lambda: store.backlog_jobs.work(2.0))
        self._every(1.0, "rolling-deploy", lambda: self._deploy.follow(self._own_ids()))
        self._every(10.0, "pruning", self._prune)
        self._every(2.0, "vacuum", store.vacuum)
        self._every(10.0, "lag", store.lag.sample)
        self._every(0.5, "alerts", self._announce)
        self._every(1.0, "idle-connections", lambda: store.slots.close_idle(IDLE_SECONDS))

    def stop(self) -> None:
        self._stop.set()

    def join(self) -> None:
        """After `stop`, wait for the tasks that are under way."""
        self._has_exit.set()
        for thread in self._threads:
            thread.join()

    def _every(
        self, seconds: float, name: str, task: Callable[[], object], trigger: threading.Event | None = None
    ) -> None:
        def serve() -> None:
            while not self._stop.is_set():
                try:
                    task()
                except StoreError as error:
                    report_transient_error(error)
                except Exception:
                    log.exception("the maintenance task %s failed; trying again", name)
                if (trigger or self._stop).wait(seconds) and trigger:
                    trigger.clear()

        self._threads.append(threading.Thread(target=serve, name=f"postroad-{name}", daemon=True))
        self._threads[-1].start()

    def release_claims_of(self, worker: WorkerHandle) -> None:
        """For a worker that has exited. It is done in the background, as the store may be down."""
        self._exited.append(worker)
        self._has_exit.set()

    @property
    def has_released_all(self) -> bool:
        return not self._exited

    def _own_ids(self) -> set[int]:
        return {worker.id for worker in [*self._workers, *self._exited]}

    def _heartbeat(self) -> None:
        # The supervisor sends these, because a handler can keep its worker's GIL for longer than the lease.
        alive = {each.id: each.pid for each in list(self._workers) if each.is_ready and not each.frozen_since}
        self._store.presence.heartbeat(self._bus, alive)
        if alive:
            self.last_heartbeat = time.monotonic()

    def _release_exited(self) -> None:
        while self._exited:
            worker = self._exited[0]
            self._store.presence.terminate(worker.id)
            while worker.timeouts:
                try:
                    self._store.commit(worker.timeouts[:1])
                except StoreUnavailable:
                    raise
                except (ClaimLost, StoreError) as error:  # the takeover releases its messages all the same
                    log.warning("a timeout could not be recorded: %s", describe(error))
                del worker.timeouts[0]
            self._store.workers.take_over(worker.id, worker.crash)
            self._exited.popleft()
            self._store.notify()

    def _take_over_stalled(self) -> None:
        # A worker must be stalled twice in a row, so that its own supervisor, which knows why, comes first.
        stalled = set(self._store.presence.lost_workers()) - self._own_ids()
        for worker in stalled & self._was_stalled:
            if released := self._store.workers.take_over(worker, "the worker went silent"):
                log.warning("took over %d messages from a worker that went silent", released)
        self._was_stalled = stalled

    def _announce(self) -> None:
        while announce_dead_letters(self._store) and not self._stop.wait(_STEP_PAUSE):
            pass

    def _prune(self) -> None:
        if time.monotonic() >= self._next_full_prune:
            self._pruned_to, self._next_full_prune = 0, time.monotonic() + _FULL_PRUNE_INTERVAL
        for reached in self._store.pruning.prune(self._pruned_to):
            self._pruned_to = reached
            if self._stop.wait(_STEP_PAUSE):
                return
