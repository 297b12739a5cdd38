"""Handlers that run past their timeout or the grace period, beside healthy ones."""

import asyncio
import os
import time
from contextvars import Context
from pathlib import Path

from postroad import Bus, Retry
from tests.isolation.apps.common import ONCE, Job
from tests.support.database import connection_type, execute
from tests.support.markers import block_until, note

bus = Bus("app")
Db = connection_type(os.environ["POSTROAD_STORE"])
RETRY_AT_ONCE = Retry(attempts=2, delay=0)


async def until(name):
    while not Path(name).exists():
        await asyncio.sleep(0.01)


@bus.handler(on="stuck", timeout=0.5, retry=RETRY_AT_ONCE)
def stuck(job: Job) -> None:
    block_until("never")


@bus.handler(on="stuck_with_db", timeout=0.5, retry=RETRY_AT_ONCE)
def stuck_with_db(job: Job, db: Db) -> None:
    execute(db, "update account set cents = cents + 100")
    block_until("thaw")
    try:
        execute(db, "update account set cents = cents + 100")
        db.commit()
    finally:
        note("thawed")


@bus.handler(on="healthy", retry=ONCE)
def healthy(job: Job) -> None:
    note("starts", "healthy")
    block_until("go")


@bus.handler(on="healthy_async", retry=ONCE)
async def healthy_async(job: Job) -> None:
    note("starts", "healthy_async")
    await until("go")


@bus.handler(on="quick", retry=ONCE)
def quick(job: Job, db: Db) -> None:
    execute(db, "update account set cents = cents + 1")


@bus.handler(on="blocks_loop", timeout=30, retry=ONCE)
async def blocks_loop(job: Job) -> None:
    async def inner():
        time.sleep(4)  # blocks the event loop on purpose

    await asyncio.gather(inner())
    Path("go").touch()


@bus.handler(on="blocks_loop_for_good", timeout=0.5, retry=ONCE)
async def blocks_loop_for_good(job: Job) -> None:
    block_until("never")


@bus.handler(on="short_timeout", timeout=2.5, retry=ONCE)
async def short_timeout(job: Job) -> None:
    note("starts", "short_timeout")
    if len(Path("starts").read_text().split()) == 1:
        # An empty context makes the send commit now, and not when this handler commits.
        Context().run(bus.send, Job(0), to=job.mode)
    await until("go")


@bus.handler(on="unwinds", retry=ONCE)
async def unwinds(job: Job) -> None:
    note("starts", "unwinds")
    try:
        await until("never")
    finally:
        await asyncio.sleep(0)
        note("unwound")


@bus.handler(on="stuck_in_a_cursor", timeout=0.5, retry=RETRY_AT_ONCE)
def stuck_in_a_cursor(job: Job, db: Db) -> None:
    execute(db, "update account set cents = cents + 100")
    for _ in db.execute("select 1 union all select 2 union all select 3"):
        block_until("never")


@bus.handler(on="stuck_in_a_query", timeout=0.5, retry=RETRY_AT_ONCE)
def stuck_in_a_query(job: Job, db: Db) -> None:
    execute(db, "update account set cents = cents + 100")
    execute(
        db,
        "with recursive endless (n) as (select 1 union all select n from endless) select max(n) from endless",
    )


@bus.handler(on="blocks_often", retry=ONCE)
async def blocks_often(job: Job) -> None:
    async def block():
        time.sleep(0.05)  # blocks the event loop on purpose

    await asyncio.gather(*(block() for _ in range(80)))
    Path("go").touch()


_tasks = set()


@bus.handler(on="leaves_a_blocker", retry=ONCE)
async def leaves_a_blocker(job: Job) -> None:
    async def later():
        await asyncio.sleep(0.2)
        block_until("never")

    _tasks.add(asyncio.create_task(later()))


@bus.handler(on="blocks_loop_twice", timeout=0.5, retry=Retry(attempts=2, delay=1))
async def blocks_loop_twice(job: Job) -> None:
    note("blocks")
    block_until("never")
