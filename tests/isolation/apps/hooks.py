"""Handlers that ask their framework to call something after the commit."""

import time
from contextvars import ContextVar

from postroad import Bus
from tests.isolation.apps import driver
from tests.isolation.apps.common import News, committed, is_on_sqlite
from tests.isolation.apps.driver import done, handler, sql
from tests.support.markers import block_until, note

bus = Bus("app", propagate=["tenant"], sessions=driver.SESSIONS)
language = ContextVar("language", default="unset")


@bus.middleware
def in_german():
    token = language.set("de")
    yield
    language.reset(token)


def after_commit(db, hook):
    if driver.NAME == "django":
        from django.db import transaction

        transaction.on_commit(hook)
    else:
        from sqlalchemy import event

        event.listen(getattr(db, "sync_session", db), "after_commit", lambda session: hook())


def reporting(job):
    def report():
        [(rows,)] = committed(f"select count(*) from child where number = {job.number}")
        note("hooks", f"{job.number} {rows} {language.get()}")
        bus.send(News(job.number))

    return report


async def write(job, db):
    after_commit(db, reporting(job))
    await sql(db, f"insert into child values ('', {job.number}, {7 if job.mode == 'deferred' else 'null'})")
    if driver.IS_ALCHEMY:
        await done(db.commit())
    if job.mode == "raises":
        raise ValueError("no")


handler(bus, "alone")(write)
handler(bus, "in_batch", batch=100)(write)


@handler(bus)
async def slow(job, db):
    await sql(db, f"insert into child values ('', {job.number}, null)")
    after_commit(db, lambda: (time.sleep(0.2), note("hooks", job.number)))  # the hook is slow on purpose


@handler(bus, timeout=0.5)
async def overruns(job, db):
    await sql(db, f"insert into child values ('', {job.number}, null)")
    after_commit(db, lambda: block_until("never"))


if driver.NAME == "django" and not is_on_sqlite():

    @handler(bus)
    async def with_settings(job, db):
        await sql(db, "set search_path = tenant")
        after_commit(db, lambda: db.cursor().execute(f"insert into orders values ({job.number})"))
