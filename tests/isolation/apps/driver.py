"""Lets a handler be written once, as a coroutine, for the driver that `DRIVER` names."""

import importlib
import inspect
import json
import os

from postroad.core.coroutines import run_now
from tests.isolation.apps.common import ONCE, Job

NAME = os.environ["DRIVER"].removeprefix("own-")
IS_ASYNC = "async" in NAME
_CLASSES = {
    "sqlite3": "sqlite3.Connection",
    "psycopg": "psycopg.Connection",
    "async-psycopg": "psycopg.AsyncConnection",
    "asyncpg": "asyncpg.Connection",
    "session": "sqlalchemy.orm.Session",
    "connection": "sqlalchemy.Connection",
    "async-session": "sqlalchemy.ext.asyncio.AsyncSession",
    "async-connection": "sqlalchemy.ext.asyncio.AsyncConnection",
    "django": "django.db.backends.base.base.BaseDatabaseWrapper",
}
IS_ALCHEMY = _CLASSES[NAME].startswith("sqlalchemy")

if NAME == "django":
    from tests.drivers.django_settings import set_up

    _url = os.environ["POSTROAD_STORE"]
    set_up(_url, json.loads(os.environ.get("DJANGO_DATABASE", "{}")), other=_url)

SESSIONS = None
if os.environ["DRIVER"].startswith("own-"):
    from tests.support.engines import session_factory

    SESSIONS = session_factory(os.environ["POSTROAD_STORE"], "asyncpg" if IS_ASYNC else "psycopg2")

_module, _, _class = _CLASSES[NAME].rpartition(".")
Db = getattr(importlib.import_module(_module), _class)


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def sql(db, text):
    """Run a statement, and return its rows."""
    if NAME == "asyncpg":
        is_query = text.startswith(("select", "show"))
        return [tuple(row) for row in await db.fetch(text)] if is_query else await db.execute(text)
    if IS_ALCHEMY:
        import sqlalchemy

        result = await done(db.execute(sqlalchemy.text(text)))
        return list(map(tuple, result)) if result.returns_rows else []
    cursor = db.cursor()
    await done(cursor.execute(text))
    return await done(cursor.fetchall()) if cursor.description else []


def handler(bus, name=None, takes=Job, **options):
    """Subscribe `async def function(job, db)` to the channel of its name."""

    def subscribe(function):
        async def awaited(job: takes, db: Db) -> None:
            await function(job, db)

        def blocking(job: takes, db: Db) -> None:
            run_now(function(job, db))

        channel = name or function.__name__
        bus.handler(
            awaited if IS_ASYNC else blocking, name=channel, **{"on": channel, "retry": ONCE, **options}
        )
        return function

    return subscribe
