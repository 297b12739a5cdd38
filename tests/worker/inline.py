"""A worker's real dispatcher, completer and threads running inside the test's own process."""

import os
import sys
import threading
from contextlib import contextmanager

from postroad.core.messages.ids import new_worker_id
from postroad.worker.dispatcher import Dispatcher
from postroad.worker.pipe import MAX_BYTES
from postroad.worker.runtime import Runtime
from tests.support.waiting import eventually


@contextmanager
def working(bus):
    """Yields a function that waits until nothing is ready, running or awaiting a retry."""
    worker, store, stop = new_worker_id(), bus.store, threading.Event()
    with Runtime(bus.application(), worker) as runtime:
        store.presence.join(worker, bus.name, os.getpid())
        dispatcher = Dispatcher(runtime, lambda runner: None, MAX_BYTES, max_runs=sys.maxsize)

        def send_heartbeats():
            while not stop.wait(1):
                store.presence.heartbeat(bus.name, {worker: os.getpid()})

        threads = [
            threading.Thread(target=serve, daemon=True) for serve in (dispatcher.serve, send_heartbeats)
        ]
        for thread in [*threads, threading.Thread(target=dispatcher.completer.serve, daemon=True)]:
            thread.start()
        try:
            yield lambda: eventually(
                lambda: not store.backlog.is_busy([runner.id for runner in runtime.runners])
            )
        finally:
            dispatcher.stop()
            stop.set()
            for thread in threads:
                thread.join(30)
            store.workers.take_over(worker, None)


def drain(bus):
    with working(bus) as until_idle:
        until_idle()
