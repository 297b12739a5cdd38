"""`tx=`: a message commits or rolls back with the caller's own writes."""

import asyncio
import inspect
import sqlite3
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import asyncpg
import psycopg
import psycopg_pool
import pytest
import sqlalchemy
from psycopg.rows import dict_row, scalar_row
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from postroad import Bus, InvalidMessage, StoreError, command
from tests.support.database import connect, is_sqlite, query
from tests.support.project import CHECKOUT
from tests.support.records import bodies, unfinished


@command("outbox.order", key="customer")
@dataclass
class Order:
    customer: str
    number: int


def new_bus(url):
    bus = Bus("shop", url)

    @bus.handler
    def place(order: Order): ...

    return closing(bus)


def sent(url):
    return [body["number"] for body in bodies(url, "outbox.order")]


async def done(result):
    return await result if inspect.isawaitable(result) else result


class Caller:
    """An application's connection, with the same interface for every driver."""

    def __init__(self, tx, statement=str):
        self.tx = tx
        self._statement = statement

    async def write(self, number):
        await done(self.tx.execute(self._statement(f"insert into own values ({number})")))

    async def end(self, how):
        await done(getattr(self.tx, how)())


class AsyncpgCaller(Caller):
    async def end(self, how):
        await self.tx.execute(f"{how}; begin")


