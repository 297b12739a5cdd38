"""A confirmation is joined to its order, and an order's lines are gathered for up to a day."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from postroad import Group, Handlers, document
from postroad.demo.retail.amendments import Amendment
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.documents.model import Confirmation, ConfirmedLine, OrderLine
from postroad.demo.retail.messages import OrderAnswered, OrderIssued, Units
from postroad.demo.retail.review import Review
from postroad.demo.retail.settings import CONFIRMATION_DEADLINE

handlers = Handlers()


# The id lets the bus drop a duplicate, whatever file or format it comes in.
@document("retail.confirmations.line", key="order", id=("order", "version", "item"))
@dataclass
class LineAnswered:
    order: str
    version: int
    item: str
    quantity: int  # 0 if it is refused


@handlers.handler
def join_to_order(confirmation: Confirmation, db: Db) -> Iterator[LineAnswered | Amendment | Review]:
    order, version = confirmation.order, confirmation.version
    rows = sql(db, "select number, item, ordered from order_line where purchase_order = ?", order)
    if order is None or not rows:
        yield Review(confirmation.file, f"it answers {order or 'no order'}, which is no order of ours")
        return
    sql(db, "insert into confirmation values (?, ?, ?)", order, version, confirmation.file)
    ordered = [OrderLine(*row) for row in rows]
    for said in confirmation.lines:
        if not any(said.answers(line) for line in ordered):
            yield Review(order, f"{confirmation.file} has a line that was not ordered", said.item)
    units: Units = {}
    for line in ordered:
        answers = [said for said in confirmation.lines if said.answers(line)]
        if not answers and confirmation.status in ("accepted", "rejected"):
            answers = [ConfirmedLine(line.item, None, confirmation.status)]
        quantity = sum((said.promised(line) for said in answers), Decimal())
        if quantity > line.quantity or quantity != int(quantity):
            yield Review(order, f"{confirmation.file} promises {quantity} of {line.quantity}", line.item)
        elif answers:
            units[line.item] = int(quantity)
    if version == 1:
        yield from (LineAnswered(order, version, item, quantity) for item, quantity in units.items())
    else:
        yield Amendment(order, version, dict(sorted(units.items())))


Parts = Group[OrderIssued | LineAnswered]


def every_line_is_answered(parts: Parts) -> bool:
    return any(isinstance(part, OrderIssued) and len(parts) > len(part.units) for part in parts)


# The order itself opens the group, so the deadline runs even if the supplier never answers.
@handlers.aggregator(by="order", until=every_line_is_answered, timeout=CONFIRMATION_DEADLINE)
def gather_answers(parts: Parts, db: Db) -> Iterator[OrderAnswered | Review]:
    order = parts.key
    for part in parts:
        if isinstance(part, LineAnswered):
            statement = "update order_line set confirmed = ? where purchase_order = ? and item = ?"
            sql(db, statement, part.quantity, order, part.item)
    lines = sql(db, "select item, confirmed from order_line where purchase_order = ? order by number", order)
    yield from (Review(order, "not confirmed in time", item) for item, quantity in lines if quantity is None)

    units = {item: quantity for item, quantity in lines if quantity}
    answer = OrderAnswered(
        order, "confirmed" if units else "refused" if parts.complete else "unconfirmed", units
    )
    sql(db, "update purchase_order set state = ? where id = ?", answer.outcome, order)
    yield answer
