"""psycopg 3, sync and async."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg.sql import Composable

from postroad.core.address import Address, Dialect
from postroad.drivers.errors import CommitRefused
from postroad.drivers.guards import dirtied_by, has_prepare, refuse_other_runs, refuse_sql_after_rollback
from postroad.drivers.internals import PsycopgWaitHook, restore_psycopg_attributes
from postroad.drivers.postgres import DESCRIBE_SERVER, IS_STANDBY, PostgresHandlerConnection
from postroad.drivers.postgres_url import accepts_standby, libpq_settings
from postroad.drivers.protocol import PROBE_AFTER, STATEMENT_TIMEOUT, DbProvider, PendingResponse, Rows


class _Deadlines(PsycopgWaitHook):
    """Closes a connection whose server stops responding. Behind a proxy, TCP keepalives do not notice."""

    statement_timeout: float | None = STATEMENT_TIMEOUT
    is_pooled = False  # behind a pooler such as PgBouncer, where a session keeps no state
    is_checked_out = False  # A handler's statements are limited by the handler's timeout instead.
    probe: Callable[[PendingResponse], bool] | None = (
        None  # asks the server whether a response is lost, and blocks
    )
    pgconn: Any
    _next_probe = PROBE_AFTER

    def pending_response(self) -> PendingResponse | None:
        since = self.waiting_since
        try:
            return (
                None if since is None else PendingResponse(since, self.pgconn.socket, self.pgconn.backend_pid)
            )
        except psycopg.OperationalError:  # The connection has just been closed.
            return None

    def before_request(self) -> None:
        self._next_probe = PROBE_AFTER

    def while_waiting(self, seconds: float) -> None:
        timeout = None if self.is_checked_out else self.statement_timeout
        if (timeout is not None and seconds >= timeout) or self._is_response_lost(seconds):
            self.pgconn.finish()
            raise psycopg.OperationalError(f"the server gave no answer in {seconds:.0f} s")

    def _is_response_lost(self, seconds: float) -> bool:
        if self.probe is None or seconds < self._next_probe:
            return False
        self._next_probe = 2 * seconds
        pending = self.pending_response()
        if pending is None or time.monotonic() <= pending.since + PROBE_AFTER / 2:
            return False
        return self.probe(pending) and pending.is_socket_idle()


class OwnConnection(_Deadlines, psycopg.Connection[Any]):
    """A connection that Postroad opens, as opposed to one that a caller passes as `tx=`."""


Opened = TypeVar("Opened", bound=OwnConnection)


def connect(address: Address, factory: type[Opened], timeout: float = STATEMENT_TIMEOUT) -> Opened:
    settings: Any = libpq_settings(address)
    connection = factory.connect(**settings, autocommit=True)
    connection.statement_timeout = timeout
    _check_server(connection, settings, connection.execute(DESCRIBE_SERVER).fetchall())
    return connection


def _check_server(
    connection: "OwnConnection | GuardedAsyncConnection", settings: dict[str, str], described: Rows
) -> None:
    [(backend, is_standby)] = described
    if is_standby and not accepts_standby(settings):
        connection.pgconn.finish()
        raise psycopg.OperationalError(IS_STANDBY)
    # A pooler announces a made-up process id.
    if backend != connection.info.backend_pid:
        connection.is_pooled = True
        connection.prepare_threshold = None


class PsycopgConnection:
    dialect: Dialect = "postgresql"

    def __init__(self, raw: psycopg.Connection[Any]) -> None:
        self.raw = raw

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        with psycopg.Cursor(self.raw, row_factory=tuple_row) as cursor:
            cursor.execute(sql, parameters or None)
            return cursor.fetchall() if parameters or cursor.description else []


class AsyncPsycopgConnection:
    dialect: Dialect = "postgresql"

    def __init__(self, raw: psycopg.AsyncConnection[Any]) -> None:
        self.raw = raw

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        async with psycopg.AsyncCursor(self.raw, row_factory=tuple_row) as cursor:
            await cursor.execute(sql, parameters or None)
            return await cursor.fetchall() if parameters or cursor.description else []


def adapt(tx: Any) -> PsycopgConnection | AsyncPsycopgConnection:
    return AsyncPsycopgConnection(tx) if isinstance(tx, psycopg.AsyncConnection) else PsycopgConnection(tx)


def _checked(query: Any, cursor: Any) -> Any:
    """Check a query without parameters. With parameters, the server accepts only one statement."""
    text = query.as_string(cursor) if isinstance(query, Composable) else query
    text = text.decode("latin-1") if isinstance(text, bytes) else str(text)
    refuse_sql_after_rollback(text)
    cursor.connection.is_dirty |= has_prepare(text)
    return query


class _GuardedCursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        return super().execute(query if params else _checked(query, self), params, **options)


class _GuardedAsyncCursor(psycopg.AsyncCursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        return super().execute(query if params else _checked(query, self), params, **options)


class _Guards(_Deadlines):
    is_dirty = False
    rolled_back = False
    owner: object = None
    _run_adapters: AdaptersMap | None = None

    def before_request(self) -> None:
        refuse_other_runs(self)
        if self.is_checked_out and self.pgconn.transaction_status == TransactionStatus.IDLE:
            raise CommitRefused  # Further writes could commit without the acknowledgement.

    @property
    def adapters(self) -> AdaptersMap:
        """A run registers its loaders and dumpers on a copy."""
        own: AdaptersMap = super().adapters  # type: ignore[misc]
        if not self.is_checked_out:
            return own
        if self._run_adapters is None:
            self._run_adapters = AdaptersMap(own)
        return self._run_adapters


@dirtied_by("add_notice_handler", "add_notify_handler")
class GuardedConnection(_Guards, OwnConnection):
    """Code written to own its connection runs unchanged, but cannot commit apart from its message."""

    def commit(self) -> None:
        pass

    def close(self) -> None:
        pass

    def rollback(self) -> None:
        self.rolled_back = True


@dirtied_by("add_notice_handler", "add_notify_handler")
class GuardedAsyncConnection(_Guards, psycopg.AsyncConnection[Any]):
    @classmethod
    async def open(cls, address: Address) -> Self:
        settings: Any = libpq_settings(address)
        connection = await cls.connect(**settings, autocommit=True)
        _check_server(connection, settings, await AsyncPsycopgConnection(connection).fetch(DESCRIBE_SERVER))
        return connection

    async def commit(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def rollback(self) -> None:
        self.rolled_back = True


class PsycopgHandlerConnection(PostgresHandlerConnection):
    def __init__(self, connection: PsycopgConnection | AsyncPsycopgConnection) -> None:
        self.connection = connection
        raw: Any = connection.raw
        self._raw = raw
        self.is_pooled = raw.is_pooled
        self._attributes = dict(vars(raw))
        self._prepare_threshold = self._raw.prepare_threshold
        self._is_async = isinstance(connection, AsyncPsycopgConnection)
        # A plain cursor, because the connection's `cursor_factory` would search each script for a rollback.
        self._cursor: Any = (psycopg.AsyncCursor if self._is_async else psycopg.Cursor)(raw)

    async def execute(self, script: str) -> None:
        executed = self._cursor.execute(script, prepare=False)
        if self._is_async:
            await executed

    async def close(self) -> None:
        self._raw.pgconn.finish()

    @property
    def is_broken(self) -> bool:
        return bool(self._raw.closed)

    def pending_response(self) -> PendingResponse | None:
        return _Deadlines.pending_response(self._raw)

    def check_out(self) -> object:
        self._raw.is_checked_out = True
        return self._raw

    async def check_in(self, succeeded: bool) -> None:
        raw = self._raw
        rolled_back, owner = raw.rolled_back, raw.owner
        self.is_dirty |= raw.is_dirty
        restore_psycopg_attributes(raw, self._attributes)
        raw.prepare_threshold, raw.owner = self._prepare_threshold, owner
        if succeeded and rolled_back:
            raise CommitRefused("rolled back")
        if succeeded and raw.pgconn.transaction_status != TransactionStatus.INTRANS:
            raise CommitRefused("went on after a database error or a rollback")


async def open_for_handlers(address: Address, wanted: type) -> DbProvider:
    if issubclass(wanted, psycopg.AsyncConnection):
        raw = await GuardedAsyncConnection.open(address)
        await raw.set_autocommit(False)
        raw.cursor_factory = _GuardedAsyncCursor
        return DbProvider(PsycopgHandlerConnection(AsyncPsycopgConnection(raw)))
    blocking = connect(address, GuardedConnection)
    blocking.autocommit, blocking.cursor_factory = False, _GuardedCursor
    return DbProvider(PsycopgHandlerConnection(PsycopgConnection(blocking)))


def connect_plain(address: Address) -> psycopg.Connection[Any]:
    settings: Any = libpq_settings(address)
    return psycopg.connect(**settings, prepare_threshold=None)


def execute_plain(db: psycopg.Connection[Any], sql: str, parameters: Any) -> list[Any]:
    cursor = db.execute(sql, parameters or None)
    return list(cursor) if cursor.description else []