@asynccontextmanager
async def with_sqlite3(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
        db.row_factory = lambda cursor, row: {"row": row}
        yield Caller(db)


@asynccontextmanager
async def with_psycopg(url):
    settings = {"row_factory": dict_row, "cursor_factory": psycopg.ClientCursor, "prepare_threshold": None}
    with psycopg_pool.ConnectionPool(url, min_size=1, kwargs=settings) as pool, pool.connection() as db:
        yield Caller(db)


@asynccontextmanager
async def with_async_psycopg(url):
    settings = {"row_factory": scalar_row, "cursor_factory": psycopg.AsyncRawCursor}
    async with await psycopg.AsyncConnection.connect(url, **settings, prepare_threshold=None) as db:
        yield Caller(db)


@asynccontextmanager
async def with_asyncpg(url):
    async with asyncpg.create_pool(url, min_size=1, statement_cache_size=0) as pool, pool.acquire() as db:
        await db.execute("begin")
        yield AsyncpgCaller(db)
        await db.execute("rollback")


def with_alchemy(driver, open):
    @asynccontextmanager
    async def opened(url):
        create = create_async_engine if "async" in driver or "aio" in driver else sqlalchemy.create_engine
        engine = create(url.replace(":", f"+{driver}:", 1))
        tx = await done(open(engine))
        try:
            yield Caller(tx, sqlalchemy.text)
        finally:
            await done(tx.close())
            await done(engine.dispose())

    return opened


SYNC_OPENERS = {
    "session": Session,
    "scoped": lambda engine: scoped_session(sessionmaker(engine)),
    "connection": lambda engine: engine.connect(),
}
ASYNC_OPENERS = {
    "session": AsyncSession,
    "scoped": lambda engine: async_scoped_session(async_sessionmaker(engine), asyncio.current_task),
    "connection": lambda engine: engine.connect(),
}
CALLERS = {
    "sqlite-sqlite3": with_sqlite3,
    "postgres-psycopg": with_psycopg,
    "postgres-async_psycopg": with_async_psycopg,
    "postgres-asyncpg": with_asyncpg,
    "pgbouncer-psycopg": with_psycopg,
    "pgbouncer-asyncpg": with_asyncpg,
} | {
    f"{store}-alchemy-{driver}-{name}": with_alchemy(driver, open)
    for store, driver, openers in [
        ("sqlite", "pysqlite", SYNC_OPENERS),
        ("sqlite", "aiosqlite", ASYNC_OPENERS),
        ("postgres", "psycopg", SYNC_OPENERS),
        ("postgres", "psycopg2", {"session": Session}),
        ("postgres", "psycopg_async", {"session": AsyncSession}),
        ("postgres", "asyncpg", ASYNC_OPENERS),
    ]
    for name, open in openers.items()
}


@pytest.fixture
def other_url(any_store_url, tmp_path, request):
    """Another database of the same kind, which is not a store."""
    if is_sqlite(any_store_url):
        return f"sqlite:///{tmp_path / 'other.db'}"
    return request.getfixturevalue("postgres").url


@pytest.mark.parametrize(
    ("any_store_url", "caller"),
    [(name.partition("-")[0], name) for name in CALLERS],
    indirect=["any_store_url"],
)
def test_a_send_shares_the_fate_of_the_callers_transaction(any_store_url, other_url, caller):
    url = any_store_url
    query(url, "create table own (number integer)")

    async def scenario(bus, stranger):
        async with CALLERS[caller](url) as own:
            await own.write(1)
            await bus.asend(Order("a", 1), tx=own.tx)  # the store's first use
            await own.end("rollback")

            await own.write(2)
            await bus.asend_many([Order("a", 2), Order("a", 3)], tx=own.tx)
            await own.end("commit")
            assert sent(url) == [2, 3]

            await bus.asend(Order("a", 4), tx=own.tx)  # the transaction's first statement
            assert sent(url) == [2, 3]
            await own.end("rollback")

            await bus.asend(Order("a", 5), tx=own.tx)
            await own.end("commit")

            await own.write(6)
            with pytest.raises(InvalidMessage):
                await bus.asend(Order("a", "seven"), tx=own.tx)
            with pytest.raises(StoreError, match="belongs to another database"):
                await stranger.asend(Order("a", 8), tx=own.tx)
            await own.end("commit")

    with new_bus(url) as bus, new_bus(other_url) as stranger:
        asyncio.run(scenario(bus, stranger))

    assert query(url, "select number from own order by 1") == [(2,), (6,)]
    assert sent(url) == [2, 3, 5]
    assert {(each.subscription, each.state) for each in unfinished(url)} == {("place", "ready")}


def test_a_send_shares_the_fate_of_djangos_atomic_block(any_store_url, other_url):
    query(any_store_url, "create table own (number integer)")
    script = [sys.executable, "-m", "tests.drivers.apps.django_outbox"]
    subprocess.run([*script, any_store_url, other_url], cwd=CHECKOUT, check=True)
    assert query(any_store_url, "select number from own") == [(2,)]
    assert sent(any_store_url) == [2, 5]


def test_a_connection_of_the_other_kind_of_database_is_refused(sqlite_url, postgres_url):
    for store, other in [(sqlite_url, postgres_url), (postgres_url, sqlite_url)]:
        with new_bus(store) as bus, closing(connect(other)) as db:
            with pytest.raises(StoreError, match="belongs to another database"):
                bus.send(Order("a", 1), tx=db)
            assert db.execute("select 1").fetchall() == [(1,)]


def test_what_is_no_connection_is_refused_with_the_remedy(sqlite_url):
    with new_bus(sqlite_url) as bus:
        with pytest.raises(StoreError, match=r"cannot be a sqlalchemy\..*Engine: pass an open"):
            bus.send(Order("a", 1), tx=sqlalchemy.create_engine(sqlite_url))
        with pytest.raises(StoreError, match=r"use `await bus\.asend"):
            bus.send(Order("a", 1), tx=AsyncSession())


@pytest.mark.parametrize("in_autocommit", [False, True])
def test_a_long_send_that_fails_near_its_end_leaves_nothing(store_url, in_autocommit):
    orders = [Order("a", number) for number in range(4100)]
    with new_bus(store_url) as bus, closing(connect(store_url)) as db:
        bus.register()
        if in_autocommit:
            setattr(db, *(("isolation_level", None) if is_sqlite(store_url) else ("autocommit", True)))
        for tx in (db, None):
            with pytest.raises(InvalidMessage):
                bus.send_many([*orders, Order("a", "last")], tx=tx)
            db.commit()
        bus.send_many(orders, tx=db)
        db.commit()
    assert sent(store_url) == list(range(4100))


@pytest.mark.parametrize("is_first_use", [False, True])
def test_a_deferred_sqlite_transaction_waits_for_another_writer(sqlite_url, is_first_use):
    """Postroad must not read before it writes, or SQLite would fail at once despite its busy timeout."""
    with new_bus(sqlite_url) as earlier:
        earlier.register()
    with (
        new_bus(sqlite_url) as bus,
        closing(connect(sqlite_url)) as db,
        closing(connect(sqlite_url)) as rival,
    ):
        if not is_first_use:
            bus.send(Order("a", 0), tx=db)
            db.rollback()
        rival.execute("begin immediate")
        rival.execute("create table rival (x)")
        threading.Timer(0.2, rival.commit).start()
        db.execute("begin")
        bus.send(Order("a", 1), tx=db)
        db.commit()
    assert sent(sqlite_url) == [1]


def test_a_snapshot_older_than_the_subscription_is_told_to_run_again(postgres_url):
    with new_bus(postgres_url) as bus, closing(connect(postgres_url)) as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        db.execute("select 1")
        with pytest.raises(psycopg.errors.SerializationFailure, match="run it again"):
            bus.send(Order("a", 1), tx=db)
        db.rollback()
        bus.send(Order("a", 2), tx=db)
        db.commit()
    assert sent(postgres_url) == [2]
