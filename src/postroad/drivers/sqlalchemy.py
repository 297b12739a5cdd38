"""SQLAlchemy's sessions and connections, sync and async."""

import sqlite3
from typing import Any

from sqlalchemy import Connection as AlchemyConnection
from sqlalchemy import StaticPool, create_engine
from sqlalchemy.orm import Session, scoped_session

from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.drivers import catalogue
from postroad.drivers.protocol import Awaited, Connection, HandlerConnection, stay_open

_POOL: dict[str, Any] = {"poolclass": StaticPool, "pool_reset_on_return": None}


def adapt(tx: Session | scoped_session[Any] | AlchemyConnection) -> Connection:
    connection = tx if isinstance(tx, AlchemyConnection) else tx.connection()
    if not connection.in_transaction():
        connection.begin()  # or the owner's commit() would find nothing to commit
    pooled, dialect = connection.connection, connection.dialect
    if dialect.name not in ("sqlite", "postgresql"):
        raise StoreError(f"tx= is a connection to {dialect.name}, and it must be one to the bus's store")
    return catalogue.adapt_dbapi(
        "sqlite" if dialect.name == "sqlite" else "postgresql",
        pooled.dbapi_connection,
        pooled.driver_connection,
        dialect.paramstyle,
    )


class AlchemyHandlerConnection(HandlerConnection):
    """SQLAlchemy's objects as views of a guarded connection, so their commit() only flushes."""

    flushes = True

    def __init__(self, inner: HandlerConnection, view: Any, wanted: type) -> None:
        self.connection = inner.connection
        self._inner = inner
        self._view = view
        self._wanted = wanted
        self._lent: Any = None
        getattr(view, "sync_connection", view).close = stay_open

    async def begin(self) -> None:
        await self._inner.begin()

    async def commit(self) -> None:
        await self._inner.commit()

    async def rollback(self) -> None:
        await self._inner.rollback()

    async def savepoint(self) -> None:
        await self._inner.savepoint()

    async def renew_savepoint(self) -> None:
        await self._inner.renew_savepoint()

    async def close(self) -> None:
        await self._inner.close()

    @property
    def is_broken(self) -> bool:
        return self._inner.is_broken or self._view.invalidated

    def awaited(self) -> Awaited | None:
        return self._inner.awaited()

    def lend(self) -> object:
        self._inner.lend()
        is_connection = isinstance(self._view, self._wanted)
        self._lent = self._view if is_connection else self._wanted(bind=self._view, expire_on_commit=False)
        return self._lent

    async def take_back(self, succeeded: bool) -> None:
        flushed = False
        try:
            if succeeded:
                await self._end(self._lent.commit)
                flushed = True
        finally:
            if not flushed:
                await self._end(self._lent.rollback)
            await self._inner.take_back(flushed)

    async def _end(self, method: Any) -> None:
        method()


class AsyncAlchemyHandlerConnection(AlchemyHandlerConnection):
    async def _end(self, method: Any) -> None:
        await method()

    async def close(self) -> None:
        await self._view.invalidate()  # ends aiosqlite's thread
        await super().close()


async def open_for_handlers(address: Address, wanted: type) -> HandlerConnection:
    is_async = catalogue.driver_for(wanted).is_async
    if address.dialect == "sqlite":
        driver, raw_type = catalogue.SQLITE, sqlite3.Connection
    else:
        import psycopg

        driver, raw_type = catalogue.PSYCOPG, psycopg.AsyncConnection if is_async else psycopg.Connection  # type: ignore[assignment]
    inner = await driver.open(address, raw_type)
    raw = inner.connection.raw
    handler_connection: HandlerConnection
    if is_async:
        handler_connection = AsyncAlchemyHandlerConnection(inner, await _async_view(address, raw), wanted)
    else:
        url = "sqlite://" if address.dialect == "sqlite" else "postgresql+psycopg://"
        view = create_engine(url, creator=lambda: raw, **_POOL).connect()
        handler_connection = AlchemyHandlerConnection(inner, view, wanted)
    await inner.rollback()  # SQLAlchemy has looked at the server
    return handler_connection


async def _async_view(address: Address, raw: Any) -> Any:
    from sqlalchemy.ext.asyncio import create_async_engine

    async def creator() -> Any:
        if address.dialect == "postgresql":
            return raw
        import aiosqlite

        return await aiosqlite.Connection(lambda: raw, iter_chunk_size=64)

    url = "sqlite+aiosqlite://" if address.dialect == "sqlite" else "postgresql+psycopg://"
    return await create_async_engine(url, async_creator=creator, **_POOL).connect()
