"""Handlers that do everything a handler might do with `db`, on the driver that `DRIVER` names.

Each scenario is written once, as a coroutine, and gets a subscription of its own.
"""

import asyncio
import contextlib
import inspect
import io
import os
import pkgutil
from dataclasses import dataclass

from postroad import Bus, Retry, Wait, event
from postroad.core.coroutines import run_now

DRIVER = os.environ["DRIVER"]
IS_ASYNC = "async" in DRIVER
ON_SQLITE = os.environ["POSTROAD_STORE"].startswith("sqlite")
CLASSES = {
    "sqlite3": "sqlite3:Connection",
    "psycopg": "psycopg:Connection",
    "async-psycopg": "psycopg:AsyncConnection",
    "asyncpg": "asyncpg:Connection",
    "session": "sqlalchemy.orm:Session",
    "connection": "sqlalchemy:Connection",
    "async-session": "sqlalchemy.ext.asyncio:AsyncSession",
    "async-connection": "sqlalchemy.ext.asyncio:AsyncConnection",
    "django": "django.db.backends.base.base:BaseDatabaseWrapper",
}
Db = pkgutil.resolve_name(CLASSES[DRIVER])
IS_ALCHEMY = CLASSES[DRIVER].startswith("sqlalchemy")

if IS_ALCHEMY:
    import sqlalchemy.orm
elif DRIVER == "django":
    from django.db import close_old_connections, models, transaction
elif "psycopg" in DRIVER:
    from psycopg.rows import dict_row


@event("step")
@dataclass
class Step:
    number: int
    is_special: bool


@event("stepped")
@dataclass
class Stepped:
    scenario: str
    number: int


@event("awaited", key="name")
@dataclass
class Awaited:
    name: str


bus = Bus("scenarios")


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def run(db, sql):
    if DRIVER == "django":
        with db.cursor() as cursor:
            cursor.execute(sql)
    else:
        await done(db.execute(sqlalchemy.text(sql) if IS_ALCHEMY else sql))


async def inside(block, write, error=None):
    """Write inside a sync or async context manager, and leave it with `error` if there is one."""
    async with contextlib.AsyncExitStack() as stack:
        if IS_ASYNC:
            await stack.enter_async_context(block)
        else:
            stack.enter_context(block)
        await write()
        if error:
            raise error


async def nested(db, write, error=None):
    if IS_ALCHEMY:
        savepoint = db.begin_nested()
    elif DRIVER == "django":
        savepoint = transaction.atomic()
    else:
        savepoint = db if DRIVER == "sqlite3" else db.transaction()
    await inside(savepoint, write, error)


def scenario(function):
    async def take(step, db):
        async def write():
            await run(db, f"insert into effect values ('{function.__name__}', {step.number})")

        await (function(db, write) if step.is_special else write())
        return Stepped(function.__name__, step.number)

    async def awaited(step: Step, db: Db) -> Stepped:
        return await take(step, db)

    def blocking(step: Step, db: Db) -> Stepped:
        return run_now(take(step, db))

    options = {"timeout": 2} if function.__name__ == "overruns" else {}
    bus.handler(awaited if IS_ASYNC else blocking, name=function.__name__, retry=Retry(attempts=1), **options)


@scenario
async def succeeds(db, write):
    await write()


@scenario
async def raises(db, write):
    await write()
    raise ValueError("no")


@scenario
async def waits(db, write):
    await write()
    raise Wait(Awaited, "never")


@scenario
async def breaks_a_constraint(db, write):
    await write()
    await run(db, "insert into effect values (null, null)")


@scenario
async def breaks_a_deferred_constraint(db, write):
    await write()
    await run(db, "insert into child values (-7)")


@scenario
async def commits_in_sql(db, write):
    await write()
    await run(db, "commit")


@scenario
async def commits_in_sql_until_it_works(db, write):
    for _ in range(3):
        with contextlib.suppress(Exception):
            await write()
            await run(db, "commit")
    raise ValueError("no")


@scenario
async def writes_after_a_rollback_in_sql(db, write):
    await write()
    await run(db, "rollback")
    await write()


@scenario
async def undoes_a_part(db, write):
    with contextlib.suppress(ValueError):
        await nested(db, write, ValueError())
    await nested(db, write)


@scenario
async def closes_and_raises(db, write):
    await write()
    await done(db.close())
    raise ValueError("no")


@scenario
async def sends_with_db_and_raises(db, write):
    await bus.asend(Stepped("sends_with_db_and_raises", -1), tx=db)
    raise ValueError("no")


if ON_SQLITE:

    @scenario
    async def writes_after_sqlite_rolled_back(db, write):
        await write()
        with contextlib.suppress(Exception):
            await run(db, "insert or rollback into effect values (null, null)")
        with contextlib.suppress(Exception):
            await write()
        await nested(db, write)
