"""Many subscriptions to one event."""

import os
import time

from postroad import Bus
from tests.isolation.apps import driver
from tests.isolation.apps.common import ONCE, Job, News
from tests.isolation.apps.driver import sql
from tests.support.markers import block_until, note

bus, large, wide = Bus("app"), Bus("app"), Bus("app")


async def hold_a_connection(news, db):
    await sql(db, "select pg_sleep(0.1)")


for number in range(40):
    driver.handler(bus, f"subscriber{number}", takes=News, on="isolation.news")(hold_a_connection)


@driver.handler(wide, concurrency=30)
async def concurrent(job, db):
    await sql(db, "select pg_advisory_xact_lock_shared(1)")


def hold_the_body(news: News) -> None:
    note("pids", os.getpid())
    if news.number < 0:
        block_until("go")
    time.sleep(0.05)  # makes the runs overlap, unless a limit prevents that


for number in range(20):
    large.handler(hold_the_body, name=f"subscriber{number}", retry=ONCE)


@large.handler
def small(job: Job) -> None:
    note("small")
