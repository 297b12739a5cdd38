"""Writes and sends, and then blocks until the file `go` exists."""

from postroad import Bus, Context
from tests.support.database import connection_type
from tests.support.markers import block_until, note
from tests.worker.apps.common import ONCE, Job, write

bus = Bus("app")
Db = connection_type()


@bus.handler(retry=ONCE)
def work(job: Job, db: Db, ctx: Context) -> None:
    ctx.send(write(db, job))
    note("started", ctx.attempt)
    block_until("go")
