"""Three stateful patterns whose timeouts fire after three seconds."""

import os
from dataclasses import dataclass

from postroad import Bus, Group, Process, event, step
from tests.support.database import connection_type, execute

Db = connection_type(os.environ["POSTROAD_STORE"])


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
