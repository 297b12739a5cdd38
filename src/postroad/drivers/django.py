"""Django's connections. A handler runs inside `atomic()` on the default one, so the ORM joins in."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import quote, urlencode

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.drivers import catalogue
from postroad.drivers.protocol import (
    Awaited,
    CommitRefused,
    Connection,
    HandlerConnection,
    refuse_escape,
    stay_open,
)
from postroad.drivers.sqlite import CommitGuard

_ACTIVE = 1  # libpq's status while a statement is under way
_LIBPQ = ("ssl", "service", "passfile")  # the OPTIONS that it may take to connect


def adapt(tx: Any) -> Connection:
    if tx.vendor not in ("sqlite", "postgresql"):
        raise StoreError(f"Django is connected to {tx.vendor}, and it must be connected to the bus's store")
    tx.ensure_connection()
    tx.validate_no_broken_transaction()
    return catalogue.adapt_dbapi(tx.vendor, tx.connection, tx.connection)


def url_of(db: Any) -> str:
    """The URL of a connection's database, which in a test is Django's test database."""
    settings = db.settings_dict
    if db.vendor != "sqlite":
        given = {
            name.lower(): settings[name] for name in ("HOST", "PORT", "USER", "PASSWORD") if settings[name]
        }
        given |= {name: value for name, value in settings["OPTIONS"].items() if name.startswith(_LIBPQ)}
        return f"{db.vendor}:///{quote(settings['NAME'])}?{urlencode(given, quote_via=quote)}"
    if db.is_in_memory_db():
        raise StoreError(
            "Django's database is in memory, where the bus cannot reach it: "
            'name a file in DATABASES, as "TEST": {"NAME": "test.db"}'
        )
    return f"sqlite:///{settings['NAME']}"


class DjangoHandlerConnection(HandlerConnection):
    """Django keeps a connection for each thread; this uses that of the thread that calls `begin`."""

    def __init__(self) -> None:
        self._atomic = ExitStack()
        self._savepoint = ""
        self._hooks_at_savepoint = 0
        self._hooks: list[Callable[[], object]] = []
        self._guard: CommitGuard | None = None
        self._since: float | None = None  # None while a handler runs, outside its statements
        self._connect()

    def _connect(self) -> None:
        self._db: Any = connections[DEFAULT_DB_ALIAS]
        self.connection = adapt(self._db)

    async def begin(self) -> None:
        self._connect()
        self._since = time.monotonic()
        self._atomic.enter_context(transaction.atomic())
        self._atomic.enter_context(self._db.execute_wrapper(self._only_in_transaction))
        if isinstance(self.connection.raw, sqlite3.Connection):
            self._guard = CommitGuard(self.connection.raw)

    def _only_in_transaction(
        self, execute: Callable[..., Any], sql: str, values: Any, many: bool, context: Any
    ) -> Any:
        if self._has_ended():
            raise CommitRefused
        if isinstance(sql, str):
            refuse_escape(sql)
        # While an iterator makes its rows, it is the server that waits.
        outer, self._since = self._since, None if isinstance(values, Iterator) else time.monotonic()
        try:
            return execute(sql, values, many, context)
        finally:
            self._since = outer

    def awaited(self) -> Awaited | None:
        raw, since = self.connection.raw, self._since
        with suppress(Exception):  # it is SQLite's, or has just been closed
            if since is not None and raw.info.transaction_status == _ACTIVE:
                return Awaited(since, raw.fileno(), raw.info.backend_pid)
        return None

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
        # Django connects again as it leaves `atomic()`, so its present connection says nothing of ours.
        raw = self.connection.raw
        return self._db.connection is not raw or bool(getattr(raw, "closed", False))

    def lend(self) -> object:
        if self._guard:
            self._guard.armed = True
        self._since = None
        self._db.close = stay_open  # background code often calls close_old_connections()
        return self._db

    async def take_back(self, succeeded: bool) -> None:
        if self._guard:
            self._guard.armed = False
        del self._db.close
        self._since = time.monotonic()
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
