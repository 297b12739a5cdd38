"""asyncpg."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

import asyncpg

from postroad.core.address import Address, Dialect
from postroad.drivers.postgres import PostgresHandlerConnection, prepares
from postroad.drivers.protocol import (
    STATEMENT_TIMEOUT,
    Awaited,
    CommitRefused,
    Lender,
    Rows,
    marks_dirty,
    numbered,
    refuse_escape,
    refuse_stray,
)

Result = TypeVar("Result")

# libpq's own settings, which asyncpg would pass to the server as if they were the server's.
_LIBPQ_ONLY = ("connect_timeout", "keepalives", "tcp_user_timeout", "channel_binding", "gssencmode")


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


class _ImpatientConnection(AsyncpgConnection):
    """Drops a connection that has gone silent, as any later statement on it would hang too."""

    _asked_at: float | None = None
    _timer: asyncio.TimerHandle | None = None  # one serves many statements, as one for each is slow
    _has_given_up = False

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        return await self.answered(super().fetch(sql, parameters))

    async def answered(self, request: Awaitable[Result]) -> Result:
        self._asked_at = time.monotonic()
        if self._timer is None:
            self._check()
        try:
            return await request
        except BaseException:
            if self._has_given_up:
                raise ConnectionError(f"the server gave no answer in {STATEMENT_TIMEOUT:g} s") from None
            raise
        finally:
            self._asked_at = None

    def _check(self) -> None:
        self._timer = None
        if self._asked_at is None:
            return
        if (left := self._asked_at + STATEMENT_TIMEOUT - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check, context=Context())
        else:
            self._has_given_up = True
            self.raw.terminate()


class _TimedProtocol:
    """Stands before asyncpg's protocol, which does not tell whether it awaits an answer."""

    # Not `copy_in`, in which it may be the server that waits.
    _REQUESTS = "query prepare bind execute bind_execute bind_execute_many close_portal close_statement"

    def __init__(self, protocol: Any) -> None:
        self._protocol = protocol
        self.since: float | None = None
        for name in self._REQUESTS.split():
            setattr(self, name, self._timed(getattr(protocol, name)))

    def _timed(self, request: Callable[..., Awaitable[Result]]) -> Callable[..., Awaitable[Result]]:
        async def timed(*arguments: Any, **named: Any) -> Result:
            refuse_stray()
            # With an iterator for `executemany`, it may be the server that waits.
            self.since = None if hasattr(named.get("args"), "__next__") else time.monotonic()
            try:
                return await request(*arguments, **named)
            finally:
                self.since = None

        return timed

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._protocol, name)
        if callable(found):
            setattr(self, name, found)  # asyncpg asks for several with every statement
        return found


@marks_dirty(
    "add_listener",
    "add_log_listener",
    "add_query_logger",
    "add_termination_listener",
    "reset",
    "set_builtin_type_codec",
)
class GuardedConnection(asyncpg.Connection):
    """Code written for a connection of its own runs unchanged, and still cannot split the commit."""

    is_lent = False
    is_dirty = False
    codecs: tuple[tuple[str, str], ...] = ()  # the types, with their schemas, that the run has set one for

    def set_type_codec(self, typename: str, *, schema: str = "public", **options: Any) -> Any:
        self.codecs += ((typename, schema),)
        return super().set_type_codec(typename, schema=schema, **options)

    async def close(self, *, timeout: float | None = None) -> None:
        pass

    def execute(self, query: str, *args: Any, **options: Any) -> Any:
        if self.is_lent and not args:  # with them, the server takes only one statement
            refuse_escape(query)
            self.is_dirty |= prepares(query)
        return super().execute(query, *args, **options)

    def _check_open(self) -> None:
        # asyncpg calls this before every statement. Outside a transaction, one would commit by itself.
        super()._check_open()  # type: ignore[misc]
        refuse_stray()
        if self.is_lent and not self.is_in_transaction():
            raise CommitRefused


class AsyncpgHandlerConnection(PostgresHandlerConnection):
    connection: _ImpatientConnection
    _begin = "begin; "

    def __init__(self, raw: Any, is_pooled: bool) -> None:
        self._raw = raw
        self.is_pooled = is_pooled
        self.connection = _ImpatientConnection(raw)
        self._protocol = raw._protocol = _TimedProtocol(raw._protocol)
        self._ends = raw._transport.get_extra_info("socket").fileno(), raw.get_server_pid()

    async def execute(self, script: str) -> None:
        await self.connection.answered(asyncpg.Connection.execute(self._raw, script))

    async def close(self) -> None:
        self._raw.terminate()

    @property
    def is_broken(self) -> bool:
        return bool(self._raw.is_closed())

    def awaited(self) -> Awaited | None:
        since = self._protocol.since
        return None if since is None else Awaited(since, *self._ends)

    def lend(self) -> object:
        self._raw.is_lent = True
        return self._raw

    async def take_back(self, succeeded: bool) -> None:
        self._raw.is_lent = False
        self.is_dirty |= self._raw.is_dirty
        if succeeded and not self._raw.is_in_transaction():
            raise CommitRefused
        if self._raw.codecs:
            codecs, self._raw.codecs = self._raw.codecs, ()
            # Resetting may ask the server, which answers nothing in a failed transaction.
            was_dirty, self.is_dirty = self.is_dirty, True
            if succeeded:
                for typename, schema in codecs:
                    await self._raw.reset_type_codec(typename, schema=schema)
                self.is_dirty = was_dirty


async def open_for_handlers(address: Address, wanted: type) -> Lender:
    server, _, query = address.target.partition("?")
    understood = [(name, value) for name, value in parse_qsl(query) if not name.startswith(_LIBPQ_ONLY)]
    url = f"{server}?{urlencode(understood)}"
    raw = await asyncpg.connect(url, timeout=10, connection_class=GuardedConnection, statement_cache_size=0)
    # A pooler makes up the process id that it announces, and keeps no prepared statements.
    is_pooled = (
        await raw.fetchval("select pg_backend_pid()", timeout=STATEMENT_TIMEOUT) != raw.get_server_pid()
    )
    if not is_pooled:
        await asyncpg.Connection.close(raw)
        raw = await asyncpg.connect(url, timeout=10, connection_class=GuardedConnection)
    connection = AsyncpgHandlerConnection(raw, is_pooled)
    # asyncpg never learns that this transaction has ended. So it takes a handler's `db.transaction()`
    # for a nested one, and makes it a savepoint.
    await connection.connection.answered(raw.transaction().start())
    await connection.execute("rollback")
    return Lender(connection)
