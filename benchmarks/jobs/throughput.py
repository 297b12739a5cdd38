"""How fast one worker drains a backlog, beside the peers."""

from functools import partial

from benchmarks.apps import payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Database, Lab
from benchmarks.running import drain, drain_peer, handled, on

UNFINISHED = {
    "pgqueuer_jobs": "select count(*) from pgqueuer",
    "huey_jobs": "select count(*) from task",
    "oban_jobs": "select count(*) from oban_jobs where state <> 'completed' or attempt <> 1",
}


def check_balances(database: Database, count: int) -> None:
    expect(database.value("select sum(cents) from account"), count, "cents credited")


def drain_payments(bus: str, database: Database, count: int, workers: int = 1) -> Result:
    result = drain(f"payments:{bus}", database, count, workers)
    expect(handled(database), count, "messages handled")
    if bus not in ("empty", "slow"):
        check_balances(database, count)
        expect(database.value("select count(*) from postroad.message"), 2 * count, "payments and events")
    return result


def postroad(bus: str, store: str, count: int, lab: Lab, workers: int = 1) -> Result:
    count = lab.scaled(count)
    with lab.database(store) as database:
        on(getattr(payments, bus), database).send_many(payments.payments(count))
        return drain_payments(bus, database, count, workers)


def other(module: str, job: str, store: str, count: int, lab: Lab, **settings: str) -> Result:
    count = lab.scaled(count)
    with lab.database(store) as database:
        result = drain_peer(module, database, job, count, **settings)
        if job == "update":
            check_balances(database, count)
        if module in UNFINISHED:
            expect(database.value(UNFINISHED[module]), 0, "jobs left")
        if module == "oban_jobs":
            expect(database.value("select count(*) from oban_jobs"), count, "jobs completed")
        return result


JOBS = [
    Job(
        "update",
        "PostgreSQL: update a row and emit an event (the peers only update)",
        "messages/s",
        {
            "Postroad, asyncpg": partial(postroad, "with_asyncpg", "postgres", 20_000),
            "PgQueuer": partial(other, "pgqueuer_jobs", "update", "postgres", 20_000),
            "Postroad, psycopg": partial(postroad, "with_psycopg", "postgres", 15_000),
            "Postroad, asyncpg, batch=1000": partial(postroad, "batched_asyncpg", "postgres", 40_000),
            "Postroad, psycopg, batch=1000": partial(postroad, "batched_psycopg", "postgres", 30_000),
            "Oban": partial(other, "oban_jobs", "update", "postgres", 15_000),
            "DBOS": partial(other, "dbos_jobs", "update", "postgres", 300),
            "Postroad, list handler": partial(postroad, "in_lists", "postgres", 100_000),
        },
        [
            Target("Postroad, asyncpg", "PgQueuer", at_least=1.5),
            Target("Postroad, psycopg", "PgQueuer", at_least=1.5),
            Target("Postroad, asyncpg, batch=1000", "PgQueuer", at_least=3.5),
            Target("Postroad, psycopg, batch=1000", "PgQueuer", at_least=3.5),
            Target("Postroad, asyncpg, batch=1000", "DBOS", at_least=50),
            Target("Postroad, list handler", "PgQueuer", at_least=12),
            Target("Postroad, asyncpg", "Oban"),
            Target("Postroad, asyncpg, batch=1000", "Oban"),
        ],
    ),
    Job(
        "empty-postgres",
        "PostgreSQL: empty handler",
        "messages/s",
        {
            "Postroad": partial(postroad, "empty", "postgres", 100_000),
            "PgQueuer": partial(other, "pgqueuer_jobs", "empty", "postgres", 50_000),
            "Oban": partial(other, "oban_jobs", "empty", "postgres", 20_000),
        },
        [Target("Postroad", "PgQueuer", at_least=5), Target("Postroad", "Oban")],
    ),
    Job(
        "empty-sqlite",
        "SQLite: empty handler",
        "messages/s",
        {
            "Postroad": partial(postroad, "empty", "sqlite", 100_000),
            "Huey": partial(other, "huey_jobs", "empty", "sqlite", 15_000),
        },
        [Target("Postroad", "Huey", at_least=12)],
    ),
    Job(
        "workers",
        "Update a row and emit an event, with more workers (batch=1000 on PostgreSQL)",
        "messages/s",
        {
            f"{store}, {workers} worker(s)": partial(postroad, bus, store, 30_000, workers=workers)
            for store, bus in (("postgres", "batched_asyncpg"), ("sqlite", "with_sqlite"))
            for workers in (1, 2, 4)
        },
    ),
    Job(
        "concurrency",
        "An async handler that waits 100 ms, at concurrency=500 (5,000 a second is ideal)",
        "messages/s",
        {store: partial(postroad, "slow", store, 15_000) for store in ("postgres", "sqlite")},
        [Target(store, None, at_least=4000) for store in ("postgres", "sqlite")],
    ),
]
