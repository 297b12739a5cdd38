"""Job 50 exits the worker process. TAKES_DB says whether the handler takes `db`."""

import os

from postroad import Bus
from tests.support.database import connection_type
from tests.worker.apps.common import ONCE, Done, Job

bus = Bus("app")
Db = connection_type()


def without_db(job: Job) -> Done:
    if job.number == 50:
        os._exit(0)
    return Done(job.number, job.key)


def with_db(job: Job, db: Db) -> Done:
    return without_db(job)


bus.handler(with_db if os.environ["TAKES_DB"] else without_db, name="work", retry=ONCE)
