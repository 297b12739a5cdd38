"""Django's connections. A handler runs inside `atomic()` on the default one, so the ORM joins in."""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from postroad.core.address import Address
from postroad.core.errors import DeclarationError, StoreError
from postroad.drivers import django_stand_in, registry
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.django_connections import FreshConnections, ReusableConnection, supplying
from postroad.drivers.django_test_case import is_in_test_case, surviving_errors
from postroad.drivers.errors import CommitRefused
from postroad.drivers.guards import has_prepare, refuse_sql_after_rollback
from postroad.drivers.internals import add_django_execute_wrapper, take_django_commit_hooks
from postroad.drivers.postgres import UNLOCK, PostgresHandlerConnection
from postroad.drivers.protocol import Connection, DbProvider, PendingResponse
from postroad.drivers.sqlite import NO_STATEMENT_CACHE, SqliteHandlerConnection

_IDLE, _ACTIVE = 0, 1  # libpq's status outside a transaction, and while a statement is under way
# Connection parameters for the Python driver. All others are libpq's, which refuses any it does not know.
_NOT_LIBPQ = (
    "autocommit",
    "connection_factory",
    "context",
    "cursor_factory",
    "prepare_threshold",
    "row_factory",
)
_SQLITE_WAIT = 30_000  # milliseconds


def adapt(tx: Any) -> Connection:
    if tx.vendor not in ("sqlite", "postgresql"):
        raise StoreError(f"Django is connected to {tx.vendor}, and it must be connected to the bus's store")
    tx.ensure_connection()
    tx.validate_no_broken_transaction()
    if django_stand_in.applies_to(tx):
        return DbapiConnection("sqlite", django_stand_in.connection_beside(connections[tx.alias]))
    return registry.adapt_dbapi(tx.vendor, tx.connection, tx.connection)


def url_of(db: Any) -> str:
    """The URL of a connection's database, which in a test is Django's test database."""
    if db.vendor != "sqlite":
        return _postgres_url(db)
    if db.is_in_memory_db():
        raise StoreError(
            "Django's database is in memory, where the bus cannot reach it: leave store= out, or "
            'name a file in DATABASES, as "TEST": {"NAME": "test.db"}'
        )
    name = str(db.settings_dict["NAME"])
    return f"sqlite:///{unquote(urlsplit(name).path) if name.startswith('file:') else name}"


def _postgres_url(db: Any) -> str:
    parameters = db.get_connection_params().items()
    given = {name: value for name, value in parameters if name not in _NOT_LIBPQ and value is not None}
    if role := db.settings_dict["OPTIONS"].get("assume_role"):
        escaped = re.sub(r"[\\\s]", r"\\\g<0>", role)
        options = given.get("options", os.environ.get("PGOPTIONS", ""))
        given["options"] = f"{options} -c role={escaped}".lstrip()
    name = quote(given.pop("dbname", ""), safe="")
    return f"{db.vendor}:///{name}?{urlencode(given, quote_via=quote)}"


def share_sqlite_with_workers(db: Any) -> None:
    """Make an open connection wait for SQLite's write lock, unless the settings say otherwise.

    Django's transactions take the lock at their first write. One that has read by then fails at once if a
    worker is writing, or has written since. So they must take the lock when they begin.
    """
    if db.alias != DEFAULT_DB_ALIAS or db.vendor != "sqlite" or db.is_in_memory_db():
        return
    options = db.settings_dict["OPTIONS"]
    if "timeout" not in options:
        db.connection.execute(f"pragma busy_timeout = {_SQLITE_WAIT}")
    # Django has `transaction_mode` only since 5.1. `execute_wrapper()` removes the last wrapper when it ends.
    if not options.get("transaction_mode") and _begin_immediate not in db.execute_wrappers:
        db.execute_wrappers.insert(0, _begin_immediate)


def _begin_immediate(execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
    return execute("BEGIN IMMEDIATE" if sql == "BEGIN" else sql, *arguments)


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
                "Django is already inside atomic(), where a handler could not commit: in a test, leave "
                "the harness's store= out, or use TransactionTestCase"
            )
        return self.db

    def end(self) -> None:
        if self.db is not None:
            self.db = None
            self._fresh.end()

    def enter(self, check: Callable[..., Any]) -> None:
        """Until `exit`, `check` wraps every statement."""
        self._stack.enter_context(transaction.atomic())
        self._is_entered = True
        self._stack.callback(add_django_execute_wrapper(self.db, check))

    def exit(self, is_committed: bool) -> None:
        """The transaction has already ended, so an error here cannot change its outcome."""
        with suppress(Exception), self._stack:
            if self._is_entered:
                self._is_entered = False
                self.db.set_rollback(not is_committed)

    def check_out(self) -> object:
        self.db.is_checked_out = True
        return self.db

    def check_in(self, succeeded: bool, has_ended: bool) -> None:
        self.db.is_checked_out = False
        has_failed = self.db.get_rollback()
        self.db.set_rollback(False)
        if succeeded and (has_failed or has_ended):
            raise CommitRefused("went on after a database error or a rollback")


