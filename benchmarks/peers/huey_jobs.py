"""Huey's SQLite queue with fsync on. At most once: a task is deleted before it runs."""

import os
import sys
import threading
import time

from huey import SqliteHuey

job, count = sys.argv[1], int(sys.argv[2])
# Filling is not measured, so it need not sync.
huey = SqliteHuey(
    filename=os.environ["POSTROAD_STORE"].removeprefix("sqlite:///"), fsync=job != "fill", results=False
)
finished = threading.Event()


@huey.task()
def do_nothing(payment_id: str, account: int, cents: int) -> None:
    if payment_id == f"p{count - 1:09}":
        finished.set()


if job == "fill":
    for number in range(count):
        do_nothing(f"p{number:09}", number % 1000, 1)
else:
    # One thread is its fastest: more only contend for the file.
    consumer = huey.create_consumer(
        workers=1, worker_type="thread", periodic=False, check_worker_health=False
    )
    began = time.perf_counter()
    consumer.start()
    finished.wait()
    print(time.perf_counter() - began)
