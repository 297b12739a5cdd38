"""Every use of a database library's undocumented parts, each with the reason that no public API serves.

pyproject.toml bounds these libraries' versions from above. Before raising a bound, run
tests/drivers/test_internals.py, which fails if a part used here has changed. This module imports none of
the libraries, because an application may have only one of them installed.
"""

import time
from collections.abc import Callable, Generator
from functools import cache, partial
from typing import Any

# psycopg


class PsycopgWaitHook:
    """A mixin that overrides `wait`, which drives every request of a sync or async psycopg connection.

    psycopg has no client-side deadline, and TCP keepalives miss a proxy that acknowledges packets without
    forwarding them. Nor has psycopg a public hook that sees every statement: `cursor_factory` misses
    `psycopg.ClientCursor(db)`, for example.
    """

    waiting_since: float | None = None  # None unless the client is waiting for the server

    def before_request(self) -> None:
        """May raise to refuse the request."""

    def while_waiting(self, seconds: float) -> None:
        """Called about ten times a second while the socket is idle. May raise to abandon the request."""

    def wait(self, gen: Any, *arguments: Any, **named: Any) -> Any:
        return super().wait(self._observed(gen), *arguments, **named)  # type: ignore[misc]

    def _observed(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # A request is a generator. It yields the socket events that it needs, and is sent those that
        # have occurred, or none when psycopg's polling interval passes.
        self.before_request()
        began = time.monotonic()
        try:
            wanted = next(steps)
            self.waiting_since = time.monotonic()
            while True:
                if ready := (yield wanted):
                    self.waiting_since = None  # The next step may run a slow generator of the user's.
                    wanted = steps.send(ready)
                    self.waiting_since = time.monotonic()
                else:
                    self.while_waiting(time.monotonic() - began)
                    wanted = steps.send(ready)
        except StopIteration as finished:
            return finished.value
        finally:
            self.waiting_since = None


def restore_psycopg_attributes(connection: Any, snapshot: dict[str, Any]) -> None:
    """Undo all that a run assigned, such as `row_factory`. psycopg has no reset for its client state."""
    attributes = vars(connection)
    attributes.update(snapshot)
    for name in attributes.keys() - snapshot.keys():
        del attributes[name]


# asyncpg


def asyncpg_fileno(connection: Any) -> int:
    """asyncpg does not expose its socket. The watchdog needs it to tell a slow upload from a dead link."""
    return int(connection._transport.get_extra_info("socket").fileno())


async def nest_asyncpg_transactions(connection: Any) -> None:
    """Make every later `connection.transaction()` a savepoint.

    asyncpg refuses that call inside a transaction begun by plain SQL, as ours are in order to save round
    trips. So we start an asyncpg transaction and end it by SQL, and asyncpg believes that it is still open.
    """
    await connection.transaction().start()
    await connection.execute("rollback")


# SQLAlchemy


def ignore_sqlalchemy_close(connection: Any) -> Callable[[], None]:
    """Make `close()` do nothing, and return a function that restores it. No event can prevent a close."""
    connection.close = lambda: None
    return partial(delattr, connection, "close")


def intercept_sqlalchemy_isolation_level(engine: Any, callback: Callable[[Any, str], None]) -> None:
    """Call `callback(dbapi_connection, level)` instead of setting a level, which could end the transaction.

    No event sees every change of level, or can cancel one.
    """
    engine.dialect.set_isolation_level = callback


def sqlalchemy_binds(session: Any) -> list[Any]:
    """The values of a session's `binds=`, which are public only from SQLAlchemy 2.1."""
    return list(vars(session).get("binds", vars(session).get("_Session__binds", {})).values())


def call_sqlalchemy_pool_listeners(pool: Any, pooled: Any, dbapi: Any = None) -> None:
    """Call the application's `connect` and `checkout` listeners again, for a session that has been reset.

    SQLAlchemy calls them only for a new connection, and has no public way to list them.
    """
    arguments = dbapi or pooled.dbapi_connection, pooled._connection_record
    for listeners, more in [(pool.dispatch.connect, ()), (pool.dispatch.checkout, (pooled,))]:
        for listener in listeners:
            is_built_in = str(getattr(listener, "__module__", "")).startswith("sqlalchemy.")
            if not is_built_in or listener.__name__ == "wrap_kw":  # That wraps a listener with `named=True`.
                listener(*arguments, *more)


def sqlalchemy_connection_on(engine: Any, pooled: Any) -> Any:
    """A `Connection` that never reconnects. A new connection from the pool would commit by itself."""
    from sqlalchemy import Connection

    return Connection(engine, pooled, _allow_revalidate=False)


class UnclosableSqlalchemyConnection:
    """Stands in for a pool's connection, so that a `Connection` cannot end its transaction or return it.

    No event can prevent a commit, a rollback or a close.
    """

    def __init__(self, pooled: Any, on_rollback: Callable[[], None]) -> None:
        self._pooled = pooled
        self.info = dict(pooled.info)
        self.rollback = on_rollback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pooled, name)

    def _ignore(self, **_: object) -> None:
        pass

    commit = close = _close_special = _ignore


