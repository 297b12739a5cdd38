"""Handlers that record the state of their connection and context, and then change it."""

from contextvars import ContextVar

from postroad import Bus
from tests.isolation.apps import driver
from tests.isolation.apps.common import committed, is_on_sqlite
from tests.isolation.apps.driver import done, handler, sql

bus = Bus("app", sessions=driver.SESSIONS)
tenant = ContextVar("tenant", default="nobody")


async def saw(db, what, job, value):
    await sql(db, f"insert into seen values ('{what}', {job.number}, '{value}')")


async def one(db, text):
    return (await sql(db, text))[0][0]


@handler(bus)
async def context(job, db):
    await saw(db, "context", job, tenant.get())
    tenant.set("somebody")


@handler(bus)
async def temporary(job, db):
    ending = "" if is_on_sqlite() or job.mode else " on commit drop"
    await sql(db, f"create temp table scratch (number integer){ending}")
    await sql(db, f"insert into scratch values ({job.number})")
    await saw(db, "temporary", job, await one(db, "select count(*) from scratch"))


@handler(bus)
async def earlier(job, db):
    [(count,)] = committed("select count(*) from seen where what = 'earlier'")
    await saw(db, "earlier", job, count)


if is_on_sqlite():

    @handler(bus)
    async def pragma(job, db):
        await saw(db, "pragma", job, await one(db, "select 'a' like 'A'"))
        if job.mode:
            await sql(db, "pragma case_sensitive_like = on")

else:

    @handler(bus)
    async def search_path(job, db):
        if job.mode:
            await sql(db, f"select set_config('search_path', 'tenant', {job.number % 4 == 0})")
        await sql(db, f"insert into orders values ({job.number})")

    @handler(bus)
    async def role(job, db):
        await saw(db, "role", job, await one(db, "select current_user"))
        change = ["set local role", "set role", "set session authorization"][job.number % 3]
        await sql(db, f"{change} powerless")

    @handler(bus)
    async def deferred_trigger(job, db):
        await sql(db, f"select set_config('app.tenant', '{job.number}', true)")
        await sql(db, f"insert into audited values ({job.number})")

    @handler(bus)
    async def clock(job, db):
        # Two connections can begin their transactions in the same microsecond.
        await saw(db, "clock", job, await one(db, "select now() || ' on ' || pg_backend_pid()"))

    @handler(bus)
    async def leftovers(job, db):
        count = await one(
            db,
            """select (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid())
            + (select count(*) from pg_cursors where name = 'kept')
            + (select count(*) from pg_listening_channels())
            + (select count(*) from pg_prepared_statements where from_sql)""",
        )
        await saw(db, "leftovers", job, count)
        await sql(db, f"select pg_advisory_lock(1000 + {job.number})")
        await sql(db, "declare kept cursor with hold for select 1")
        await sql(db, "listen somewhere")
        if job.number % 10 == 0:
            await sql(db, "prepare mine as select 1")

    @handler(bus, isolation="serializable", concurrency=1)
    async def level(job, db):
        if driver.NAME.endswith("session"):
            await done(db.connection(execution_options={"isolation_level": "SERIALIZABLE"}))
        await saw(db, "level", job, await one(db, "show transaction_isolation"))

    @handler(bus)
    async def default_level(job, db):
        await saw(db, "default_level", job, await one(db, "show transaction_isolation"))
        await sql(db, "set default_transaction_isolation = 'repeatable read'")


if driver.IS_ALCHEMY:
    import sqlalchemy

    TRANSLATED = sqlalchemy.Table("translated", sqlalchemy.MetaData(), sqlalchemy.Column("number"))

    @handler(bus)
    async def translate(job, db):
        connection = await done(db.connection()) if driver.NAME.endswith("session") else db
        if job.mode:
            await done(connection.execution_options(schema_translate_map={None: "nowhere"}))
        else:
            await done(db.execute(TRANSLATED.insert().values(number=job.number)))


if driver.NAME.endswith("psycopg"):
    from psycopg.types.string import TextLoader

    @handler(bus)
    async def decoding(job, db):
        await saw(db, "decoding", job, type(await one(db, "select '{}'::json")).__name__)
        db.adapters.register_loader("json", TextLoader)

elif driver.NAME == "asyncpg":
    import json

    @handler(bus)
    async def decoding(job, db):
        await saw(db, "decoding", job, type(await one(db, "select '{}'::json")).__name__)
        await db.set_type_codec("json", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")
