"""Migrates a PostgreSQL store in one transaction, while the application may be using it."""

import logging
import re
import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psycopg
from psycopg import errors

from postroad.core.errors import StoreError, StoreUnavailable
from postroad.drivers.psycopg import OwnConnection
from postroad.stores.postgres import privileges
from postroad.stores.postgres.database import Database, session
from postroad.stores.presence import LEASE
from postroad.stores.protocol import DRAIN_TIMEOUT, Grant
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
        if _is_upgrade(migrations):
            _require_owner(database, sql, "has an older format, and only its owner may migrate it")
            sql(QUERIES.become_owner)
            try:
                _drain(sql)
                _lock_tables(connection, lock_wait)
            except (errors.QueryCanceled, errors.DeadlockDetected):
                raise psycopg.Rollback from None
        else:
            _require_right_to_create(database, sql)
        for change in _changes(migrations):
            connection.execute(change.encode())
        return True
    return False


def _is_upgrade(migrations: list[str]) -> bool:
    return 0 < len(migrations) < len(MIGRATIONS)


def _changes(migrations: list[str]) -> list[str]:
    changes = [*migrations, *routines(), privileges.QUERIES.secure_send]
    if _is_upgrade(migrations):
        changes = [QUERIES.save_privileges, *changes, QUERIES.execute_each.format(query=QUERIES.grants)]
    else:
        changes.append(privileges.QUERIES.restrict_send)
    return [*changes, QUERIES.identify_rows, QUERIES.set_version.format(version=len(MIGRATIONS))]


def grant(database: Database, grants: Sequence[Grant]) -> None:
    with database.transaction() as connection:
        # A role that may not grant gets only a warning from the server.
        _require_owner(database, session(connection), "belongs to another role, and only its owner may grant")
        connection.execute(QUERIES.lock_setup.encode())
        for each in privileges.granting(grants, connection.info.server_version):
            connection.execute(each.encode())


def script(connection: OwnConnection, migrations: list[str], grants: Sequence[Grant]) -> str:
    """For psql. Unlike `migrate`, it does not give running handlers time to finish."""
    steps = [QUERIES.lock_setup] if migrations or grants else []
    if _is_upgrade(migrations):
        steps += [
            QUERIES.require_version.format(version=len(MIGRATIONS) - len(migrations)),
            QUERIES.become_owner,
            QUERIES.lock_claims,
            QUERIES.execute_each.format(query=QUERIES.lock_statement),
        ]
    steps += _changes(migrations) if migrations else []
    steps += privileges.granting(grants, connection.info.server_version)
    return "\n\n".join(
        f"{step.rstrip().removesuffix(';')};" for step in steps and ["begin", *steps, "commit"]
    )


def _require_owner(database: Database, sql: Session, problem: str) -> None:
    [(owner, is_member)] = sql(QUERIES.owner)
    if not is_member:
        raise StoreError(
            f"the store at {database.address} {problem}: run `postroad migrate` as the role {owner}"
        )


def _require_right_to_create(database: Database, sql: Session) -> None:
    [(role, name, may_create)] = sql(QUERIES.may_create)
    if not may_create:
        raise StoreError(
            f"there is no store at {database.address} yet, and the role {role} may not create it. "
            f"As the owner of the database {name}, run `postroad migrate --grant-app {shlex.quote(role)}`"
        )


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
