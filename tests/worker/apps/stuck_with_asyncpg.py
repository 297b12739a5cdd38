"""Beside the stuck handler, one on asyncpg blocks inside its first transaction."""

import asyncpg

from postroad import Bus
from tests.support.markers import block_until, first_time
from tests.worker.apps.common import ONCE, Job, add_stuck_handler

bus = Bus("app")

add_stuck_handler(bus)


@bus.handler(on="other", retry=ONCE)
async def other(job: Job, db: asyncpg.Connection) -> None:
    await db.execute("insert into effect (number) values (-1)")
    if first_time("other"):
        block_until("go")
