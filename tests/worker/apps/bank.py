"""Applies payments to accounts. Some payments fail at their first attempt."""

from dataclasses import dataclass

from postroad import Bus, Context, Retry, command, event
from tests.support.database import connection_type, execute

Db = connection_type()


@command("payments.apply", key="account", id="number")
@dataclass
class ApplyPayment:
    number: int
    account: int
    cents: int
    fails_once: bool


@event("payments.applied", key="account")
@dataclass
class PaymentApplied:
    number: int
    account: int


bus = Bus("payments")


@bus.handler(retry=Retry(delay=0.01))
def apply(payment: ApplyPayment, db: Db, ctx: Context) -> PaymentApplied:
    execute(db, "update account set cents = cents + ? where id = ?", payment.cents, payment.account)
    execute(db, "insert into entry (account, number) values (?, ?)", payment.account, payment.number)
    if payment.fails_once and ctx.attempt == 1:
        raise ConnectionError("a transient failure")
    return PaymentApplied(payment.number, payment.account)
