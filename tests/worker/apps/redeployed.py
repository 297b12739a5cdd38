"""A later version of `slow.py`, whose handler has another name, shape and options."""

from postroad import Bus, Retry
from tests.worker.apps.common import Done, Job

bus = Bus("app")


@bus.handler(retry=Retry(attempts=2), concurrency=2)
async def renamed(jobs: list[Job]) -> list[Done]:
    return [Done(-job.number, job.key) for job in jobs]
