"""A handler that writes and sends, and fails until a test fixes it."""

import os
from dataclasses import dataclass

from postroad import Bus, Reject, command
from tests.support.database import connection_type, execute

Db = connection_type(os.environ["POSTROAD_STORE"])


@command("pay", sensitive="card")
@dataclass
class Pay:
    cents: int
    card: str


bus = Bus("b")
is_fixed = False


@bus.handler(to="paid")
def pay(payment: Pay, db: Db) -> Pay:
    execute(db, "insert into ledger values (?)", payment.cents)
    if not is_fixed or payment.cents < 0:
        raise Reject("not yet")
    return payment
