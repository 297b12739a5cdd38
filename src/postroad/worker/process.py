"""A worker process, from the supervisor's start message to its exit."""

import math
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import NoReturn

from postroad.core.errors import PostroadError, StoreUnavailable, describe
from postroad.core.runs.settlement import Settlement
from postroad.sending.intake import Intake, Source
from postroad.stores.pool import IDLE_SECONDS
from postroad.stores.presence import LEASE
from postroad.telemetry import tracing
from postroad.telemetry.logs import log
from postroad.worker.application import Application
from postroad.worker.cancellations import watch_cancellations
from postroad.worker.children import STOP_SIGNALS, end_children, exit_now, restore_signals_in_children
from postroad.worker.connection_watchdog import watch_connections
from postroad.worker.dispatcher import Dispatcher
from postroad.worker.pipe import CannotStart, Exiting, Limits, Ready, SourceStatus, StartWorker, TimedOut
from postroad.worker.runtime import Runtime
from postroad.worker.sources import run_source, unique_names
from postroad.worker.ticker import Ticker
from postroad.worker.watchdog import CANCELLATION_GRACE, Watchdog

_TICK = 0.1


class Worker:
    def __init__(
        self, runtime: Runtime, supervisor: Connection, limits: Limits, signalled: threading.Event
    ) -> None:
        self._runtime = runtime
        self._supervisor = supervisor
        self._grace = limits.grace
        self._signalled = signalled
        self._stop = threading.Event()  # after a signal, or on retiring
        self._watchdog = Watchdog(runtime, self._retire)
        self._dispatcher = Dispatcher(runtime, self._watchdog.expect, limits.max_bytes)
        has_schedules = any(each.timetable for each in runtime.app.subscriptions)
        self._ticker = Ticker(runtime.app, self._dispatcher.expect) if has_schedules else None
        if self._ticker:  # before the worker reports ready, so that `--until-idle` waits for these ticks
            self._ticker.send_due()

    def run(self) -> bool:
        """Work until reported to stop. Returns whether every handler had ended by then."""
        dispatcher, store = self._dispatcher, self._runtime.store
        dispatching = _start("dispatcher", dispatcher.serve)
        _start("completer", dispatcher.completer.serve)
        _start("connections", lambda: watch_connections(dispatcher.executors))
        _start("cancellations", lambda: watch_cancellations(store, dispatcher.executors))
        if self._ticker:
            _start("ticker", partial(self._ticker.serve, self._stop))
        _start("listener", lambda: store.listen(dispatcher.on_notification, self._stop))
        declared = self._runtime.app.sources
        sources = list(map(self._start_source, declared, unique_names(declared)))
        reported, exit_by = SourceStatus(False), math.inf
        while dispatching.is_alive() and time.monotonic() < exit_by:
            dispatching.join(_TICK)
            if self._supervisor.poll():
                end_children(all_of_them=True)
                exit_now(1)  # the supervisor has gone, so nobody sends this worker's heartbeats any more
            refusal = next((intake.refusal for intake, _ in sources if intake.refusal), None)
            if reported != (status := SourceStatus(all(intake.is_idle for intake, _ in sources), refusal)):
                self._supervisor.send(reported := status)
            self._watchdog.check(dispatcher.executors())
            store.slots.close_idle(1.0 if self._stop.is_set() else IDLE_SECONDS)
            if self._signalled.is_set():
                self._stop_claiming()
                exit_by = min(exit_by, time.monotonic() + self._grace)
            if self._watchdog.blocks_store:
                exit_by = 0.0
        self._cancel_unfinished(dispatching)
        exit_by = min(exit_by, time.monotonic() + self._grace)
        for _, serving in sources:
            serving.join(max(0, exit_by - time.monotonic()))
        return not dispatcher.executors()

    def _retire(self, settlement: Settlement | None) -> None:
        """The supervisor starts a replacement at once. The healthy runs here take as long as they need."""
        self._stop_claiming()
        self._supervisor.send(TimedOut(settlement))

    def _stop_claiming(self) -> None:
        self._stop.set()
        self._dispatcher.stop()

    def _cancel_unfinished(self, dispatching: threading.Thread) -> None:
        unfinished = [each for each in self._dispatcher.executors() if not each.is_abandoned]
        for executor in unfinished:
            if executor.busy_since:
                log.warning("%s did not end in time for the stop, and is cut short", executor.describe_run())
                executor.release_others()
            executor.cancel()
        if any(each.runner.is_async for each in unfinished):
            dispatching.join(CANCELLATION_GRACE)

    def _start_source(self, source: Source, name: str) -> tuple[Intake, threading.Thread]:
        intake = Intake(self._runtime.app, self._runtime.worker, name, self._stop, self._dispatcher.wake)
        return intake, _start(name, lambda: run_source(source, intake))


def _start(name: str, serve: Callable[[], None]) -> threading.Thread:
    def serve_or_die() -> None:
        try:
            serve()
        except BaseException:
            log.exception("the worker's %s failed", name)
            exit_now(1)

    thread = threading.Thread(target=serve_or_die, name=f"postroad-{name}", daemon=True)
    thread.start()
    return thread


def main() -> NoReturn:
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    restore_signals_in_children()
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
    try:
        app: Application = pickle.loads(start.load)()
        app.store.limit_idle_transactions(LEASE)
        runtime = Runtime(app, start.worker, max_connections=start.limits.max_connections).__enter__()
        app.store.presence.join(start.worker, app.name, os.getpid())
    except Exception as error:
        if not isinstance(error, PostroadError):
            log.exception("the worker could not start")
        text = str(error) if isinstance(error, PostroadError) else describe(error)
        supervisor.send(CannotStart(text, isinstance(error, StoreUnavailable)))
        return
    worker = Worker(runtime, supervisor, start.limits, stop)
    supervisor.send(Ready())
    has_drained = worker.run()
    supervisor.send(Exiting())
    if has_drained:
        runtime.__exit__()
    end_children(all_of_them=not has_drained)
