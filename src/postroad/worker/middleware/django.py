"""Treats each run as Django treats a request, whether or not its handler takes `db`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from asgiref.sync import ThreadSensitiveContext

from postroad.core.errors import MissingExtra
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.drivers.django_connections import FreshConnections, ReusableConnection, supplier
from postroad.worker.invoker import Invoker
from postroad.worker.middleware_protocol import Middleware, Step
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Runtime

_TAKES_EXECUTOR = "executor" in inspect.signature(ThreadSensitiveContext).parameters


class DjangoRequest(Middleware):
    """A run takes its connection to PostgreSQL from the worker's pool, at its first query."""

    def __init__(self, runtime: Runtime, runner: SubscriptionRunner, invoker: Invoker) -> None:
        self._runtime = runtime
        self._runner = runner
        self._invoker = invoker
        self._fresh = FreshConnections()
        self._taken: dict[str, ReusableConnection] = {}  # by alias

    def around_step(self, step: Step) -> Step:
        return partial(self._run, step)

    async def _run(self, step: Step, work: UnitOfWork) -> None:
        invoker = self._invoker
        supplier.set(partial(self._supply, work))
        if invoker.thread.is_in_use:
            await invoker.call_sync(self._fresh.begin)
        try:
            if not invoker.is_async:
                await step(work)
            elif _TAKES_EXECUTOR:
                # Django's async queries then run on this run's thread, instead of a shared thread.
                async with ThreadSensitiveContext(executor=invoker.thread):
                    await step(work)
            else:
                raise MissingExtra("An async handler beside Django", "django")
        finally:
            if invoker.thread.is_in_use:
                await invoker.call_sync(self._end)

    def _supply(
        self, work: UnitOfWork, db: Any, parameters: dict[str, Any], connect: Callable[[], Any]
    ) -> Any:
        if not (work.open and self._invoker.thread.is_current):
            # The handler started this thread or process, so we cannot tell when it ends.
            return connect()
        if db.alias not in self._taken:
            # A run that already holds a connection must not wait for another, or all runs could deadlock.
            holds_one = bool(self._taken or self._runner.driver)
            with self._invoker.timeout_paused():
                idle = self._runtime.connections.reserve(
                    (ReusableConnection, db.alias), self._runner.id, holds_one
                )
            self._taken[db.alias] = idle or ReusableConnection()
        return self._taken[db.alias].supply(db, parameters, connect)

    def _end(self) -> None:
        while self._taken:
            alias, connection = self._taken.popitem()
            connection.check_in()
            self._runtime.store.slots.put((ReusableConnection, alias), self._runner.id, connection)
        self._fresh.end()
