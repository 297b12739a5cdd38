"""Beside the stuck handler, one without `db` blocks in its first run and then fails."""

from postroad import Bus
from tests.support.markers import block_until, first_time, note
from tests.worker.apps.common import ONCE, Job, add_stuck_handler

bus = Bus("app")

add_stuck_handler(bus)


@bus.handler(on="other", retry=ONCE)
def other(job: Job) -> None:
    if first_time("other"):
        block_until("go")
        note("failed")
        raise ConnectionError
    note("again")
