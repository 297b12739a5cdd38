"""An application for each driver, whose handlers do all that a handler might do with `db`.

A deed is written once, as a coroutine, and gets a subscription of its own.
"""

COMMON = """
import asyncio, contextlib, inspect
from postroad.core.coroutines import run_now

ON_SQLITE = os.environ["POSTROAD_STORE"].startswith("sqlite")

@event("step")
@dataclass
class Step:
    number: int
    does_deed: bool

@event("stepped")
@dataclass
class Stepped:
    deed: str
    number: int

@event("awaited", key="name")
@dataclass
class Awaited:
    name: str

bus = Bus("deeds")

async def done(result):
    return await result if inspect.isawaitable(result) else result

def deed(function):
    async def take(step, db):
        async def write():
            await run(db, f"insert into effect values ('{function.__name__}', {step.number})")
        await (function(db, write) if step.does_deed else write())
        return Stepped(function.__name__, step.number)

    async def awaited(step: Step, db: Db) -> Stepped:
        return await take(step, db)

    def blocking(step: Step, db: Db) -> Stepped:
        return run_now(take(step, db))

    options = {"timeout": 2} if function.__name__ == "overruns" else {}
    bus.handler(awaited if IS_ASYNC else blocking, name=function.__name__, retry=Retry(attempts=1), **options)

@deed
async def succeeds(db, write):
    await write()

@deed
async def raises(db, write):
    await write()
    raise ValueError("no")

@deed
async def waits(db, write):
    await write()
    raise Wait(Awaited, "never")

@deed
async def breaks_a_constraint(db, write):
    await write()
    await run(db, "insert into effect values (null, null)")

@deed
async def breaks_a_deferred_constraint(db, write):
    await write()
    await run(db, "insert into child values (-7)")

@deed
async def commits_in_sql(db, write):
    await write()
    await run(db, "commit")

@deed
async def commits_in_sql_until_it_works(db, write):
    for _ in range(3):
        with contextlib.suppress(Exception):
            await write()
            await run(db, "commit")
    raise ValueError("no")

@deed
async def writes_after_a_rollback_in_sql(db, write):
    await write()
    await run(db, "rollback")
    await write()

@deed
async def undoes_a_part(db, write):
    with contextlib.suppress(ValueError):
        await nested(db, write, ValueError())
    await nested(db, write)

@deed
async def closes_and_raises(db, write):
    await write()
    await done(db.close())
    raise ValueError("no")

@deed
async def sends_with_db_and_raises(db, write):
    await bus.asend(Stepped("sends_with_db_and_raises", -1), tx=db)
    raise ValueError("no")

if ON_SQLITE:
    @deed
    async def writes_after_sqlite_rolled_back(db, write):
        await write()
        with contextlib.suppress(Exception):
            await run(db, "insert or rollback into effect values (null, null)")
        with contextlib.suppress(Exception):
            await write()
        await nested(db, write)
else:
    @deed
    async def swallows_an_error(db, write):
        await write()
        with contextlib.suppress(Exception):
            await run(db, "select 1 / 0")

    @deed
    async def rolls_back_and_writes_in_one_statement(db, write):
        await run(db, "select 1; ROLLBACK; insert into effect values ('escaped', 0)")

    @deed
    async def nests_after_a_rollback_in_sql(db, write):
        await run(db, "rollback")
        await nested(db, write)

if IS_ASYNC:
    @deed
    async def overruns(db, write):
        await write()
        await (asyncio.sleep(600) if ON_SQLITE else run(db, "select pg_sleep(600)"))
"""

DBAPI = """
@deed
async def commits(db, write):
    await write()
    await done(db.commit())

@deed
async def commits_and_raises(db, write):
    await write()
    await done(db.commit())
    raise ValueError("no")

@deed
async def rolls_back_and_goes_on(db, write):
    await write()
    await done(db.rollback())
    await write()
"""

SQLITE3 = """
@deed
async def leaves_a_with_block_and_raises(db, write):
    with db:
        await write()
    raise ValueError("no")

@deed
async def runs_a_script_and_raises(db, write):
    await write()
    db.executescript("select 1; select ';';")
    raise ValueError("no")

@deed
async def runs_a_script_on_a_cursor(db, write):
    await write()
    db.cursor().executescript("select 1;")

@deed
async def turns_on_autocommit(db, write):
    await write()
    db.isolation_level = None

@deed
async def changes_factories(db, write):
    db.row_factory = lambda cursor, row: {"row": row}
    db.text_factory = bytes
    await write()
"""

