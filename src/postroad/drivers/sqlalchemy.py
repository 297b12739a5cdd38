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
from postroad.drivers import internals, registry
from postroad.drivers.errors import IsolationRefused
from postroad.drivers.protocol import Connection, DbProvider

_POOL: dict[str, Any] = {"poolclass": StaticPool, "pool_reset_on_return": None}


def adapt(tx: Session | scoped_session[Any] | AlchemyConnection) -> Connection:
    connection = tx if isinstance(tx, AlchemyConnection) else tx.connection()
    if not connection.in_transaction():
        connection.begin()  # Otherwise the owner's commit() would find nothing to commit.
    pooled, dialect = connection.connection, connection.dialect
    if dialect.name not in ("sqlite", "postgresql"):
        raise StoreError(f"tx= is a connection to {dialect.name}, and it must be one to the bus's store")
    return registry.adapt_dbapi(
        "sqlite" if dialect.name == "sqlite" else "postgresql",
        pooled.dbapi_connection,
        pooled.driver_connection,
        dialect.paramstyle,
    )


class AlchemyProvider(DbProvider):
    """Each run gets a new `Connection` or `Session` on top of the same guarded driver connection."""

    is_orm = True

    def __init__(self, inner: DbProvider, engine: Any, wanted: type) -> None:
        super().__init__(inner.connection)
        self._engine = engine
        self._wanted = wanted
        self._db: Any = None  # what the running handler was given
        self._view: Any = None  # SQLAlchemy's connection, which is `_db` or lies under it
        self._restore_close: Callable[[], None]
        self._after_commit: internals.DeferredAfterCommit | None = None  # set if `_db` is a session
        internals.intercept_sqlalchemy_isolation_level(engine, self._refuse_new_isolation_level)

    def _refuse_new_isolation_level(self, dbapi: Any, level: str) -> None:
        # SQLAlchemy also calls this between runs, when a connection goes back to its pool.
        if self._db is not None and level != self._engine.dialect.get_isolation_level(dbapi):
            raise IsolationRefused

    async def _result(self, result: Any) -> Any:
        return result

    def _run_sync(self, target: Any, function: Callable[[Any], object]) -> object:
        return function(target)

    async def warm_up(self) -> None:
        """SQLAlchemy inspects the server at its first connection, which must not happen during a run."""
        view = await self._result(self._engine.connect())
        await self._result(view.close())
        await self.connection.check_in(False)
        await self.connection.rollback()

    async def check_out(self) -> object:
        self.hooks, self._after_commit = (), None
        view = self._view = await self._result(self._engine.connect())
        self._restore_close = internals.ignore_sqlalchemy_close(getattr(view, "sync_connection", view))
        self.connection.check_out()
        if isinstance(view, self._wanted):
            self._db = view
        else:
            self._db = self._wanted(bind=view, expire_on_commit=False)
            self._after_commit = internals.DeferredAfterCommit(getattr(self._db, "sync_session", self._db))
        return self._db

    async def flush(self) -> None:
        if self._after_commit:
            await self._result(self._db.flush())

    async def check_in(self, succeeded: bool) -> None:
        db, is_flushed = self._db, False
        try:
            if succeeded:
                await self._result(db.commit())
                is_flushed = True
        finally:
            self._db = None
            try:
                if not is_flushed:
                    await self._result(db.rollback())
                await self._release_view()
            finally:
                await self.connection.check_in(is_flushed)
        if is_flushed and self._after_commit and (listeners := self._after_commit.listeners):
            self.hooks = [partial(self._run_sync, db, listeners)]

    async def _release_view(self) -> None:
        view = getattr(self._view, "sync_connection", self._view)
        was_dirty, self.connection.is_dirty = self.connection.is_dirty, True
        if not view.invalidated:
            view.info.clear()
            self._restore_close()
            await self._result(self._view.close())
            self.connection.is_dirty = was_dirty


class AsyncAlchemyProvider(AlchemyProvider):
    async def _result(self, result: Any) -> Any:
        return await result

    def _run_sync(self, target: Any, function: Callable[[Any], object]) -> object:
        return target.run_sync(function)

    async def close(self) -> None:
        try:
            await self._engine.dispose()  # This ends aiosqlite's thread.
        finally:
            await super().close()


async def open_for_handlers(address: Address, wanted: type) -> DbProvider:
    is_async = registry.driver_for(wanted).is_async
    if address.dialect == "sqlite":
        driver, raw_type = registry.SQLITE, sqlite3.Connection
    else:
        import psycopg

        driver, raw_type = registry.PSYCOPG, psycopg.AsyncConnection if is_async else psycopg.Connection  # type: ignore[assignment]
    inner = await driver.open(address, raw_type)
    raw = inner.connection.connection.raw
    provider: AlchemyProvider
    if is_async:
        provider = AsyncAlchemyProvider(inner, _async_engine(address, raw), wanted)
    else:
        url = "sqlite://" if address.dialect == "sqlite" else "postgresql+psycopg://"
        provider = AlchemyProvider(inner, create_engine(url, creator=lambda: raw, **_POOL), wanted)
    await provider.warm_up()
    return provider


def _async_engine(address: Address, raw: Any) -> Any:
    from sqlalchemy.ext.asyncio import create_async_engine

    async def creator() -> Any:
        return raw if address.dialect == "postgresql" else await internals.aiosqlite_around(raw)

    url = "sqlite+aiosqlite://" if address.dialect == "sqlite" else "postgresql+psycopg://"
    return create_async_engine(url, async_creator=creator, **_POOL)
