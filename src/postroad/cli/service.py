"""What `postroad run` runs, once its options are read."""

import signal
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from postroad.cli.loading import Loader
from postroad.supervisor.supervisor import Supervisor
from postroad.supervisor.worker_process import WorkerProcess
from postroad.supervisor.worker_thread import WorkerThread, with_own_store
from postroad.worker.application import Application
from postroad.worker.children import STOP_SIGNALS, exit_now
from postroad.worker.connections import check_limit
from postroad.worker.debugging import StopOnQuit
from postroad.worker.pipe import Limits


class _InlineWorker(WorkerThread):
    def kill(self) -> None:
        exit_now(1)  # Unlike under `bus.running()`, the process is ours.


@dataclass(frozen=True)
class Service:
    load: Loader
    limits: Limits
    workers: int
    is_inline: bool
    until_idle: bool
    health: tuple[str, int] | None  # the address for the probes

    def run(self, graceful_signal: int | None = None) -> None:
        app = self.load()
        check_limit(app.store, self.limits.max_connections)
        supervisor = self._inline(app) if self.is_inline else self._with_processes(app)
        if self.until_idle:
            supervisor.stop_when_idle()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: supervisor.stop())
        if graceful_signal:
            signal.signal(graceful_signal, lambda *_: supervisor.stop_gracefully())
        with ExitStack() as stack:
            if self.health:
                from postroad.supervisor.health import answering_probes

                stack.enter_context(answering_probes(supervisor, *self.health))
            supervisor.run()

    def _with_processes(self, app: Application) -> Supervisor:
        start_worker = partial(WorkerProcess, self.load, self.limits)
        return Supervisor(app, start_worker, self.workers, self.limits.grace, reaps_orphans=True)

    def _inline(self, app: Application) -> Supervisor:
        """Two runs at once would share the debugger's prompt, and a pause there is no timeout."""
        limits = self.limits._replace(max_runs=1, has_timeouts=False)
        stop_on_quit = StopOnQuit(lambda: supervisor.stop_gracefully())
        debugged = replace(app, extensions=[*app.extensions, lambda *_: stop_on_quit])
        supervisor = Supervisor(
            with_own_store(app), partial(_InlineWorker, debugged, limits), 1, limits.grace
        )
        return supervisor
