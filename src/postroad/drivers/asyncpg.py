"""asyncpg."""

import asyncio
import inspect
import time
from collections.abc import AsyncIterable, Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextvars import Context
from functools import partial, wraps
from typing import Any, TypeVar

import asyncpg

from postroad.core.address import Address, Dialect
from postroad.drivers.errors import CommitRefused
from postroad.drivers.guards import (
    dirtied_by,
    has_ddl,
    has_prepare,
    refuse_other_runs,
    refuse_sql_after_rollback,
)
from postroad.drivers.internals import asyncpg_fileno, nest_asyncpg_transactions
from postroad.drivers.postgres import DESCRIBE_SERVER, IS_STANDBY, PostgresHandlerConnection, numbered
from postroad.drivers.postgres_url import asyncpg_url, libpq_settings
from postroad.drivers.protocol import STATEMENT_TIMEOUT, DbProvider, PendingResponse, Rows

Result = TypeVar("Result")


class AsyncpgConnection:
    dialect: Dialect = "postgresql"

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        if not parameters:
            await self.raw.execute(sql)
            return []
        rows: Rows = await self.raw.fetch(numbered(sql), *parameters)
        return rows


adapt = AsyncpgConnection


class _DeadlineConnection(AsyncpgConnection):
    """Closes the connection when a statement passes its deadline, as later statements would hang too."""

    _started_at: float | None = None
    _timer: asyncio.TimerHandle | None = None  # One timer serves many statements, because timers are slow.
    _has_timed_out = False

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        return await self.with_deadline(super().fetch(sql, parameters))

    async def with_deadline(self, request: Awaitable[Result]) -> Result:
        self._started_at = time.monotonic()
        if self._timer is None:
            self._check()
        try:
            return await request
        except BaseException:
            if self._has_timed_out:
                raise ConnectionError(f"the server gave no answer in {STATEMENT_TIMEOUT:g} s") from None
            raise
        finally:
            self._started_at = None

    def _check(self) -> None:
        self._timer = None
        if self._started_at is None:
            return
        if (left := self._started_at + STATEMENT_TIMEOUT - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check, context=Context())
        else:
            self._has_timed_out = True
            self.raw.terminate()


class _GuardedRequests(asyncpg.Connection):
    """Passes each of asyncpg's public coroutine methods through `request`."""

    is_checked_out = False
    owner: object = None
    waiting_since: float | None = None

    async def request(self, method: Callable[..., Awaitable[Any]], /, *arguments: Any, **named: Any) -> Any:
        refuse_other_runs(self)
        if self.is_checked_out and not self.is_in_transaction() and not self.is_closed():
            raise CommitRefused  # Outside a transaction, the statement would commit by itself.
        if self.waiting_since is not None:
            return await method(*arguments, **named)
        # While the user's code produces or consumes rows, an idle server is no sign of a dead connection.
        name = method.__name__
        if name.endswith("many"):
            arguments = tuple(map(self._unwatched_if_lazy, arguments))
            named = {key: self._unwatched_if_lazy(each) for key, each in named.items()}
        elif name == "copy_records_to_table" and _is_sync_iterable(named.get("records")):
            named["records"] = self._unwatched(named["records"])
        elif name.startswith("copy"):
            return await method(*arguments, **named)
        self.waiting_since = time.monotonic()
        try:
            return await method(*arguments, **named)
        finally:
            self.waiting_since = None

    def _unwatched_if_lazy(self, argument: Any) -> Any:
        return self._unwatched(argument) if isinstance(argument, Iterator) else argument

    def _unwatched(self, rows: Iterable[Any]) -> Iterator[Any]:
        """Stop watching at the first row. Until then, asyncpg waits for the server to prepare a statement."""
        self.waiting_since = None
        for row in rows:  # noqa: UP028 (`yield from` would close the user's generator or file with ours)
            yield row


def _is_sync_iterable(rows: object) -> bool:
    return isinstance(rows, Iterable) and not isinstance(rows, AsyncIterable)


def _is_request(method: Any) -> bool:
    return inspect.iscoroutinefunction(inspect.unwrap(method))


def _guarded(name: str) -> Callable[..., Any]:
    # The method is looked up at each call, so that instrumentation which patches asyncpg still applies.
    @wraps(getattr(asyncpg.Connection, name))
    def call(self: _GuardedRequests, /, *arguments: Any, **named: Any) -> Any:
        return self.request(getattr(asyncpg.Connection, name), self, *arguments, **named)

    return call


for _name, _ in inspect.getmembers(asyncpg.Connection, _is_request):
    if not _name.startswith("_"):
        setattr(_GuardedRequests, _name, _guarded(_name))


class _GuardedStatement:
    """Wraps a prepared statement or a cursor, whose requests bypass the methods of their connection."""

    def __init__(self, connection: _GuardedRequests, wrapped: Any) -> None:
        self._connection = connection
        self._wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._wrapped, name)
        return partial(self._connection.request, found) if _is_request(found) else found

    def cursor(self, *arguments: Any, **named: Any) -> "_GuardedCursorFactory":
        return _GuardedCursorFactory(self._connection, self._wrapped.cursor(*arguments, **named))


