"""Runs the application's code in a context of its own, on the right thread, and within its timeout."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from typing import Any, TypeVar

from postroad.core.coroutines import run_now
from postroad.core.runs.signals import HandlerTimeout
from postroad.worker.event_loop import EventLoop
from postroad.worker.threads import PinnedThread

Result = TypeVar("Result")


class _Uncancellable(asyncio.Future[Any]):
    """A task that is cancelled while it awaits one of these learns of that once the result has come."""

    def cancel(self, msg: object = None) -> bool:
        return False


class Invoker:
    """Serves one executor, and so one run at a time.

    A run whose functions are all sync stays on the executor's thread. Any other is a task on the event
    loop, and its sync functions go to the pinned thread, in the same context.
    """

    def __init__(self, loop: EventLoop, thread: PinnedThread, is_async: bool, timeout: float | None) -> None:
        self.is_async = is_async
        self.thread = thread
        self.timeout = timeout or math.inf
        self.deadline = math.inf  # on the monotonic clock; the executor sets it, and the watchdog reads it
        self.excused_seconds = 0.0  # of the current run, for which another one has blocked the event loop
        self.task: asyncio.Task[Any] | None = None
        self.is_interrupted = False  # The application has cancelled all its loop's tasks, as at a shutdown.
        self._loop = loop
        self._context = Context()
        self._timer: asyncio.TimerHandle | None = None  # reused across runs, as a timer for each is slow
        self._has_timed_out = False

    async def run(self, coroutine: Coroutine[Any, Any, None], context: Context) -> BaseException | None:
        """Returns whatever it raised."""
        if not self.is_async:
            try:
                context.run(run_now, coroutine)
            except BaseException as error:
                return error
            return None
        if self._loop.is_current:
            return await self._as_task(coroutine, context)
        return self._wait_for_task(coroutine, context)

    async def _as_task(self, coroutine: Coroutine[Any, Any, None], context: Context) -> BaseException | None:
        self._context, self._has_timed_out = context, False
        self.task = asyncio.Task(_caught(coroutine), context=context)
        if self._timer is None and self.timeout < math.inf:
            self._check_deadline()
        try:
            error: BaseException | None = await self.task
        except asyncio.CancelledError as cancelled:  # before its first step, or after its last
            coroutine.close()
            error = cancelled
        self.is_interrupted = bool((caller := asyncio.current_task()) and caller.cancelling())
        if self._has_timed_out:  # so that no retry overlaps them; if they take long, the worker retires
            await self._loop.join_threads(self.task)
        self.task = None
        is_timeout = self._has_timed_out and isinstance(error, asyncio.CancelledError)
        return HandlerTimeout(self.timeout) if is_timeout else error

    def _wait_for_task(self, coroutine: Coroutine[Any, Any, None], context: Context) -> BaseException | None:
        errors: list[BaseException | None] = []

        async def supervise() -> None:
            try:
                errors.append(await self._as_task(coroutine, context))
            finally:
                self._stop_timer()
                self.thread.stop()

        self._loop.start([supervise()])
        self.thread.serve()
        return errors[0]

    def start_timeout(self, now: float, seconds: float) -> None:
        self.deadline, self.excused_seconds = now + seconds, 0.0

    def seconds_left(self) -> float:
        return self.deadline + self.excused_seconds - time.monotonic()

    def _check_deadline(self) -> None:
        self._timer = None
        if self.task:
            if (left := self.seconds_left()) > 0:
                self._timer = self.task.get_loop().call_later(min(left, self.timeout), self._check_deadline)
            else:
                self._has_timed_out = self.task.cancel()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def call_async(self, awaitable: Awaitable[Result]) -> Result:
        if not self.is_async:  # a plain function has turned out to return a coroutine
            return self._await_from_thread(awaitable)
        try:
            return await awaitable
        except asyncio.CancelledError:
            if self._has_timed_out:
                raise HandlerTimeout(self.timeout) from None  # which middleware can catch as an `Exception`
            raise

    def _await_from_thread(self, awaitable: Awaitable[Result]) -> Result:
        results: list[Result] = []

        async def collect() -> None:
            results.append(await awaitable)

        if (error := self._wait_for_task(collect(), copy_context())) is not None:
            raise error
        return results[0]

    async def call_sync(self, function: Callable[[], Result]) -> Result:
        if not self.is_async:
            return function()
        loop, task = asyncio.get_running_loop(), self.task
        done = _Uncancellable()

        def submit() -> None:
            called = self.thread.submit(self._context.run, function)
            called.add_done_callback(lambda _: self._loop.call_soon(lambda: done.set_result(called)))

        # Later, because a context can be entered by only one thread, and this one is still in it.
        loop.call_soon(submit, context=Context())
        try:
            await done
        except asyncio.CancelledError:
            # The function has run, and its caller must learn that. The next await is cancelled instead.
            assert task
            task.uncancel()
            task.cancel()
        result: Result = done.result().result()
        return result

    def cancel(self) -> None:
        """From any thread."""
        self._loop.call_soon(lambda: self.task and self.task.cancel())

    @contextmanager
    def timeout_paused(self) -> Iterator[None]:
        """For a wait that is the fault of other messages."""
        left, self.deadline = self.deadline - time.monotonic(), math.inf
        try:
            yield
        finally:
            self.deadline = time.monotonic() + left

    def close(self) -> None:
        self._context = Context()  # The last run's refers back to this, and cycles are slow to collect.
        self._stop_timer()
        self.thread.stop()


async def _caught(coroutine: Coroutine[Any, Any, None]) -> BaseException | None:
    """A task that raised `SystemExit` would stop the loop."""
    try:
        await coroutine
    except BaseException as error:
        return error
    return None
