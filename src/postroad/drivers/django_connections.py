"""Django's connections between runs.

Django keeps a connection for each thread, and a worker has many threads. So each run gets connection
objects of its own. On PostgreSQL the driver's connection underneath is supplied for one run at a time,
much as Django's own `pool` option does, and is then reset.
"""

import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any, TypeAlias

from django.db import connections
from django.db.utils import load_backend

from postroad.drivers.postgres import RESET, literal

# Given Django's connection, its parameters and a way to connect, it returns the driver's connection.
Supplier: TypeAlias = Callable[[Any, dict[str, Any], Callable[[], Any]], Any]

supplier: ContextVar[Supplier | None] = ContextVar("postroad_django_supplier", default=None)


def intercept_connections() -> None:
    """Have Django ask `supplier` for its connections to PostgreSQL."""
    for settings in connections.settings.values():
        _intercept(settings["ENGINE"])


@cache
def _intercept(engine: str) -> None:
    cls = load_backend(engine).DatabaseWrapper
    if cls.vendor != "postgresql":
        return
    connect = cls.get_new_connection

    @wraps(connect)
    def get_new_connection(db: Any, parameters: dict[str, Any]) -> Any:
        supply = supplier.get()
        if supply is None or db not in connections.all(initialized_only=True):
            return connect(db, parameters)
        return supply(db, parameters, partial(connect, db, parameters))

    cls.get_new_connection = get_new_connection


@contextmanager
def supplying(supply: Supplier) -> Iterator[None]:
    intercept_connections()
    token = supplier.set(supply)
    try:
        yield
    finally:
        supplier.reset(token)


class KeptConnection:
    """A connection to PostgreSQL that serves one thread's Django after another's."""

    def __init__(self) -> None:
        self.resetting_since: float | None = None
        self._db: Any = None
        self._raw: Any = None
        self._parameters: dict[str, Any] = {}
        self._isolation_level: object = None

    def supply(self, db: Any, parameters: dict[str, Any], connect: Callable[[], Any]) -> Any:
        self._db = db
        if self._raw is not None and parameters == self._parameters and _is_alive(self._raw):
            db.isolation_level = self._isolation_level  # which Django sets as it connects
        else:
            if not _has_pool(db):
                self.close()
            self._raw = connect()
            self._parameters = {} if _has_pool(db) else parameters
            self._isolation_level = db.isolation_level
        return self._raw

    def role(self) -> str:
        """The one that Django works in, as SQL."""
        role = self._db.settings_dict["OPTIONS"].get("assume_role")
        return literal(role) if role else "default"

    def session_defaults(self, is_local: bool = False) -> str:
        """What Django sets as it connects. A pooler would pass on a role that is not local."""
        zone = self._db.timezone_name
        role = f"set {'local' if is_local else 'session'} role to {self.role()}"
        return f"set time zone {literal(zone) if zone else 'default'}; {role}"

    def take_back(self) -> None:
        """Take the connection from Django, on the thread that used it, and reset its session."""
        db, raw = self._db, self._raw
        if db is None:
            return
        is_reset = db.connection is raw and not db.in_atomic_block and self._reset()
        self._db = None
        if is_reset and not _has_pool(db):
            db.connection = None
            return
        if not is_reset and db.connection is raw:
            self.close()  # or Django's pool would hand it on as it is
        self._raw = None
        with suppress(Exception):
            db.close()

    def _reset(self) -> bool:
        self.resetting_since = time.monotonic()
        try:
            if self._raw.info.transaction_status or not self._raw.autocommit:
                return False
            statements = [RESET, "select pg_advisory_unlock_all()"]  # this database may not be the store
            if getattr(self._raw, "prepare_threshold", None) is None:  # the driver has none of its own
                statements.append("deallocate all")
            if _has_pool(self._db):  # which sets a connection up only once
                statements.append(self.session_defaults())
            with self._raw.cursor() as cursor:
                cursor.execute("; ".join(statements))
        except Exception:
            return False
        finally:
            self.resetting_since = None
        return True

    def close(self) -> None:
        raw, self._raw = self._raw, None
        if raw is not None:
            with suppress(Exception):
                raw.close()


def _has_pool(db: Any) -> bool:
    return bool(db.settings_dict["OPTIONS"].get("pool"))


def _is_alive(raw: Any) -> bool:
    """An idle connection has something to read only if the server has ended it."""
    if raw.closed:
        return False
    poll = select.poll()
    poll.register(raw.fileno(), select.POLLIN)
    return not poll.poll(0)


class FreshConnections:
    """Sets a thread's connections aside for a run, so that Django makes new ones.

    Those inside `atomic()` stay. They are the handler's own `db`, or those of a test.
    """

    def __init__(self) -> None:
        self._kept: list[Any] = []
        self._set_aside: list[Any] = []

    def begin(self) -> None:
        for db in connections.all(initialized_only=True):
            if db.in_atomic_block:
                self._kept.append(db)
            else:
                self._set_aside.append(db)
                del connections[db.alias]

    def end(self) -> None:
        for db in connections.all(initialized_only=True):
            if db not in self._kept:
                with suppress(Exception):
                    db.close()
                del connections[db.alias]
        for db in self._set_aside:
            connections[db.alias] = db
        self._kept, self._set_aside = [], []
