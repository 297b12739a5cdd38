"""Twenty minutes of sending, handling and pruning at once, with a retention of 30 s."""

import itertools
import statistics
import time

from benchmarks.apps import payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Lab
from benchmarks.running import handled, megabytes, on, running

BACKLOG = 5000  # the sender keeps this far ahead, so the rate is the worker's
SIZE = "select sum(pg_total_relation_size(relid)) from pg_stat_user_tables where schemaname = 'postroad'"


def soak(lab: Lab) -> dict[str, Result]:
    quarter = lab.scaled(1200) / 4
    results = {}
    with lab.database("postgres") as database, running("payments:soaking", database) as run:
        bus, sent = on(payments.soaking, database), 0
        for number in range(1, 5):
            began, before, sizes = time.monotonic(), handled(database), []
            for step in itertools.takewhile(
                lambda _, end=began + quarter: time.monotonic() < end, itertools.count()
            ):
                if sent - handled(database) < BACKLOG:
                    sent += len(bus.send_many(payments.payments(1000, first=sent)))
                else:
                    time.sleep(0.05)
                if step % 100 == 0:
                    sizes.append(float(database.value(SIZE)) / 1e6)
            results[f" {number}, messages/s"] = Result(
                (handled(database) - before) / (time.monotonic() - began)
            )
            results[f" {number}, worker's MB"] = Result(megabytes(run.workers[0], "VmRSS"))
            results[f" {number}, tables' MB"] = Result(statistics.median(sizes))
        while handled(database) < sent:
            time.sleep(0.1)
        expect(database.value("select sum(cents) from account"), sent, "cents credited")
    return results


JOBS = [
    Job(
        "soak",
        "PostgreSQL: update and emit for 20 minutes, with pruning",
        "",
        {"quarter": soak},
        [
            Target("quarter 4, messages/s", "quarter 2, messages/s", at_least=0.8),
            Target("quarter 4, worker's MB", "quarter 2, worker's MB", at_most=1.2),
            Target("quarter 4, tables' MB", "quarter 2, tables' MB", at_most=1.2),
        ],
        runs=1,
        on_request=True,
    )
]
