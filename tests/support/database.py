"""Plain SQL against a store's database, written the same way for SQLite and PostgreSQL."""

import os
import sqlite3
import uuid
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar

import psycopg

_kept = ContextVar("connections by URL", default=None)
os.register_at_fork(after_in_child=lambda: _kept.set(None))


def is_sqlite(url):
    return url.startswith("sqlite")


def connection_type(url=None):
    """The type of a handler's `db` parameter on the store at `url`, which defaults to POSTROAD_STORE."""
    return sqlite3.Connection if is_sqlite(url or os.environ["POSTROAD_STORE"]) else psycopg.Connection


def connect(url):
    if is_sqlite(url):
        return sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60, check_same_thread=False)
    return psycopg.connect(url, prepare_threshold=None)


def execute(db, sql, *parameters):
    """Run SQL with `?` parameters, in which Postroad's own tables are `postroad.name`."""
    if isinstance(db, sqlite3.Connection):
        cursor = db.execute(sql.replace("postroad.", "postroad_"), parameters)
    else:
        sql = sql.replace("integer primary key autoincrement", "bigserial primary key")
        cursor = db.execute(sql.replace("?", "%s"), parameters or None)
    return cursor.fetchall() if cursor.description else []


def query(url, sql, *parameters):
    """Run one statement, and commit."""
    kept = _kept.get()
    if kept is not None and not is_sqlite(url) and sql.lstrip().startswith("select"):
        if url in kept:
            with suppress(psycopg.OperationalError):  # The test may have ended the connection.
                return execute(kept[url], sql, *parameters)
            kept.pop(url).close()
        kept[url] = psycopg.connect(url, prepare_threshold=None, autocommit=True)
        return execute(kept[url], sql, *parameters)
    with closing(connect(url)) as db:
        rows = execute(db, sql, *parameters)
        db.commit()
        return rows


@contextmanager
def keeping_connections():
    """Lets `query` reuse its connection to read, as PostgreSQL takes far longer to connect than to answer."""
    if _kept.get() is not None:
        yield
        return
    token = _kept.set(kept := {})
    try:
        yield
    finally:
        _kept.reset(token)
        for db in kept.values():
            db.close()


def run_script(url, script):
    with closing(connect(url)) as db:
        (db.executescript if is_sqlite(url) else db.execute)(script)


def new_role(project):
    """Returns its name, and the store's URL for it."""
    role = f"role_{uuid.uuid4().hex}"
    project.query(f"create role {role} login")
    return role, f"postgresql://{role}@{project.url.partition('@')[2]}"


@contextmanager
def rows_read(session, counter):
    """Adds the rows that a PostgreSQL transaction reads meanwhile, dead or alive, by table and index."""
    sql = """
        select relname, pg_stat_get_xact_tuples_returned(oid) from pg_class
        where relnamespace = 'postroad'::regnamespace and relkind in ('r', 'i')
    """
    counter.subtract(dict(session.execute(sql).fetchall()))
    yield
    counter.update(dict(session.execute(sql).fetchall()))
