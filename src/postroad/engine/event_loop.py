"""The worker's one event loop. On its own thread, a handler that blocks it cannot stop the worker."""

import asyncio
import threading
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

Result = TypeVar("Result")


class EventLoop:
    def __init__(self) -> None:
        self._starting = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closing = False

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        import uvloop  # it halves the cost of a round trip to the database

        loop = uvloop.new_event_loop()
        threading.Thread(target=self._serve, args=[loop], name="postroad-loop", daemon=True).start()
        return loop

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._is_closing:
            with suppress(SystemExit, KeyboardInterrupt):  # raised by a task that a handler started
                loop.run_forever()
        loop.close()

    def start(self, coroutines: list[Coroutine[Any, Any, None]]) -> None:
        def create_tasks() -> None:
            for task in map(asyncio.create_task, coroutines):
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

        with self._starting:
            self._loop.call_soon_threadsafe(create_tasks)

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

    def close(self) -> None:
        def stop() -> None:
            self._is_closing = True
            self._loop.stop()

        if "_loop" in vars(self):
            self._loop.call_soon_threadsafe(stop)
