"""A worker process, from the supervisor's start message to its exit."""

import os
import pickle
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import NoReturn

from postroad.core.runs.settlement import Settlement
from postroad.stores.presence import LEASE
from postroad.telemetry import tracing
from postroad.worker.application import Application
from postroad.worker.children import STOP_SIGNALS, end_children, exit_now, restore_signals_in_children
from postroad.worker.debugging import ignore_breakpoints
from postroad.worker.pipe import Exiting, StartWorker, TimedOut
from postroad.worker.runtime import Runtime
from postroad.worker.watchdog import RetiringWatchdog, Watchdog
from postroad.worker.worker import Worker, open_runtime


class _ProcessWorker(Worker):
    def _new_watchdog(self) -> Watchdog:
        return RetiringWatchdog(self._runtime, self._retire)

    def _retire(self, settlement: Settlement | None) -> None:
        """The supervisor starts a replacement at once. The healthy runs here take as long as they need."""
        self._stop_claiming()
        self._supervisor.send(TimedOut(settlement))

    def _abort(self) -> NoReturn:
        end_children(all_of_them=True)
        exit_now(1)


def main() -> NoReturn:
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    restore_signals_in_children()
    ignore_breakpoints()
    supervisor = Connection(int(sys.argv[1]))
    os.set_inheritable(supervisor.fileno(), False)
    try:
        _serve(supervisor, stop)
    except (EOFError, ConnectionError):
        exit_now(1)  # the supervisor has gone
    tracing.flush()
    exit_now(0)


def _serve(supervisor: Connection, stop: threading.Event) -> None:
    start: StartWorker = supervisor.recv()
    sys.path[:] = start.path

    def create_runtime() -> Runtime:
        app: Application = pickle.loads(start.load)()
        app.store.limit_idle_transactions(LEASE)
        return Runtime(app, start.worker, limits=start.limits)

    if runtime := open_runtime(create_runtime, supervisor):
        worker = _ProcessWorker(runtime, supervisor, start.limits, stop)
        has_drained = worker.run()
        supervisor.send(Exiting())
        if has_drained:
            worker.close()
        end_children(all_of_them=not has_drained)
