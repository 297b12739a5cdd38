"""Fills a DBOS queue, or drains it and prints the seconds that took."""

import os
import sys
import threading
import time
from collections.abc import Callable

from dbos import DBOS

URL = os.environ["POSTROAD_STORE"]
# The fastest of 4, 16 and 48 workflows at once.
CONCURRENCY = int(os.environ.get("PEER_POOL", 16))

finished = threading.Semaphore(0)  # each workflow releases it at its end


def configure(name: str) -> None:
    DBOS(config={"name": name, "system_database_url": URL, "application_version": "1", "log_level": "ERROR"})


def fill_or_drain(queue: str, enqueue: Callable[[int], object]) -> None:
    job, count = sys.argv[1], int(sys.argv[2])
    DBOS.listen_queues([] if job == "fill" else [queue])
    DBOS.launch()
    DBOS.register_queue(queue, worker_concurrency=CONCURRENCY, polling_interval_sec=0.01)
    if job == "fill":
        for number in range(count):
            enqueue(number)
    else:
        finished.acquire()  # DBOS takes a moment to find its queue, which is not timed
        began = time.perf_counter()
        for _ in range(count - 1):
            finished.acquire()
        print(time.perf_counter() - began)
    DBOS.destroy(workflow_completion_timeout_sec=10)
