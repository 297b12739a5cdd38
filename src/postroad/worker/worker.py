"""A worker's threads, from its start to its stop. It runs as a process, or inside the application's own."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection

from postroad.core.errors import CodecUnavailable, PostroadError, StoreUnavailable, describe
from postroad.sending.intake import Intake, Source
from postroad.stores.pool import IDLE_SECONDS
from postroad.telemetry.logs import log
from postroad.worker.cancellations import watch_cancellations
from postroad.worker.connection_watchdog import watch_connections
from postroad.worker.dispatcher import Dispatcher
from postroad.worker.pipe import CannotStart, Limits, Ready, SourceStatus
from postroad.worker.runtime import Runtime
from postroad.worker.sources import run_source, unique_names
from postroad.worker.ticker import Ticker
from postroad.worker.watchdog import CANCELLATION_GRACE, Watchdog

_TICK = 0.1


def open_runtime(create: Callable[[], Runtime], supervisor: Connection) -> Runtime | None:
    """Open a worker's resources and register it, or tell the supervisor why that is impossible."""
    try:
        with ExitStack() as stack:
            runtime = stack.enter_context(create())
            runtime.store.presence.join(runtime.worker, runtime.app.name, os.getpid())
            if runtime.app.excluded:
                runtime.store.workers.record_excluded(runtime.worker, runtime.app.excluded)
            stack.pop_all()
            return runtime
    except Exception as error:
        if not isinstance(error, PostroadError):
            log.exception("the worker could not start")
        text = str(error) if isinstance(error, PostroadError) else describe(error)
        supervisor.send(CannotStart(text, isinstance(error, StoreUnavailable | CodecUnavailable)))
        return None


class Worker:
    """This class never ends its process. `worker.process` extends it with all that does."""

    def __init__(
        self, runtime: Runtime, supervisor: Connection, limits: Limits, signalled: threading.Event
    ) -> None:
        self._runtime = runtime
        self._supervisor = supervisor
        self._grace = limits.grace
        self._signalled = signalled
        self._stop = threading.Event()  # after a signal, or on retiring
        self._closed = threading.Event()
        self._watchdog = self._new_watchdog()
        self._dispatcher = Dispatcher(runtime, self._watchdog.expect, limits.max_bytes, limits.max_runs)
        has_schedules = any(each.timetable for each in runtime.app.to_run)
        self._ticker = Ticker(runtime.app, self._dispatcher.expect) if has_schedules else None
        if self._ticker:  # before the worker reports ready, so that `--until-idle` waits for these ticks
            self._ticker.send_due()

    def _new_watchdog(self) -> Watchdog:
        return Watchdog()

    def _abort(self) -> None:
        """Called if the supervisor has gone, or one of the worker's own threads has failed."""
        self._signalled.set()

    def run(self) -> bool:
        """Work until told to stop. Returns whether every handler had ended by then."""
        dispatcher, store = self._dispatcher, self._runtime.store
        self._supervisor.send(Ready())
        dispatching = self._start("dispatcher", dispatcher.serve)
        self._start("completer", dispatcher.completer.serve)
        self._start("connections", lambda: watch_connections(dispatcher.executors, self._closed))
        self._start("cancellations", lambda: watch_cancellations(store, dispatcher.executors, self._closed))
        if self._ticker:
            self._start("ticker", partial(self._ticker.serve, self._stop))
        self._start("listener", lambda: store.listen(dispatcher.on_notification, self._stop))
        declared = self._runtime.app.sources
        sources = list(map(self._start_source, declared, unique_names(declared)))
        reported, exit_by = SourceStatus(False), math.inf
        while dispatching.is_alive() and time.monotonic() < exit_by:
            dispatching.join(_TICK)
            if self._supervisor.poll():
                self._abort()  # Nobody sends this worker's heartbeats any more.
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
        self._stop_claiming()
        self._cancel_unfinished(dispatching)
        exit_by = min(exit_by, time.monotonic() + self._grace)
        for _, serving in sources:
            serving.join(max(0, exit_by - time.monotonic()))
        return not dispatcher.executors()

    def close(self) -> None:
        """Wait for the last handlers, however long they take. Then end the threads, and close resources."""
        while self._dispatcher.executors():
            time.sleep(_TICK)
        self._closed.set()
        self._dispatcher.completer.stop()
        self._runtime.__exit__()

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
        return intake, self._start(name, lambda: run_source(source, intake))

    def _start(self, name: str, serve: Callable[[], None]) -> threading.Thread:
        def serve_or_abort() -> None:
            try:
                serve()
            except BaseException:
                log.exception("the worker's %s failed", name)
                self._abort()

        thread = threading.Thread(target=serve_or_abort, name=f"postroad-{name}", daemon=True)
        thread.start()
        return thread
