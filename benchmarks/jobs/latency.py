"""One message at a time."""

import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import IO

import asyncpg
import uvloop

from benchmarks.apps import payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Lab
from benchmarks.running import Run, on, peer, peer_command, running

WARM_UP, SAMPLES = 20, 500


def percentiles(printed: IO[str] | None, count: int) -> dict[str, Result]:
    assert printed
    delays = [int(printed.readline()) / 1e6 for _ in range(count)][WARM_UP:]
    return {
        ", median": Result(statistics.median(delays)),
        ", 99th percentile": Result(statistics.quantiles(delays, n=100)[98]),
    }


def trickle(run: Run, count: int, send: Callable[[int], None]) -> dict[str, Result]:
    """Every 20 ms, `send` sends a payment whose amount is the time, to a handler that prints the delay."""
    for number in range(count):
        time.sleep(0.02)
        send(number)
    return percentiles(run.process.stdout, count)


def postroad_delay(store: str, lab: Lab, in_transaction: bool = False) -> dict[str, Result]:
    def send(number: int) -> None:
        with database.connection.transaction() if in_transaction else nullcontext():
            payment = payments.ApplyPayment(f"p{number}", number, time.monotonic_ns())
            bus.send(payment, tx=database.connection if in_transaction else None)

    with lab.database(store) as database, running("payments:stopwatch", database) as run:
        bus = on(payments.stopwatch, database)
        return trickle(run, WARM_UP + lab.scaled(SAMPLES), send)


def pgqueuer_delay(store: str, lab: Lab) -> dict[str, Result]:
    count = WARM_UP + lab.scaled(SAMPLES)
    with lab.database(store) as database:
        peer("pgqueuer_jobs", database, "fill", 0)
        command = peer_command("pgqueuer_jobs", "print_delays", count)
        with subprocess.Popen(
            command, env=database.environment(), stdout=subprocess.PIPE, text=True
        ) as worker:
            try:
                peer("pgqueuer_jobs", database, "trickle", count)
                return percentiles(worker.stdout, count)
            finally:
                worker.kill()


def postroad_outbox(lab: Lab) -> Result:
    async def send_all(url: str) -> float:
        connection = await asyncpg.connect(url)
        began = time.perf_counter()
        for payment in payments.payments(count):
            async with connection.transaction():
                await bus.asend(payment, tx=connection)
        seconds = time.perf_counter() - began
        await connection.close()
        return seconds

    count = lab.scaled(2000)
    with lab.database("postgres") as database:
        bus = on(payments.empty, database)
        bus.register()
        seconds = uvloop.run(send_all(database.url))
        expect(database.value("select count(*) from postroad.delivery"), count, "messages sent")
    return Result(1000 * seconds / count)


def pgqueuer_outbox(lab: Lab) -> Result:
    count = lab.scaled(2000)
    with lab.database("postgres") as database:
        [seconds] = peer("pgqueuer_jobs", database, "send_in_transactions", count)
        expect(database.value("select count(*) from pgqueuer"), count, "jobs sent")
    return Result(1000 * seconds / count)


JOBS = [
    Job(
        "latency",
        "From send to handler on an idle bus",
        "ms",
        {
            "Postroad": partial(postroad_delay, "postgres"),
            "PgQueuer": partial(pgqueuer_delay, "postgres"),
            "Postroad with tx=": partial(postroad_delay, "postgres", in_transaction=True),
            "Postroad on SQLite": partial(postroad_delay, "sqlite"),
        },
        [
            Target(f"Postroad, {each}", f"PgQueuer, {each}", at_most=1)
            for each in ("median", "99th percentile")
        ],
    ),
    Job(
        "outbox",
        "A transaction of the caller's with one send in it, on asyncpg",
        "ms",
        {"Postroad": postroad_outbox, "PgQueuer": pgqueuer_outbox},
        [Target("Postroad", "PgQueuer", at_most=1)],
    ),
]
