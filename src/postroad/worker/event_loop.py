"""The worker's one event loop. On its own thread, a handler that blocks it cannot stop the worker."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

Result = TypeVar("Result")

# For `asyncio.to_thread`. With the default of a few, some hung calls would stall every other handler's.
_DEFAULT_EXECUTOR_THREADS = 256
_CLOSING_TIMEOUT = 5.0


class _DefaultExecutor(ThreadPoolExecutor):
    """Knows the jobs that each run has under way."""

    def __init__(self, running_task: Callable[[], asyncio.Task[Any] | None]) -> None:
        super().__init__(_DEFAULT_EXECUTOR_THREADS, "asyncio")
        self._running_task = running_task
        self.jobs: dict[Future[Any], asyncio.Task[Any] | None] = {}

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        job = super().submit(function, *arguments, **named)
        self.jobs[job] = self._running_task()
        job.add_done_callback(self.jobs.pop)
        return job


class EventLoop:
    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._roots: WeakKeyDictionary[asyncio.Task[Any], asyncio.Task[Any]] = WeakKeyDictionary()
        self._default_executor = _DefaultExecutor(self.running_task)
        self._has_answered = True
        self._is_closing = False

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        import uvloop  # it halves the cost of a round trip to the database

        loop = uvloop.new_event_loop()
        loop.set_task_factory(self._create_task)
        loop.set_default_executor(self._default_executor)
        self._thread = threading.Thread(target=self._serve, args=[loop], name="postroad-loop", daemon=True)
        self._thread.start()
        return loop

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._is_closing:
            with suppress(SystemExit, KeyboardInterrupt):  # raised by a task that a handler started
                loop.run_forever()
        loop.close()

    def _create_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """Remember which run a task belongs to, in case it blocks the loop."""
        task = self._new_task(loop, coroutine, **options)
        if parent := asyncio.current_task(loop):
            self._roots[task] = self._roots.get(parent, parent)
        return task

    def _new_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        return asyncio.Task(coroutine, loop=loop, **options)

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def call_soon(self, function: Callable[[], object]) -> None:
        """From any thread."""
        with self._starting:
            self._loop.call_soon_threadsafe(function, context=Context())

    def start(self, coroutines: list[Coroutine[Any, Any, None]]) -> None:
        def create_tasks() -> None:
            for coroutine in coroutines:
                task = asyncio.Task(coroutine)
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        self.call_soon(create_tasks)

    def wait(self, awaitable: Awaitable[Result]) -> Result:
        """Block this thread until the loop has run something."""

        async def caught() -> tuple[Any, BaseException | None]:
            try:
                return await awaitable, None
            except BaseException as error:
                return None, error

        with self._starting:
            future = asyncio.run_coroutine_threadsafe(caught(), self._loop)
        result: Result
        result, error = future.result()
        if error is not None:
            raise error
        return result

    def has_stray_tasks(self) -> bool:
        """Whether the calling task has started any, itself or through others, that are still running."""
        if not self.is_current:
            return False
        caller = asyncio.current_task()
        return any(root is caller and not task.done() for task, root in list(self._roots.items()))

    async def join_threads(self, task: asyncio.Task[Any]) -> None:
        """Wait for what a task has passed to `asyncio.to_thread`, which cancelling does not stop."""
        jobs = [job for job, owner in self._default_executor.jobs.copy().items() if owner is task]
        await asyncio.gather(*map(asyncio.wrap_future, jobs), return_exceptions=True)

    def is_stalled(self) -> bool:
        """Whether the loop has failed to turn since the last call."""
        if not self._has_answered:
            return True
        self._has_answered = False
        self.call_soon(lambda: setattr(self, "_has_answered", True))
        return False

    def running_task(self) -> asyncio.Task[Any] | None:
        """The task that has the loop now, or the one that started it."""
        task = asyncio.current_task(self._loop)
        return self._roots.get(task, task) if task else None

    def close(self) -> None:
        """Lets what was started end first, such as the closing of connections."""

        async def finish() -> None:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=_CLOSING_TIMEOUT)

        if self._thread:
            self.wait(finish())
            self.call_soon(self._release)

    def _release(self) -> None:
        self._is_closing = True
        self._loop.stop()


class BorrowedEventLoop(EventLoop):
    """The application's own loop, so that async handlers can share its clients and pools."""

    def __init__(self, loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
        super().__init__()
        self._loop, self._thread = loop, thread
        self._their_factory: Any = None
        self.call_soon(self._borrow)

    def _borrow(self) -> None:
        self._their_factory = self._loop.get_task_factory()
        self._loop.set_task_factory(self._create_task)

    def _new_task(self, loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        return (self._their_factory or super()._new_task)(loop, coroutine, **options)

    def _release(self) -> None:
        if self._loop.get_task_factory() == self._create_task:
            self._loop.set_task_factory(self._their_factory)
