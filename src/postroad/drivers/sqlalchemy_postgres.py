"""A connection to PostgreSQL that the application's own engine has opened, with whichever driver."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.util import greenlet_spawn

from postroad.core.errors import DeclarationError
from postroad.drivers import internals, registry
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.errors import CommitRefused
from postroad.drivers.guards import has_prepare, refuse_sql_after_rollback
from postroad.drivers.postgres import (
    DESCRIBE_SERVER,
    IS_STANDBY,
    RESET,
    UNLOCK,
    PostgresHandlerConnection,
    literal,
)
from postroad.drivers.protocol import PendingResponse, Rows
from postroad.drivers.sqlalchemy import result_of

_DESCRIBE = f"{DESCRIBE_SERVER}, current_setting('client_encoding'), current_setting('datestyle')"
_TRANSACTION = "select pg_backend_pid(), transaction_timestamp()"
_SESSION_SETTINGS = """
    select name, setting from pg_settings where source = 'session' and name !~ '^transaction_'
    union all select 'role', current_setting('role')
"""


async def call_blocking(engine: Engine, function: Callable[[], Any]) -> Any:
    """Call SQLAlchemy's sync API, which over an async driver must run in a greenlet."""
    return await greenlet_spawn(function) if engine.dialect.is_async else function()


class _NeverCommits:
    """Stands in for a DB-API connection, and keeps its transaction open whatever a listener asks for."""

    autocommit = False

    def __init__(self, dbapi: Any) -> None:
        self._dbapi = dbapi

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dbapi, name)

    def commit(self) -> None:
        pass


