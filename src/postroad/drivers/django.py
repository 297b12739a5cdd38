"""Django's connections. A handler runs inside `atomic()` on the default one, so the ORM joins in."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import quote, urlencode

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from postroad.core.address import Address
from postroad.core.errors import DeclarationError, StoreError
from postroad.drivers import catalogue
from postroad.drivers.django_connections import FreshConnections, KeptConnection, supplying
from postroad.drivers.postgres import UNLOCK, PostgresHandlerConnection, prepares
from postroad.drivers.protocol import Awaited, CommitRefused, Connection, Lender, refuse_escape, stay_open
from postroad.drivers.sqlite import SqliteHandlerConnection

_IDLE, _ACTIVE = 0, 1  # libpq's status outside a transaction, and while a statement is under way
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


class _Atomic:
    """Makes the default connection of the calling thread behave as it does inside `atomic()`."""

    def __init__(self) -> None:
        self.db: Any = None
        self._stack = ExitStack()
        self._is_entered = False
        self._fresh = FreshConnections()

    def begin(self) -> Any:
        """Returns a new default connection, so that nothing of an earlier run reaches the handler."""
        self._fresh.begin()
        self.db = connections[DEFAULT_DB_ALIAS]
        if self.db.in_atomic_block:
            raise DeclarationError(
                "Django is already inside atomic(), where a handler could not commit: in a test, use "
                "TransactionTestCase"
            )
        return self.db

    def end(self) -> None:
        if self.db is not None:
            self.db = None
            self._fresh.end()

    def enter(self, check: Callable[..., Any]) -> None:
        self._stack.enter_context(transaction.atomic())
        self._is_entered = True
        # Not `execute_wrapper()`, which would remove the last in the list, and that may be the handler's.
        self.db.execute_wrappers.append(check)
        self._stack.callback(self.db.execute_wrappers.remove, check)

    def exit(self, is_committed: bool) -> None:
        """The transaction has ended already, so nothing that fails here can change how it went."""
        with suppress(Exception), self._stack:
            if self._is_entered:
                self._is_entered, self.db.needs_rollback = False, not is_committed

    def lend(self) -> object:
        self.db.close = stay_open  # background code often calls close_old_connections()
        return self.db

    def take_back(self, succeeded: bool, has_ended: bool) -> None:
        del self.db.close
        has_failed, self.db.needs_rollback = self.db.needs_rollback, False
        if succeeded and (has_failed or has_ended):
            raise CommitRefused("went on after a database error or a rollback")


class DjangoOnSqlite(SqliteHandlerConnection):
    def __init__(self) -> None:
        self._atomic = _Atomic()

    def attach(self) -> None:
        self._adopt(adapt(self._atomic.begin()).raw)

    def detach(self) -> None:
        self._atomic.end()

    async def begin(self) -> None:
        self._atomic.enter(self._only_in_transaction)

    def _only_in_transaction(self, execute: Callable[..., Any], *arguments: Any) -> Any:
        if not self._raw.in_transaction:
            raise CommitRefused
        return execute(*arguments)

    async def commit(self) -> None:
        await super().commit()
        self._atomic.exit(is_committed=True)

    async def rollback(self) -> None:
        try:
            await super().rollback()
        finally:
            self._atomic.exit(is_committed=False)

    async def close(self) -> None:
        pass  # `detach` has closed it

    def lend(self) -> object:
        self._authorizer.is_armed = True
        return self._atomic.lend()

    async def take_back(self, succeeded: bool) -> None:
        self._disarm()
        self._atomic.take_back(succeeded, not self._raw.in_transaction)


class DjangoOnPostgres(PostgresHandlerConnection):
    can_chain = False

    def __init__(self) -> None:
        self._kept = KeptConnection()
        self._atomic = _Atomic()
        self._raw: Any = None
        self._since: float | None = None  # None while a handler runs, outside its statements

    def attach(self) -> None:
        with supplying(self._kept.supply):
            self.connection = adapt(self._atomic.begin())
        self._since = time.monotonic()
        if self.connection.raw is not self._raw:
            self._raw = self.connection.raw
            with self._atomic.db.cursor() as cursor:
                cursor.execute("select pg_backend_pid()")
                self.is_pooled = cursor.fetchone()[0] != self._raw.info.backend_pid

    def detach(self) -> None:
        self._kept.take_back()
        self._atomic.end()

    async def execute(self, script: str) -> None:
        self._since = time.monotonic()
        with self._raw.cursor() as cursor:
            cursor.execute(script)

    async def begin(self, guard: str) -> None:
        self._atomic.enter(self._only_in_transaction)
        await super().begin(guard)

    def _only_in_transaction(
        self, execute: Callable[..., Any], sql: str, values: Any, many: bool, context: Any
    ) -> Any:
        if self._raw.info.transaction_status == _IDLE:
            raise CommitRefused
        if isinstance(sql, str):
            refuse_escape(sql)
            self.is_dirty |= prepares(sql)
        # While an iterator makes its rows, it is the server that waits.
        outer, self._since = self._since, None if isinstance(values, Iterator) else time.monotonic()
        try:
            return execute(sql, values, many, context)
        finally:
            self._since = outer

    def _reset(self) -> str:
        """`on_commit` hooks still see the run's session settings, unless a pooler would pass them on."""
        if self.is_pooled:
            return super()._reset()
        return f"set local session authorization default; set local role to {self._kept.role()}"

    def _session_defaults(self) -> str:
        return f"{super()._session_defaults()}; {self._kept.session_defaults(is_local=True)}"

    def _ending(self, guard: str | None) -> str:
        # The empty transaction that follows is the one that `atomic()` then commits.
        return f"commit and chain; {UNLOCK}" if self.is_pooled else "commit and chain"

    async def commit(self, unguard: str, settle: Sequence[str], guard: str | None) -> None:
        await super().commit(unguard, settle, guard)
        self._atomic.exit(is_committed=True)
        self._since = None

    async def rollback(self) -> None:
        try:
            await super().rollback()
        finally:
            self._atomic.exit(is_committed=False)

    async def close(self) -> None:
        self._kept.close()
        self._atomic.exit(is_committed=False)

    @property
    def is_broken(self) -> bool:
        return self._raw is not None and bool(self._raw.closed)

    def awaited(self) -> Awaited | None:
        raw, since = self._raw, self._kept.resetting_since or self._since
        with suppress(Exception):  # it has just been closed
            if since is not None and raw.info.transaction_status == _ACTIVE:
                return Awaited(since, raw.fileno(), raw.info.backend_pid)
        return None

    def lend(self) -> object:
        self._since = None
        return self._atomic.lend()

    async def take_back(self, succeeded: bool) -> None:
        self._since = time.monotonic()
        self._atomic.take_back(succeeded, self.is_broken or self._raw.info.transaction_status == _IDLE)


class DjangoLender(Lender):
    is_plain = False

    async def take_back(self, succeeded: bool) -> None:
        # Django would call them as `atomic()` ends, outside the handler's context and timeout.
        db: Any = connections[DEFAULT_DB_ALIAS]
        hooks, db.run_on_commit, self.hooks = db.run_on_commit, [], ()
        await super().take_back(succeeded)
        if succeeded:
            self.hooks = [hook for _, hook, *_ in hooks]


async def open_for_handlers(address: Address, wanted: type) -> Lender:
    is_sqlite = connections[DEFAULT_DB_ALIAS].vendor == "sqlite"
    return DjangoLender(DjangoOnSqlite() if is_sqlite else DjangoOnPostgres())