class _GuardedIterator(_GuardedStatement):
    def __aiter__(self) -> "_GuardedIterator":
        return _GuardedIterator(self._connection, aiter(self._wrapped))

    def __anext__(self) -> Awaitable[Any]:
        return self._connection.request(anext, self._wrapped)


class _GuardedCursorFactory(_GuardedIterator):
    def __await__(self) -> Generator[Any, None, _GuardedStatement]:
        async def open_cursor() -> _GuardedStatement:
            return _GuardedStatement(self._connection, await self._wrapped)

        return self._connection.request(open_cursor).__await__()


@dirtied_by(
    "add_listener",
    "add_log_listener",
    "add_query_logger",
    "add_termination_listener",
    "reset",
    "set_builtin_type_codec",
)
class GuardedConnection(_GuardedRequests):
    """Code written to own its connection runs unchanged, but cannot commit apart from its message."""

    is_dirty = False
    codecs: tuple[tuple[str, str], ...] = ()  # the name and schema of each type that the run set a codec for

    def set_type_codec(self, typename: str, *, schema: str = "public", **options: Any) -> Any:
        self.codecs += ((typename, schema),)
        return super().set_type_codec(typename, schema=schema, **options)

    async def close(self, *, timeout: float | None = None) -> None:
        pass

    def execute(self, query: str, *args: Any, **options: Any) -> Any:
        if self.is_checked_out and not args:  # With parameters, the server accepts only one statement.
            refuse_sql_after_rollback(query)
            self.is_dirty |= has_prepare(query)
            if has_ddl(query):
                return self._execute_ddl(query, **options)
        return self.request(asyncpg.Connection.execute, self, query, *args, **options)

    async def _execute_ddl(self, query: str, **options: Any) -> Any:
        # A cached statement keeps its parameters' types, which may be those of an earlier run's table.
        await self.reload_schema_state()
        return await self.request(asyncpg.Connection.execute, self, query, **options)

    async def copy_records_to_table(self, *arguments: Any, **named: Any) -> Any:
        # asyncpg takes the columns' types from a cached statement that it never runs, and so never checks.
        await self.reload_schema_state()
        return await super().copy_records_to_table(*arguments, **named)

    async def prepare(self, *arguments: Any, **named: Any) -> Any:
        self.is_dirty |= bool(named.get("name"))  # A later run could not use the same name.
        return _GuardedStatement(self, await super().prepare(*arguments, **named))

    def cursor(self, *arguments: Any, **named: Any) -> Any:
        return _GuardedCursorFactory(self, super().cursor(*arguments, **named))


class AsyncpgHandlerConnection(PostgresHandlerConnection):
    connection: _DeadlineConnection
    _begin = "begin; "

    def __init__(self, raw: GuardedConnection, is_pooled: bool) -> None:
        self._raw = raw
        self.is_pooled = is_pooled
        self.connection = _DeadlineConnection(raw)
        self._endpoints = asyncpg_fileno(raw), raw.get_server_pid()

    async def execute(self, script: str) -> None:
        await self.connection.with_deadline(self._raw.request(asyncpg.Connection.execute, self._raw, script))

    async def close(self) -> None:
        self._raw.terminate()

    @property
    def is_broken(self) -> bool:
        return self._raw.is_closed()

    def pending_response(self) -> PendingResponse | None:
        since = self._raw.waiting_since
        return None if since is None else PendingResponse(since, *self._endpoints)

    def check_out(self) -> object:
        self._raw.is_checked_out = True
        return self._raw

    async def check_in(self, succeeded: bool) -> None:
        self._raw.is_checked_out = False
        self.is_dirty |= self._raw.is_dirty
        if succeeded and not self._raw.is_in_transaction():
            raise CommitRefused
        if self._raw.codecs:
            codecs, self._raw.codecs = self._raw.codecs, ()
            # Resetting a codec may query the server, which is impossible in a failed transaction.
            was_dirty, self.is_dirty = self.is_dirty, True
            if succeeded:
                for typename, schema in codecs:
                    await self._raw.reset_type_codec(typename, schema=schema)
                self.is_dirty = was_dirty


async def open_for_handlers(address: Address, wanted: type) -> DbProvider:
    settings = libpq_settings(address)
    timeout = float(settings["connect_timeout"]) or 60
    connect = partial(
        asyncpg.connect, asyncpg_url(settings), timeout=timeout, connection_class=GuardedConnection
    )
    raw: Any = await connect(statement_cache_size=0)
    backend, is_standby = await raw.fetchrow(DESCRIBE_SERVER, timeout=STATEMENT_TIMEOUT)
    if is_standby:
        raw.terminate()
        raise ConnectionError(IS_STANDBY)
    # A pooler announces a made-up process id. It keeps no prepared statements, so the cache stays off.
    is_pooled = backend != raw.get_server_pid()
    if not is_pooled:
        await asyncpg.Connection.close(raw)
        raw = await connect()
    connection = AsyncpgHandlerConnection(raw, is_pooled)
    await connection.connection.with_deadline(nest_asyncpg_transactions(raw))
    return DbProvider(connection)
