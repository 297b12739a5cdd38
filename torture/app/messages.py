"""The messages of the shop and the bank."""

import msgspec

from postroad import command, document, event

IDENTITY = {"key": "key", "id": ("key", "number"), "tenant": "tenant"}


class Item(msgspec.Struct):
    key: str
    number: int
    cents: int
    tenant: str | None = None
    behaviour: str = ""  # "slow", or "flaky" to fail at the first attempt


@command("entry", **IDENTITY)
class Entry(Item): ...


@command("click", **IDENTITY)
class Click(Item): ...


@command("payment", **IDENTITY)
class Payment(Item): ...


@command("invoice", **IDENTITY)
class Invoice(Item): ...


@command("voucher", **IDENTITY)
class Voucher(Item): ...


@event("deposit", **IDENTITY)
class Deposit(Item): ...


@event("withdrawal", **IDENTITY)
class Withdrawal(Item): ...


@command("payout", **IDENTITY)
class Payout(Item): ...


@command("refund", **IDENTITY)
class Refund(Item): ...


@command("approval", **IDENTITY)
class Approval(Item): ...


@command("line", **IDENTITY)
class Line(Item): ...


@command("order", **IDENTITY)
class Order(Item): ...


@command("reminder", key="key", id="key", tenant="tenant")
class Reminder(Item): ...


@command("trip", key="key", id="key", tenant="tenant")
class Trip(Item): ...


@command("confirmation", **IDENTITY)
class Confirmation(Item): ...


@command("report", **IDENTITY)
class Report(Item): ...


@command("transfer", **IDENTITY)
class Transfer(Item): ...


# Handlers send the rest, which have no tenant of their own and so must inherit it.


@event("receipt", key="key")
class Receipt(Item): ...


@command("charge", key="key")
class Charge(Item): ...


@command("reserve", key="key")
class Reserve(Item): ...


@command("release", key="key")
class Release(Item): ...


@command("booking", key="key")
class Booking(Item): ...


@document("answer")
class Answer(Item): ...


_BY_KIND = {each.__name__.lower(): each for each in Item.__subclasses__()}


def message(kind: str, key: str, number: int, cents: int, tenant: str, behaviour: str) -> Item:
    """A movement is one of two types, which take turns at random under its key."""
    if kind == "movement":
        kind = "deposit" if cents % 3 else "withdrawal"
    return _BY_KIND[kind](key, number, cents, tenant or None, behaviour)
