"""A warehouse that ships an order once it is paid. `build(mended=False)` has a bug that chaos finds.

Billing and packing both follow `OrderPlaced`, and they may run in either order. Billing is
declared first, so in an ordinary test the payment is always recorded before the parcel is ready.
"""

import sqlite3
from dataclasses import dataclass

from postroad import Bus, Wait, event

TABLES = "create table payment (order_id text primary key)"


@event("orders.placed", key="order_id", id="order_id")
@dataclass
class OrderPlaced:
    order_id: str


@event("orders.paid", key="order_id")
@dataclass
class OrderPaid:
    order_id: str


@event("orders.packed", key="order_id")
@dataclass
class OrderPacked:
    order_id: str


@event("orders.shipped", key="order_id")
@dataclass
class OrderShipped:
    order_id: str


def build(mended: bool) -> Bus:
    bus = Bus("warehouse")

    @bus.handler
    def bill(order: OrderPlaced) -> OrderPaid:
        return OrderPaid(order.order_id)

    @bus.handler
    def book(payment: OrderPaid, db: sqlite3.Connection) -> None:
        db.execute("insert into payment values (?)", [payment.order_id])

    @bus.handler
    def pack(order: OrderPlaced) -> OrderPacked:
        return OrderPacked(order.order_id)

    @bus.handler
    def ship(parcel: OrderPacked, db: sqlite3.Connection) -> OrderShipped | None:
        if db.execute("select 1 from payment where order_id = ?", [parcel.order_id]).fetchone():
            return OrderShipped(parcel.order_id)
        if mended:
            raise Wait(OrderPaid, parcel.order_id)
        return None  # the bug: a parcel that is ready before its payment is forgotten

    return bus
