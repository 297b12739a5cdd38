"""Handlers that fail or hang on a few messages. Every run is recorded, whether or not it commits."""

import asyncio
import os
from pathlib import Path

from postroad import Bus, Context, Retry
from tests.isolation.apps import driver
from tests.isolation.apps.common import Job
from tests.isolation.apps.driver import handler, sql
from tests.support.markers import block_until, note

bus = Bus("app", sessions=driver.SESSIONS)
SKIP = {"on_dead": "skip"}


def writing(name):
    async def write(job, db):
        note(name, job.number)
        await sql(db, f"insert into child values ('{name}', {job.number}, {7 if job.mode else 'null'})")

    return write


def raising(name):
    async def write(jobs, db):
        for job in jobs if isinstance(jobs, list) else [jobs]:
            note(name, job.number)
            await sql(db, f"insert into child values ('{name}', {job.number}, null)")
            if job.mode:
                raise ValueError(job.number)

    return write


handler(bus, "deferred", **SKIP)(writing("deferred"))
handler(bus, "deferred_in_batch", batch=200, **SKIP)(writing("deferred_in_batch"))
handler(bus, "raises_in_batch", batch=200, **SKIP)(raising("raises_in_batch"))
handler(bus, "raises_in_list", takes=list[Job], **SKIP)(raising("raises_in_list"))


@handler(bus)
async def hangs(job, db):
    await sql(db, f"update account set cents = cents + 1 where id = {job.number}")
    if job.mode:
        note("hanging")
        while driver.IS_ASYNC and not Path("go").exists():
            await asyncio.sleep(0.01)
        block_until("go")


@handler(bus, retry=driver.ONCE)
async def transfers(job, db):
    for account in sorted({job.number * 7 % 200, job.number * 31 % 200}):
        await sql(db, f"update account set cents = cents + 1 where id = {account}")


@handler(bus, batch=int(os.environ.get("BATCH", 7)))
async def batched(job, db):
    await sql(db, f"insert into child values (txid_current(), {job.number}, null)")


async def leaves_a_task(job: Job, ctx: Context, db: driver.Db) -> None:
    """`gather` raises one task's error at once, and leaves the other task running."""

    async def write():
        try:
            await asyncio.sleep(0.05)
            await sql(db, f"insert into child values ('', {job.number}, null)")
        finally:
            note("tasks")

    async def check():
        if ctx.attempt == 1:
            raise ValueError("no")

    await asyncio.gather(write(), check())


if driver.NAME != "django":
    bus.handler(leaves_a_task, on="leaves_a_task", retry=Retry(attempts=2, delay=0.2))
