"""A resequencer that correlates by the field that BY names, over a type whose key is KEY."""

import os
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Reject, command
from tests.support.markers import note


@command("entry", key=os.environ["KEY"] or None)
@dataclass
class Entry:
    order: str
    customer: str
    number: int = 1


bus = Bus("shop")
BY = {"order": lambda entry: entry.order, "customer": lambda entry: entry.customer}[os.environ["BY"]]


@bus.resequencer(by="customer" if os.environ["KEY"] else BY, number="number", timeout=3600)
def work(entry: Entry) -> None:
    if entry.order == "first" and not Path("go").exists():
        raise Reject("not yet")
    note("handled", entry.order)
