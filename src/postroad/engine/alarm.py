"""Cancels an async handler at its timeout. One timer serves many runs, as one for each is dear."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

from postroad.core.signals import HandlerTimeout

Result = TypeVar("Result")


class Alarm:
    """Used on the event loop, by one run at a time."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout or 0.0
        self._running: tuple[asyncio.Task[Any], float] | None = None  # and its deadline
        self._timer: asyncio.TimerHandle | None = None
        self._has_rung = False

    async def watch(self, work: Awaitable[Result]) -> Result:
        task = asyncio.current_task()
        assert task
        self._running = task, time.monotonic() + self._timeout
        if self._timer is None and self._timeout:
            self._timer = task.get_loop().call_later(self._timeout, self._ring)
        try:
            return await work
        except asyncio.CancelledError:
            if self._has_rung:
                raise HandlerTimeout(self._timeout) from None
            raise
        finally:
            self._running = None
            if self._has_rung:
                self._has_rung = False
                task.uncancel()

    async def watch_once(self, work: Awaitable[Result]) -> Result:
        try:
            return await self.watch(work)
        finally:
            self.stop()

    def _ring(self) -> None:
        self._timer = None
        if self._running:
            task, deadline = self._running
            if (left := deadline - time.monotonic()) > 0:
                self._timer = task.get_loop().call_later(left, self._ring)
            else:
                self._has_rung = task.cancel()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
