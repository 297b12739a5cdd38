"""Treats each run as Django treats a request, whether or not its handler takes `db`."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from asgiref.sync import ThreadSensitiveContext
from django.db.backends.base.base import BaseDatabaseWrapper

from postroad.core.coroutines import run_now
from postroad.core.errors import MissingExtra
from postroad.core.unit_of_work import UnitOfWork
from postroad.drivers.django import DjangoOnPostgres
from postroad.drivers.django_connections import (
    close_old_connections,
    in_transactions,
    intercept_connections,
    supplier,
)
from postroad.drivers.protocol import Lender
from postroad.worker.connections import Connections
from postroad.worker.invoker import Invoker
from postroad.worker.middleware.protocol import Middleware, Step

_TAKES_EXECUTOR = "executor" in inspect.signature(ThreadSensitiveContext).parameters


class DjangoRequest(Middleware):
    """The default connection comes from the worker's pool at a run's first query, and goes back after it."""

    def __init__(self, connections: Connections, invoker: Invoker, has_db: bool) -> None:
        self._connections = connections
        self._invoker = invoker
        self._has_db = has_db
        self._lender: Lender | None = None
        self._in_transaction: list[Any] = []  # before the run: the handler's `db`, or a test's connection

    def around_step(self, step: Step) -> Step:
        intercept_connections()
        return partial(self._run, step)

    async def _run(self, step: Step, work: UnitOfWork) -> None:
        invoker = self._invoker
        supplier.set(partial(self._supply, work))
        if invoker.thread.is_in_use:
            await invoker.call_sync(self._begin)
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

    def _begin(self) -> None:
        self._in_transaction = in_transactions()
        close_old_connections()

    def _supply(
        self, work: UnitOfWork, db: Any, parameters: dict[str, Any], connect: Callable[[], Any]
    ) -> Any:
        if not (work.open and self._invoker.thread.is_current):
            return connect()  # a thread or process that the handler started, whose end we cannot see
        if self._lender is None:
            with self._invoker.timeout_paused():
                # A run that has `db` too must not wait, since all the others might be waiting as well.
                self._lender = run_now(self._connections.take(BaseDatabaseWrapper, may_exceed=self._has_db))
        return cast(DjangoOnPostgres, self._lender.connection).kept.supply(db, parameters, connect)

    def _end(self) -> None:
        lender, self._lender = self._lender, None
        if lender:
            lender.connection.detach()
            self._connections.put(BaseDatabaseWrapper, lender, is_reusable=True)
        close_old_connections(spared=self._in_transaction)
