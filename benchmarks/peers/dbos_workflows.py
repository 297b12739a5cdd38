"""DBOS: a queued workflow of three steps, each of which is checkpointed."""

import os
import sys
import threading
import time

from dbos import DBOS

# The fastest of 4, 16 and 48 workflows at once.
CONCURRENCY = int(os.environ.get("PEER_POOL", 16))

job, count = sys.argv[1], int(sys.argv[2])
URL = os.environ["POSTROAD_STORE"]
DBOS(
    config={"name": "workflows", "system_database_url": URL, "application_version": "1", "log_level": "ERROR"}
)
finished = threading.Semaphore(0)


@DBOS.step()
def add_one(total: int) -> int:
    return total + 1


@DBOS.workflow()
def count_to_three() -> None:
    if add_one(add_one(add_one(0))) == 3:
        finished.release()


DBOS.listen_queues([] if job == "fill" else ["workflows"])
DBOS.launch()
DBOS.register_queue("workflows", worker_concurrency=CONCURRENCY, polling_interval_sec=0.01)
if job == "fill":
    for _ in range(count):
        DBOS.enqueue_workflow("workflows", count_to_three)
else:
    finished.acquire()  # DBOS takes a moment to find its queue, which is not timed
    began = time.perf_counter()
    for _ in range(count - 1):
        finished.acquire()
    print(time.perf_counter() - began)
DBOS.destroy(workflow_completion_timeout_sec=10)
