"""Cancels an async handler at its timeout. One timer serves many runs, as one for each is dear."""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

from postroad.core.signals import HandlerTimeout

Result = TypeVar("Result")


class Alarm:
    """Used on the event loop, by one run at a time, and by one task until `stop`."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout or 0.0
        self._task: asyncio.Task[Any] | None = None
        self._deadline: float | None = None  # of the run under way
        self._timer: asyncio.TimerHandle | None = None
        self._has_rung = False

    async def watch(self, work: Awaitable[Result]) -> Result:
        self._deadline = time.monotonic() + self._timeout
        if self._timer is None and self._timeout:
            self._task = asyncio.current_task()
            self._timer = asyncio.get_running_loop().call_later(self._timeout, self._ring)
        try:
            return await work
        except asyncio.CancelledError:
            if self._has_rung:
                raise HandlerTimeout(self._timeout) from None
            raise
        finally:
            self._deadline = None
            if self._has_rung and self._task:
                self._has_rung = False
                self._task.uncancel()

    async def watch_once(self, work: Awaitable[Result]) -> Result:
        try:
            return await self.watch(work)
        finally:
            self.stop()

    def _ring(self) -> None:
        self._timer = None
        if self._task and self._deadline is not None:
            if (left := self._deadline - time.monotonic()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._ring)
            else:
                self._has_rung = self._task.cancel()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
