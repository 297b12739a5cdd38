"""Django's ORM in handlers that take no `db`."""

import time

from asgiref.sync import sync_to_async
from django.db import connection, models
from django.db.backends.signals import connection_created

from postroad import Bus
from tests.isolation.apps.common import ONCE, Job, is_on_sqlite, note
from tests.isolation.apps.driver import handler

bus = Bus("app")


class Seen(models.Model):
    what = models.TextField()
    number = models.IntegerField(primary_key=True)
    value = models.TextField()

    class Meta:
        app_label, db_table = "app", "seen"


def set_up_connection(connection, **_):
    if not is_on_sqlite():
        connection.cursor().execute("select set_config('app.set_up', 'yes', false)")


connection_created.connect(set_up_connection)


def look_and_spoil():
    if is_on_sqlite():
        return ""
    with connection.cursor() as cursor:
        cursor.execute(
            "select concat_ws(' ', current_setting('timezone'), current_setting('app.set_up'), "
            "nullif(current_setting('app.spoilt', true), ''))"
        )
        [found] = cursor.fetchone()
        cursor.execute("set app.spoilt = 'behind'; set timezone = 'Asia/Tokyo'")
    return found


def write(what, job):
    Seen.objects.create(what=what, number=job.number, value=look_and_spoil())


@bus.handler(on="blocking", retry=ONCE)
def blocking(job: Job) -> None:
    write("blocking", job)


@bus.handler(on="awaiting", retry=ONCE)
async def awaiting(job: Job) -> None:
    await Seen.objects.acreate(
        what="awaiting", number=job.number, value=await sync_to_async(look_and_spoil)()
    )


@handler(bus)
async def with_db(job, db):
    write("with_db", job)


@bus.handler(on="crowded", retry=ONCE)
async def crowded(job: Job) -> None:
    await Seen.objects.acount()
    await sync_to_async(time.sleep)(0.1)  # holding its connection is the case itself
    note("crowded")
