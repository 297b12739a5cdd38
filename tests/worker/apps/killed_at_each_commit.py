"""The worker kills itself once just before, and once just after, each kind of commit."""

import os
import signal
from dataclasses import dataclass

from postroad import Bus, event
from postroad.drivers import postgres, sqlite
from tests.support.database import connection_type
from tests.support.markers import first_time
from tests.worker.apps.common import ONCE, Done, Job, write

bus = Bus("app")
Db = connection_type()


@bus.handler(retry=ONCE)
def work(job: Job, db: Db) -> Done:
    return write(db, job)


def die_once(name):
    if first_time(name):
        os.kill(os.getpid(), signal.SIGKILL)


def around(owner, name, label, is_async=False):
    original = getattr(owner, name)

    def blocking(*arguments):
        if label != "claim":
            die_once(f"before-{label}")
        result = original(*arguments)
        if label != "claim" or result:
            die_once(f"after-{label}")
        return result

    async def awaited(*arguments):
        die_once(f"before-{label}")
        await original(*arguments)
        die_once(f"after-{label}")

    setattr(owner, name, awaited if is_async else blocking)


if __name__ == "app":  # in a worker, and not in the test's own process
    around(bus.store, "claim", "claim")
    around(bus.store, "commit", "settling")
    around(sqlite.SqliteHandlerConnection, "commit", "handler", is_async=True)
    around(postgres.PostgresHandlerConnection, "commit", "handler", is_async=True)


@event("echo")
@dataclass
class Echo:
    number: int


@bus.handler(retry=ONCE)
def echo(done: Done) -> Echo:
    return Echo(done.number)
