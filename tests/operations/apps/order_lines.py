"""An aggregator and a resequencer of the same event."""

from dataclasses import dataclass

from postroad import Bus, Group, event


@event("lines", key="order")
@dataclass
class Line:
    order: str
    number: int


bus = Bus("b")


@bus.aggregator(by="order", size=lambda line: 3, unique="number", timeout=600)
def confirm(group: Group[Line]) -> None: ...


@bus.resequencer(by="order", number="number", timeout=600)
def amend(line: Line) -> None: ...
