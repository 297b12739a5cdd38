"""The supervisor's chores. Each has a thread, so that one waiting for the store holds up no other."""

import threading
import time
from collections import deque
from collections.abc import Callable

from postroad.core.errors import ClaimLost, StoreError, StoreUnavailable, describe
from postroad.stores.pool import IDLE_SECONDS
from postroad.supervisor.alerts import announce_dead_letters
from postroad.supervisor.child import Child
from postroad.supervisor.rolling_deploy import RollingDeploy
from postroad.telemetry.logs import log, report_transient_error
from postroad.worker.application import Application

_WHOLE_LOG_EVERY = 3600.0  # in between, pruning does not look again at old messages that were unfinished


class Maintenance:
    def __init__(self, app: Application, children: list[Child]) -> None:
        self._app = app
        self._store = app.store
        self._children = children
        self._departed: deque[Child] = deque()
        self._was_absent: set[int] = set()
        self._deploy = RollingDeploy(app)
        self.vouched_at = float("-inf")  # when the store last took a heartbeat
        self._pruned_to = 0
        self._next_whole_log = 0.0
        self._stop = threading.Event()
        self._has_departure = threading.Event()

    def start(self) -> None:
        self._every(1.0, self._vouch)
        self._every(0.25, self._clear_up, self._has_departure)
        self._every(0.5, self._take_over_absent)
        self._every(0.25, self._reshape)
        self._every(1.0, self._follow_deploy)
        self._every(10.0, self._prune)
        self._every(2.0, self._store.tidy)
        self._every(10.0, self._store.lag.sample)
        self._every(0.5, self._announce)
        self._every(1.0, self._close_idle)

    def stop(self) -> None:
        self._stop.set()

    def _every(
        self, seconds: float, chore: Callable[[], None], prompt: threading.Event | None = None
    ) -> None:
        def serve() -> None:
            while not self._stop.is_set():
                try:
                    chore()
                except StoreError as error:
                    report_transient_error(error)
                except Exception:
                    log.exception("housekeeping failed; trying again")
                if (prompt or self._stop).wait(seconds) and prompt:
                    prompt.clear()

        threading.Thread(target=serve, name=f"postroad{chore.__name__}", daemon=True).start()

    def bury(self, child: Child) -> None:
        self._departed.append(child)
        self._has_departure.set()

    @property
    def is_clear(self) -> bool:
        return not self._departed

    def _own(self) -> list[Child]:
        return [*self._children, *self._departed]

    def _vouch(self) -> None:
        # Here and not in the worker, where a handler can keep the GIL for longer than the lease.
        alive = {
            child.id: child.pid for child in list(self._children) if child.is_ready and not child.frozen_since
        }
        self._store.presence.heartbeat(self._app.name, alive)
        if alive:
            self.vouched_at = time.monotonic()

    def _clear_up(self) -> None:
        while self._departed:
            child = self._departed[0]
            self._store.presence.terminate(child.id)
            while child.timeouts:
                try:
                    self._store.commit(child.timeouts[:1])
                except StoreUnavailable:
                    raise
                except (ClaimLost, StoreError) as error:  # the takeover releases its messages all the same
                    log.warning("a timeout could not be recorded: %s", describe(error))
                del child.timeouts[0]
            self._store.workers.take_over(child.id, child.crash)
            self._departed.popleft()
            self._store.hint()

    def _take_over_absent(self) -> None:
        # Twice in a row, to let its own supervisor, which knows how it ended, come first.
        absent = set(self._store.presence.stalled_workers()) - {child.id for child in self._own()}
        for worker in absent & self._was_absent:
            if released := self._store.workers.take_over(worker, "the worker went silent"):
                log.warning("took over %d messages from a worker that went silent", released)
        self._was_absent = absent

    def _announce(self) -> None:
        while announce_dead_letters(self._store) and not self._stop.wait(0.005):
            pass

    def _close_idle(self) -> None:
        self._store.slots.close_idle(IDLE_SECONDS)

    def _follow_deploy(self) -> None:
        self._deploy.follow({child.id for child in self._own()})

    def _reshape(self) -> None:
        self._store.backlog_jobs.work(2.0)

    def _prune(self) -> None:
        if time.monotonic() >= self._next_whole_log:
            self._pruned_to, self._next_whole_log = 0, time.monotonic() + _WHOLE_LOG_EVERY
        for reached in self._store.pruning.prune(self._pruned_to):
            self._pruned_to = reached
            if self._stop.wait(0.005):
                return
