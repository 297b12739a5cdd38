"""psycopg 3, sync and async."""

import math
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, Self, TypeVar

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row
from psycopg.sql import Composable

from postroad.core.address import Address, Dialect
from postroad.drivers.postgres import PostgresHandlerConnection, prepares
from postroad.drivers.protocol import (
    STATEMENT_TIMEOUT,
    SUSPICIOUS_SILENCE,
    Awaited,
    CommitRefused,
    Lender,
    Rows,
    marks_dirty,
    refuse_escape,
    refuse_stray,
)

_DEFAULTS = {
    "application_name": "postroad",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}


def settings(address: Address) -> dict[str, Any]:
    return {**_DEFAULTS, **conninfo_to_dict(address.target), "client_encoding": "utf8"}


class _Impatient:
    """Gives up on a server that has gone silent, which TCP does not notice behind a proxy."""

    statement_timeout: float | None = STATEMENT_TIMEOUT
    is_pooled = False  # behind PgBouncer or its like, where a session keeps nothing
    is_lent = False  # to a handler, whose statements answer to its own timeout
    owes_no_answer: Callable[[Awaited], bool] | None = None  # asks the server, and blocks meanwhile
    pgconn: Any
    _awaiting_since: float | None = None

    def awaited(self) -> Awaited | None:
        since = self._awaiting_since
        try:
            return None if since is None else Awaited(since, self.pgconn.socket, self.pgconn.backend_pid)
        except psycopg.OperationalError:  # it has just been closed
            return None

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        if self.is_lent and self.pgconn.transaction_status == TransactionStatus.IDLE:
            raise CommitRefused  # what it wrote from here on could commit without the acknowledgement
        timeout = math.inf if self.is_lent or self.statement_timeout is None else self.statement_timeout
        began = time.monotonic()
        try:
            wanted = next(steps)
            self._awaiting_since, next_look = time.monotonic(), SUSPICIOUS_SILENCE
            while True:
                if ready := (yield wanted):
                    self._awaiting_since = None  # the next step may run a user's generator
                    wanted = steps.send(ready)
                    self._awaiting_since = time.monotonic()
                    continue
                if (waited := time.monotonic() - began) >= timeout:
                    break
                if waited >= next_look:
                    next_look = 2 * waited
                    if self._has_gone_silent():
                        break
                wanted = steps.send(ready)
        except StopIteration as finished:
            return finished.value
        finally:
            self._awaiting_since = None
        self.pgconn.finish()
        raise psycopg.OperationalError(f"the server gave no answer in {waited:.0f} s")

    def _has_gone_silent(self) -> bool:
        awaited = self.awaited()
        if not (
            self.owes_no_answer and awaited and time.monotonic() > awaited.since + SUSPICIOUS_SILENCE / 2
        ):
            return False
        return self.owes_no_answer(awaited) and awaited.is_quiet()


class OwnConnection(_Impatient, psycopg.Connection[Any]):
    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._watched(gen), *args, **kwargs)


Opened = TypeVar("Opened", bound=OwnConnection)


def connect(address: Address, factory: type[Opened], timeout: float = STATEMENT_TIMEOUT) -> Opened:
    connection = factory.connect(**settings(address), autocommit=True)
    connection.statement_timeout = timeout
    _note_pooler(connection, connection.execute("select pg_backend_pid()").fetchall())
    return connection


def _note_pooler(connection: "OwnConnection | GuardedAsyncConnection", backend: Rows) -> None:
    # A pooler makes up the process id that it announces.
    if backend[0][0] != connection.info.backend_pid:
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
    """For a query without parameters. With them, the server takes only one statement."""
    text = query.as_string(cursor) if isinstance(query, Composable) else query
    text = text.decode("latin-1") if isinstance(text, bytes) else str(text)
    refuse_escape(text)
    cursor.connection.is_dirty |= prepares(text)
    return query


class _GuardedCursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        return super().execute(query if params else _checked(query, self), params, **options)


class _GuardedAsyncCursor(psycopg.AsyncCursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        return super().execute(query if params else _checked(query, self), params, **options)


class _Lendable(_Impatient):
    is_dirty = False
    rolled_back = False
    _lent_adapters: AdaptersMap | None = None

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        refuse_stray()
        return super()._watched(steps)

    @property
    def adapters(self) -> AdaptersMap:
        """A run registers its loaders and dumpers on a copy."""
        own: AdaptersMap = super().adapters  # type: ignore[misc]
        if not self.is_lent:
            return own
        if self._lent_adapters is None:
            self._lent_adapters = AdaptersMap(own)
        return self._lent_adapters


@marks_dirty("add_notice_handler", "add_notify_handler")
class GuardedConnection(_Lendable, OwnConnection):
    """Code written for a connection of its own runs unchanged, and still cannot split the commit."""

    def commit(self) -> None:
        pass

    def close(self) -> None:
        pass

    def rollback(self) -> None:
        self.rolled_back = True


@marks_dirty("add_notice_handler", "add_notify_handler")
class GuardedAsyncConnection(_Lendable, psycopg.AsyncConnection[Any]):
    @classmethod
    async def open(cls, address: Address) -> Self:
        connection = await cls.connect(**settings(address), autocommit=True)
        _note_pooler(connection, await AsyncPsycopgConnection(connection).fetch("select pg_backend_pid()"))
        return connection

    async def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return await super().wait(self._watched(gen), *args, **kwargs)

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
        # Not of the connection's `cursor_factory`, which would search every script for a rollback.
        self._is_async = isinstance(connection, AsyncPsycopgConnection)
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

    def awaited(self) -> Awaited | None:
        return _Impatient.awaited(self._raw)

    def lend(self) -> object:
        self._raw.is_lent = True
        return self._raw

    async def take_back(self, succeeded: bool) -> None:
        raw, attributes = self._raw, vars(self._raw)
        rolled_back = raw.rolled_back
        self.is_dirty |= raw.is_dirty
        # This undoes whatever the run has assigned, such as `row_factory`.
        attributes.update(self._attributes)
        for name in attributes.keys() - self._attributes.keys():
            del attributes[name]
        raw.prepare_threshold = self._prepare_threshold
        if succeeded and rolled_back:
            raise CommitRefused("rolled back")
        if succeeded and raw.pgconn.transaction_status != TransactionStatus.INTRANS:
            raise CommitRefused("went on after a database error or a rollback")


async def open_for_handlers(address: Address, wanted: type) -> Lender:
    if issubclass(wanted, psycopg.AsyncConnection):
        awaited = await GuardedAsyncConnection.open(address)
        await awaited.set_autocommit(False)
        awaited.cursor_factory = _GuardedAsyncCursor
        return Lender(PsycopgHandlerConnection(AsyncPsycopgConnection(awaited)))
    blocking = connect(address, GuardedConnection)
    blocking.autocommit, blocking.cursor_factory = False, _GuardedCursor
    return Lender(PsycopgHandlerConnection(PsycopgConnection(blocking)))
