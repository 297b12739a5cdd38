"""Real workers, killed at random."""

import os
import random
import signal
from contextlib import suppress

from tests.support.openings import openings
from tests.support.waiting import eventually

FLOW = """
import time

@command("order", key="id")
@dataclass
class Order:
    id: int
    lines: int

@document("line")
@dataclass
class Line:
    cents: int

@event("checked")
@dataclass
class Checked:
    cents: int

@event("visit")
@dataclass
class Visit:
    site: int

@event("change", key="order")
@dataclass
class Change:
    order: int
    version: int

bus = Bus("shop")

def record(db, what, key, value):
    execute(db, "insert into result (what, key, value) values (?, ?, ?)", what, int(key), value)

@bus.splitter
def split(order: Order) -> list[Line]:
    return [Line(cents) for cents in range(1, order.lines + 1)]

@bus.handler
def check(line: Line) -> Checked:
    time.sleep(0.002)
    return Checked(line.cents)

@bus.aggregator(timeout=3600)
def total(group: Group[Checked], db: Db) -> None:
    record(db, "total", group.key, sum(at * line.cents for at, line in enumerate(group, 1)))

@bus.resequencer(by="order", number="version", timeout=3600)
def amend(change: Change, db: Db) -> None:
    record(db, "change", change.order, change.version)

@bus.process(by="site")
@dataclass
class Counting:
    count: int = 0

    @step(starts=True)
    def visit(self, visit: Visit, process: Process, db: Db) -> None:
        self.count += 1
        record(db, "count", visit.site, self.count)
        process.set_timer(self.quiet, after=3600)

    @step(timer=True, finishes=True)
    def quiet(self) -> None: ...
"""

ROUNDS, KEYS = 5, 8


def results(project, what):
    by_key = {}
    for key, value in project.query("select key, value from result where what = ? order by id", what):
        by_key.setdefault(key, []).append(value)
    return by_key


def test_flows_stay_exact_under_random_kills(project):
    app, chance = project.write(FLOW), random.Random(1)
    project.query("create table result (id integer primary key autoincrement, what text, key int, value int)")
    service = project.start("--workers", 3).ready(3)
    orders = [app.Order(id, chance.randrange(40) if id else 0) for id in range(ROUNDS * KEYS)]

    killed = set()
    for round in range(ROUNDS):
        work = [
            *orders[round::ROUNDS],
            *(app.Visit(site) for site in range(KEYS) for _ in range(20)),
            *(app.Change(order, 10 * round + n) for order in range(KEYS) for n in range(1, 11)),
        ]
        chance.shuffle(work)
        app.bus.send_many(work)
        busy = eventually(
            lambda: (
                project.query("select pid from postroad.worker w, postroad.delivery d where d.worker = w.id")
                or (is_idle(project) and [(pid,) for pid in service.workers()])
            )
        )
        with suppress(ProcessLookupError):
            if (pid := chance.choice(busy)[0]) in service.workers():
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
        if round % 2:
            eventually(lambda: is_idle(project), 120)

    eventually(lambda: is_idle(project), 120)
    assert killed
    assert results(project, "total") == {
        order.id: [sum(n * n for n in range(order.lines + 1))] for order in orders
    }
    assert results(project, "change") == {key: list(range(1, 10 * ROUNDS + 1)) for key in range(KEYS)}
    assert results(project, "count") == {key: list(range(1, 20 * ROUNDS + 1)) for key in range(KEYS)}
    assert [each["state"] for each in openings(project.url)] == [{"count": 20 * ROUNDS}] * KEYS
    assert project.query("select count(*) from postroad.delivery") == [(KEYS,)]  # a timer for each instance


def is_idle(project):
    return not project.query("select 1 from postroad.delivery where state <> 'scheduled' limit 1")


TIMEOUTS = """
@event("part", key="order")
@dataclass
class Part:
    order: str
    number: int

bus = Bus("shop")

@bus.aggregator(by="order", size=3, number="number", timeout=3)
def gather(group: Group[Part], db: Db) -> None:
    execute(db, "insert into fired values (?)", f"group lacks {group.missing}")

@bus.resequencer(by="order", number="number", timeout=3)
def in_order(part: Part) -> None: ...

@bus.process(by="order")
@dataclass
class Watch:
    @step(starts=True)
    def part(self, part: Part, process: Process) -> None:
        process.set_timer(self.overdue, after=3)

    @step(timer=True, finishes=True)
    def overdue(self, db: Db) -> None:
        execute(db, "insert into fired values ('timer')")
"""


def test_timeouts_fire_once_after_a_kill(project):
    app = project.write(TIMEOUTS)
    project.query("create table fired (what text)")
    service = project.start().ready()
    app.bus.send_many([app.Part("a", 1), app.Part("a", 3)])
    eventually(lambda: len(openings(project.url)) == 3 or project.query("select 1 from fired"))
    service.kill()

    project.start("--workers", 2)
    left = "select state, reason from postroad.delivery order by state"
    eventually(lambda: project.query(left) == [("dead", "unmet"), ("waiting", None)])
    assert sorted(project.query("select what from fired")) == [("group lacks [2]",), ("timer",)]
