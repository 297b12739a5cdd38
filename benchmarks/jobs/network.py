"""With 1 ms of delay each way between PostgreSQL and its clients, as when it is on another machine."""

import statistics
import timeit
from functools import partial

import psycopg

from benchmarks.job import Job, Result, Target
from benchmarks.jobs.latency import pgqueuer_delay, postroad_delay
from benchmarks.jobs.throughput import other, postroad
from benchmarks.lab import Lab

# The fastest of batches of 200 to 2,000 and pools of 16 to 128.
PGQUEUER = {"PEER_BATCH": "500", "PEER_POOL": "64"}
# The fastest of 1 to 64 queues, limits of 50 to 500 and pools of 16 to 64.
OBAN = {"PEER_QUEUES": "16", "PEER_LIMIT": "250", "PEER_POOL": "32"}


def round_trip(lab: Lab) -> Result:
    with psycopg.connect(lab.network.url, autocommit=True) as connection:
        seconds = timeit.repeat(lambda: connection.execute("select"), number=1, repeat=200)
    return Result(1000 * statistics.median(seconds))


OURS = {
    "Postroad": partial(postroad, "with_asyncpg", "remote", 10_000),
    "Postroad, concurrency=64": partial(postroad, "concurrent_asyncpg", "remote", 20_000),
    "Postroad, batch=1000": partial(postroad, "batched_asyncpg", "remote", 20_000),
    "Postroad, batch=1000, concurrency=64": partial(postroad, "concurrent_batched", "remote", 40_000),
    "Postroad, list handler": partial(postroad, "in_lists", "remote", 100_000),
}
PEERS = {
    "PgQueuer": partial(other, "pgqueuer_jobs", "update", "remote", 20_000, **PGQUEUER),
    "Oban": partial(other, "oban_jobs", "update", "remote", 15_000, **OBAN),
}

JOBS = [
    Job(
        "network",
        "PostgreSQL 1 ms away: update a row and emit an event (the peers only update)",
        "messages/s",
        OURS | PEERS,
        [Target(ours, peer) for peer in PEERS for ours in OURS],
    ),
    Job(
        "network-latency",
        "PostgreSQL 1 ms away from both: from send to handler on an idle bus",
        "ms",
        {
            "An empty statement": round_trip,
            "Postroad": partial(postroad_delay, "remote"),
            "PgQueuer": partial(pgqueuer_delay, "remote"),
        },
        [
            Target("An empty statement", None, at_least=1.9),
            Target("An empty statement", None, at_most=2.4),
            *(Target(f"Postroad, {each}", f"PgQueuer, {each}") for each in ("median", "99th percentile")),
        ],
    ),
]
