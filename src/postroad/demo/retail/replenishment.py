"""Replenishment orders what is short, and keeps track of how much of it is covered."""

from dataclasses import dataclass
from datetime import datetime

from postroad import Context, DeadLettered, Handlers, document
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.messages import (
    OrderAmended,
    OrderConfirmed,
    PlaceOrder,
    Requisition,
    RequisitionClosed,
    requisition_of,
)

handlers = Handlers()


@document("retail.shortages", key="requisition", id="requisition")
@dataclass
class Shortage(Requisition):
    cut_off: datetime  # after which no supplier delivers in time


@handlers.handler
def replenish(shortage: Shortage, db: Db, ctx: Context) -> None:
    wanted = sum(shortage.units.values())
    sql(db, "insert into requisition (id, state, wanted) values (?, 'open', ?)", shortage.requisition, wanted)
    ctx.send(PlaceOrder(shortage.requisition, shortage.centre, shortage.units), expires=shortage.cut_off)


@handlers.handler(where=lambda letter: (letter.channel, letter.reason) == ("retail.orders.place", "expired"))
def miss_cut_off(letter: DeadLettered, db: Db) -> None:
    sql(db, "update requisition set state = 'missed cut-off' where id = ?", letter.key)


@handlers.handler
def cover_shortage(event: OrderConfirmed | OrderAmended, db: Db) -> None:
    units = sum(event.units.values())
    sql(db, "update requisition set covered = covered + ? where id = ?", units, requisition_of(event.order))


@handlers.handler
def close_requisition(closed: RequisitionClosed, db: Db) -> None:
    sql(db, "update requisition set state = ? where id = ?", closed.outcome, closed.requisition)
