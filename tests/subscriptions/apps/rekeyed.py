"""Orders its steps by the field that KEY names. At VERSION 2, an upcaster gives `customer` a prefix."""

import os
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Reject, Snooze, command
from tests.support.markers import block_until, note

VERSION = int(os.environ["VERSION"])
UPCASTERS = {1: lambda fields: fields | {"customer": f"eu-{fields['customer']}"}} if VERSION > 1 else None


@command("step", key=os.environ["KEY"] or None, version=VERSION, upcast=UPCASTERS)
@dataclass
class Step:
    order: str
    customer: str
    action: str = ""

    def __post_init__(self):
        if Path("app.py").exists():
            note("decoded")


bus = Bus("shop")


@bus.handler
def work(step: Step) -> None:
    if step.action and not Path("go").exists():
        note("tried", step.order)
        if step.action == "reject":
            raise Reject("not yet")
        if step.action == "snooze":
            raise Snooze(0.1)
        block_until("go")
    note("handled", step.order)
