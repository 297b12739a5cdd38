"""SQLAlchemy's sessions and connections, sync and async."""

import os
import sqlite3
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from sqlalchemy import Connection as AlchemyConnection
from sqlalchemy import Engine, StaticPool, create_engine
from sqlalchemy.orm import Session, scoped_session

from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.drivers import internals, registry
from postroad.drivers.errors import CommitRefused, IsolationRefused
from postroad.drivers.protocol import Connection, DbProvider, HandlerConnection

_POOL: dict[str, Any] = {"poolclass": StaticPool, "pool_reset_on_return": None}


def adapt(tx: Session | scoped_session[Any] | AlchemyConnection, store: Address) -> Connection:
    session = tx() if isinstance(tx, scoped_session) else tx
    if isinstance(session, AlchemyConnection):
        connection = session
    elif internals.sqlalchemy_binds(session) or type(session).get_bind is Session.get_bind:
        connection = session.connection(bind_arguments={"bind": bind_of(session, store)})
    else:  # Its class chooses the engine, as Flask-SQLAlchemy's does.
        connection = session.connection()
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


def bind_of(session: Session, store: Address) -> Any:
    """The session's only engine or connection, or else the one for the store's database."""
    by_engine = {each.engine: each for each in [*internals.sqlalchemy_binds(session), session.bind] if each}
    binds = list(by_engine.values())
    on_store = binds if len(binds) == 1 else [each for each in binds if is_on_store(each.engine, store)]
    if len(on_store) != 1:
        raise StoreError(
            f"the session must have one engine for the store, {store}, and it has {len(on_store)}: "
            "bind it to one, or for tx= pass `session.connection(bind_arguments={'mapper': SomeModel})`"
        )
    return on_store[0]


def is_on_store(engine: Engine, store: Address) -> bool:
    """A guess from the URLs. The store itself checks a connection before any use."""
    if engine.dialect.name != store.dialect:
        return False
    if store.dialect == "sqlite":
        return os.path.realpath(engine.url.database or "") == store.target
    from postroad.drivers.postgres_url import libpq_settings

    return engine.url.database == libpq_settings(store).get("dbname")


async def result_of(value: Any) -> Any:
    """Lets the same code serve SQLAlchemy's sync and async classes."""
    return await value if isinstance(value, Awaitable) else value


class Views(Protocol):
    """Makes SQLAlchemy's connections on top of one guarded driver connection."""

    is_in_run: bool

    async def connect(self) -> Any: ...

    async def close(self) -> None: ...


class AlchemyProvider(DbProvider):
    """Each run gets a new `Connection`. If there is a `new_session`, it gets a session on top of that."""

    is_orm = True

    def __init__(
        self, connection: HandlerConnection, views: Views, new_session: Callable[..., Any] | None
    ) -> None:
        super().__init__(connection)
        self._views = views
        self._new_session = new_session
        self._db: Any = None  # what the running handler was given
        self._view: Any = None  # SQLAlchemy's connection, which is `_db` or lies under it
        self._has_lost_changes = False
        self._restore_close: Callable[[], None]
        self._after_commit: internals.DeferredAfterCommit | None = None  # set if `_db` is a session

    async def check_out(self) -> object:
        self.hooks, self._after_commit = (), None
        view = self._db = self._view = await self._views.connect()
        self._restore_close = internals.ignore_sqlalchemy_close(getattr(view, "sync_connection", view))
        self.connection.check_out()
        self._views.is_in_run = True
        if self._new_session:
            self._db = self._new_session(bind=view)
            self._after_commit = internals.DeferredAfterCommit(sync_session(self._db))
            self._notice_lost_changes(sync_session(self._db))
        return self._db

    def _notice_lost_changes(self, session: Session) -> None:
        """`with db:` ends by closing the session, which forgets its pending changes without a rollback."""
        close, self._has_lost_changes = session.close, False

        def noting_close() -> None:
            if sync_session(self._db) is session:
                self._has_lost_changes |= bool(session.new or session.dirty or session.deleted)
            close()

        vars(session)["close"] = noting_close

    async def flush(self) -> None:
        if self._after_commit:
            await result_of(self._db.flush())

    async def check_in(self, succeeded: bool) -> None:
        db, is_flushed = self._db, False
        try:
            if succeeded and self._has_lost_changes:
                raise CommitRefused("closed its session before a commit(), which dropped its changes")
            if succeeded:
                if self._after_commit:  # `after_commit` listeners may read the objects, but cannot load them.
                    sync_session(db).expire_on_commit = False
                await result_of(db.commit())
                is_flushed = True
        finally:
            self._db, self._views.is_in_run = None, False
            try:
                if not is_flushed:
                    await result_of(db.rollback())
                await self._release_view()
            finally:
                await self.connection.check_in(is_flushed)
        if is_flushed and self._after_commit and (listeners := self._after_commit.listeners):
            self.hooks = [
                partial(listeners, db) if isinstance(db, Session) else partial(db.run_sync, listeners)
            ]

    async def _release_view(self) -> None:
        view = getattr(self._view, "sync_connection", self._view)
        was_dirty, self.connection.is_dirty = self.connection.is_dirty, True
        if not view.invalidated:
            view.info.clear()
            self._restore_close()
            await result_of(self._view.close())
            self.connection.is_dirty = was_dirty

    async def close(self) -> None:
        try:
            await self._views.close()
        finally:
            await super().close()