class WrappedAfterCommit:
    """Has `around(listeners, session)` called instead of a session's `after_commit` listeners.

    A listener of our own could not run both before and after all the others.
    """

    def __init__(self, session: Any, around: Callable[[Any, Any], None]) -> None:
        self.listeners, self._around = session.dispatch.after_commit.for_modify(session.dispatch), around
        session.dispatch.after_commit = self

    @staticmethod
    def is_on(session: Any) -> bool:
        return isinstance(session.dispatch.after_commit, WrappedAfterCommit)

    def __call__(self, session: Any) -> None:
        self._around(self.listeners, session)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.listeners, name)  # A handler can still add and remove listeners.


class DeferredAfterCommit(WrappedAfterCommit):
    """Keeps a session from calling its `after_commit` listeners, so that we can after the real commit.

    The session's own `commit()` only flushes. SQLAlchemy has no public way to list or postpone listeners.
    """

    def __init__(self, session: Any) -> None:
        super().__init__(session, lambda *_: None)


def aiosqlite_around(connection: Any) -> Any:
    """`aiosqlite.connect` can only open a new connection, and an async session needs our guarded one."""
    import aiosqlite

    return aiosqlite.Connection(lambda: connection, iter_chunk_size=64)


# Django


def django_connections_local() -> object:
    """The `threading.local` that has each thread's connections. Neither Django nor asgiref exposes it."""
    from django.db import connections

    return vars(connections)["_connections"]._storage


def subclass_django_backends(connections: Any, mixin: type) -> None:
    """Give every Django connection that is created from now on the methods of `mixin`.

    Subclassing a backend is supported, but the only public way to install the subclass is the
    application's ENGINE setting.
    """
    create = connections.create_connection

    @cache
    def subclass(backend: type) -> type:
        return type(backend.__name__, (mixin, backend), {"__module__": backend.__module__})

    def create_connection(alias: str) -> Any:
        db = create(alias)
        db.__class__ = subclass(db.__class__)
        return db

    connections.create_connection = create_connection


def add_django_execute_wrapper(db: Any, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Returns a function that removes the wrapper.

    The public `execute_wrapper()` removes whichever wrapper is last, and that may be one of the handler's.
    """
    db.execute_wrappers.append(wrapper)
    return partial(db.execute_wrappers.remove, wrapper)


def take_django_commit_hooks(db: Any) -> list[Callable[[], object]]:
    """Remove and return the `on_commit` hooks that no savepoint has rolled back.

    Django would call them when `atomic()` ends, outside the handler's context and timeout.
    """
    registered, db.run_on_commit = db.run_on_commit, []
    return [hook for _, hook, *_ in registered]


def detach_django_connection(db: Any) -> None:
    """Make Django forget its driver's connection without closing it, so that another run can reuse it."""
    db.connection = None


def copy_django_connect_state(source: Any, target: Any) -> None:
    """Django's `get_new_connection` sets this as a side effect, and we skip it when we reuse a connection."""
    target.isolation_level = source.isolation_level
