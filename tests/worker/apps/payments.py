"""Applies a payment, and announces it from an async handler."""

from dataclasses import dataclass

from postroad import Bus, command, event
from tests.support.database import connection_type, execute

Db = connection_type()


@command("payments.apply", key="account", id="payment_id")
@dataclass
class ApplyPayment:
    payment_id: str
    account: str
    cents: int


@event("payments.applied", key="account")
@dataclass
class PaymentApplied:
    account: str
    cents: int


bus = Bus("payments")


@bus.handler
def apply(payment: ApplyPayment, db: Db) -> PaymentApplied:
    execute(db, "update account set cents = cents + ? where id = ?", payment.cents, payment.account)
    return PaymentApplied(payment.account, payment.cents)


@bus.handler
async def announce(applied: PaymentApplied) -> None:
    with open("announced", "a") as file:
        file.write(f"{applied.cents} ")
