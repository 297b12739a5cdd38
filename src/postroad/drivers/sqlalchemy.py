"""SQLAlchemy's sessions and connections, sync and async."""

import sqlite3
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import Connection as AlchemyConnection
from sqlalchemy import StaticPool, create_engine
from sqlalchemy.orm import Session, scoped_session

from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.drivers import catalogue
from postroad.drivers.protocol import Connection, IsolationRefused, Lender, stay_open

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


class _Deferred:
    """Stands in for a session's `after_commit` listeners, since its own commit() only flushes."""

    def __init__(self, listeners: Any) -> None:
        self.listeners = listeners

    def __call__(self, session: Session) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self.listeners, name)  # so that a handler can still add one


class AlchemyLender(Lender):
    """Each run gets a new `Connection` or `Session`, as a view of a guarded connection."""

    is_plain = False

    def __init__(self, inner: Lender, engine: Any, wanted: type) -> None:
        super().__init__(inner.connection)
        self._engine = engine
        self._wanted = wanted
        self._view: Any = None
        self._lent: Any = None
        self._session: Any = None
        dialect = engine.dialect

        def set_isolation_level(dbapi: Any, level: str) -> None:
            # SQLAlchemy also calls this as a connection goes back to its pool.
            if self._lent is not None and level != dialect.get_isolation_level(dbapi):
                raise IsolationRefused

        dialect.set_isolation_level = set_isolation_level

    async def _done(self, result: Any) -> Any:
        return result

    def _fire(self, lent: Any, listeners: Callable[[Session], object]) -> object:
        return listeners(lent)

    async def warm_up(self) -> None:
        """At its first connection SQLAlchemy looks at the server, which must not happen in a run."""
        view = await self._done(self._engine.connect())
        await self._done(view.close())
        await self.connection.take_back(False)
        await self.connection.rollback()

    async def lend(self) -> object:
        self.hooks, self._session = (), None
        view = self._view = await self._done(self._engine.connect())
        getattr(view, "sync_connection", view).close = stay_open
        self.connection.lend()
        if isinstance(view, self._wanted):
            self._lent = view
        else:
            self._lent = self._wanted(bind=view, expire_on_commit=False)
            self._session = getattr(self._lent, "sync_session", self._lent)
            events = self._session.dispatch
            events.after_commit = _Deferred(events.after_commit.for_modify(events))
        return self._lent

    async def flush(self) -> None:
        if self._session:
            await self._done(self._lent.flush())

    async def take_back(self, succeeded: bool) -> None:
        lent, is_flushed = self._lent, False
        try:
            if succeeded:
                await self._done(lent.commit())
                is_flushed = True
        finally:
            self._lent = None
            try:
                if not is_flushed:
                    await self._done(lent.rollback())
                await self._close_view()
            finally:
                await self.connection.take_back(is_flushed)
        if is_flushed and self._session and (listeners := self._session.dispatch.after_commit.listeners):
            self.hooks = [partial(self._fire, lent, listeners)]

    async def _close_view(self) -> None:
        view = getattr(self._view, "sync_connection", self._view)
        was_dirty, self.connection.is_dirty = self.connection.is_dirty, True
        if not view.invalidated:
            view.info.clear()
            del view.close
            await self._done(self._view.close())
            self.connection.is_dirty = was_dirty


class AsyncAlchemyLender(AlchemyLender):
    async def _done(self, result: Any) -> Any:
        return await result

    def _fire(self, lent: Any, listeners: Callable[[Session], object]) -> object:
        return lent.run_sync(listeners)

    async def close(self) -> None:
        try:
            await self._engine.dispose()  # ends aiosqlite's thread
        finally:
            await super().close()


async def open_for_handlers(address: Address, wanted: type) -> Lender:
    is_async = catalogue.driver_for(wanted).is_async
    if address.dialect == "sqlite":
        driver, raw_type = catalogue.SQLITE, sqlite3.Connection
    else:
        import psycopg

        driver, raw_type = catalogue.PSYCOPG, psycopg.AsyncConnection if is_async else psycopg.Connection  # type: ignore[assignment]
    inner = await driver.open(address, raw_type)
    raw = inner.connection.connection.raw
    lender: AlchemyLender
    if is_async:
        lender = AsyncAlchemyLender(inner, _async_engine(address, raw), wanted)
    else:
        url = "sqlite://" if address.dialect == "sqlite" else "postgresql+psycopg://"
        lender = AlchemyLender(inner, create_engine(url, creator=lambda: raw, **_POOL), wanted)
    await lender.warm_up()
    return lender


def _async_engine(address: Address, raw: Any) -> Any:
    from sqlalchemy.ext.asyncio import create_async_engine

    async def creator() -> Any:
        if address.dialect == "postgresql":
            return raw
        import aiosqlite

        return await aiosqlite.Connection(lambda: raw, iter_chunk_size=64)

    url = "sqlite+aiosqlite://" if address.dialect == "sqlite" else "postgresql+psycopg://"
    return create_async_engine(url, async_creator=creator, **_POOL)
