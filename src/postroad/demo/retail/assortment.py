"""An order is split, its lines are checked in parallel, and it is put together again."""

from collections.abc import Iterator
from dataclasses import dataclass

from postroad import Group, Handlers, Wait, document
from postroad.demo.retail.catalogue import Product
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.messages import CheckedOrder, PricedOrder
from postroad.demo.retail.review import Review
from postroad.demo.retail.settings import CHECK_DEADLINE

handlers = Handlers()


@document("retail.assortment.heading")
@dataclass
class Heading:
    """The heading needs no check, so it opens the group and starts the deadline even if every line waits."""

    order: PricedOrder


@document("retail.assortment.line")
@dataclass
class LineToCheck:
    item: str


@document("retail.assortment.checked")
@dataclass
class CheckedLine:
    item: str
    listed: bool


@handlers.splitter
def split_order(order: PricedOrder) -> Iterator[Heading | LineToCheck]:
    yield Heading(order)
    yield from map(LineToCheck, order.units)


@handlers.handler
def check_line(line: LineToCheck, db: Db) -> CheckedLine:
    for (listed,) in sql(db, "select listed from product where item = ?", line.item):
        return CheckedLine(line.item, bool(listed))
    raise Wait(Product, line.item, timeout=CHECK_DEADLINE)


@handlers.aggregator(timeout=CHECK_DEADLINE)
def gather_lines(parts: Group[Heading | CheckedLine]) -> Iterator[CheckedOrder | Review]:
    [order] = [part.order for part in parts if isinstance(part, Heading)]
    listed = {part.item: part.listed for part in parts if isinstance(part, CheckedLine)}
    for item in order.units:
        if item not in listed:
            yield Review(order.requisition, "not checked in time; the rest goes on partly checked", item)
        elif not listed[item]:
            yield Review(order.requisition, "no longer in the assortment", item)
    units = {item: quantity for item, quantity in order.units.items() if listed.get(item)}
    yield CheckedOrder(order.requisition, order.centre, units, order.suppliers)
