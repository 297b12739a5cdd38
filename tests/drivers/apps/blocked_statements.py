"""A handler for each PostgreSQL driver, whose statement waits for an advisory lock that the test holds."""

import os
from dataclasses import dataclass
from pathlib import Path

import asyncpg
import psycopg
import sqlalchemy.orm
from django.db.backends.base.base import BaseDatabaseWrapper

from postroad import Bus, Retry, command

if __name__ == "app":  # in a worker, and not in the test's own process
    from tests.drivers.django_settings import set_up

    set_up(os.environ["POSTROAD_STORE"])


@command("job")
@dataclass
class Job:
    number: int


bus = Bus("app")
LOCK = "select pg_advisory_xact_lock_shared(1)"


def insert(driver):
    with (Path(__file__).parent / "starts").open("a") as file:
        file.write(f"{driver}\n")
    return f"insert into once values ('{driver}')"


def statement(driver):
    return f"{insert(driver)}; {LOCK}"


def handler(channel):
    return bus.handler(on=channel, retry=Retry(attempts=1))


@handler("psycopg")
def with_psycopg(job: Job, db: psycopg.Connection) -> None:
    db.execute(statement("psycopg"))


@handler("async_psycopg")
async def with_async_psycopg(job: Job, db: psycopg.AsyncConnection) -> None:
    await db.execute(statement("async_psycopg"))


@handler("asyncpg")
async def with_asyncpg(job: Job, db: asyncpg.Connection) -> None:
    await db.execute(statement("asyncpg"))


@handler("asyncpg_prepared")
async def with_a_prepared_statement(job: Job, db: asyncpg.Connection) -> None:
    await db.execute(insert("asyncpg_prepared"))
    await (await db.prepare(LOCK)).fetch()


@handler("asyncpg_cursor")
async def with_a_cursor(job: Job, db: asyncpg.Connection) -> None:
    await db.execute(insert("asyncpg_cursor"))
    async for _ in db.cursor(LOCK):
        pass


@handler("sqlalchemy")
def with_sqlalchemy(job: Job, db: sqlalchemy.orm.Session) -> None:
    db.execute(sqlalchemy.text(statement("sqlalchemy")))


@handler("django")
def with_django(job: Job, db: BaseDatabaseWrapper) -> None:
    db.cursor().execute(statement("django"))
