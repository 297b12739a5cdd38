"""An application that both the released code and today's can run. Much fails until `fixed` exists."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Group, Process, Reject, Retry, RetryAfter, Wait, command, event, step
from tests.support.database import connection_type, execute

bus = Bus(os.environ.get("BUS", "shop"))
Db = connection_type(os.environ["POSTROAD_STORE"])


def is_fixed():
    return Path("fixed").exists()


def record(db, handler, key, number):
    execute(db, "insert into effect (handler, key, number) values (?, ?, ?)", handler, key, number)


@dataclass
class Numbered:
    key: str
    number: int


def numbered(declare, name, **options):
    return declare(name, key="key", **options)(dataclass(type(name.title(), (Numbered,), {})))


Pay, Lax, Slow, Stuck, Remind, Audit, Product, Amend, Orphan, Screened = (
    numbered(command, name)
    for name in ("pay", "lax", "slow", "stuck", "remind", "audit", "product", "amend", "orphan", "screened")
)
Paid, Supplier, Opened, Closed, Noise = (
    numbered(event, name) for name in ("paid", "supplier", "opened", "closed", "noise")
)
Price = numbered(command, "price", version=2 if is_fixed() or "IS_NEWER" in os.environ else 1)


@bus.handler(retry=Retry(attempts=1000))
def pay(payment: Pay, db: Db) -> Paid:
    if payment.number < 0 or (payment.key == "rejected" and not is_fixed()):
        raise Reject("no")
    if payment.key == "retrying" and not is_fixed():
        raise RetryAfter(2)
    record(db, "pay", payment.key, payment.number)
    return Paid(payment.key, payment.number)


@bus.handler(on_dead="skip", retry=Retry(attempts=1))
def lax(message: Lax, db: Db) -> None:
    if message.number == 1 and not is_fixed():
        raise ValueError("no")
    record(db, "lax", message.key, message.number)


def run_until_fixed(name):
    with Path(name).open("a") as runs:
        runs.write("run\n")
    while not is_fixed():
        time.sleep(0.01)


@bus.handler
def slow(message: Slow) -> Remind:
    run_until_fixed("slow")
    return Remind(message.key, message.number)


@bus.handler
def stuck(message: Stuck, db: Db) -> Remind:
    record(db, "stuck", message.key, message.number)
    run_until_fixed("stuck")
    return Remind(message.key, message.number)


@bus.handler
def remind(message: Remind, db: Db) -> None:
    record(db, "remind", message.key, message.number)


@bus.handler
def audit(message: Audit, db: Db) -> None:
    record(db, "audit", message.key, message.number)


@bus.handler(on="unscreened", to="passed")
def screen(message: Screened) -> Screened:
    return Screened(message.key, message.number + 100)


@bus.handler
def screened(message: Screened, db: Db) -> None:
    record(db, "screened", message.key, message.number)


@bus.handler
def price(message: Price, db: Db) -> None:
    record(db, "price", message.key, message.number)


@bus.handler
def supplier(message: Supplier) -> None:
    pass


@bus.handler
def product(message: Product, db: Db) -> None:
    if not is_fixed():
        raise Wait(Supplier, message.key)
    record(db, "product", message.key, message.number)


@bus.handler
def ledger(message: Paid, db: Db) -> None:
    if message.key == "a":
        record(db, "ledger", message.key, message.number)


@bus.aggregator(by="key", size=2, timeout=3600)
def pair(group: Group[Opened], db: Db) -> None:
    record(db, "pair", group.key, sum(each.number for each in group))


@bus.resequencer(by="key", number="number", timeout=3600)
def amend(message: Amend, db: Db) -> None:
    record(db, "amend", message.key, message.number)


@bus.process(by="key")
@dataclass
class Case:
    total: int = 0

    @step(starts=True)
    def opened(self, message: Opened, process: Process) -> None:
        self.total += message.number
        process.set_timer(self.overdue, after=3600)

    @step(timer=True)
    def overdue(self, process: Process) -> None:
        process.abort()

    @step(finishes=True)
    def closed(self, message: Closed, db: Db) -> None:
        record(db, "case", message.key, self.total + message.number)


if is_fixed():

    @bus.handler
    def orphan(message: Orphan, db: Db) -> None:
        record(db, "orphan", message.key, message.number)
