"""DBOS: a queued workflow whose update commits with its checkpoint. One effect, in no order."""

import os
import sys
import threading
import time

from dbos import DBOS, SQLAlchemyDatasource
from sqlalchemy import text

URL = os.environ["POSTROAD_STORE"]
# The fastest of 4, 16 and 48 workflows at once.
CONCURRENCY = int(os.environ.get("PEER_POOL", 16))

job, count = sys.argv[1], int(sys.argv[2])
DBOS(
    config={"name": "payments", "system_database_url": URL, "application_version": "1", "log_level": "ERROR"}
)
accounts = SQLAlchemyDatasource.create(URL.replace("postgresql", "postgresql+psycopg"))
finished = threading.Semaphore(0)


@accounts.transaction(isolation_level="READ COMMITTED")
def credit(account: int, cents: int) -> None:
    statement = text("update account set cents = cents + :cents where id = :id")
    accounts.sql_session().execute(statement, {"cents": cents, "id": account})


@DBOS.workflow()
def apply(account: int, cents: int) -> None:
    credit(account, cents)
    finished.release()


DBOS.listen_queues([] if job == "fill" else ["payments"])
DBOS.launch()
DBOS.register_queue("payments", worker_concurrency=CONCURRENCY, polling_interval_sec=0.01)
if job == "fill":
    for number in range(count):
        DBOS.enqueue_workflow("payments", apply, number % 1000, 1)
else:
    finished.acquire()  # DBOS takes a moment to find its queue, which is not timed
    began = time.perf_counter()
    for _ in range(count - 1):
        finished.acquire()
    print(time.perf_counter() - began)
DBOS.destroy(workflow_completion_timeout_sec=10)
