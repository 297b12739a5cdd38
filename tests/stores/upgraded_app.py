"""An application that both the released code and today's can run."""

import os
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Group, Reject, Retry, command, event
from tests.support.database import connection_type, execute

bus = Bus("shop")
Db = connection_type(os.environ["POSTROAD_STORE"])


@command("pay", key="account", id="number")
@dataclass
class Pay:
    number: int
    account: str


@event("paid", key="account")
@dataclass
class Paid:
    number: int
    account: str


@bus.handler(retry=Retry(attempts=1))
def pay(payment: Pay, db: Db) -> Paid:
    if payment.account == "frozen" and not Path("thawed").exists():
        raise Reject("the account is frozen")
    execute(db, "insert into effect values (?)", payment.number)
    return Paid(payment.number, payment.account)


@bus.aggregator(by="account", size=2, timeout=3600)
def pair(group: Group[Paid], db: Db) -> None:
    execute(db, "insert into effect values (?)", -sum(each.number for each in group))