def sync_session(session: Any) -> Session:
    found: Session = getattr(session, "sync_session", session)
    return found


def is_session(wanted: type) -> bool:
    return hasattr(wanted, "add_all")


class BuiltInEngine:
    """An engine whose only connection is one that Postroad has opened and guards."""

    is_in_run = False

    def __init__(self, connection: HandlerConnection, engine: Any) -> None:
        self.connection = connection
        self.engine = engine

    @classmethod
    async def open(cls, address: Address, is_async: bool) -> "BuiltInEngine":
        if address.dialect == "sqlite":
            driver, raw_type = registry.SQLITE, sqlite3.Connection
        else:
            import psycopg

            driver, raw_type = registry.PSYCOPG, psycopg.AsyncConnection if is_async else psycopg.Connection  # type: ignore[assignment]
        connection = (await driver.open(address, raw_type)).connection
        raw = connection.connection.raw
        if is_async:
            opened = cls(connection, _async_engine(address, raw))
        else:
            url = "sqlite://" if address.dialect == "sqlite" else "postgresql+psycopg://"
            opened = cls(connection, create_engine(url, creator=lambda: raw, **_POOL))
        internals.intercept_sqlalchemy_isolation_level(opened.engine, opened._refuse_new_isolation_level)
        # SQLAlchemy inspects the server at its first connection, which must not happen during a run.
        await result_of((await opened.connect()).close())
        await connection.check_in(False)
        await connection.rollback()
        return opened

    def _refuse_new_isolation_level(self, dbapi: Any, level: str) -> None:
        # SQLAlchemy also calls this between runs, when a connection goes back to its pool.
        if self.is_in_run and level != self.engine.dialect.get_isolation_level(dbapi):
            raise IsolationRefused

    async def connect(self) -> Any:
        return await result_of(self.engine.connect())

    async def close(self) -> None:
        if not isinstance(self.engine, Engine):
            await self.engine.dispose()  # This ends aiosqlite's thread.


async def open_for_handlers(address: Address, wanted: type) -> DbProvider:
    views = await BuiltInEngine.open(address, registry.driver_for(wanted).is_async)
    new_session = partial(wanted, expire_on_commit=False) if is_session(wanted) else None
    return AlchemyProvider(views.connection, views, new_session)


def _async_engine(address: Address, raw: Any) -> Any:
    from sqlalchemy.ext.asyncio import create_async_engine

    async def creator() -> Any:
        return raw if address.dialect == "postgresql" else await internals.aiosqlite_around(raw)

    url = "sqlite+aiosqlite://" if address.dialect == "sqlite" else "postgresql+psycopg://"
    return create_async_engine(url, async_creator=creator, **_POOL)
