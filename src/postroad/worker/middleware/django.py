"""Treats each run as Django treats a request, whether or not its handler takes `db`."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from asgiref.sync import ThreadSensitiveContext
from django.db.backends.base.base import BaseDatabaseWrapper

from postroad.core.errors import MissingExtra
from postroad.core.runs.unit_of_work import UnitOfWork, current_work, sends_at_once
from postroad.drivers.django_connections import (
    FreshConnections,
    KeptConnection,
    intercept_connections,
    supplier,
)
from postroad.worker.invoker import Invoker
from postroad.worker.middleware.protocol import Middleware, Step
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
        self._taken: dict[str, KeptConnection] = {}  # by alias

    def around_step(self, step: Step) -> Step:
        intercept_connections()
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
                # Django's async queries then run on this run's thread, and not on one that all share.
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
            return connect()  # a thread or process that the handler started, whose end we cannot see
        if db.alias not in self._taken:
            # A run that has one already must not wait, since all the others might be waiting as well.
            has_one = bool(self._taken or self._runner.driver)
            with self._invoker.timeout_paused():
                idle = self._runtime.connections.reserve((KeptConnection, db.alias), self._runner.id, has_one)
            self._taken[db.alias] = idle or KeptConnection()
        return self._taken[db.alias].supply(db, parameters, connect)

    def _end(self) -> None:
        while self._taken:
            alias, kept = self._taken.popitem()
            kept.take_back()
            self._runtime.store.slots.put((KeptConnection, alias), self._runner.id, kept)
        self._fresh.end()


def _send_at_once_from_hooks() -> None:
    """A handler without `db` commits by itself, and a hook's send belongs to that commit.

    Left for the acknowledgement, the send would be dropped if the handler failed later, while its rows stay.
    """
    on_commit: Any = BaseDatabaseWrapper.on_commit

    @wraps(on_commit)
    def register(db: Any, func: Any, *arguments: Any, **named: Any) -> None:
        work = current_work.get()
        is_own_commit = work is not None and work.scope.db is None and callable(func)
        on_commit(db, wraps(func)(partial(_call_apart, func)) if is_own_commit else func, *arguments, **named)

    BaseDatabaseWrapper.on_commit = register  # type: ignore[method-assign, assignment]


def _call_apart(hook: Callable[[], object]) -> object:
    token = sends_at_once.set(True)
    try:
        return hook()
    finally:
        sends_at_once.reset(token)


_send_at_once_from_hooks()
