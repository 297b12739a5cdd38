"""A worker process, from its first word with the supervisor to its exit."""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from postroad.core.errors import PostroadError, StoreUnavailable
from postroad.engine import tracing
from postroad.engine.application import Application, Source
from postroad.engine.dispatcher import Dispatcher
from postroad.engine.intake import Intake
from postroad.engine.logs import log
from postroad.engine.outcomes import describe
from postroad.engine.pipe import CannotStart, Leaving, Orders, Ready, Sources, TimedOut
from postroad.engine.runtime import Runtime
from postroad.engine.silent_lines import watch_lines
from postroad.engine.watchdog import Watchdog
from postroad.stores.protocol import LEASE

_TICK = 0.1
_GRACE_BESIDE_STUCK_TRANSACTION = 0.5


class Worker:
    def __init__(self, runtime: Runtime, supervisor: Connection, grace: float, stop: threading.Event) -> None:
        self._runtime = runtime
        self._supervisor = supervisor
        self._grace = grace
        self._stop = stop
        self._watchdog = Watchdog()
        self._dispatcher = Dispatcher(runtime, self._watchdog.expect)

    def run(self) -> bool:
        """Work until told to stop. Returns whether every handler had ended by then."""
        dispatcher = self._dispatcher
        dispatching = _start("dispatcher", dispatcher.serve)
        _start("completer", dispatcher.completer.serve)
        _start("lines", lambda: watch_lines(dispatcher.batches))
        _start("listener", lambda: self._runtime.store.listen(dispatcher.take_hint, self._stop))
        sources = [self._start_source(source) for source in self._runtime.app.sources]
        told, leave_by = Sources(False), float("inf")
        while dispatching.is_alive() and time.monotonic() < leave_by:
            dispatching.join(_TICK)
            if self._supervisor.poll():
                _exit(1)  # it has gone, so nobody vouches for this worker's claims any more
            refusal = next((intake.refusal for intake, _ in sources if intake.refusal), None)
            if told != (news := Sources(all(intake.is_idle for intake, _ in sources), refusal)):
                self._supervisor.send(told := news)
            for batch in self._watchdog.overdue(dispatcher.batches()):
                log.warning(
                    "%s ran past its timeout, so its worker is replaced", batch.flow.subscription.name
                )
                self._supervisor.send(TimedOut(batch.abandon()))
                self._stop.set()
                if batch.flow.driver:
                    leave_by = min(leave_by, time.monotonic() + _GRACE_BESIDE_STUCK_TRANSACTION)
            if self._stop.is_set():
                dispatcher.stop()
                leave_by = min(leave_by, time.monotonic() + self._grace)
        for _, serving in sources:
            serving.join(max(0, leave_by - time.monotonic()))
        return not dispatcher.batches()

    def _start_source(self, source: Source) -> tuple[Intake, threading.Thread]:
        intake = Intake(
            self._runtime.app, self._runtime.worker, source.name, self._stop, self._dispatcher.wake
        )
        return intake, _start(source.name, lambda: source.serve(intake))


def _start(name: str, serve: Callable[[], None]) -> threading.Thread:
    def serve_or_die() -> None:
        try:
            serve()
        except BaseException:
            log.exception("the worker's %s failed", name)
            _exit(1)

    thread = threading.Thread(target=serve_or_die, name=f"postroad-{name}", daemon=True)
    thread.start()
    return thread


def _exit(code: int) -> NoReturn:
    """Without waiting for threads, as one may be a handler that never ends."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


def main() -> NoReturn:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGTERM, signal.SIGINT))
    supervisor = Connection(int(sys.argv[1]))
    os.set_inheritable(supervisor.fileno(), False)
    try:
        _serve(supervisor, stop)
    except (EOFError, ConnectionError):
        _exit(1)  # the supervisor has gone
    tracing.flush()
    _exit(0)


def _serve(supervisor: Connection, stop: threading.Event) -> None:
    orders: Orders = supervisor.recv()
    sys.path[:] = orders.path
    try:
        app: Application = pickle.loads(orders.load)()
        app.store.idle_limit = LEASE
        runtime = Runtime(app, orders.worker).__enter__()
        app.store.presence.join(orders.worker, app.name, os.getpid())
    except Exception as error:
        if not isinstance(error, PostroadError):
            log.exception("the worker could not start")
        text = str(error) if isinstance(error, PostroadError) else describe(error)
        supervisor.send(CannotStart(text, isinstance(error, StoreUnavailable)))
        return
    supervisor.send(Ready())
    has_drained = Worker(runtime, supervisor, orders.grace, stop).run()
    supervisor.send(Leaving())
    if has_drained:
        runtime.__exit__()
