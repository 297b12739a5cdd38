"""A supplier may amend what it confirmed. Versions apply in their order, however they arrive."""

from collections.abc import Iterator
from dataclasses import dataclass

from postroad import Handlers, Wait, document
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.messages import OrderAmended, OrderAnswered, Units
from postroad.demo.retail.review import Review
from postroad.demo.retail.settings import AMENDMENT_DEADLINE

handlers = Handlers()


@document("retail.confirmations.amendment", key="order", id=("order", "version"))
@dataclass
class Amendment:
    order: str
    version: int  # the confirmation itself is 1
    units: Units  # the new quantities


@handlers.resequencer(by="order", number="version", first=2, timeout=AMENDMENT_DEADLINE)
def amend(amendment: Amendment, db: Db) -> Iterator[OrderAmended | Review]:
    order = amendment.order
    [(state, centre)] = sql(db, "select state, centre from purchase_order where id = ?", order)
    if state == "sent":
        raise Wait(OrderAnswered, order)
    confirmed = dict(sql(db, "select item, confirmed from order_line where purchase_order = ?", order))
    changes: Units = {}
    for item, quantity in amendment.units.items():
        if state != "confirmed" or confirmed[item] is None:
            yield Review(order, f"version {amendment.version} amends what was never confirmed", item)
        else:
            changes[item] = quantity - confirmed[item]
            statement = "update order_line set confirmed = ? where purchase_order = ? and item = ?"
            sql(db, statement, quantity, order, item)
    if changes:
        yield OrderAmended(order, centre, changes)
