"""A worker on threads of the supervisor's own process."""

import os
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from postroad.stores.opening import open_store
from postroad.stores.presence import LEASE
from postroad.supervisor.worker_handle import WorkerHandle
from postroad.worker.application import Application
from postroad.worker.event_loop import EventLoop
from postroad.worker.pipe import Exiting, Limits
from postroad.worker.runtime import Runtime
from postroad.worker.worker import Worker, open_runtime


def with_own_store(app: Application) -> Application:
    """A worker and a supervisor limit their store's connections, which must not limit anyone else's."""
    return replace(app, store=open_store(app.store.address))


class WorkerThread(WorkerHandle):
    def __init__(
        self, app: Application, limits: Limits, new_loop: Callable[[], EventLoop] = EventLoop
    ) -> None:
        ours, theirs = Pipe()
        super().__init__(ours)
        self.pid = os.getpid()
        self._limits = limits
        self._new_loop = new_loop
        self._stop = threading.Event()
        self._app = with_own_store(app)
        self._app.store.limit_idle_transactions(LEASE)
        self._thread = threading.Thread(
            target=self._serve, args=[theirs], name="postroad-worker", daemon=True
        )
        self._thread.start()

    def _serve(self, supervisor: Connection) -> None:
        def create_runtime() -> Runtime:
            return Runtime(self._app, self.id, limits=self._limits, loop=self._new_loop())

        with closing(supervisor), closing(self._app.store):
            if runtime := open_runtime(create_runtime, supervisor):
                # The supervisor releases the claims once this thread ends, so it outlasts every handler.
                with closing(Worker(runtime, supervisor, self._limits, self._stop)) as worker:
                    if not worker.run():
                        self.kill()
                    supervisor.send(Exiting())

    def _poll(self) -> None:
        if not self._thread.is_alive():
            self.exit_code = 0
            self._app.store.presence.leave(self.id)

    def stop(self) -> None:
        self._stop.set()

    def kill(self) -> None:
        pass  # Python cannot end a thread.