class DjangoOnSqlite(SqliteHandlerConnection):
    def __init__(self) -> None:
        self._atomic = _Atomic()

    def attach(self) -> None:
        db = self._atomic.begin()
        # The settings are copied, because the application's other connections share them.
        db.settings_dict = db.settings_dict | {"OPTIONS": db.settings_dict["OPTIONS"] | NO_STATEMENT_CACHE}
        self._adopt(adapt(db).raw)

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
        pass  # `detach` has already closed the connection.

    def check_out(self) -> object:
        self._authorizer.is_enabled = True
        return self._atomic.check_out()

    async def check_in(self, succeeded: bool) -> None:
        self._disable_authorizer()
        self._atomic.check_in(succeeded, not self._raw.in_transaction)


class DjangoBesideStandIn(SqliteHandlerConnection):
    """The store's transaction follows an atomic block, which in a `TestCase` is only a savepoint."""

    def __init__(self) -> None:
        self._transaction, self._run, self._attached = ExitStack(), ExitStack(), ExitStack()

    def attach(self) -> None:
        fresh = FreshConnections()
        fresh.begin()
        self._attached.callback(fresh.end)
        db = self._db = connections[DEFAULT_DB_ALIAS]
        self._attached.enter_context(django_stand_in.earlier_hooks_set_aside(db))
        self.connection = adapt(db)
        self._raw = self.connection.raw

    def detach(self) -> None:
        self._attached.close()

    async def begin(self) -> None:
        self._transaction.enter_context(transaction.atomic())
        adapt(self._db)

    async def commit(self) -> None:
        self._transaction.close()
        if is_in_test_case(self._db):  # An after-commit hook that fails must not undo the handler's writes.
            self._attached.enter_context(surviving_errors(self._db))

    async def rollback(self) -> None:
        self._transaction.__exit__(CommitRefused, CommitRefused(), None)

    async def close(self) -> None:
        pass

    def check_out(self) -> object:
        self._run.enter_context(transaction.atomic())
        return self._db

    async def check_in(self, succeeded: bool) -> None:
        with self._run:
            has_failed = self._db.get_rollback()
            self._db.set_rollback(has_failed or not succeeded)
        if succeeded and has_failed:
            raise CommitRefused("went on after a database error or a rollback")


class DjangoOnPostgres(PostgresHandlerConnection):
    can_chain = False

    def __init__(self) -> None:
        self._reusable = ReusableConnection()
        self._atomic = _Atomic()
        self._raw: Any = None
        self._since: float | None = None  # None while a handler runs between its statements

    def attach(self) -> None:
        with supplying(self._reusable.supply):
            self.connection = adapt(self._atomic.begin())
        self._since = time.monotonic()
        if self.connection.raw is not self._raw:
            self._raw = self.connection.raw
            with self._atomic.db.cursor() as cursor:
                cursor.execute("select pg_backend_pid()")
                self.is_pooled = cursor.fetchone()[0] != self._raw.info.backend_pid

    def detach(self) -> None:
        self._reusable.check_in()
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
            refuse_sql_after_rollback(sql)
            self.is_dirty |= has_prepare(sql)
        # While the user's iterator produces rows, an idle server is no sign of a dead connection.
        outer, self._since = self._since, None if isinstance(values, Iterator) else time.monotonic()
        try:
            return execute(sql, values, many, context)
        finally:
            self._since = outer

    def _reset(self) -> str:
        """`on_commit` hooks keep the run's session settings, unless a pooler would leak those to others."""
        if self.is_pooled:
            return super()._reset()
        return f"set local session authorization default; set local role to {self._reusable.role()}"

    def _session_defaults(self) -> str:
        return f"{super()._session_defaults()}; {self._reusable.session_defaults(is_local=True)}"

    def _ending(self, guard: str | None) -> str:
        # Chaining leaves an empty transaction open, for `atomic()` to commit when it exits.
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
        self._reusable.close()
        self._atomic.exit(is_committed=False)

    @property
    def is_broken(self) -> bool:
        return self._raw is not None and bool(self._raw.closed)

    def pending_response(self) -> PendingResponse | None:
        raw, since = self._raw, self._reusable.resetting_since or self._since
        with suppress(Exception):  # The connection may have just been closed.
            if since is not None and raw.info.transaction_status == _ACTIVE:
                return PendingResponse(since, raw.fileno(), raw.info.backend_pid)
        return None

    def check_out(self) -> object:
        self._since = None
        return self._atomic.check_out()

    async def check_in(self, succeeded: bool) -> None:
        self._since = time.monotonic()
        self._atomic.check_in(succeeded, self.is_broken or self._raw.info.transaction_status == _IDLE)


class DjangoProvider(DbProvider):
    is_orm = True

    async def check_in(self, succeeded: bool) -> None:
        hooks, self.hooks = take_django_commit_hooks(connections[DEFAULT_DB_ALIAS]), ()
        await super().check_in(succeeded)
        if succeeded:
            self.hooks = hooks


async def open_for_handlers(address: Address, wanted: type) -> DbProvider:
    db = connections[DEFAULT_DB_ALIAS]
    if django_stand_in.applies_to(db):
        return DjangoProvider(DjangoBesideStandIn())
    return DjangoProvider(DjangoOnSqlite() if db.vendor == "sqlite" else DjangoOnPostgres())
