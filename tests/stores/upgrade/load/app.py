"""A service that follows the docs of 0.1.0. Two of them run it, and each gives the other work."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import postroad
from postroad import Bus, Context, Group, Process, Reject, Retry, Wait, command, document, event, step
from tests.stores.upgrade.load import plan
from tests.support.database import connection_type, execute

SERVICE, PEER = os.environ["SERVICE"], os.environ["PEER"]
RELEASE = "new" if hasattr(postroad, "Snooze") else "old"
HOUR = 3600

bus = Bus(SERVICE)
Db = connection_type()


@dataclass
class Numbered:
    key: str
    number: int


def messages_for(service):
    kinds = {
        command: "Pay Order Close Charge Remind Release Deliver Basket Amend GetQuote",
        event: "Paid Stocked Part Line",
        document: "Charged Quote",
    }
    return SimpleNamespace(
        **{
            name: declare(f"{service}.{name.lower()}", key="key")(dataclass(type(name, (Numbered,), {})))
            for declare, names in kinds.items()
            for name in names.split()
        }
    )


ours, theirs = messages_for(SERVICE), messages_for(PEER)


def book(db, handler, key, number):
    sql = "insert into entry (service, release, handler, key, number) values (?, ?, ?, ?, ?)"
    execute(db, sql, SERVICE, RELEASE, handler, key, number)


@bus.handler(retry=Retry(delay=0.1))
def pay(payment: ours.Pay, ctx: Context, db: Db) -> theirs.Paid:
    book(db, "pay", payment.key, payment.number)  # A failure must undo this.
    if payment.number == plan.REJECTED_PAYMENT and not Path("fixed").exists():
        raise Reject("as planned")
    if payment.number % 23 == 3 and ctx.attempt == 1:
        raise ConnectionError("as planned")
    return theirs.Paid(payment.key, payment.number)


@bus.handler
def ledger(batch: list[ours.Paid], db: Db) -> None:
    for each in batch:
        book(db, "ledger", each.key, each.number)


@bus.handler(retry=Retry(attempts=10_000, delay=1, max_delay=2))
def remind(reminder: ours.Remind, db: Db) -> None:
    if reminder.number == plan.FAILING_REMINDER and not Path("fixed").exists():
        raise ConnectionError("as planned")
    book(db, "remind", reminder.key, reminder.number)


@bus.handler
def stock(stocked: ours.Stocked, db: Db) -> None:
    book(db, "stock", stocked.key, stocked.number)


@bus.handler
def deliver(delivery: ours.Deliver, db: Db) -> None:
    sql = "select 1 from entry where service = ? and handler = 'stock' and key = ?"
    if not execute(db, sql, SERVICE, delivery.key):
        raise Wait(ours.Stocked, delivery.key)
    book(db, "deliver", delivery.key, delivery.number)


@bus.aggregator(by="key", size=2, number="number", timeout=HOUR)
def assemble(group: Group[ours.Part], db: Db) -> None:
    for part in group:
        book(db, "assemble", group.key, part.number)


@bus.resequencer(by="key", number="number", timeout=HOUR)
def amend(amendment: ours.Amend, db: Db) -> None:
    book(db, "amend", amendment.key, amendment.number)


@bus.splitter
def split(basket: ours.Basket) -> Iterator[theirs.Line]:
    return (theirs.Line(basket.key, number) for number in (1, 2))


@bus.aggregator(splitter=f"{PEER}/split", timeout=HOUR)
def total(group: Group[ours.Line], db: Db) -> None:
    for line in group:
        book(db, "total", group.key, line.number)


@bus.handler
def quote(request: ours.GetQuote, db: Db) -> theirs.Quote:
    book(db, "quote", request.key, request.number)
    return theirs.Quote(request.key, plan.price(request.number))


@bus.handler
def charge(request: ours.Charge, db: Db) -> theirs.Charged:
    book(db, "charge", request.key, request.number)
    return theirs.Charged(request.key, plan.price(request.number))


@bus.handler
def release(compensation: ours.Release, db: Db) -> None:
    book(db, "release", compensation.key, compensation.number)


@bus.process(by="key")
@dataclass
class Fulfilment:
    """Only its timer ends it, so an instance whose timer is lost stays open."""

    paid: int = 0
    is_closed: bool = False

    @step(starts=True)
    def ordered(self, order: ours.Order, process: Process, db: Db) -> None:
        book(db, "fulfilment", order.key, self.paid)
        process.on_abort(ours.Release(order.key, order.number))
        process.request(theirs.Charge(order.key, order.number))
        process.set_timer(self.review, after=0.5)

    @step(reply=True)
    def charged(self, reply: ours.Charged) -> None:
        self.paid += reply.number

    @step
    def closed(self, close: ours.Close) -> None:
        self.is_closed = True

    @step(timer=True)
    def review(self, process: Process, db: Db) -> None:
        if not (self.paid and self.is_closed):
            process.set_timer(self.review, after=2)
            return
        book(db, "fulfilment", process.key, self.paid)
        if plan.is_aborted(int(process.key)):
            process.abort()
        else:
            process.finish()
