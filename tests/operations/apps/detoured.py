"""A shop, and on a second bus the filters that an operator might put in front of it."""

import os
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Context, Envelope, Fault, Group, Reject, Retry, command, document, event
from tests.support.database import connection_type, execute

HERE = Path(__file__).parent
Db = connection_type(os.environ["POSTROAD_STORE"])


@command("orders.place", key="customer")
@dataclass
class Place:
    customer: str
    number: int
    item: str = "tea"


@document("orders.receipt")
@dataclass
class Receipt:
    item: str


@event("parcels.packed", key="customer", id="number")
@dataclass
class Packed:
    customer: str
    number: int


@command("ledger.post", key="account")
@dataclass
class Post:
    account: str
    number: int
    is_screened: bool = False


bus, filters = Bus("shop"), Bus("filters")
seen, replies, packed, loads = [], [], [], []


@bus.handler
def place(order: Place, ctx: Context) -> Receipt | None:
    seen.append((order, ctx.envelope))
    return Receipt(order.item) if "replyto" in ctx.headers else None


@bus.handler(on="answers")
def hear(reply: Receipt | Fault) -> None:
    replies.append(reply)


@bus.handler
def ship(event: Packed) -> None:
    packed.append(("ship", event.number))


@bus.aggregator(by=lambda event: "all", size=3, timeout=3600)
def load(group: Group[Packed]) -> None:
    loads.append([each.number for each in group])


@bus.handler
def post(entry: Post, db: Db) -> None:
    sql = "insert into entry (account, number, is_screened) values (?, ?, ?)"
    execute(db, sql, entry.account, entry.number, int(entry.is_screened))


@filters.handler(
    on="inspect", to="inspected", where=lambda order: order.item != "spam", retry=Retry(delay=3600)
)
def screen(order: Place, ctx: Context) -> list[Place]:
    if order.item == "fraud":
        raise Reject("it looks like fraud")
    if order.item == "flaky":
        raise ConnectionError("the fraud service is down")
    if order.item == "cached":
        ctx.reply(Receipt("from the cache"))
    items = [] if order.item in ("fake", "cached") else order.item.upper().split("+")
    return [Place("someone else", order.number, item) for item in items]


@filters.filter(on="weigh", to="weighed")
def weigh(event: Packed) -> bool:
    return event.number != 0


@filters.handler(on="copy", to="copied")
def copy(envelope: Envelope) -> Envelope:
    return envelope


@filters.handler(on="audit", to="audited", retry=Retry(delay=0.01))
def audit(entry: Post, ctx: Context) -> Post:
    if entry.number % 97 == 0 and ctx.attempt == 1:
        raise ConnectionError("try again")
    return Post(entry.account, entry.number, is_screened=True)


@filters.handler(on="convert", to="converted")
def convert(order: Place) -> Place | Receipt: ...


@filters.handler(on="idle")
def careless(order: Place) -> Place: ...


@filters.handler(on="bulk", to="bulked")
def bulk(orders: list[Place]) -> list[Place]: ...


@filters.handler(on="loud", to="answers")
def loud(order: Place) -> Place: ...
