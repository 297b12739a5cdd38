"""How the cost of a message grows with what else is in the store."""

import time
from functools import partial

from benchmarks.apps import payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Lab
from benchmarks.running import drain, handled, on, run_until_idle, running

STORES = ("postgres", "sqlite")
MEASURED = 30_000


def with_backlog(store: str, backlog: int, lab: Lab) -> dict[str, Result]:
    """The rate over the first messages of a backlog, and the worker's memory by then."""
    with lab.database(store) as database:
        on(payments.empty, database).send_many(payments.payments(lab.scaled(backlog)))
        database.checkpoint()
        with running("payments:empty", database) as run:
            began = time.perf_counter()
            while (done := handled(database)) < lab.scaled(90_000):
                time.sleep(0.05)
            seconds = time.perf_counter() - began
            run.record_memory()
    return {"": Result(done / seconds), ", worker's MB": Result(run.peak_megabytes)}


def with_keys(store: str, keys: int, lab: Lab) -> Result:
    with lab.database(store) as database:
        on(payments.empty, database).send_many(payments.payments(lab.scaled(MEASURED), accounts=keys))
        return drain("payments:empty", database, lab.scaled(MEASURED))


def with_old_messages(kind: str, store: str, count: int, lab: Lab) -> Result:
    """Beside finished messages, or beside those that a dead letter holds."""
    count = lab.scaled(count)
    cents, left = (1, 0) if kind == "history" else (0, count)
    with lab.database(store) as database:
        bus = on(payments.rejecting, database)
        bus.send_many(payments.ApplyPayment(f"o{number:09}", -1, cents) for number in range(count))
        run_until_idle("payments:rejecting", database)
        bus.send_many(payments.payments(lab.scaled(MEASURED)))
        result = drain("payments:rejecting", database, lab.scaled(MEASURED), left=left)
        expect(handled(database), lab.scaled(MEASURED) + count - left, "messages handled")
        return result


def tenfold(name: str, title: str, measure, small: int, runs: int | None = None) -> Job:
    return Job(
        name,
        title,
        "messages/s",
        {
            f"{store}, {size:,}": partial(measure, store, size)
            for store in STORES
            for size in (small, 10 * small)
        },
        [Target(f"{store}, {10 * small:,}", f"{store}, {small:,}", at_least=0.8) for store in STORES],
        runs,
    )


BACKLOG = tenfold("backlog", "Empty handler, by the size of the backlog", with_backlog, 100_000, runs=1)
BACKLOG.targets += [Target(f"{store}, 1,000,000, worker's MB", None, at_most=150) for store in STORES]

JOBS = [
    BACKLOG,
    tenfold("keys", "Empty handler, by the number of keys", with_keys, 1000),
    tenfold(
        "history",
        "Empty handler, by finished messages in the log",
        partial(with_old_messages, "history"),
        10_000,
    ),
    tenfold(
        "dead-key", "Empty handler, by messages behind a dead key", partial(with_old_messages, "held"), 10_000
    ),
]
