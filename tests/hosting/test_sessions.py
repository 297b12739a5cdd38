"""A handler's session from the application's own `sessionmaker`, and sends through one with `binds=`."""

import asyncio
import json
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import psycopg
import psycopg2.extras
import pytest
from sqlalchemy import JSON, create_engine, event, insert, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from postroad import Bus, PostroadError, Retry, StoreError, command
from postroad.testing import Harness
from tests.support.database import is_sqlite, query
from tests.support.engines import engine_for
from tests.support.records import bodies, dead_letters
from tests.support.waiting import eventually

ONCE = Retry(attempts=1)
STORES_AND_DRIVERS = pytest.mark.parametrize(
    ("any_store_url", "driver"),
    [
        *(("sqlite", each) for each in ("sync", "async")),
        *(("postgres", each) for each in ("psycopg", "psycopg2", "psycopg_async", "asyncpg")),
    ],
    indirect=["any_store_url"],
)


class Table(DeclarativeBase):
    pass


class Note(Table):
    __tablename__ = "note"
    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    content: Mapped[dict] = mapped_column(JSON)
    author: Mapped[str | None]


class Archived(Table):
    __tablename__ = "archived"
    number: Mapped[int] = mapped_column(primary_key=True)


@command("sessions.write", key="key")
@dataclass
class Write:
    number: int
    key: str = "one"


def create_tables(url):
    engine = engine_for(url, "psycopg")
    Table.metadata.create_all(engine)
    engine.dispose()


def run(url, driver, factory, work, count=3, **options):
    """Handle some messages in a worker, with `work(message, session)` as a sync or an async handler."""
    with closing(Bus("shop", url, sessions=factory)) as bus:
        if "async" in driver:

            @bus.handler(retry=ONCE, on_dead="skip", **options)
            async def write(message: Write, db: AsyncSession) -> None:
                await db.run_sync(lambda session: work(message, session))
        else:

            @bus.handler(retry=ONCE, on_dead="skip", **options)
            def write(message: Write, db: Session) -> None:
                work(message, db)

        with bus.running(until_idle=True):
            bus.send_many(map(Write, range(count)))


def factory_for(engine, **options):
    if hasattr(engine, "sync_engine"):
        return async_sessionmaker(engine, sync_session_class=options.pop("class_", Session), **options)
    return sessionmaker(engine, **options)


