"""Each payment is booked once, and in the order of its account."""

from dataclasses import dataclass

from postroad import Handlers, command, event
from postroad.demo.retail.database import Db, sql

handlers = Handlers()


@command("retail.payments.book", key="account", id=("account", "number"))
@dataclass
class BookPayment:
    account: str
    number: int  # the bank counts each account's payments from 1
    cents: int


@event("retail.payments.booked", key="account")
@dataclass
class PaymentBooked:
    account: str
    cents: int


@handlers.handler
def book_payment(payment: BookPayment, db: Db) -> PaymentBooked:
    """The balance, the entry, the event and the acknowledgement are one commit."""
    [(position,)] = sql(
        db,
        "insert into account values (?, ?, 1) on conflict (id) do update "
        "set cents = account.cents + excluded.cents, entries = account.entries + 1 returning entries",
        payment.account,
        payment.cents,
    )
    sql(db, "insert into entry values (?, ?, ?, ?)", payment.account, position, payment.number, payment.cents)
    return PaymentBooked(payment.account, payment.cents)


@handlers.handler
def count_takings(payments: list[PaymentBooked], db: Db) -> None:
    cents = sum(payment.cents for payment in payments)
    sql(db, "update takings set payments = payments + ?, cents = cents + ?", len(payments), cents)
