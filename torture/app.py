"""The application under test: a shop that sends, and a bank that handles and answers.

With a broker each has a database of its own, so every message between them crosses the broker.
"""

import os
import sqlite3
import time
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import msgspec
import psycopg

from postroad import Bus, Context, Group, Process, Retry, Wait, command, document, event, step

ON_SQLITE = os.environ["POSTROAD_STORE"].startswith("sqlite:")
Db = sqlite3.Connection if ON_SQLITE else psycopg.Connection
DAY = timedelta(days=1)
SOON = Retry(delay=0.5)
IDENTITY = {"key": "key", "id": ("key", "number")}

shop, bank = Bus("shop"), Bus("bank")


class Item(msgspec.Struct):
    key: str
    number: int
    cents: int
    behaviour: str = ""  # "slow", or "flaky" to fail at the first attempt


@command("entry", **IDENTITY)
class Entry(Item): ...


@command("payment", **IDENTITY)
class Payment(Item): ...


@command("payout", **IDENTITY)
class Payout(Item): ...


@event("receipt", key="key")
class Receipt(Item): ...


@command("refund", **IDENTITY)
class Refund(Item): ...


@command("approval", **IDENTITY)
class Approval(Item): ...


@command("line", **IDENTITY)
class Line(Item): ...


@command("order", **IDENTITY)
class Order(Item): ...


@command("charge", key="key")
class Charge(Item): ...


@document("charged")
class Charged(Item): ...


SENT = {each.__name__.lower(): each for each in (Entry, Payment, Payout, Refund, Approval, Line, Order)}


def execute(db: Db, sql: str, *values: object):
    return db.execute(sql if ON_SQLITE else sql.replace("?", "%s"), values)


def record(db: Db, kind: str, item: Item) -> None:
    sql = "insert into effect (kind, key, number, cents) values (?, ?, ?, ?)"
    execute(db, sql, kind, item.key, item.number, item.cents)


def misbehave(kind: str, item: Item, ctx: Context) -> None:
    if item.behaviour == "flaky" and ctx.attempt == 1:
        raise RuntimeError("a planned failure")
    if item.behaviour == "slow":
        # This file tells the campaign that the worker is inside a handler, which is the time for a fault.
        marker = Path(os.environ["TORTURE_MARKERS"], f"{os.getpid()}-{kind}-{item.key}")
        marker.touch()
        time.sleep(0.05)
        while (marker.parent / f"stay-{kind}").exists():  # see `faults.block_payouts`
            time.sleep(0.05)
        marker.unlink(missing_ok=True)


@bank.handler
def post_entries(entries: list[Entry], db: Db) -> None:
    rows = "json_each(?) order by key" if ON_SQLITE else "json_array_elements(?::json)"
    execute(
        db,
        "insert into effect (kind, key, number, cents) select 'entry', value->>0, "
        f"cast(value->>1 as int), cast(value->>2 as int) from {rows}",
        msgspec.json.encode([(each.key, each.number, each.cents) for each in entries]).decode(),
    )


@bank.handler(retry=SOON)
def pay(payment: Payment, db: Db, ctx: Context) -> None:
    sql = "insert into balance values (?, ?) on conflict (account) do update set cents = balance.cents + ?"
    execute(db, sql, payment.key, payment.cents, payment.cents)
    misbehave("payment", payment, ctx)
    record(db, "payment", payment)


@bank.handler(retry=SOON)
def pay_out(payout: Payout, ctx: Context) -> None:
    misbehave("payout", payout, ctx)
    # With no `db` and a new id at each run, only the claim check stops a second run from committing.
    ctx.send(Receipt(payout.key, payout.number, payout.cents), id=uuid.uuid4().hex)


@shop.handler
def file_receipt(receipt: Receipt, db: Db) -> None:
    record(db, "receipt", receipt)


@bank.handler
def approve(approval: Approval, db: Db) -> None:
    execute(db, "insert into approval values (?) on conflict do nothing", approval.key)
    record(db, "approval", approval)


@bank.handler
def refund(refund: Refund, db: Db) -> None:
    if not execute(db, "select 1 from approval where key = ?", refund.key).fetchall():
        raise Wait(Approval, refund.key)
    record(db, "refund", refund)


@bank.aggregator(by="key", size=4, unique="number", timeout=DAY)
def total(group: Group[Line], db: Db) -> None:
    record(db, "total", Item(group.key, 1, sum(line.cents for line in group)))


@bank.handler
def charge(request: Charge, db: Db) -> Charged:
    record(db, "charge", request)
    return Charged(request.key, request.number, request.cents)


@shop.process(by="key")
@dataclass
class Fulfilment:
    key: str = ""
    paid: int = 0

    @step(starts=True)
    def placed(self, order: Order, process: Process) -> None:
        self.key = order.key
        process.request(Charge(order.key, order.number, order.cents))
        process.set_timer(self.unpaid, after=DAY)

    @step(reply=True)
    def charged(self, charged: Charged, process: Process) -> None:
        self.paid += charged.cents
        process.cancel_timer(self.unpaid)
        process.set_timer(self.ship, after=1)

    @step(timer=True, finishes=True)
    def ship(self, db: Db) -> None:
        record(db, "shipment", Item(self.key, 1, self.paid))

    @step(timer=True, finishes=True)
    def unpaid(self, db: Db) -> None:
        record(db, "timeout", Item(self.key, 1, 0))
