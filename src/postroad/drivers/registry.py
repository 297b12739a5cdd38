"""Which driver serves which class. Classes are matched by name, so that unused drivers are not imported."""

import importlib
import sys
import typing
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from postroad.core.address import Address, Dialect
from postroad.core.coroutines import run_now
from postroad.core.errors import DeclarationError, StoreError
from postroad.core.handlers.functions import Function
from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.protocol import Connection, DbProvider

Result = TypeVar("Result")
Opener = Callable[[Address, type], Coroutine[Any, Any, DbProvider]]


@dataclass(frozen=True)
class Driver:
    name: str
    dialect: Dialect | None  # None for a driver that serves both databases
    is_async: bool = False

    @cached_property
    def module(self) -> Any:
        return importlib.import_module(f"postroad.drivers.{self.name}")

    async def open(self, address: Address, wanted: type) -> DbProvider:
        opened: DbProvider = await self.module.open_for_handlers(address, wanted)
        return opened


SQLITE = Driver("sqlite", "sqlite")
PSYCOPG = Driver("psycopg", "postgresql")
ASYNC_PSYCOPG = Driver("psycopg", "postgresql", is_async=True)
ASYNCPG = Driver("asyncpg", "postgresql", is_async=True)
ALCHEMY = Driver("sqlalchemy", None)
ASYNC_ALCHEMY = Driver("sqlalchemy", None, is_async=True)
DJANGO = Driver("django", None)

_SUGGESTED = {
    "sqlite": "sqlite3.Connection",
    "postgresql": "psycopg.Connection, psycopg.AsyncConnection, asyncpg.Connection",
}
_DRIVERS = {
    ("sqlite3", "Connection"): SQLITE,
    ("psycopg", "Connection"): PSYCOPG,
    ("psycopg", "AsyncConnection"): ASYNC_PSYCOPG,
    ("asyncpg", "Connection"): ASYNCPG,
    ("asyncpg", "PoolConnectionProxy"): ASYNCPG,
    ("sqlalchemy", "Connection"): ALCHEMY,
    ("sqlalchemy", "Session"): ALCHEMY,
    ("sqlalchemy", "scoped_session"): ALCHEMY,
    ("sqlalchemy", "AsyncConnection"): ASYNC_ALCHEMY,
    ("sqlalchemy", "AsyncSession"): ASYNC_ALCHEMY,
    ("sqlalchemy", "async_scoped_session"): ASYNC_ALCHEMY,
    ("django", "BaseDatabaseWrapper"): DJANGO,
    ("django", "ConnectionProxy"): DJANGO,
}


def db_class(annotation: Any) -> type | None:
    """The class of connection that a parameter asks for, if it asks for one."""
    cls = typing.get_origin(annotation) or annotation
    return cls if isinstance(cls, type) and _find(cls) else None


@cache
def _find(cls: type) -> Driver | None:
    names = ((base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((_DRIVERS[name] for name in names if name in _DRIVERS), None)


def driver_for(cls: type) -> Driver:
    if driver := _find(cls):
        return driver
    raise StoreError(
        f"tx= cannot be a {cls.__module__}.{cls.__name__}: pass an open sqlite3, psycopg, asyncpg or "
        "Django connection, or a SQLAlchemy session or connection"
    )


def native(store: Address) -> Any:
    """The module of the driver that a store itself uses."""
    return (SQLITE if store.dialect == "sqlite" else PSYCOPG).module


def class_name(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def check_db_parameter(cls: type, function: Function, store: Address) -> None:
    """Raise `DeclarationError` unless the function can take a `db` of this class on this store."""
    driver, asked = driver_for(cls), f"{function.name} takes a {class_name(cls)}"
    if driver.dialect not in (None, store.dialect):
        raise DeclarationError(
            f"{asked}, but the store is {store}: take a {_SUGGESTED[store.dialect]} or a "
            f"SQLAlchemy Session, or set POSTROAD_STORE to a {driver.dialect}:// URL"
        )
    if cls.__name__.endswith("scoped_session"):
        raise DeclarationError(
            f"{asked}, but each run has a session of its own: take a Session or AsyncSession"
        )
    if driver.is_async and not function.is_async:
        raise DeclarationError(f"{asked}, which must be awaited: declare it with `async def`")
    if driver is DJANGO and function.is_async:
        raise DeclarationError(f"{asked}, and Django has no async transactions: declare it with plain `def`")


def is_django_set_up() -> bool:
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return settings is not None and settings.configured and "django.db" in sys.modules


def is_compatible(given: type, wanted: type) -> bool:
    """Whether a `db` of one class serves a parameter that asks for another."""
    return driver_for(given) is driver_for(wanted) is DJANGO or issubclass(given, wanted)


def adapt_dbapi(dialect: Dialect, dbapi: Any, raw: Any, paramstyle: str = "format") -> Connection:
    cls: type = type(dbapi)
    if _find(cls) is PSYCOPG:
        adapted: Connection = PSYCOPG.module.adapt(dbapi)
        return adapted
    return DbapiConnection(dialect, dbapi, raw, paramstyle)


def openers(sessions: object, is_test: bool) -> dict[Driver, Opener]:
    """What opens handlers' connections in place of the drivers, given a bus's `sessions=`."""
    if sessions is None:
        return {}
    factories = importlib.import_module("postroad.drivers.sqlalchemy_factories").SessionFactories(
        sessions, is_test
    )
    return dict.fromkeys([ALCHEMY, ASYNC_ALCHEMY], factories.open)


def on_connection(
    tx: Any, store: Address, work: Callable[..., Coroutine[Any, Any, Result]], *arguments: Any
) -> Awaitable[Result]:
    """Do some work inside a caller's transaction. Unless its driver is async, this never suspends."""
    driver = driver_for(type(tx))
    if driver is not ASYNC_ALCHEMY:
        return work(
            driver.module.adapt(tx, store) if driver is ALCHEMY else driver.module.adapt(tx), *arguments
        )
    own = tx() if callable(tx) else tx  # Calling a scoped session returns the real one.
    done: Awaitable[Result] = own.run_sync(
        lambda sync: run_now(work(driver.module.adapt(sync, store), *arguments))
    )
    return done
