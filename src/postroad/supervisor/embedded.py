"""A supervisor and one worker inside the application's own process."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Self

from postroad.core.errors import PostroadError
from postroad.core.runs.unit_of_work import current_work
from postroad.supervisor.supervisor import EXIT_MARGIN, Supervisor
from postroad.supervisor.worker_thread import WorkerThread, with_own_store
from postroad.telemetry.logs import enable_logger, log
from postroad.worker.application import Application
from postroad.worker.event_loop import BorrowedEventLoop, EventLoop
from postroad.worker.pipe import Limits

_POLL, _EXIT_POLL = 0.01, 0.25  # seconds


class Running:
    """A bus's handlers, running in this process. `Bus.running` returns it, for `with` or `async with`."""

    def __init__(self, load: Callable[[], Application | None], limits: Limits, until_idle: bool) -> None:
        self._load = load
        self._limits = limits
        self._until_idle = until_idle
        self._service: _Service | None = None

    def start(self) -> Self:
        """Start without a `with` block, as in a notebook. It returns once the handlers are running.

        Returns:
            This object, whose `stop` ends them.

        Raises:
            DeclarationError: A handler cannot run as it is declared.
            PostroadError: The store cannot be used, a resource failed to open, or it is running already.
        """
        if service := self._launch(EventLoop):
            try:
                service.wait_until_ready()
            except BaseException:
                self._end(until_idle=False)
                raise
        return self

    def stop(self) -> None:
        """Claim no more messages, give running handlers their `grace`, and close the resources.

        Raises:
            PostroadError: With `until_idle`, a source keeps failing.
        """
        self._end(self._until_idle)

    def _launch(self, new_loop: Callable[[], EventLoop]) -> "_Service | None":
        if self._service or current_work.get():
            raise PostroadError("the handlers are running already: start them once, and not from a handler")
        if app := self._load():
            enable_logger()
            self._service = _Service(app, self._limits, new_loop)
        return self._service

    def _end(self, until_idle: bool) -> None:
        service, self._service = self._service, None
        if service:
            service.stop(until_idle)

    async def _end_from_loop(self, until_idle: bool) -> None:
        service = self._service
        try:
            await _on_own_thread(partial(self._end, until_idle))
        finally:
            if service:  # If the wait for idleness was cancelled, the handlers must stop all the same.
                service.request_stop()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._end(self._until_idle and kind is None)

    async def __aenter__(self) -> Self:
        new_loop = partial(BorrowedEventLoop, asyncio.get_running_loop(), threading.current_thread())
        if service := self._launch(new_loop):
            try:
                await _on_own_thread(service.wait_until_ready)
            except BaseException:
                await self._end_from_loop(until_idle=False)
                raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._end_from_loop(self._until_idle and kind is None)


def _on_own_thread(function: Callable[[], None]) -> Awaitable[None]:
    """The handlers may have filled the loop's default executor."""
    thread = ThreadPoolExecutor(1)
    done = asyncio.wrap_future(thread.submit(function))
    thread.shutdown(wait=False)
    return done


class _Service:
    """The supervisor's thread."""

    def __init__(self, app: Application, limits: Limits, new_loop: Callable[[], EventLoop]) -> None:
        self._name, self._grace = app.name, limits.grace
        start_worker = partial(WorkerThread, app, limits, new_loop)
        self._supervisor = Supervisor(with_own_store(app), start_worker, 1, limits.grace)
        self._error: BaseException | None = None
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="postroad-supervisor", daemon=True)
        self._thread.start()
        threading.Thread(target=self._stop_at_exit, name="postroad-exit", daemon=True).start()

    def _stop_at_exit(self) -> None:
        """Python waits for the handlers' threads before it runs `atexit`, and new messages keep them busy."""
        while not self._stop_requested.wait(_EXIT_POLL):
            if not threading.main_thread().is_alive():
                self.request_stop()

    def _serve(self) -> None:
        try:
            with closing(self._supervisor):
                self._supervisor.run()
        except BaseException as error:
            self._error = error
            if self._supervisor.has_run.is_set():
                log.exception("%s: the handlers have stopped", self._name)

    def wait_until_ready(self) -> None:
        while self._thread.is_alive() and not self._supervisor.has_run.wait(_POLL):
            pass
        self._raise_error()

    def request_stop(self) -> None:
        self._stop_requested.set()
        self._supervisor.stop()

    def stop(self, until_idle: bool) -> None:
        try:
            if until_idle:
                self._supervisor.stop_when_idle()
                while self._thread.is_alive() and not self._stop_requested.is_set():
                    time.sleep(_POLL)
        finally:
            self.request_stop()
            self._thread.join(self._grace + EXIT_MARGIN)
        if self._thread.is_alive():
            log.warning("%s: not stopped yet, as a handler or the store does not respond", self._name)
        self._raise_error()

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error
