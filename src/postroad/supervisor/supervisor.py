"""Keeps a number of worker processes running, until it is told to stop."""

import pickle
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import wait

from postroad.core.errors import PostroadError, StoreUnavailable
from postroad.stores.presence import LEASE
from postroad.stores.subscriptions.renaming import undeclared_warning
from postroad.supervisor.child import Child
from postroad.supervisor.maintenance import Maintenance
from postroad.telemetry.logs import log
from postroad.worker.application import Application
from postroad.worker.pipe import Limits

_MAX_CONNECTIONS = 3  # for its maintenance tasks; a heartbeat that finds none free opens a fourth
_EXIT_MARGIN = 5.0  # for a worker to close its resources, and for the store to take back its claims
_SLOWEST_RESTART = 5.0
_STALL = 60.0


class Supervisor:
    """`load` gives the application. It is pickled, and called again in each worker."""

    def __init__(self, load: Callable[[], Application], workers: int, limits: Limits) -> None:
        self._app = load()
        self.store = self._app.store
        self.store.limit_idle_transactions(LEASE)
        self.store.slots.set_limits(_MAX_CONNECTIONS)
        self._load = pickle.dumps(load)
        self._workers = workers
        self._limits = limits
        self.children: list[Child] = []
        self._maintenance = Maintenance(self._app, self.children)
        self._stop_requests = 0
        self._has_run = False
        self._restart_pause = 0.0
        self._next_start = 0.0
        self._watched_at = float("inf")  # a long migration at the start is no stall

    def stop(self) -> None:
        """The first call lets handlers finish. A second does not."""
        self._stop_requests += 1

    def why_unhealthy(self) -> str | None:
        """Only what a restart would mend. Workers and connections come back by themselves."""
        return "the supervisor has stalled" if time.monotonic() - self._watched_at > _STALL else None

    def why_unready(self) -> str | None:
        if self._stop_requests:
            return "stopping"
        if not any(child.is_ready and not child.frozen_since for child in list(self.children)):
            return "no worker is ready"
        if time.monotonic() - self._maintenance.vouched_at > LEASE:
            return "the store has taken no heartbeat"
        return self.why_unhealthy()

    def run(self, until_idle: bool = False) -> None:
        ids = list(self._app.start().values())
        log.info(
            "%s: running %d subscription(s) with %d worker(s) on %s",
            self._app.name,
            len(ids),
            self._workers,
            self._app.store.address,
        )
        self._warn_of_undeclared()
        self._maintenance.start()
        try:
            while not self._stop_requests and not (until_idle and self._is_idle(ids)):
                self._replenish()
                self._watch(0.05 if until_idle else 0.25)
        finally:
            self._shut_down()

    def _warn_of_undeclared(self) -> None:
        for each in self.store.registry.subscriptions(self._app.name):
            if each.undeclared:
                log.warning("%s", undeclared_warning(each.bus, each.name))

    def _is_idle(self, ids: list[int]) -> bool:
        ready = [child for child in self.children if child.is_ready and not child.is_retiring]
        if refusal := next((child.refusal for child in ready if child.refusal), None):
            raise PostroadError(refusal)
        if not ready or not all(child.sources_are_idle for child in ready):
            return False
        try:
            return not self.store.backlog.is_busy(ids)
        except StoreUnavailable:
            return False

    def _replenish(self) -> None:
        missing = self._workers - sum(not child.is_retiring for child in self.children)
        if missing > 0 and time.monotonic() >= self._next_start:
            self.children += [Child(self._load, self._limits) for _ in range(missing)]

    def _watch(self, seconds: float) -> None:
        self._watched_at = time.monotonic()
        pipes = [child.pipe for child in self.children if not child.pipe.closed]
        wait(pipes, seconds if len(pipes) == len(self.children) else 0.005)
        for child in list(self.children):
            was_ready = child.is_ready
            child.update()
            if child.is_ready and not was_ready:
                self._has_run, self._restart_pause = True, 0.0
                log.info("worker %d is ready", child.pid, extra={"fields": {"worker": child.pid}})
            if child.exit_code is not None:
                self._maintenance.bury(child)
                self.children.remove(child)
                self._mourn(child)
            elif child.frozen_since and time.monotonic() - child.frozen_since > LEASE:
                child.send_signal(signal.SIGKILL)

    def _mourn(self, child: Child) -> None:
        if self._stop_requests:
            return
        if child.is_ready:
            if child.crash:
                log.warning("%s (process %d); starting another", child.crash, child.pid)
            return
        failure = child.cannot_start
        was_killed = (child.exit_code or 0) in (-signal.SIGKILL, -signal.SIGTERM)
        cause = failure.error if failure else child.crash
        if not self._has_run and not was_killed and not (failure and failure.may_pass):
            raise PostroadError(f"a worker could not start: {cause}")
        if not was_killed:
            log.warning("a worker could not start: %s; trying again", cause)
            self._restart_pause = min(max(0.25, self._restart_pause * 2), _SLOWEST_RESTART)
            self._next_start = time.monotonic() + self._restart_pause

    def _shut_down(self) -> None:
        log.info("%s: stopping", self._app.name)
        self._stop_requests = max(1, self._stop_requests)
        deadline = time.monotonic() + self._limits.grace + _EXIT_MARGIN
        for child in self.children:
            child.send_signal(signal.SIGTERM)
        while self.children:
            for child in self.children:
                if self._stop_requests > 1 or time.monotonic() > deadline or not child.is_ready:
                    child.is_leaving = True
                    child.send_signal(signal.SIGKILL)
            self._watch(0.05)
        deadline = time.monotonic() + _EXIT_MARGIN
        while not self._maintenance.is_clear and time.monotonic() < deadline:
            time.sleep(0.005)
        self._maintenance.stop()
        log.info("%s: stopped", self._app.name)
