"""Django's connections. A handler runs inside `atomic()` on the default one, so the ORM joins in."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.drivers import catalogue
from postroad.drivers.protocol import CommitRefused, Connection, HandlerConnection, stay_open
from postroad.drivers.sqlite import CommitGuard


def adapt(tx: Any) -> Connection:
    if tx.vendor not in ("sqlite", "postgresql"):
        raise StoreError(f"Django is connected to {tx.vendor}, and it must be connected to the bus's store")
    tx.ensure_connection()
    tx.validate_no_broken_transaction()
    return catalogue.adapt_dbapi(tx.vendor, tx.connection, tx.connection)


class DjangoHandlerConnection(HandlerConnection):
    """Django keeps a connection for each thread; this uses that of the thread that calls `begin`."""

    def __init__(self) -> None:
        self._atomic = ExitStack()
        self._savepoint = ""
        self._hooks_at_savepoint = 0
        self._hooks: list[Callable[[], object]] = []
        self._guard: CommitGuard | None = None
        self._connect()

    def _connect(self) -> None:
        self._db: Any = connections[DEFAULT_DB_ALIAS]
        self.connection = adapt(self._db)

    async def begin(self) -> None:
        self._connect()
        self._atomic.enter_context(transaction.atomic())
        self._atomic.enter_context(self._db.execute_wrapper(self._only_in_transaction))
        if isinstance(self.connection.raw, sqlite3.Connection):
            self._guard = CommitGuard(self.connection.raw)

    def _only_in_transaction(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        if self._has_ended():
            raise CommitRefused
        return execute(*arguments)

    def _has_ended(self) -> bool:
        raw = self.connection.raw
        return not (raw.in_transaction if self._guard else raw.info.transaction_status)

    async def commit(self) -> None:
        # Django would call them at once, while SQLite's other writers are still kept out.
        self._hooks = [hook for _, hook, *_ in self._db.run_on_commit]
        self._db.run_on_commit = []
        self._atomic.close()

    def after_commit(self) -> Sequence[Callable[[], object]]:
        return self._hooks

    async def rollback(self) -> None:
        if self._db.in_atomic_block:
            transaction.set_rollback(True)
        self._atomic.close()

    async def close(self) -> None:
        connections[DEFAULT_DB_ALIAS].close()

    @property
    def is_broken(self) -> bool:
        return self._db.connection is None or bool(getattr(self._db.connection, "closed", False))

    def lend(self) -> object:
        if self._guard:
            self._guard.armed = True
        self._db.close = stay_open  # background code often calls close_old_connections()
        return self._db

    async def take_back(self, succeeded: bool) -> None:
        if self._guard:
            self._guard.armed = False
        del self._db.close
        if succeeded and (self._db.needs_rollback or self._has_ended()):
            raise CommitRefused("went on after a database error or a rollback")

    async def savepoint(self) -> None:
        self._savepoint = self._db.savepoint()
        self._hooks_at_savepoint = len(self._db.run_on_commit)

    async def renew_savepoint(self) -> None:
        self._db.savepoint_commit(self._savepoint)
        await self.savepoint()

    async def undo_to_savepoint(self) -> None:
        transaction.set_rollback(False)
        self._db.savepoint_rollback(self._savepoint)
        del self._db.run_on_commit[self._hooks_at_savepoint :]


async def open_for_handlers(address: Address, wanted: type) -> HandlerConnection:
    return DjangoHandlerConnection()