@STORES_AND_DRIVERS
def test_it_has_the_engines_driver_listeners_and_options(any_store_url, driver):
    url, seen, committed = any_store_url, [], []
    create_tables(url)
    engine = engine_for(url, driver, json_serializer=lambda value: json.dumps({"wrapped": value}))
    core = getattr(engine, "sync_engine", engine)

    class Audited(Session):
        pass

    @event.listens_for(core, "connect")
    def set_up(connection, _):
        if is_sqlite(url):
            connection.create_function("current_setting", 1, lambda _: "set up")
        else:
            connection.cursor().execute("set app.state = 'set up'")
            connection.commit()

    if is_sqlite(url):
        event.listen(core, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    event.listen(core, "before_cursor_execute", lambda *arguments: seen.append(arguments[2].split()[0]))

    @event.listens_for(Audited, "before_flush")
    def sign(session, *_):
        for each in session.new:
            each.author = session.info["author"]

    def work(message, db):
        assert (db.autoflush, db.get_bind().dialect.driver) == (False, core.dialect.driver)
        note = Note(number=message.number, content=db.scalar(text("select current_setting('app.state')")))
        db.add(note)
        event.listen(db, "after_commit", lambda _: committed.append(note.number))
        if not is_sqlite(url):
            db.execute(text("set app.state = 'polluted'"))

    factory = factory_for(engine, class_=Audited, autoflush=False, info={"author": "handler"})
    run(url, driver, factory, work)
    assert dead_letters(url) == []
    rows = query(url, "select cast(content as text), author from note")
    assert rows == [('{"wrapped": "set up"}', "handler")] * 3
    assert (seen.count("INSERT"), committed) == (3, [0, 1, 2])
    assert core.pool.checkedout() == core.pool.checkedin() == 0


@STORES_AND_DRIVERS
def test_no_write_commits_without_its_message(any_store_url, driver):
    create_tables(any_store_url)

    def fail(db):
        db.commit()
        raise ValueError

    def roll_back_and_go_on(db):
        db.rollback()
        db.add(Note(number=100, content={}))
        db.commit()

    def end_in_sql(db):
        db.execute(text("rollback"))
        db.add(Note(number=101, content={}))
        db.flush()
        db.execute(text("commit"))

    def use_a_savepoint(db):
        with pytest.raises(KeyError), db.begin_nested():
            db.add(Note(number=102, content={}))
            db.flush()
            raise KeyError

    steps = [
        fail,
        roll_back_and_go_on,
        end_in_sql,
        lambda db: db.execute(text("commit")),
        lambda db: db.connection().connection.dbapi_connection.commit() or fail(db),
        use_a_savepoint,
    ]

    def work(message, db):
        db.add(Note(number=message.number, content={}))
        db.flush()
        steps[message.number](db)

    run(any_store_url, driver, factory_for(engine_for(any_store_url, driver)), work, len(steps))
    assert query(any_store_url, "select number from note") == [(5,)]
    assert len(dead_letters(any_store_url)) == 5


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
@pytest.mark.parametrize(("declared", "level"), [(None, "repeatable read"), ("serializable", "serializable")])
def test_a_postgres_engines_isolation_level_holds_unless_the_handler_has_one(
    postgres_url, driver, declared, level
):
    seen, engine = [], engine_for(postgres_url, driver, isolation_level="REPEATABLE READ")

    def work(message, db):
        seen.append(db.scalar(text("show transaction_isolation")))

    run(postgres_url, driver, factory_for(engine), work, isolation=declared)
    assert seen == [level] * 3


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
def test_a_lost_postgres_connection_spends_no_attempt(postgres_url, driver):
    create_tables(postgres_url)
    runs = []

    def work(message, db):
        runs.append(message.number)
        db.add(Note(number=message.number, content={}))
        if len(runs) == 1:
            db.execute(text("select pg_terminate_backend(pg_backend_pid())"))

    run(postgres_url, driver, factory_for(engine_for(postgres_url, driver)), work)
    assert (runs, query(postgres_url, "select count(*) from note")) == ([0, 0, 1, 2], [(3,)])


def test_a_model_on_another_engine_is_refused(store_url, tmp_path):
    create_tables(store_url)
    binds = {
        Note: engine_for(store_url, "psycopg"),
        Archived: create_engine(f"sqlite:///{tmp_path}/archive.db"),
    }

    def work(message, db):
        db.add(Note(number=message.number, content={}))
        if message.number:
            db.scalars(select(Archived))

    run(store_url, "sync", sessionmaker(binds=binds), work, count=2)
    assert query(store_url, "select number from note") == [(0,)]
    assert "archive.db, so it could not commit with the message" in dead_letters(store_url)[0].error


def test_a_session_with_binds_sends_in_its_transaction(store_url, tmp_path):
    create_tables(store_url)
    engine, archive = engine_for(store_url, "psycopg"), create_engine(f"sqlite:///{tmp_path}/archive.db")
    sessions = [
        Session(binds={Note: engine}),
        Session(binds={Note: engine, Archived: archive}),
        Session(archive, binds={Note: engine}),
    ]
    with closing(Bus("shop", store_url)) as bus:
        bus.register()
        for number, session in enumerate(sessions):
            bus.send(Write(-1), tx=session)
            session.rollback()
            bus.send(Write(number), tx=session)
            session.commit()
        with pytest.raises(StoreError, match="must have one engine for the store"):
            bus.send(Write(-1), tx=Session(binds={Note: archive, Archived: create_engine("sqlite://")}))
        with pytest.raises(StoreError, match="must have one engine for the store"):
            bus.send(Write(-1), tx=Session())
    engine.dispose()
    assert [each["number"] for each in bodies(store_url, "sessions.write")] == [0, 1, 2]


@pytest.mark.parametrize(
    ("factory", "error"),
    [
        (lambda url: engine_for(url, "psycopg"), "takes a sessionmaker"),
        (lambda url: async_sessionmaker(engine_for(url, "asyncpg")), "sessions= does not make"),
        (lambda url: sessionmaker(create_engine("sqlite://")), "one commit cannot cover both"),
        (
            lambda url: sessionmaker(engine_for(url.rpartition("/")[0] + "/postgres", "psycopg")),
            "another database",
        ),
        (
            lambda url: sessionmaker(engine_for(url, "psycopg2", isolation_level="AUTOCOMMIT")),
            "in autocommit",
        ),
    ],
)
def test_a_factory_that_cannot_serve_postgres_is_refused_at_the_start(postgres_url, factory, error):
    with pytest.raises(PostroadError, match=error):
        run(postgres_url, "sync", factory(postgres_url), lambda *_: None)


def test_a_harness_keeps_the_sessions_listeners_and_stays_away_from_the_real_database(tmp_path):
    factory = sessionmaker(create_engine(f"sqlite:///{tmp_path}/real.db"), info={"author": "test"})
    bus = Bus("shop", sessions=factory)

    @bus.handler
    def write(message: Write, db: Session) -> None:
        db.add(Note(number=message.number, content={}, author=db.info["author"]))

    with Harness(bus) as test:
        create_tables(test.url)
        bus.send(Write(1))
        test.drain()
        assert test.execute("select author from note") == [("test",)]
    assert not (tmp_path / "real.db").exists()


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg"])
def test_a_handler_that_goes_on_after_a_lost_postgres_connection_commits_nothing(postgres_url, driver):
    query(postgres_url, "create table written (number integer)")
    runs = []

    def work(message, db):
        runs.append(message.number)
        if len(runs) == 1:
            with pytest.raises(DBAPIError):
                db.execute(text("select pg_terminate_backend(pg_backend_pid())"))
            db.rollback()
        db.execute(text("insert into written values (1)"))
        db.commit()

    run(postgres_url, driver, factory_for(engine_for(postgres_url, driver)), work, count=1)
    assert (runs, query(postgres_url, "select * from written")) == ([0, 0], [(1,)])


def test_a_task_that_outlives_a_failed_run_cannot_write_through_the_postgres_driver(postgres_url):
    query(postgres_url, "create table written (number integer)")
    tasks = []

    async def write_late(raw):
        while not raw.is_closed() and raw.is_in_transaction():
            await asyncio.sleep(0)
        with suppress(Exception):
            await raw.execute("insert into written values (1)")

    with closing(Bus("shop", postgres_url, sessions=factory_for(engine_for(postgres_url, "asyncpg")))) as bus:

        @bus.handler(retry=ONCE)
        async def write(message: Write, db: AsyncSession) -> None:
            pooled = await (await db.connection()).get_raw_connection()
            tasks.append(asyncio.create_task(write_late(pooled.driver_connection)))
            raise ValueError

        with bus.running(until_idle=True):
            bus.send(Write(1))
            eventually(lambda: tasks and tasks[0].done())
    assert (len(dead_letters(postgres_url)), query(postgres_url, "select * from written")) == (1, [])


def test_naming_the_engine_leads_to_the_runs_own_connection(store_url):
    create_tables(store_url)
    engine = engine_for(store_url, "psycopg")
    with closing(Bus("shop", store_url, sessions=sessionmaker(binds={Note: engine}))) as bus:

        @bus.handler(retry=ONCE, on_dead="skip")
        def write(message: Write, db: Session) -> None:
            db.connection(bind_arguments={"bind": engine}).execute(
                insert(Archived).values(number=message.number)
            )
            bus.send(message, to="copies", tx=db)
            db.commit()
            assert message.number

        with bus.running(until_idle=True):
            bus.send_many([Write(0), Write(1)])
    assert (query(store_url, "select * from archived"), len(bodies(store_url, "copies"))) == ([(1,)], 1)


@pytest.mark.parametrize("any_store_url", ["postgres", "pgbouncer"], indirect=True)
@pytest.mark.parametrize("driver", ["psycopg2", "psycopg", "asyncpg"])
@pytest.mark.parametrize("style", ["commit", "autocommit"])
def test_a_listeners_search_path_holds_for_every_message(any_store_url, driver, style):
    engine, seen = engine_for(any_store_url, driver), []
    open_several_sessions(any_store_url)

    @event.listens_for(getattr(engine, "sync_engine", engine), "connect", named=True, insert=True)
    def set_path(dbapi_connection, **_):
        dbapi_connection.autocommit = style == "autocommit"
        dbapi_connection.cursor().execute("set search_path = shop, public")
        dbapi_connection.commit()
        dbapi_connection.autocommit = False

    run(
        any_store_url,
        driver,
        factory_for(engine),
        lambda _, db: seen.append(db.scalar(text("show search_path"))),
    )
    assert seen == ["shop, public"] * 3


def open_several_sessions(url):
    """PgBouncer then gives each transaction another one."""
    with ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(psycopg.connect(url)).execute("select 1")


def test_behind_a_pooler_a_listener_may_register_a_psycopg2_type(pgbouncer_url):
    engine, seen = engine_for(pgbouncer_url, "psycopg2"), []

    @event.listens_for(engine, "connect")
    def set_up(dbapi_connection, _):
        psycopg2.extras.register_uuid(conn_or_curs=dbapi_connection)
        dbapi_connection.cursor().execute("set search_path = shop, public")

    factory = sessionmaker(engine)
    run(pgbouncer_url, "sync", factory, lambda _, db: seen.append(db.scalar(text("show search_path"))))
    assert seen == ["shop, public"] * 3


@pytest.mark.parametrize("is_own", [False, True])
def test_closing_a_session_drops_no_change_silently(sqlite_url, is_own):
    create_tables(sqlite_url)

    def work(message, db):
        with db:
            db.add(Note(number=message.number, content={}))
            if message.number:
                db.commit()

    run(sqlite_url, "sync", sessionmaker(engine_for(sqlite_url, "sync")) if is_own else None, work, count=2)
    assert query(sqlite_url, "select number from note") == [(1,)]
    assert "closed its session before a commit()" in dead_letters(sqlite_url)[0].error
