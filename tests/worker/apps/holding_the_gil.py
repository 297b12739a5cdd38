"""Job 1 holds the GIL far past its timeout."""

import ctypes

from postroad import Bus
from tests.worker.apps.common import Done, Job

bus = Bus("app")


@bus.handler(timeout=0.5)
def work(job: Job) -> Done:
    if job.number == 1:
        ctypes.PyDLL(None).sleep(600)
    return Done(job.number, job.key)
