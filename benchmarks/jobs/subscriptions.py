"""What more subscriptions cost."""

import time
from functools import partial

from benchmarks.apps import subscribers
from benchmarks.apps.payments import PaymentApplied
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Database, Lab
from benchmarks.running import cpu_seconds, drain, on, running

STORES = ("postgres", "sqlite")


def send_singly(bus_name: str, store: str, lab: Lab) -> Result:
    count = lab.scaled(1500)
    with lab.database(store) as database:
        bus = on(getattr(subscribers, bus_name), database)
        bus.register()
        began = time.perf_counter()
        for number in range(count):
            bus.send(PaymentApplied(number, 1))
        seconds = time.perf_counter() - began
        expect(database.value("select count(*) from postroad.delivery"), count, "deliveries")
    return Result(1000 * seconds / count)


def fan_out(bus_name: str, store: str, lab: Lab) -> Result:
    bus, deliveries = getattr(subscribers, bus_name), lab.scaled(6000) * 10
    count = deliveries // len(bus.subscriptions)
    with lab.database(store) as database:
        on(bus, database).send_many(PaymentApplied(number % 1000, 1) for number in range(count))
        expect(database.value("select count(*) from postroad.message"), count, "bodies stored")
        return drain(f"subscribers:{bus_name}", database, deliveries)


def idle(store: str, lab: Lab) -> dict[str, Result]:
    with lab.database(store) as database:
        return idle_cost("subscribers:fifty", database)


def idle_cost(target: str, database: Database) -> dict[str, Result]:
    seconds = 10
    with running(target, database) as run:
        time.sleep(1)
        processes = {", worker": run.workers[0], ", supervisor": run.process.pid}
        before = {role: cpu_seconds(pid) for role, pid in processes.items()}
        time.sleep(seconds)
        return {
            role: Result(100 * (cpu_seconds(pid) - before[role]) / seconds) for role, pid in processes.items()
        }


JOBS = [
    Job(
        "unmatched",
        "One send, beside subscriptions that do not match",
        "ms",
        {
            f"{store}, {others} others": partial(send_singly, bus, store)
            for store in STORES
            for bus, others in (("one", 0), ("among_a_hundred", 100))
        },
        [Target(f"{store}, 100 others", f"{store}, 0 others", at_most=1.2) for store in STORES],
    ),
    Job(
        "fan-out",
        "An event with one subscription or ten",
        "deliveries/s",
        {f"{store}, {bus}": partial(fan_out, bus, store) for store in STORES for bus in ("one", "ten")},
        [Target(f"{store}, ten", f"{store}, one", at_least=1) for store in STORES],
    ),
    Job(
        "idle",
        "Idle, with 50 subscriptions",
        "% of a core",
        {store: partial(idle, store) for store in STORES},
        [Target(f"{store}, worker", None, at_most=1) for store in STORES],
        runs=1,
    ),
]
