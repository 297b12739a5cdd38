"""Connections that stop responding without being closed, and the transactions that they leave open."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import asyncpg
import psycopg
import pytest
from servers import Proxy

from postroad import StoreUnavailable
from postroad.drivers.asyncpg import open_for_handlers
from postroad.drivers.protocol import PROBE_AFTER
from tests.stores.rig import Job, Rig
from tests.support.database import query
from tests.support.records import failures, unfinished
from tests.support.waiting import eventually

DRIVERS = [
    "psycopg",
    "async_psycopg",
    "asyncpg",
    "asyncpg_prepared",
    "asyncpg_cursor",
    "sqlalchemy",
    "django",
]
BLOCKED = "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"


@pytest.fixture
def proxy(postgres):
    with Proxy(postgres) as opened:
        yield opened


@pytest.fixture
def rig(postgres_url, proxy):
    with closing(Rig(proxy.url_for(postgres_url))) as opened:
        yield opened


def starts(project):
    return (project.folder / "starts").read_text().splitlines()


def test_a_handlers_slow_statement_is_awaited_and_a_lost_answer_is_not(postgres_url, proxy, new_project):
    project = new_project(proxy.url_for(postgres_url))
    project.query("create table once (driver text primary key)")  # a second run waits for the first's lock
    app = project.load("tests.drivers.apps.blocked_statements")
    for driver in DRIVERS:
        app.bus.send(app.Job(1), to=driver)

    with psycopg.connect(postgres_url) as holder:
        holder.execute("select pg_advisory_xact_lock(1)")
        project.start()
        eventually(lambda: len(query(postgres_url, BLOCKED)) == len(DRIVERS), timeout=120)
        time.sleep(PROBE_AFTER + 1.5)  # A statement that outlasts the probe is the case under test.
        assert sorted(starts(project)) == sorted(DRIVERS)
        proxy.silence()

    eventually(lambda: not unfinished(postgres_url))
    assert sorted(driver for (driver,) in query(postgres_url, "select * from once")) == sorted(DRIVERS)
    assert sorted(starts(project)) == sorted(DRIVERS * 2)
    assert failures(postgres_url) == []


def test_a_send_on_a_silent_connection_goes_through_on_a_new_one(rig, proxy, postgres_url):
    rig.append(Job("a", 1))
    proxy.silence()
    with ThreadPoolExecutor() as threads:
        threads.submit(rig.append, Job("a", 2)).result(timeout=45)  # a send would wait 60 s for a lock
    assert [each.body["number"] for each in unfinished(postgres_url)] == [1, 2]


def test_a_transaction_whose_connection_was_lost_keeps_no_locks(rig, proxy):
    def lock(sql):
        return sql("select pg_try_advisory_xact_lock(1)")[0][0]

    with pytest.raises(StoreUnavailable), rig.store.database.writing() as sql:
        assert lock(sql)
        proxy.silence()
        sql("select 1")
    with rig.store.database.writing() as sql:
        eventually(lambda: lock(sql), timeout=20)


def test_a_termination_that_cannot_reach_the_server_is_retried(rig, proxy, postgres_url):
    with closing(psycopg.connect(postgres_url)) as left_open:
        left_open.execute("set local application_name = 'postroad 7 1'")
        proxy.cut(new=True)
        with pytest.raises(StoreUnavailable):
            rig.store.presence.terminate(7, 1)
        proxy.restore()
        rig.append(Job("a", 1))
        still_open = "select 1 from pg_stat_activity where application_name = 'postroad 7 1'"
        eventually(lambda: not query(postgres_url, still_open), timeout=20)


def test_a_frozen_maintenance_task_loses_its_locks(rig, postgres_url):
    rig.store.limit_idle_transactions(0.5)
    with pytest.raises(StoreUnavailable), rig.store.database.writing() as sql:
        sql("select pg_advisory_xact_lock(1)")
        eventually(lambda: query(postgres_url, "select pg_try_advisory_xact_lock(1)")[0][0], timeout=20)


LAZY_ROWS = {
    "executemany": lambda db, rows: db.executemany("insert into numbers values ($1)", rows),
    "keyword": lambda db, rows: db.executemany("insert into numbers values ($1)", args=rows),
    "copy": lambda db, rows: db.copy_records_to_table("numbers", records=rows),
}


@pytest.mark.parametrize("call", LAZY_ROWS.values(), ids=LAZY_ROWS)
def test_asyncpg_is_watched_until_it_reads_the_handlers_rows(rig, proxy, call):
    async def run():
        connection = (await open_for_handlers(rig.store.address, asyncpg.Connection)).connection
        while_producing = []

        def rows():
            while_producing.append(connection.pending_response())
            yield (1,)

        try:
            await connection.execute("begin; create table numbers (n integer)")
            db = connection.check_out()
            await call(db, rows())
            assert (while_producing, await db.fetchval("select sum(n) from numbers")) == ([None], 1)

            await db.reload_schema_state()  # The next call must prepare its statement again.
            proxy.silence()
            stuck = asyncio.ensure_future(call(db, rows()))
            pending = await asyncio.to_thread(eventually, connection.pending_response, 5)
            pending.disconnect()
            await asyncio.gather(stuck, return_exceptions=True)
            assert connection.is_broken
        finally:
            await connection.close()

    asyncio.run(run())
