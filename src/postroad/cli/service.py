"""What `postroad run` runs, once its options are read."""

import os
import signal
import sys
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from postroad.cli.loading import Loader
from postroad.cli.output import errors_as_one_line
from postroad.core.address import Address
from postroad.stores.opening import open_store
from postroad.supervisor.supervisor import Supervisor
from postroad.supervisor.worker_process import WorkerProcess
from postroad.supervisor.worker_thread import WorkerThread, with_own_store
from postroad.worker.application import Application
from postroad.worker.children import STOP_SIGNALS, flush_output
from postroad.worker.connections import check_limit
from postroad.worker.debugging import StopOnQuit
from postroad.worker.pipe import Limits

_RELEASE = "from postroad.cli.service import release_claims; release_claims()"


class _InlineWorker(WorkerThread):
    def kill(self) -> None:
        """Here the process is ours, so we can replace it. That ends every thread and transaction."""
        flush_output()
        command = [sys.executable, "-P", "-c", _RELEASE, str(self.id)]
        os.execve(sys.executable, command, os.environ | {"POSTROAD_STORE": self._app.store.address.url})


def release_claims() -> None:
    """A run that was paused in the debugger has not crashed, so it must not count as a crash."""
    with errors_as_one_line():
        open_store(Address.of(None)).workers.take_over(int(sys.argv[1]), crash=None)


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
