"""Workflows beside DBOS's, the cost of a long one, and what waiting costs."""

from functools import partial

from benchmarks.apps import workflows
from benchmarks.job import Job, Result, Target, expect
from benchmarks.jobs.subscriptions import STORES, idle_cost
from benchmarks.jobs.throughput import other
from benchmarks.lab import Lab
from benchmarks.running import drain, on, run_until_idle


def run(store: str, count: int, steps: int, lab: Lab) -> Result:
    """In workflows a second."""
    count = lab.scaled(count)
    with lab.database(store) as database:
        on(workflows.stepping, database).send_many(workflows.Begin(number, steps) for number in range(count))
        result = drain("workflows:stepping", database, count)
        ended = database.execute("select body from postroad.message where channel = 'workflows.ended'")
        expect([bytes(body) for (body,) in ended], [b'{"total":%d}' % steps] * count, "results")
        return result


def step_cost(store: str, steps: int, lab: Lab) -> Result:
    return Result(1000 / (run(store, 20, steps, lab).value * steps))


def idle(store: str, bus: str, lab: Lab) -> dict[str, Result]:
    with lab.database(store) as database:
        if bus == "sleeping":
            count = lab.scaled(100_000)
            on(workflows.sleeping, database).send_many(workflows.Begin(number, 0) for number in range(count))
            run_until_idle("workflows:sleeping", database)
            expect(database.value("select count(label) from postroad.state"), count, "sleeping workflows")
            database.checkpoint()
        return idle_cost(f"workflows:{bus}", database)


WAITING = {"1,000 schedules": "scheduled", "100,000 sleeping workflows": "sleeping"}

JOBS = [
    Job(
        "workflow",
        "PostgreSQL: a workflow of three steps",
        "workflows/s",
        {
            "Postroad": partial(run, "postgres", 10_000, 3),
            "DBOS": partial(other, "dbos_workflows", "run", "postgres", 500),
        },
        [Target("Postroad", "DBOS", at_least=10)],
    ),
    Job(
        "long-workflow",
        "One step, with 20 workflows at once",
        "ms",
        {
            f"{store}, {steps:,} steps": partial(step_cost, store, steps)
            for store in STORES
            for steps in (100, 1000)
        },
        [Target(f"{store}, 1,000 steps", f"{store}, 100 steps", at_most=2) for store in STORES],
        runs=1,
    ),
    Job(
        "idle-waiting",
        "Idle, with much that waits",
        "% of a core",
        {
            f"{store}, {label}": partial(idle, store, bus)
            for store in STORES
            for label, bus in WAITING.items()
        },
        [Target(f"{store}, {label}, worker", None, at_most=2) for store in STORES for label in WAITING],
        runs=1,
    ),
]
