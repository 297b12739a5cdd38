"""Writes a row and sends an event for each job."""

from postroad import Bus
from tests.support.database import connection_type
from tests.worker.apps.common import ONCE, Done, Job, write

bus = Bus("app")
Db = connection_type()


@bus.handler(retry=ONCE)
def work(job: Job, db: Db) -> Done:
    return write(db, job)
