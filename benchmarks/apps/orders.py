"""Buses that split and aggregate orders, and a bus whose groups, waits and instances stay open."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from benchmarks.apps import payments
from postroad import Bus, Group, Wait, command, document, event, step


@command("orders.place", key="id")
@dataclass
class Order:
    id: int
    lines: int


@document("lines.new", key="order_id")
@dataclass
class Line:
    order_id: int
    quantity: int


@document("lines.priced", key="order_id")
@dataclass
class PricedLine:
    order_id: int
    cents: int


@event("orders.totalled", key="order_id")
@dataclass
class Total:
    order_id: int
    cents: int


def price(line: Line) -> PricedLine:
    return PricedLine(line.order_id, 5 * line.quantity)


plain, composed = Bus("orders"), Bus("orders")
plain.handler(price, to="lines.kept")
composed.handler(price)


@composed.splitter
def split(order: Order) -> Iterator[Line]:
    return (Line(order.id, 1) for _ in range(order.lines))


@composed.aggregator(timeout=timedelta(hours=1))
def total(group: Group[PricedLine]) -> Total:
    return Total(int(group.key), sum(line.cents for line in group))


@command("open.group", key="id")
@dataclass
class OpenGroup:
    id: int


@command("open.wait", key="id")
@dataclass
class OpenWait:
    id: int


@command("open.instance", key="id")
@dataclass
class OpenInstance:
    id: int


crowded = Bus("payments")
crowded.include(payments.empty)


@crowded.aggregator(by="id", size=2, timeout=timedelta(days=1))
def never_complete(group: Group[OpenGroup]) -> None:
    pass


@crowded.handler
def wait_for_ever(message: OpenWait) -> None:
    raise Wait(Order, message.id)


@crowded.process(by="id")
@dataclass
class NeverFinished:
    @step(starts=True)
    def start(self, message: OpenInstance) -> None:
        pass
