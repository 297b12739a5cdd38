"""The combinations of store and driver to test, and the tables that the applications use."""

import pytest

ALCHEMY = ["session", "connection", "async-session", "async-connection", "own-session", "own-async-session"]
ON_SQLITE = ["sqlite3", *ALCHEMY, "django"]
ON_POSTGRES = ["psycopg", "async-psycopg", "asyncpg", *ALCHEMY, "django"]

SEEN = "create table seen (what text, number integer, value text)"
PARENT = "create table parent (id integer primary key)"
CHILD = """create table child (
    what text, number integer, id integer references parent deferrable initially deferred
)"""


def on_stores(stores=("sqlite", "postgres", "pgbouncer"), drivers=None):
    """Parametrize a test over these stores, each with those of the drivers that support it."""
    pairs = [
        (store, driver)
        for store in stores
        for driver in (ON_SQLITE if store == "sqlite" else ON_POSTGRES)
        if drivers is None or driver in drivers
    ]
    return pytest.mark.parametrize(("any_store_url", "driver"), pairs, indirect=["any_store_url"])


def on_postgres(drivers=None):
    return on_stores(("postgres", "pgbouncer"), drivers)
