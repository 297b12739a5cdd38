"""What it costs to serve many tenants in turn, or several priorities in order.

The cases of a job have the same keys, and are sent in the same lists, so only tenants or priorities differ.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice

from benchmarks.apps import payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.jobs.throughput import drain_payments
from benchmarks.lab import Lab
from benchmarks.running import on

LIST = 100
BASELINE = "one tenant and priority"
HANDLERS = {
    "update": ("with_asyncpg", "postgres", 20_000),
    "update, batch=1000": ("batched_asyncpg", "postgres", 50_000),
    "empty, postgres": ("empty", "postgres", 100_000),
    "empty, sqlite": ("empty", "sqlite", 100_000),
}

# From the number of a message's key, and how many of that key came before it, to its tenant and its priority.
Case = Callable[[int, int], tuple[str, int]]
CASES: dict[str, Case] = {
    BASELINE: lambda key, earlier: ("only", 0),
    "a tenant for each key": lambda key, earlier: (str(key), 0),
    "10 priorities, one for each key": lambda key, earlier: ("only", key // LIST % 10),
    "10 priorities, mixed within a key": lambda key, earlier: ("only", (key // LIST + earlier) % 10),
}


def in_turns(bus_name: str, store: str, count: int, keys: int, case: Case, lab: Lab) -> Result:
    count = lab.scaled(count)
    places = [case(number % keys, number // keys) for number in range(count)]
    envelopes = (
        payments.in_envelope(payment, *place)
        for payment, place in zip(payments.payments(count, accounts=keys), places, strict=True)
    )
    with lab.database(store, accounts=keys) as database:
        bus = on(getattr(payments, bus_name), database)
        while batch := list(islice(envelopes, LIST)):
            bus.send_many(batch)
        stored = database.execute("select distinct tenant, coalesce(priority, 0) from postroad.message")
        expect(set(stored) == set(places), True, "the tenants and priorities that were sent")
        return drain_payments(bus_name, database, count)


JOBS = [
    Job(
        "turns",
        "10,000 keys, by their tenants and priorities",
        "messages/s",
        {
            f"{handler}, {name}": partial(in_turns, *arguments, 10_000, case)
            for handler, arguments in HANDLERS.items()
            for name, case in CASES.items()
        },
        [
            Target(f"{handler}, {name}", f"{handler}, {BASELINE}", at_least=0.8)
            for handler in HANDLERS
            for name in CASES
            if name != BASELINE
        ],
    ),
    Job(
        "many-tenants",
        "Empty handler and 100,000 keys, by their tenants",
        "messages/s",
        {
            f"{store}, {name}": partial(in_turns, "empty", store, 200_000, 100_000, CASES[name])
            for store in ("postgres", "sqlite")
            for name in (BASELINE, "a tenant for each key")
        },
        [
            Target(f"{store}, a tenant for each key", f"{store}, {BASELINE}")
            for store in ("postgres", "sqlite")
        ],
        runs=1,
    ),
]
