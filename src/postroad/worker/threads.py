"""Threads for blocking work."""

import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import Context
from functools import partial
from typing import Any, TypeAlias

from postroad.worker import thread_locals

Job: TypeAlias = Callable[[], object]

_IDLE_SECONDS = 10.0


class Threads(Executor):
    """As many as there are jobs, each ending once it has been idle for a while.

    The standard pool never shrinks, and a process that is forked on one of its threads cannot exit cleanly.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[queue.SimpleQueue[Job | None]] = []
        self._is_closed = False

    def start(self, job: Job) -> None:
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=[inbox], name="postroad-handler", daemon=False).start()
        inbox.put(job)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self.start(partial(_complete, future, partial(function, *arguments, **named)))
        return future

    def _serve(self, inbox: queue.SimpleQueue[Job | None]) -> None:
        job = inbox.get()
        while job:
            modules = len(sys.modules)
            with thread_locals.preserved():
                Context().run(job)
            if len(sys.modules) != modules:
                return  # A new module may have thread-local values, which were not put back.
            job = None  # or an idle thread would keep its last messages in memory
            job = self._next(inbox)

    def _next(self, inbox: queue.SimpleQueue[Job | None]) -> Job | None:
        with self._lock:
            if self._is_closed:
                return None
            self._idle.append(inbox)
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    return None
            return inbox.get()  # it was given a job at the last moment

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop().put(None)


class PinnedThread(Executor):
    """The one thread on which an executor's sync functions run, as Django's connections belong to one.

    It is the executor's own. An executor that runs on the event loop borrows one when it first needs it.
    """

    def __init__(self, borrow_from: Threads | None) -> None:
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._borrow_from = borrow_from
        self._ident = None if borrow_from else threading.get_ident()
        self.is_in_use = borrow_from is None

    @property
    def is_current(self) -> bool:
        return self._ident == threading.get_ident()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put(partial(_complete, future, partial(function, *arguments, **named)))
        if self._borrow_from and not self.is_in_use:
            self.is_in_use = True
            self._borrow_from.start(self.serve)
        return future

    def serve(self) -> None:
        """Run what is submitted, until `stop`."""
        self._ident = threading.get_ident()
        while job := self._jobs.get():
            job()

    def stop(self) -> None:
        self._jobs.put(None)


def _complete(future: Future[Any], job: Job) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