else:

    @scenario
    async def swallows_an_error(db, write):
        await write()
        with contextlib.suppress(Exception):
            await run(db, "select 1 / 0")

    @scenario
    async def rolls_back_and_writes_in_one_statement(db, write):
        await run(db, "select 1; ROLLBACK; insert into effect values ('escaped', 0)")

    @scenario
    async def nests_after_a_rollback_in_sql(db, write):
        await run(db, "rollback")
        await nested(db, write)


if IS_ASYNC:

    @scenario
    async def overruns(db, write):
        await write()
        await (asyncio.sleep(600) if ON_SQLITE else run(db, "select pg_sleep(600)"))


if DRIVER not in ("asyncpg", "django"):

    @scenario
    async def commits(db, write):
        await write()
        await done(db.commit())

    @scenario
    async def commits_and_raises(db, write):
        await write()
        await done(db.commit())
        raise ValueError("no")

    @scenario
    async def rolls_back_and_goes_on(db, write):
        await write()
        await done(db.rollback())
        await write()


if DRIVER == "sqlite3":

    @scenario
    async def leaves_a_with_block_and_raises(db, write):
        with db:
            await write()
        raise ValueError("no")

    @scenario
    async def runs_a_script_and_raises(db, write):
        await write()
        db.executescript("select 1; select ';';")
        raise ValueError("no")

    @scenario
    async def runs_a_script_on_a_cursor(db, write):
        await write()
        db.cursor().executescript("select 1;")

    @scenario
    async def turns_on_autocommit(db, write):
        await write()
        db.isolation_level = None

    @scenario
    async def changes_factories(db, write):
        db.row_factory = lambda cursor, row: {"row": row}
        db.text_factory = bytes
        await write()


if "psycopg" in DRIVER:

    @scenario
    async def leaves_a_with_block_and_raises(db, write):
        await inside(db, write)
        raise ValueError("no")

    @scenario
    async def turns_on_autocommit(db, write):
        await write()
        await done(db.set_autocommit(True))

    @scenario
    async def changes_factories(db, write):
        db.row_factory = dict_row
        await write()


if DRIVER == "asyncpg":

    @scenario
    async def uses_prepared_statements_and_cursors(db, write):
        await write()
        statement = await db.prepare("select generate_series(1, $1::integer)")
        assert (await statement.fetchval(3), len(statement.get_attributes())) == (1, 1)
        for new_cursor in (lambda: statement.cursor(60), lambda: db.cursor(statement.get_query(), 60)):
            assert [number async for (number,) in new_cursor()] == list(range(1, 61))
            cursor = await new_cursor()
            await cursor.forward(10)
            assert (await cursor.fetchrow())[0] == 11

    @scenario
    async def runs_a_prepared_statement_after_a_rollback_in_sql(db, write):
        statement = await db.prepare("insert into effect values ('prepared', 0)")
        await run(db, "rollback")
        await statement.fetch()

    @scenario
    async def copies_after_a_rollback_in_sql(db, write):
        await run(db, "rollback")
        await db.copy_to_table("effect", source=io.BytesIO(b"copied\t0\n"))


if IS_ALCHEMY:

    @scenario
    async def ends_a_begin_block_and_raises(db, write):
        await inside(db.begin(), write)
        raise ValueError("no")


if "session" in DRIVER:

    class Base(sqlalchemy.orm.DeclarativeBase):
        pass

    class Other(Base):
        __tablename__ = "other"
        id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
        size = sqlalchemy.Column(sqlalchemy.Integer)

    @scenario
    async def saves_an_object(db, write):
        await write()
        db.add(Other(size=1))

    @scenario
    async def saves_a_bad_object(db, write):
        await write()
        session = getattr(db, "sync_session", db)
        sqlalchemy.event.listen(session, "before_flush", lambda *_: bus.send(Awaited("with a failed flush")))
        db.add(Other(size=-1))


if DRIVER == "django":
    if __name__ == "app":  # in a worker, and not in the test's own process
        from tests.drivers.django_settings import set_up

        set_up(os.environ["POSTROAD_STORE"])

        class Other(models.Model):
            size = models.IntegerField()

            class Meta:
                app_label, db_table = "app", "other"

    @scenario
    async def saves_an_object(db, write):
        await write()
        Other.objects.create(size=1)

    @scenario
    async def saves_a_bad_object(db, write):
        await write()
        with contextlib.suppress(Exception):
            Other.objects.create(size=-1)

    @scenario
    async def commits_and_raises(db, write):
        await write()
        transaction.commit()
        raise ValueError("no")

    @scenario
    async def commits_underneath(db, write):
        await write()
        db.connection.commit()

    @scenario
    async def asks_for_a_rollback(db, write):
        await write()
        transaction.set_rollback(True)

    @scenario
    async def closes_old_connections(db, write):
        close_old_connections()
        await write()

    @scenario
    async def sends_on_commit(db, write):
        await write()
        transaction.on_commit(lambda: 1 / 0)
        transaction.on_commit(lambda: bus.send(Awaited("after the commit")))

    @scenario
    async def sends_on_commit_and_raises(db, write):
        transaction.on_commit(lambda: bus.send(Awaited("after a rollback")))
        raise ValueError("no")
