"""asyncpg."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode

import asyncpg

from postroad.core.address import Address, Dialect
from postroad.drivers.protocol import HandlerConnection, Rows, numbered

_PATIENCE = 15.0
# libpq's own settings, which asyncpg would pass to the server as if they were the server's.
_LIBPQ_ONLY = ("connect_timeout", "keepalives", "tcp_user_timeout", "channel_binding", "gssencmode")


class AsyncpgConnection:
    dialect: Dialect = "postgresql"

    def __init__(self, raw: Any, patience: float | None = None) -> None:
        self.raw = raw
        self._patience = patience

    async def fetch(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        if not parameters:
            await self.raw.execute(sql, timeout=self._patience)
            return []
        rows: Rows = await self.raw.fetch(numbered(sql), *parameters, timeout=self._patience)
        return rows


class AsyncpgHandlerConnection(HandlerConnection):
    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._transaction: Any = None
        self.connection = AsyncpgConnection(raw, _PATIENCE)

    async def begin(self) -> None:
        # Through asyncpg's own object, so that a handler's `db.transaction()` is a savepoint.
        self._transaction = self._raw.transaction()
        await self._transaction.start()
        await self.connection.fetch("set transaction read write")

    async def commit(self) -> None:
        transaction, self._transaction = self._transaction, None
        await transaction.commit()

    async def rollback(self) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction is not None:
            await transaction.rollback()

    async def close(self) -> None:
        self._raw.terminate()

    @property
    def is_broken(self) -> bool:
        return bool(self._raw.is_closed())


async def open_for_handlers(address: Address, wanted: type) -> HandlerConnection:
    server, _, query = address.target.partition("?")
    understood = [(name, value) for name, value in parse_qsl(query) if not name.startswith(_LIBPQ_ONLY)]
    url = f"{server}?{urlencode(understood)}"
    raw = await asyncpg.connect(url, timeout=10, statement_cache_size=0)
    async with raw.transaction():
        is_pooled = await raw.fetchval("select pg_backend_pid()") != raw.get_server_pid()
    if not is_pooled:
        await raw.close()
        # Read-only by default, so that a write after a handler's raw ROLLBACK cannot commit by itself.
        raw = await asyncpg.connect(url, timeout=10, server_settings={"default_transaction_read_only": "on"})
    return AsyncpgHandlerConnection(raw)
