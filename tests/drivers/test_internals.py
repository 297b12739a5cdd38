"""Fails when a library changes one of the undocumented parts that `postroad.drivers.internals` uses."""

import asyncio
import os
import socket
import sqlite3
from contextlib import closing

import asyncpg
import psycopg
import pytest
import sqlalchemy
from django.conf import LazySettings, global_settings
from django.db import transaction
from django.db.utils import ConnectionHandler
from sqlalchemy.orm import Session

from postroad.drivers import internals
from tests.drivers.django_settings import database_settings

pytestmark = pytest.mark.filterwarnings("ignore:Accessing the database during app initialization")


class Abandoned(Exception):
    pass


class Recorder(internals.PsycopgWaitHook):
    requests = 0

    def before_request(self):
        self.requests += 1

    def while_waiting(self, seconds):
        assert self.waiting_since is not None
        self.pgconn.finish()
        raise Abandoned


class Recording(Recorder, psycopg.Connection):
    pass


class AsyncRecording(Recorder, psycopg.AsyncConnection):
    pass


@pytest.mark.parametrize(
    "use",
    [
        lambda db: db.execute("select 1"),
        lambda db: psycopg.ClientCursor(db).execute("select 1"),
        lambda db: db.cursor().executemany("select %s", [[1]]),
        lambda db: list(db.cursor().stream("select 1")),
    ],
)
def test_psycopg_sends_every_request_through_wait(postgres_url, use):
    with closing(Recording.connect(postgres_url)) as db:
        use(db)
        assert db.requests > 0 and db.waiting_since is None


def test_psycopg_polls_while_it_waits(postgres_url):
    async def wait_async():
        await (await AsyncRecording.connect(postgres_url)).execute("select pg_sleep(10)")

    with pytest.raises(Abandoned):
        Recording.connect(postgres_url).execute("select pg_sleep(10)")
    with pytest.raises(Abandoned):
        asyncio.run(wait_async())


def test_psycopg_keeps_its_client_state_in_instance_attributes(postgres_url):
    with closing(psycopg.connect(postgres_url)) as db:
        snapshot = dict(vars(db))
        db.row_factory, db.cursor_factory, db.read_only = psycopg.rows.dict_row, psycopg.RawCursor, True
        internals.restore_psycopg_attributes(db, snapshot)
        assert db.execute("select current_setting(%s)", ["transaction_read_only"]).fetchall() == [("off",)]


def test_asyncpg_reveals_its_socket_and_nests_in_a_transaction_begun_by_sql(postgres_url):
    async def scenario():
        db = await asyncpg.connect(postgres_url)
        with socket.socket(fileno=os.dup(internals.asyncpg_fileno(db))) as found:
            assert found.getsockname()[1] == await db.fetchval("select inet_client_port()")
        await internals.nest_asyncpg_transactions(db)
        assert not db.is_in_transaction()
        await db.execute("begin")
        async with db.transaction():
            pass
        assert db.is_in_transaction()
        await db.close()

    asyncio.run(scenario())


@pytest.fixture
def engine():
    engine = sqlalchemy.create_engine("sqlite://")
    yield engine
    engine.dispose()


def test_a_sqlalchemy_close_can_be_ignored(engine):
    connection = engine.connect()
    restore = internals.ignore_sqlalchemy_close(connection)
    with connection:
        pass
    assert not connection.closed
    restore()
    connection.close()
    assert connection.closed


def test_sqlalchemy_sets_isolation_levels_through_its_dialect(engine):
    levels = []
    internals.intercept_sqlalchemy_isolation_level(engine, lambda dbapi, level: levels.append(level))
    with engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        assert levels == ["AUTOCOMMIT"]
        assert connection.connection.driver_connection.isolation_level is not None


def test_sqlalchemys_after_commit_listeners_can_be_deferred(engine):
    called = []
    with Session(engine) as session:
        deferred = internals.DeferredAfterCommit(session)
        sqlalchemy.event.listen(session, "after_commit", called.append)
        session.execute(sqlalchemy.text("select 1"))
        session.commit()
        assert called == []
        deferred.listeners(session)
        assert called == [session]


def test_aiosqlite_can_adopt_a_connection():
    async def scenario():
        raw = sqlite3.connect(":memory:", check_same_thread=False)
        raw.execute("create table adopted as select 7")
        async with internals.aiosqlite_around(raw) as db:
            return list(await db.execute_fetchall("select * from adopted"))

    assert asyncio.run(scenario()) == [(7,)]


@pytest.fixture
def connections(postgres_url, monkeypatch):
    """Django's connections, without configuring Django for the rest of this process."""
    settings = LazySettings()
    settings.configure(global_settings)
    for module in ("utils", "base.base", "postgresql.base"):
        monkeypatch.setattr(f"django.db.backends.{module}.settings", settings, raising=False)
    handler = ConnectionHandler({"default": database_settings(postgres_url)})
    monkeypatch.setattr(transaction, "connections", handler)
    yield handler
    handler.close_all()


def test_a_django_backend_can_be_subclassed_to_reuse_a_connection(connections):
    supplied = []

    class Reusing:
        def get_new_connection(self, conn_params):
            return supplied.pop() if supplied else super().get_new_connection(conn_params)

    internals.subclass_django_backends(connections, Reusing)
    first = connections["default"]
    first.ensure_connection()
    supplied.append(raw := first.connection)
    internals.detach_django_connection(first)
    first.close()
    del connections["default"]

    second = connections["default"]
    internals.copy_django_connect_state(first, second)
    second.cursor().execute("select 1")
    assert second.connection is raw
    assert vars(first).keys() - vars(second).keys() <= {"pg_version"}  # Django computes that on demand.


def test_djangos_commit_hooks_can_be_taken(connections):
    def kept():
        pytest.fail("Django called the hook")

    with transaction.atomic():
        transaction.on_commit(kept)
        with transaction.atomic():
            transaction.on_commit(print)
            transaction.set_rollback(True)
        assert internals.take_django_commit_hooks(connections["default"]) == [kept]


def test_a_django_execute_wrapper_can_be_removed_from_under_another(connections):
    db, seen = connections["default"], []
    remove = internals.add_django_execute_wrapper(db, lambda *_: seen.append("ours"))
    db.cursor().execute("select 1")
    with db.execute_wrapper(lambda *_: seen.append("theirs")):
        remove()
        db.cursor().execute("select 1")
    assert seen == ["ours", "theirs"]
