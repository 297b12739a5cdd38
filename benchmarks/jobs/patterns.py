"""What the stateful patterns cost."""

import json
import subprocess
from functools import partial
from urllib.parse import urlsplit

from benchmarks import CHECKOUT
from benchmarks.apps import orders, payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Lab
from benchmarks.running import drain, on, running

STORES = ("postgres", "sqlite")
CAMEL = CHECKOUT / "benchmarks" / "peers" / "camel"


def plain(store: str, lab: Lab) -> Result:
    count = lab.scaled(50) * 400
    with lab.database(store) as database:
        on(orders.plain, database).send_many(orders.Line(number // 400, 1) for number in range(count))
        return drain("orders:plain", database, count, left=count)  # the results wait for a handler


def composed(store: str, lines: int, lab: Lab) -> Result:
    count = lab.scaled(20_000 // lines)
    with lab.database(store) as database:
        on(orders.composed, database).send_many(orders.Order(number, lines) for number in range(count))
        result = drain("orders:composed", database, count * lines)
        totals = database.execute("select body from postroad.message where channel = 'orders.totalled'")
        expect([json.loads(body)["cents"] for (body,) in totals], [5 * lines] * count, "totals")
        return result


def camel(lab: Lab, threads: int = 1) -> Result:
    from servers.kafka import classpath

    count = lab.scaled(16)
    with lab.database("postgres") as database:
        url = urlsplit(database.url)
        jdbc = f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}?user={url.username}"
        command = ["java", "-cp", classpath(CAMEL / "pom.xml"), CAMEL / "SplitAndAggregate.java"]
        before = database.commits()
        printed = subprocess.check_output(
            [*command, jdbc, str(count), str(threads)], stderr=subprocess.DEVNULL
        )
        seconds, cents = printed.split()
        expect(int(cents), 5 * 400 * count, "cents totalled")
        # Half of the commits were the warm-up's.
        return Result(400 * count / float(seconds), 1000 * (database.commits() - before) / (2 * 400 * count))


def beside_open(store: str, opener: type | None, lab: Lab) -> dict[str, Result]:
    count = lab.scaled(50_000)
    with lab.database(store) as database:
        bus = on(orders.crowded, database)
        if opener:
            bus.send_many(map(opener, range(lab.scaled(100_000))))
            with running("orders:crowded", database, "--until-idle") as opening:
                opening.read_until("stopping")
            # Make the waits look old, because new waits are rechecked far more often.
            database.execute("update postroad.delivery set due_at = due_at + 300 where state = 'waiting'")
        left = database.value("select count(*) from postroad.delivery") if opener else 0
        bus.send_many(payments.payments(count))
        database.checkpoint()
        with running("orders:crowded", database, "--until-idle") as run:
            run.read_until("stopping")
            run.record_memory()
        expect(database.value("select count(*) from postroad.delivery"), left, "unfinished messages")
    return {"": Result(count / run.seconds), ", worker's MB": Result(run.peak_megabytes)}


OPENERS = {"groups": orders.OpenGroup, "waits": orders.OpenWait, "instances": orders.OpenInstance}

JOBS = [
    Job(
        "aggregate",
        "Split, handle and aggregate orders of 400 lines",
        "lines/s",
        {
            **{f"{store}, a plain handler": partial(plain, store) for store in STORES},
            **{f"{store}, all three": partial(composed, store, 400) for store in STORES},
            "Camel": camel,
        },
        [
            # A third of the plain rate for each message, and a line is two messages.
            *(Target(f"{store}, all three", f"{store}, a plain handler", at_least=1 / 6) for store in STORES),
            Target("postgres, all three", "Camel", at_least=2),
        ],
    ),
    Job(
        "group-size",
        "The same, by the size of a group",
        "lines/s",
        {f"{store}, {size:,}": partial(composed, store, size) for store in STORES for size in (1000, 10_000)},
        [Target(f"{store}, 1,000", f"{store}, 10,000", at_most=1.5) for store in STORES],
    ),
    Job(
        "open",
        "Empty handler, beside 100,000 open groups, waits or instances",
        "messages/s",
        {
            f"{store}, {name}": partial(beside_open, store, opener)
            for store in STORES
            for name, opener in {"none": None, **OPENERS}.items()
        },
        [
            target
            for store in STORES
            for name in OPENERS
            for target in (
                Target(f"{store}, {name}", f"{store}, none", at_least=0.8),
                Target(f"{store}, {name}, worker's MB", f"{store}, none, worker's MB", at_most=1.2),
            )
        ],
        runs=1,
    ),
]