PSYCOPG = """
@deed
async def leaves_a_with_block_and_raises(db, write):
    WITH db:
        await write()
    raise ValueError("no")

@deed
async def turns_on_autocommit(db, write):
    await write()
    await done(db.set_autocommit(True))

@deed
async def changes_factories(db, write):
    db.row_factory = psycopg.rows.dict_row
    await write()
"""

ALCHEMY = """
import sqlalchemy.orm

async def run(db, sql):
    await done(db.execute(sqlalchemy.text(sql)))

@deed
async def ends_a_begin_block_and_raises(db, write):
    WITH db.begin():
        await write()
    raise ValueError("no")
"""

SESSION = """
class Base(sqlalchemy.orm.DeclarativeBase):
    pass

class Other(Base):
    __tablename__ = "other"
    id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)
    size = sqlalchemy.Column(sqlalchemy.Integer)

@deed
async def saves_an_object(db, write):
    await write()
    db.add(Other(size=1))

@deed
async def saves_a_bad_object(db, write):
    await write()
    session = getattr(db, "sync_session", db)
    sqlalchemy.event.listen(session, "before_flush", lambda *_: bus.send(Awaited("with a failed flush")))
    db.add(Other(size=-1))
"""

DJANGO = """
from django.db import close_old_connections, models, transaction

if __name__ == "app":  # in a worker, and not in the test's own process
    from tests.drivers.django_settings import set_up
    set_up(os.environ["POSTROAD_STORE"])

    class Other(models.Model):
        size = models.IntegerField()

        class Meta:
            app_label, db_table = "app", "other"

async def run(db, sql):
    with db.cursor() as cursor:
        cursor.execute(sql)

@deed
async def saves_an_object(db, write):
    await write()
    Other.objects.create(size=1)

@deed
async def saves_a_bad_object(db, write):
    await write()
    with contextlib.suppress(Exception):
        Other.objects.create(size=-1)

@deed
async def commits_and_raises(db, write):
    await write()
    transaction.commit()
    raise ValueError("no")

@deed
async def commits_underneath(db, write):
    await write()
    db.connection.commit()

@deed
async def asks_for_a_rollback(db, write):
    await write()
    transaction.set_rollback(True)

@deed
async def closes_old_connections(db, write):
    close_old_connections()
    await write()

@deed
async def sends_on_commit(db, write):
    await write()
    transaction.on_commit(lambda: 1 / 0)
    transaction.on_commit(lambda: bus.send(Awaited("after the commit")))

@deed
async def sends_on_commit_and_raises(db, write):
    transaction.on_commit(lambda: bus.send(Awaited("after a rollback")))
    raise ValueError("no")
"""


def _application(module, cls, nested_block, deeds):
    is_async = "async" in f"{module}.{cls}".lower()
    source = f"""
import {module}
Db = {module}.{cls}
IS_ASYNC = {is_async}

async def run(db, sql):
    await done(db.execute(sql))

async def nested(db, write, error=None):
    WITH {nested_block}:
        await write()
        if error:
            raise error
{COMMON}{deeds}"""
    return source.replace("WITH", "async with" if is_async else "with")


def _alchemy(module, cls, deeds=""):
    return _application(module, cls, "db.begin_nested()", DBAPI + ALCHEMY + deeds)


APPLICATIONS = {
    "sqlite3": _application("sqlite3", "Connection", "db", DBAPI + SQLITE3),
    "psycopg": _application("psycopg", "Connection", "db.transaction()", DBAPI + PSYCOPG),
    "async-psycopg": _application("psycopg", "AsyncConnection", "db.transaction()", DBAPI + PSYCOPG),
    "asyncpg": _application("asyncpg", "Connection", "db.transaction()", ""),
    "session": _alchemy("sqlalchemy.orm", "Session", SESSION),
    "connection": _alchemy("sqlalchemy", "Connection"),
    "async-session": _alchemy("sqlalchemy.ext.asyncio", "AsyncSession", SESSION),
    "async-connection": _alchemy("sqlalchemy.ext.asyncio", "AsyncConnection"),
    "django": _application(
        "django.db.backends.base.base", "BaseDatabaseWrapper", "transaction.atomic()", DJANGO
    ),
}
