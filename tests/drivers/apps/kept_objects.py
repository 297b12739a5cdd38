"""Handlers that leave something on `db` for a later run, or keep `db` itself."""

from dataclasses import dataclass

import asyncpg
import psycopg

from postroad import Bus, Retry, command


@command("kept.job", key="key")
@dataclass
class Job:
    value: str
    key: int = 0


bus = Bus("shop")
once = {"retry": Retry(attempts=1), "on_dead": "skip"}
kept = {}


@bus.handler(on="keep.asyncpg", **once)
async def keep_statement(job: Job, db: asyncpg.Connection) -> None:
    kept["statement"] = await db.prepare("insert into seen values ($1)")
    bus.send(job, to="use.asyncpg")


@bus.handler(on="use.asyncpg", **once)
async def use_statement(job: Job) -> None:
    await kept["statement"].fetch(job.value)


@bus.handler(on="keep.psycopg", **once)
def keep_connection(job: Job, db: psycopg.Connection) -> None:
    kept["db"] = db
    bus.send(job, to="use.psycopg")


@bus.handler(on="use.psycopg", **once)
def use_connection(job: Job) -> None:
    kept["db"].execute("insert into seen values (%s)", [job.value])


@bus.handler(on="stage", concurrency=1, **once)
async def stage(job: Job, db: asyncpg.Connection) -> None:
    await db.execute(f"create temp table stage (a {job.value}) on commit drop")
    await db.copy_records_to_table("stage", records=[(42,)])
    await db.execute("insert into stage values ($1)", 1 if job.value == "integer" else 1.5)
    await db.execute("insert into seen select sum(a)::text from stage")


@bus.handler(on="named", concurrency=1, **once)
async def named(job: Job, db: asyncpg.Connection) -> None:
    await (await db.prepare("insert into seen values ($1)", name="mine")).fetch(job.value)


@bus.handler(on="sync.send", **once)
async def sync_send(job: Job, db: asyncpg.Connection) -> None:
    bus.send(job, to="named", tx=db)
