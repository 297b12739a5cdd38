"""Beside the stuck handler, one without `db` blocks in its first run and then sends."""

from postroad import Bus
from tests.support.markers import block_until, first_time
from tests.worker.apps.common import Done, Job, add_stuck_handler

bus = Bus("app")

add_stuck_handler(bus)


@bus.handler(on="other")
def other(job: Job) -> None:
    if first_time("other"):
        block_until("go")
    bus.send(Done(job.number, None), to="heard")
