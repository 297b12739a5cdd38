"""Gives handlers their sessions from the application's own `sessionmaker`, and so on its engine."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import sessionmaker

from postroad.core.address import Address
from postroad.core.errors import DeclarationError, PostroadError
from postroad.drivers import internals, registry
from postroad.drivers.errors import IsolationRefused
from postroad.drivers.protocol import DbProvider
from postroad.drivers.sqlalchemy import (
    AlchemyProvider,
    BuiltInEngine,
    bind_of,
    is_on_store,
    is_session,
    open_for_handlers,
    sync_session,
)
from postroad.drivers.sqlalchemy_postgres import EngineConnection, call_blocking

_BEGIN = re.compile(r"\s*begin\b", re.IGNORECASE)


class SessionFactories:
    """In a test, an engine that is not on the store's database gives way to one that is."""

    def __init__(self, given: object, is_test: bool) -> None:
        listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        self._factories: list[Any] = [getattr(each, "session_factory", each) for each in listed]
        self._is_test = is_test
        for each in self._factories:
            if not (isinstance(each, sessionmaker) or hasattr(each, "class_")):
                raise DeclarationError(
                    f"sessions= takes a sessionmaker, an async_sessionmaker or a list of them, not a "
                    f"{type(each).__name__}: write sessions=sessionmaker(engine)"
                )

    async def open(self, address: Address, wanted: type) -> DbProvider:
        is_async = registry.driver_for(wanted).is_async
        if (factory := self._factory_for(wanted)) is None:
            return await open_for_handlers(address, wanted)
        session = sync_session(factory())
        if self._is_test and not session.bind and not internals.sqlalchemy_binds(session):
            engine = None
        else:
            engine = bind_of(session, address).engine
        new_session = partial(_new_session, factory, engine) if is_session(wanted) else None
        if engine is None or (self._is_test and not is_on_store(engine, address)):
            built_in = await BuiltInEngine.open(address, is_async)
            return AlchemyProvider(built_in.connection, built_in, new_session)
        _check_engine(engine, address)
        if address.dialect == "sqlite":
            on_sqlite = await _SqliteViews.open(engine, await BuiltInEngine.open(address, is_async))
            return AlchemyProvider(on_sqlite.built_in.connection, on_sqlite, new_session)
        connection = await EngineConnection.open(engine)
        views = _Views(engine, connection.pooled, connection.note_rollback, connection.check_statement)
        return AlchemyProvider(connection, views, new_session)

    def _factory_for(self, wanted: type) -> Any:
        driver = registry.driver_for(wanted)
        for each in self._factories:
            if (
                issubclass(each.class_, wanted)
                if is_session(wanted)
                else registry.driver_for(each.class_) is driver
            ):
                return each
        if is_session(wanted):  # Any other session would silently lack the application's listeners.
            raise DeclarationError(
                f"a handler takes a {registry.class_name(wanted)}, which the bus's sessions= does not make: "
                "take the class that it makes, or give sessions= a list with a factory for each class"
            )
        return None


def _check_engine(engine: Engine, address: Address) -> None:
    if engine.dialect.name != address.dialect or (
        address.dialect == "sqlite" and not is_on_store(engine, address)
    ):
        raise DeclarationError(
            f"sessions= is for {engine.url}, and the store is {address}, so one commit cannot cover both: "
            "give the bus the engine's URL"
        )
    if "isolation_level" in engine.get_execution_options():
        raise DeclarationError(
            "the engine of sessions= has isolation_level among its execution options: pass it to "
            "create_engine itself, or declare isolation= on the handlers"
        )


def _new_session(factory: Any, engine: Engine | None, bind: Any) -> Any:
    made = factory(bind=bind)
    session, view = sync_session(made), getattr(bind, "sync_connection", bind)
    choose, connect = session.get_bind, session.connection

    def get_bind(*arguments: Any, **named: Any) -> Any:
        if (chosen := choose(*arguments, **named)) is not view and chosen is not engine:
            raise PostroadError(
                f"this statement is for {chosen.engine.url}, so it could not commit with the message: open a "
                "session of your own for that engine"
            )
        return view

    def connection(bind_arguments: dict[str, Any] | None = None, *arguments: Any, **named: Any) -> Any:
        """The session's own method would not ask `get_bind` about an engine that the caller names."""
        return connect({"bind": get_bind(**bind_arguments or {})}, *arguments, **named)

    vars(session).update(get_bind=get_bind, connection=connection)
    return made


class _Views:
    """Connections of the application's engine, with its listeners and options, on a guarded connection."""

    is_in_run = False

    def __init__(
        self, engine: Engine, pooled: Any, on_rollback: Callable[[], None], check: Callable[[str], str]
    ) -> None:
        self._engine = engine
        self._pooled = pooled
        self._on_rollback = on_rollback
        self._check = check

    async def connect(self) -> Any:
        pooled: Any = internals.UnclosableSqlalchemyConnection(self._pooled, self._on_rollback)
        view = await call_blocking(
            self._engine, partial(internals.sqlalchemy_connection_on, self._engine, pooled)
        )
        event.listen(view, "before_cursor_execute", self._before_execute, retval=True)
        event.listen(view, "set_connection_execution_options", _refuse_new_isolation_level)
        if not self._engine.dialect.is_async:
            return view
        from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

        return AsyncConnection(AsyncEngine(self._engine), view)

    def _before_execute(
        self, view: Connection, cursor: Any, statement: str, parameters: Any, context: Any, many: bool
    ) -> tuple[str, Any]:
        return self._check(statement), parameters

    async def close(self) -> None:
        pass


def _refuse_new_isolation_level(view: Connection, options: dict[str, Any]) -> None:
    if (level := options.pop("isolation_level", None)) and level != view.get_isolation_level():
        raise IsolationRefused


class _SqliteViews(_Views):
    """Only a connection of Postroad's own class can be guarded, so the engine's listeners set that one up."""

    def __init__(self, engine: Engine, built_in: BuiltInEngine, pooled: Any) -> None:
        super().__init__(engine, pooled, built_in.connection.connection.raw.rollback, _without_begin)
        self.built_in = built_in

    @classmethod
    async def open(cls, engine: Engine, built_in: BuiltInEngine) -> "_SqliteViews":
        def set_up() -> Any:
            pool = engine.pool.recreate()
            pool.connect().close()  # The engine inspects the database at its first connection.
            pool.dispose()
            pooled = getattr(built_in.engine, "sync_engine", built_in.engine).raw_connection()
            internals.call_sqlalchemy_pool_listeners(pool, pooled)
            return pooled

        return cls(engine, built_in, await call_blocking(engine, set_up))

    async def close(self) -> None:
        await call_blocking(self._engine, self._pooled.close)
        await self.built_in.close()


def _without_begin(statement: str) -> str:
    """Many applications send BEGIN from a listener, as SQLAlchemy's manual advises for SQLite."""
    return "select 1" if _BEGIN.match(statement) else statement
