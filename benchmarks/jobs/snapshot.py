"""One snapshot stays open while messages pass, so PostgreSQL can remove none of the rows that they leave.

Each case measures three things without a snapshot, and then again on the same store with one: a flow of small
sends to a running worker, that worker's latency afterwards, and a new worker's rate through a backlog.
"""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import psycopg

from benchmarks.apps import payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.jobs.latency import WARM_UP, trickle
from benchmarks.lab import Database, Lab
from benchmarks.running import Run, drain, handled, on, running

PASSING, TIMED, BACKLOG, SAMPLES = 500_000, 50_000, 50_000, 150
AHEAD = 500  # the most that the sender gets ahead, which keeps the worker's claims small and many
PATIENCE = 120  # seconds, after which a flow is cut short, as a slowing queue could take hours
TABLES = "select string_agg('postroad.' || tablename, ', ') from pg_tables where schemaname = 'postroad'"


@contextmanager
def old_snapshot(database: Database) -> Iterator[None]:
    """Like pg_dump, this also holds a shared lock on every table."""
    with psycopg.connect(database.url) as holder:
        holder.execute("set transaction isolation level repeatable read")
        holder.execute(f"lock table {database.value(TABLES)} in access share mode")
        seen = holder.execute("select count(*) from postroad.message").fetchone()
        yield
        expect(holder.execute("select count(*) from postroad.message").fetchone(), seen, "the same snapshot")


def whole_lines(count: int) -> int:
    """Round up to a number of messages that the handler reports in full."""
    return count + -count % payments.LINE_EVERY


class Traffic:
    def __init__(self, database: Database, keys: int, has_tenants: bool) -> None:
        self.sent = 0
        self._database = database
        self._bus = on(payments.counting, database)
        self._keys = keys
        self._has_tenants = has_tenants
        self._random = random.Random(0)

    def measure(self, passing: int, lab: Lab) -> dict[str, Result]:
        """The flow's rate is that of its last messages, when the snapshot is oldest."""
        timed, backlog = lab.scaled(TIMED), lab.scaled(BACKLOG)
        with running("payments:counting", self._database) as run:
            first = self.sent
            self._flow(run, lab.scaled(passing) - timed)
            results = {", flow": self._flow(run, timed)}
            results[", % sent in time"] = Result(round(100 * (self.sent - first) / lab.scaled(passing)))
            results |= trickle(run, WARM_UP + lab.scaled(SAMPLES), self._send_the_time)
        self._bus.send_many(self._next() for _ in range(backlog))
        results[", backlog"] = Result(drain("payments:empty", self._database, backlog).value)
        expect(handled(self._database), self.sent, "messages handled")
        return results

    def _flow(self, run: Run, count: int) -> Result:
        """Half of the sends are single messages, and half are lists of 10 to 100.

        Progress comes from the handler's output, because a query for it would suffer from the snapshot.
        """
        assert run.process.stdout
        began, first, done = time.perf_counter(), self.sent, self.sent
        end = first + whole_lines(count)
        while done < end:
            if time.perf_counter() - began > PATIENCE:
                end = first + whole_lines(self.sent - first)
            if self.sent == end or self.sent - done >= AHEAD:
                expect(run.process.stdout.readline(), "\n", "the handler's output")
                done += payments.LINE_EVERY
            elif self._random.random() < 0.5:
                self._bus.send(self._next())
            else:
                size = min(self._random.randint(10, 100), end - self.sent)
                self._bus.send_many([self._next() for _ in range(size)])
        return Result((end - first) / (time.perf_counter() - began))

    def _send_the_time(self, number: int) -> None:
        self._bus.send(self._next(cents=time.monotonic_ns()))

    def _next(self, cents: int = 1) -> object:
        self.sent += 1
        payment = payments.ApplyPayment(f"p{self.sent:09}", self._random.randrange(self._keys), cents)
        return payments.in_envelope(payment, tenant=str(payment.account)) if self._has_tenants else payment


def before_and_during(keys: int, has_tenants: bool, lab: Lab) -> dict[str, Result]:
    with lab.database("postgres") as database:
        traffic = Traffic(database, keys, has_tenants)
        before = traffic.measure(TIMED + 10_000, lab)  # the first 10,000 warm the worker up
        with old_snapshot(database):
            during = traffic.measure(PASSING, lab)
    return before | {f"{name}, snapshot": result for name, result in during.items()}


CASES = {
    "1,000 keys": partial(before_and_during, 1000, False),
    "4 keys": partial(before_and_during, 4, False),
    "1,000 tenants": partial(before_and_during, 1000, True),
}
LIMITS = {
    "flow": {"at_least": 0.8},
    "backlog": {"at_least": 0.8},
    "median": {"at_most": 1.2},
    "99th percentile": {},
}

JOBS = [
    Job(
        "old-snapshot",
        "PostgreSQL: empty handler, with one snapshot held while 500,000 messages pass",
        "messages/s, or ms",
        CASES,
        [
            Target(f"{case}, {name}, snapshot", f"{case}, {name}", **limit)
            for case in CASES
            for name, limit in LIMITS.items()
        ]
        + [Target(f"{case}, % sent in time, snapshot", None, at_least=100) for case in CASES],
        runs=1,
    )
]
