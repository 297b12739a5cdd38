"""A splitter, aggregator, resequencer and process manager that record their results."""

import os
import time
from dataclasses import dataclass

from postroad import Bus, Group, Process, command, document, event, step
from tests.support.database import connection_type, execute

Db = connection_type(os.environ["POSTROAD_STORE"])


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
