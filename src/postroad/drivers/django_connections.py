"""Django's connections between runs.

Django keeps a connection for each thread, and a worker has many threads. So each run gets new Django
connection objects. On PostgreSQL the driver's connection underneath comes from the worker's pool, much as
with Django's own `pool` option, and is reset when the run ends.
"""

import select
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeAlias

from django.db import connections

from postroad.core.runs.unit_of_work import current_work, sends_at_once
from postroad.drivers import django_stand_in, internals
from postroad.drivers.django_test_case import is_in_test_case, lent_to_run
from postroad.drivers.postgres import RESET, literal

if TYPE_CHECKING:
    from django.db.backends.base.base import BaseDatabaseWrapper as _Backend
else:
    _Backend = object

# It takes Django's connection, its parameters and a connect function, and returns a driver's connection.
Supplier: TypeAlias = Callable[[Any, dict[str, Any], Callable[[], Any]], Any]

supplier: ContextVar[Supplier | None] = ContextVar("postroad_django_supplier", default=None)


class _WorkerBackend(_Backend):
    """Extends the application's database backends. Outside a run, it changes nothing."""

    is_checked_out = False  # as a handler's `db`

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        supply, connect = supplier.get(), partial(super().get_new_connection, conn_params)
        if supply and self.vendor == "postgresql" and self in connections.all(initialized_only=True):
            return supply(self, conn_params, connect)
        return connect()

    def close(self) -> None:
        # Background code often calls close_old_connections(), which would end the handler's transaction.
        if not self.is_checked_out:
            super().close()

    def on_commit(self, func: Callable[[], object], robust: bool = False) -> None:
        # A handler without `db` commits by itself, and a hook's sends belong to that commit. If they waited
        # for the acknowledgement, a later failure would drop the messages but keep the rows.
        work = current_work.get()
        if work is not None and work.scope.db is None and callable(func):
            func = wraps(func)(partial(_call_sending_at_once, func))
        super().on_commit(func, robust)


internals.subclass_django_backends(connections, _WorkerBackend)


def _call_sending_at_once(hook: Callable[[], object]) -> object:
    token = sends_at_once.set(True)
    try:
        return hook()
    finally:
        sends_at_once.reset(token)


@contextmanager
def supplying(supply: Supplier) -> Iterator[None]:
    token = supplier.set(supply)
    try:
        yield
    finally:
        supplier.reset(token)


class ReusableConnection:
    """A driver's connection to PostgreSQL that serves one Django connection object after another."""

    def __init__(self) -> None:
        self.resetting_since: float | None = None
        self._db: Any = None
        self._raw: Any = None
        self._parameters: dict[str, Any] = {}
        self._opened_by: Any = None

    def supply(self, db: Any, parameters: dict[str, Any], connect: Callable[[], Any]) -> Any:
        self._db = db
        if self._raw is not None and parameters == self._parameters and _is_alive(self._raw):
            internals.copy_django_connect_state(self._opened_by, db)
        else:
            if not _has_pool(db):
                self.close()
            self._raw = connect()
            self._parameters = {} if _has_pool(db) else parameters
            self._opened_by = db
        return self._raw

    def role(self) -> str:
        """The role that Django is configured to assume, as SQL."""
        role = self._db.settings_dict["OPTIONS"].get("assume_role")
        return literal(role) if role else "default"

    def session_defaults(self, is_local: bool = False) -> str:
        """The settings that Django makes on connecting. Behind a pooler, the role must be set locally."""
        zone = self._db.timezone_name
        role = f"set {'local' if is_local else 'session'} role to {self.role()}"
        return f"set time zone {literal(zone) if zone else 'default'}; {role}"

    def check_in(self) -> None:
        """Take the connection from Django, on the thread that used it, and reset its session."""
        db, raw = self._db, self._raw
        if db is None:
            return
        is_reset = db.connection is raw and not db.in_atomic_block and self._reset()
        self._db = None
        if is_reset and not _has_pool(db):
            internals.detach_django_connection(db)
            return
        if not is_reset and db.connection is raw:
            self.close()  # Otherwise Django's pool would reuse the connection without a reset.
        self._raw = None
        with suppress(Exception):
            db.close()

    def _reset(self) -> bool:
        self.resetting_since = time.monotonic()
        try:
            if self._raw.info.transaction_status or not self._raw.autocommit:
                return False
            # This database may not be the store, so Postroad's own unlocking procedure may not exist.
            statements = [RESET, "select pg_advisory_unlock_all()"]
            if getattr(self._raw, "prepare_threshold", None) is None:  # The driver itself prepares none.
                statements.append("deallocate all")
            if _has_pool(self._db):  # Django's pool configures a connection only once.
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
    """An idle connection has something to read only if the server has closed it."""
    if raw.closed:
        return False
    poll = select.poll()
    poll.register(raw.fileno(), select.POLLIN)
    return not poll.poll(0)


class FreshConnections:
    """Sets a thread's connections aside for a run, so that Django makes new ones.

    Connections inside `atomic()` stay, because they are the handler's own `db` or belong to a test.
    """

    def __init__(self) -> None:
        self._kept: list[Any] = []
        self._set_aside: list[Any] = []
        self._lent = ExitStack()

    def begin(self) -> None:
        for db in connections.all(initialized_only=True):
            if db.in_atomic_block:
                self._kept.append(db)
                if is_in_test_case(db):
                    self._lent.enter_context(lent_to_run(db))
            else:
                self._set_aside.append(db)
                del connections[db.alias]

    def end(self) -> None:
        for db in connections.all(initialized_only=True):
            if db not in self._kept:
                with suppress(Exception):
                    db.close()
                django_stand_in.forget(db)
                del connections[db.alias]
        for db in self._set_aside:
            connections[db.alias] = db
        self._kept, self._set_aside = [], []
        self._lent.close()