class EngineConnection(PostgresHandlerConnection):
    """The driver begins each transaction, so that the engine's isolation level applies.

    This class is for psycopg2, and its subclasses are for the other drivers.
    """

    can_chain = False
    is_guarded = False

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # A copy of the pool has the same arguments and listeners. The application's own pool keeps all its
        # connections, and never gets one that a handler has used.
        self._pool = engine.pool.recreate()
        self.pooled = self._pool.connect()
        self._dbapi: Any = self.pooled.dbapi_connection
        self._raw: Any = self.pooled.driver_connection
        self._is_reset = self._has_rolled_back = False
        self._listeners_settings = ""
        self._waiting_since: float | None = None
        self._fileno, self._backend = self._endpoints()
        self.connection = self._adapted()

    @staticmethod
    async def open(engine: Engine) -> "EngineConnection":
        if (cls := _BY_DRIVER.get(engine.dialect.driver)) is None:
            raise DeclarationError(
                f"sessions= uses the driver {engine.dialect.driver}: use one of {', '.join(_BY_DRIVER)}"
            )
        opened: EngineConnection = await call_blocking(engine, lambda: cls(engine))
        try:
            await call_blocking(engine, opened._check_server)
        except BaseException:
            await opened.close()
            raise
        return opened

    def _check_server(self) -> None:
        if self._dbapi.autocommit:
            raise DeclarationError(
                "the engine of sessions= is in autocommit, and a handler needs a transaction"
            )
        [(backend, is_standby, encoding, dates)] = DbapiConnection("postgresql", self._dbapi).execute(
            _DESCRIBE
        )
        self._dbapi.commit()
        if is_standby:
            raise ConnectionError(IS_STANDBY)
        self.is_pooled = backend != self._backend
        self._defaults = f"set client_encoding = {literal(encoding)}; set datestyle = {literal(dates)}"
        if self.is_pooled:
            self._read_listeners_settings()

    def _read_listeners_settings(self) -> None:
        """A pooler may give each transaction another session, so each must make these settings again."""
        try:
            settings = self._settings_made_on(_NeverCommits(self._dbapi))
        except TypeError:  # psycopg2's C functions, such as `register_type`, take only a real connection.
            settings = self._settings_made_on(self._dbapi)
        for name, value in settings:
            self._listeners_settings += f"; select set_config({literal(name)}, {literal(value)}, true)"

    def _settings_made_on(self, dbapi: Any) -> Rows:
        """Call the listeners in one transaction, since after a commit we would read another session."""
        own = DbapiConnection("postgresql", self._dbapi)
        try:
            own.execute("reset role")
            own.execute("reset all")
            transaction = own.execute(_TRANSACTION)
            internals.call_sqlalchemy_pool_listeners(self._pool, self.pooled, dbapi)
            if own.execute(_TRANSACTION) != transaction:
                raise DeclarationError(
                    "a listener of the engine of sessions= commits, so behind a pooler its settings cannot "
                    "be kept: make them in a listener that does nothing else, or with `alter role ... set`"
                )
            return own.execute(_SESSION_SETTINGS)
        finally:
            self._dbapi.rollback()

    def _adapted(self) -> Any:
        return DbapiConnection("postgresql", self._raw)

    def _endpoints(self) -> tuple[int, int]:
        return self._raw.fileno(), self._raw.info.backend_pid

    def _is_in_transaction(self) -> bool:
        return bool(self._raw.info.transaction_status)

    async def _send(self, script: str) -> None:
        with self._raw.cursor() as cursor:
            cursor.execute(script)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waiting_since = time.monotonic()
        try:
            yield
        finally:
            self._waiting_since = None

    async def _call(self, function: Callable[[], object]) -> None:
        with self._waiting():
            await call_blocking(self._engine, function)

    async def execute(self, script: str) -> None:
        with self._waiting():
            await self._send(script)

    async def begin(self, guard: str) -> None:
        await self._call(self._prepare_session)
        await super().begin(guard + self._listeners_settings)

    def _prepare_session(self) -> None:
        if self._is_reset:  # That has undone what the engine's listeners set, such as a search path.
            self._is_reset = False
            internals.call_sqlalchemy_pool_listeners(self._pool, self.pooled)
            self._dbapi.commit()

    def _session_defaults(self) -> str:
        return self._defaults

    def _reset(self) -> str:
        return f"{RESET}; {self._defaults}{self._deallocate()}"

    def _ending(self, guard: str | None) -> str:
        # Chaining leaves an empty transaction, which the driver ends so that it knows of the end too.
        return f"commit and chain; {UNLOCK}"

    async def commit(self, unguard: str, settle: Sequence[str], guard: str | None) -> None:
        await super().commit(unguard, settle, guard)
        self._is_reset = not self.is_pooled
        try:
            await self._call(self._dbapi.commit)
        except Exception:  # The message has committed, whatever happens to the empty transaction.
            self.is_dirty = True

    async def rollback(self) -> None:
        if self.is_dirty or not self._is_in_transaction():
            # A task of the run may still use the driver's connection, and after a rollback that could commit.
            self.is_dirty = True
            await self.close()
        else:
            await self.execute(f"rollback and chain; discard sequences; {UNLOCK}")
            await self._call(self._dbapi.rollback)

    async def close(self) -> None:
        def close() -> None:
            if self.pooled.is_valid:
                self.pooled.invalidate()
            self._pool.dispose()

        await call_blocking(self._engine, close)

    @property
    def is_broken(self) -> bool:
        return not self.pooled.is_valid or bool(self._raw.closed)

    def pending_response(self) -> PendingResponse | None:
        since = self._waiting_since
        return None if since is None else PendingResponse(since, self._fileno, self._backend)

    def check_statement(self, statement: str) -> str:
        if self.is_broken or not self._is_in_transaction():
            raise CommitRefused  # The statement could commit without the acknowledgement.
        refuse_sql_after_rollback(statement)
        self.is_dirty |= has_prepare(statement)
        return statement

    def note_rollback(self) -> None:
        self._has_rolled_back = True

    def check_out(self) -> object:
        self._has_rolled_back = False
        return self._raw

    async def check_in(self, succeeded: bool) -> None:
        if succeeded and (self._has_rolled_back or not self._is_in_transaction()):
            raise CommitRefused("rolled back")


class _OnPsycopg(EngineConnection):
    def _adapted(self) -> Any:
        return registry.PSYCOPG.module.adapt(self._raw)

    async def _send(self, script: str) -> None:
        await result_of(self._raw.execute(script, prepare=False))


class _OnAsyncpg(EngineConnection):
    def _adapted(self) -> Any:
        return registry.ASYNCPG.module.adapt(self._raw)

    def _endpoints(self) -> tuple[int, int]:
        return internals.asyncpg_fileno(self._raw), self._raw.get_server_pid()

    def _is_in_transaction(self) -> bool:
        return bool(self._raw.is_in_transaction())

    async def _send(self, script: str) -> None:
        await self._raw.execute(script)

    def _prepare_session(self) -> None:
        super()._prepare_session()
        # SQLAlchemy begins at its own first statement. This takes no snapshot, so `isolation=` can follow.
        DbapiConnection("postgresql", self._dbapi).execute("show server_version")

    @property
    def is_broken(self) -> bool:
        return not self.pooled.is_valid or bool(self._raw.is_closed())


_BY_DRIVER = {"psycopg": _OnPsycopg, "psycopg2": EngineConnection, "asyncpg": _OnAsyncpg}
