"""Migrates a PostgreSQL store in one transaction, while the application may be using it."""

import logging
import re
import time
from collections.abc import Callable
from pathlib import Path

import psycopg
from psycopg import errors

from postroad.core.errors import StoreError, StoreUnavailable
from postroad.drivers.psycopg import OwnConnection
from postroad.stores.postgres.database import Database, session
from postroad.stores.presence import LEASE
from postroad.stores.protocol import DRAIN_TIMEOUT
from postroad.stores.queues import scheduling
from postroad.stores.sql import Queries, Session, scripts

QUERIES = Queries(__file__)
MIGRATIONS = scripts(Path(__file__).parent / "migrations")
TIMEOUT = 30.0  # seconds that a migration waits for other transactions

# Senders queue behind a lock request, so it is soon withdrawn. The first ends before a deadlock would cost
# anyone a transaction. Later ones last long enough to make autovacuum give way.
_SHORTEST_LOCK_WAIT, _LONGEST_LOCK_WAIT = 0.5, 4.0
_IDLE_LIMIT = 30.0  # so that a frozen process does not keep the locks
_POLL = 0.05

Pending = Callable[[OwnConnection], list[str]]


def routines() -> list[str]:
    """The store's functions and views. In them, `:NAME` is one of the constants in `scheduling`."""
    return [
        re.sub(r":([A-Z_]+)\b", lambda found: str(vars(scheduling).get(found[1], found[0])), script)
        for script in scripts(Path(__file__).parent / "routines")
    ]


def migrate(database: Database, pending: Pending) -> None:
    """Run the scripts that are `pending`, unless another process does so first."""
    deadline, lock_wait = time.monotonic() + TIMEOUT, _SHORTEST_LOCK_WAIT
    while not _try_to_migrate(database, pending, lock_wait):
        _await_lock_holders(database, deadline)
        lock_wait = min(2 * lock_wait, _LONGEST_LOCK_WAIT)


def _try_to_migrate(database: Database, pending: Pending, lock_wait: float) -> bool:
    with database.transaction(timeout=None, idle_limit=_IDLE_LIMIT) as connection:
        sql = session(connection)
        sql(QUERIES.lift_timeouts)
        sql(QUERIES.lock_setup)
        if not (migrations := pending(connection)):
            return True
        is_upgrade = len(migrations) < len(MIGRATIONS)
        if is_upgrade:
            _become_owner(database, sql)
            try:
                _drain(sql)
                _lock_tables(connection, lock_wait)
            except (errors.QueryCanceled, errors.DeadlockDetected):
                raise psycopg.Rollback from None
            [(before,)] = sql(QUERIES.privileges)
        for script in migrations + routines():
            connection.execute(script.encode())
        if is_upgrade:
            connection.execute(";".join(each for (each,) in sql(QUERIES.grants, before=before)).encode())
        sql(QUERIES.set_version, version=len(MIGRATIONS))
        return True
    return False


def _become_owner(database: Database, sql: Session) -> None:
    """The new tables must have the same owner as the old, even if an administrator migrates."""
    [(owner, is_member)] = sql(QUERIES.owner)
    if not is_member:
        raise StoreError(
            f"the store at {database.address} has an older format, and only its owner may migrate it: "
            f"call `bus.register()` once as the role {owner}"
        )
    sql(QUERIES.set_role, role=owner)


def _drain(sql: Session) -> None:
    """Block claims, and let running handlers finish, since those without `db` would otherwise run twice."""
    sql(QUERIES.lock_claims)
    deadline = time.monotonic() + DRAIN_TIMEOUT
    while sql(QUERIES.is_running, lease=LEASE) and time.monotonic() < deadline:
        time.sleep(_POLL)


def _lock_tables(connection: OwnConnection, seconds: float) -> None:
    sql = session(connection)
    [(statement,)] = sql(QUERIES.lock_statement)
    sql(QUERIES.set_timeout, timeout=f"{seconds}s")  # lock_timeout would count for each table separately
    connection.execute(statement.encode())
    sql(QUERIES.lift_timeouts)


def _await_lock_holders(database: Database, deadline: float) -> None:
    """Wait, blocking nobody, until the transactions that now hold locks on the store have ended."""
    with database.reading() as sql:
        holders = dict(map(tuple, sql(QUERIES.lock_holders)))
        if holders:
            logging.getLogger("postroad").warning("the store's migration waits for %s", _listed(holders))
        while time.monotonic() < deadline:
            time.sleep(_POLL)
            holders = {each: name for each, name in sql(QUERIES.lock_holders) if each in holders}
            if not holders:
                return
    raise StoreUnavailable(
        f"cannot migrate the store at {database.address}, as its tables are locked by {_listed(holders)}: "
        "wait for that transaction or end it, and try again"
    )


def _listed(holders: dict[str, str]) -> str:
    return ", ".join(sorted(holders.values())[:5]) or "a vacuum"
