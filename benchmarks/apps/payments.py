"""The payment job, as several buses that differ in their handler."""

import asyncio
import itertools
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass

import asyncpg
import msgspec
import psycopg

from postroad import Bus, Envelope, Reject, command, event
from postroad.codecs import Avro

CODEC = Avro(url) if (url := os.environ.get("PAYMENTS_SCHEMA_REGISTRY")) else None


@command("payments.apply", key="account", id="payment_id", codec=CODEC)
@dataclass
class ApplyPayment:
    payment_id: str
    account: int
    cents: int


@event("payments.applied", key="account", codec=CODEC)
@dataclass
class PaymentApplied:
    account: int
    cents: int


def payments(count: int, accounts: int = 1000, first: int = 0) -> Iterator[ApplyPayment]:
    return (ApplyPayment(f"p{n:09}", n % accounts, 1) for n in range(first, first + count))


def in_envelope(payment: ApplyPayment, tenant: str, priority: int = 0) -> Envelope:
    """The same message with a tenant and a priority, so that the same handlers take it."""
    return Envelope(
        id=payment.payment_id,
        channel="payments.apply",
        type="payments.apply",
        source="payments",
        key=str(payment.account),
        body=msgspec.json.encode(payment),
        tenant=tenant,
        priority=priority,
    )


empty, with_psycopg, with_asyncpg, with_sqlite, in_lists, slow, stopwatch = (
    Bus("payments") for _ in range(7)
)


@empty.handler(name="apply")
def do_nothing(payment: ApplyPayment) -> None:
    pass


@with_psycopg.handler(name="apply")
def apply_with_psycopg(payment: ApplyPayment, db: psycopg.Connection) -> PaymentApplied:
    db.execute("update account set cents = cents + %s where id = %s", (payment.cents, payment.account))
    return PaymentApplied(payment.account, payment.cents)


@with_asyncpg.handler(name="apply")
async def apply_with_asyncpg(payment: ApplyPayment, db: asyncpg.Connection) -> PaymentApplied:
    await db.execute("update account set cents = cents + $1 where id = $2", payment.cents, payment.account)
    return PaymentApplied(payment.account, payment.cents)


@with_sqlite.handler(name="apply")
def apply_with_sqlite(payment: ApplyPayment, db: sqlite3.Connection) -> PaymentApplied:
    db.execute("update account set cents = cents + ? where id = ?", (payment.cents, payment.account))
    return PaymentApplied(payment.account, payment.cents)


@in_lists.handler(name="apply")
async def apply_list(batch: list[ApplyPayment], db: asyncpg.Connection) -> list[PaymentApplied]:
    await db.execute(
        """update account set cents = cents + total from (
            select id, sum(cents) as total from unnest($1::int[], $2::int[]) as paid (id, cents) group by id
        ) as totals where account.id = totals.id""",
        [payment.account for payment in batch],
        [payment.cents for payment in batch],
    )
    return [PaymentApplied(payment.account, payment.cents) for payment in batch]


@slow.handler(name="apply", concurrency=500)
async def call_out(payment: ApplyPayment) -> None:
    await asyncio.sleep(0.1)


@stopwatch.handler(name="apply")
def print_delay(payment: ApplyPayment) -> None:
    print(time.monotonic_ns() - payment.cents, flush=True)


batched_psycopg, batched_asyncpg = Bus("payments"), Bus("payments")
batched_psycopg.handler(apply_with_psycopg, name="apply", batch=1000)
batched_asyncpg.handler(apply_with_asyncpg, name="apply", batch=1000)

CHANNELS = ("payments.apply", "payments.apply_by_card")
on_two, lists_on_two = Bus("payments"), Bus("payments")
on_two.handler(apply_with_asyncpg, name="apply", on=CHANNELS)
lists_on_two.handler(apply_list, name="apply", on=CHANNELS)

# With a network in between, most of a run is spent waiting, so more runs at once help.
concurrent_asyncpg, concurrent_batched = Bus("payments"), Bus("payments")
concurrent_asyncpg.handler(apply_with_asyncpg, name="apply", concurrency=64)
concurrent_batched.handler(apply_with_asyncpg, name="apply", concurrency=64, batch=1000)

rejecting = Bus("payments")


@rejecting.handler(name="apply")
def reject_zero(payment: ApplyPayment) -> None:
    if not payment.cents:
        raise Reject(f"nothing to credit to account {payment.account}")


LINE_EVERY = 50
counting, counted = Bus("payments"), itertools.count(1)


@counting.handler(name="apply")
def print_progress(payment: ApplyPayment) -> None:
    """Prints an empty line for every so many payments of one cent, and the delay of any other."""
    if payment.cents != 1:
        os.write(1, b"%d\n" % (time.monotonic_ns() - payment.cents))
    elif next(counted) % LINE_EVERY == 0:
        os.write(1, b"\n")


soaking = Bus("payments", retention=30)
soaking.include(batched_asyncpg)
