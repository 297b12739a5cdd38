"""Django's ORM in handlers that take no `db`."""

import time

from asgiref.sync import sync_to_async
from django.db import connections, models, transaction
from django.db.backends.signals import connection_created

from postroad import Bus, Context, Retry
from tests.isolation.apps.common import ONCE, Job, News, is_on_sqlite
from tests.isolation.apps.driver import handler
from tests.support.markers import block_until, note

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


def read_and_pollute():
    """Return the state that earlier runs left on Django's connections, and then change that state."""
    [found] = set(map(read_and_pollute_one, connections.all()))
    return found


def read_and_pollute_one(connection):
    assert not hasattr(connection, "tenant")
    assert pass_on not in connection.execute_wrappers
    connection.tenant = "somebody"
    connection.execute_wrappers.append(pass_on)
    if is_on_sqlite():
        return ""
    with connection.cursor() as cursor:
        cursor.execute(
            "select concat_ws(' ', current_setting('timezone'), current_setting('app.set_up'), "
            "nullif(current_setting('app.polluted', true), ''))"
        )
        [found] = cursor.fetchone()
        cursor.execute("set app.polluted = 'behind'; set timezone = 'Asia/Tokyo'")
    return found


def pass_on(execute, *arguments):
    return execute(*arguments)


def write(what, job):
    Seen.objects.create(what=what, number=job.number, value=read_and_pollute())


@bus.handler(on="blocking", retry=ONCE)
def blocking(job: Job) -> None:
    write("blocking", job)


@bus.handler(on="awaiting", retry=ONCE)
async def awaiting(job: Job) -> None:
    await Seen.objects.acreate(
        what="awaiting", number=job.number, value=await sync_to_async(read_and_pollute)()
    )


@handler(bus)
async def with_db(job, db):
    write("with_db", job)


@bus.handler(on="crowded", retry=ONCE)
async def crowded(job: Job) -> None:
    await Seen.objects.acount()
    await sync_to_async(time.sleep)(0.1)  # holds its connection on purpose
    note("crowded")


@bus.handler(on="agent", retry=ONCE)
async def agent(job: Job) -> None:
    await Seen.objects.acount()
    note("agents")
    await sync_to_async(block_until)("go")


@bus.handler(on="commits_itself", retry=Retry(attempts=2, delay=0))
def commits_itself(job: Job, ctx: Context) -> None:
    with transaction.atomic():
        _, is_new = Seen.objects.get_or_create(number=job.number)
        if is_new:
            transaction.on_commit(lambda: bus.send(News(job.number)))
    if ctx.attempt == 1:
        raise ValueError("a later step")


@bus.handler(on="sets_a_session", retry=ONCE)
def sets_a_session(job: Job) -> None:
    connections["default"].cursor().execute("set app.polluted = 'behind'")


@handler(bus)
async def finds_a_session(job, db):
    with db.cursor() as cursor:
        cursor.execute("select coalesce(current_setting('app.polluted', true), '')")
        note("found", cursor.fetchone()[0])
