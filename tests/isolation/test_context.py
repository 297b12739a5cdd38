"""`ctx.idempotency_key`, `ctx.now`, and the signals that choose when a message runs again."""

import asyncio
import queue
import threading
import time
import uuid
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from datetime import time as clock_time
from zoneinfo import ZoneInfo

import psycopg
import pytest
import sqlalchemy.orm

from postroad import (
    Bus,
    Context,
    DeclarationError,
    Envelope,
    InvalidMessage,
    Retry,
    RetryAfter,
    Snooze,
    command,
    event,
)
from postroad.testing import Harness
from tests.support.database import connection_type, execute
from tests.support.records import bodies
from tests.worker.inline import drain


@command("context.charge", id="invoice", key="key")
@dataclass
class Charge:
    invoice: int
    key: str = "a"


@command("context.refund", id="invoice")
@dataclass
class Refund:
    invoice: int


@event("context.paid")
@dataclass
class Paid:
    invoice: int


def test_the_idempotency_key_differs_by_channel_source_and_subscription_and_never_by_run(any_store_url):
    bus, keys = Bus("shop"), {}

    def call_out(message: Charge | Refund | Paid, ctx: Context) -> None:
        keys.setdefault((ctx.subscription, ctx.channel, ctx.envelope.source), []).append(ctx.idempotency_key)
        assert (ctx.id, ctx.attempt) == ("42", 2)

    def listen(paid: Paid, ctx: Context) -> None:
        call_out(paid, ctx)

    bus.handler(call_out)
    bus.handler(listen)
    with Harness(bus, store=any_store_url, raise_errors=False) as test:
        bus.send_many([Charge(42), Refund(42)])
        for source in ("one", "two"):
            paid = {"channel": "context.paid", "type": "context.paid", "body": b'{"invoice": 42}'}
            bus.send(Envelope(id="42", source=source, **paid))
        test.advance(10)
        assert test.waiting == test.dead == []

    assert len(keys) == len({uuid.UUID(first) for first, _ in keys.values()}) == 6
    assert all(first == second for first, second in keys.values())


def test_the_idempotency_key_survives_renaming(store_url):
    keys = []

    def charge(message: Charge, ctx: Context) -> None:
        keys.append(ctx.idempotency_key)
        raise Snooze(1)

    for name, was, seconds in [("first", None, 0), ("second", "first", 2), ("third", "second", 4)]:
        bus = Bus("shop")
        bus.handler(charge, name=name, was=was)
        with Harness(bus, store=store_url) as test:
            bus.send(Charge(1))
            before = len(keys)
            test.advance(seconds)  # Each harness's clock starts at the present.
            assert len(keys) > before
    assert len(set(keys)) == 1


def test_now_is_the_stores_time_in_a_worker(store_url):
    seen = []
    with closing(Bus("shop", store_url)) as bus:

        @bus.handler
        def take(message: Paid, ctx: Context) -> None:
            seen.extend([ctx.envelope.accepted_at, ctx.now, ctx.now, datetime.now(UTC)])

        bus.send(Paid(1))
        drain(bus)
    assert seen == sorted(seen)


def test_a_snooze_rolls_back_keeps_its_place_and_spends_no_attempt(any_store_url):
    bus, runs = Bus("shop"), []

    @bus.handler(retry=Retry(attempts=1))
    def take(charge: Charge, ctx: Context, db: connection_type(any_store_url)) -> Paid:
        runs.append((charge.invoice, ctx.attempt, ctx.now - start))
        execute(db, "insert into effect values (?)", charge.invoice)
        if charge.invoice == 1 and ctx.now < start + timedelta(minutes=3):
            raise Snooze(timedelta(minutes=1))
        return Paid(charge.invoice)

    with Harness(bus, store=any_store_url) as test:
        test.execute("create table effect (invoice integer)")
        start = test.now
        bus.send_many([Charge(1), Charge(2)])
        test.advance(hours=1)
        assert (test.execute("select * from effect"), test.sent(Paid)) == ([(1,), (2,)], [Paid(1), Paid(2)])
    expected = [(1, 0), (1, 1), (1, 2), (1, 3), (2, 3)]
    assert runs == [(invoice, 1, timedelta(minutes=minutes)) for invoice, minutes in expected]


def test_a_message_that_snoozes_for_ever_still_expires():
    bus = Bus("shop")

    @bus.handler
    def take(charge: Charge) -> None:
        raise Snooze(0)

    with Harness(bus) as test:
        bus.send(Charge(1), expires=0.1)
        test.advance(1)
        assert [each.reason for each in test.dead] == ["expired"]


def test_retry_after_pauses_for_just_as_long_as_it_says(any_store_url):
    bus, runs = Bus("shop"), []

    @bus.handler(retry=Retry(attempts=7))
    def take(charge: Charge, ctx: Context) -> None:
        runs.append((ctx.now - start).total_seconds())
        raise RetryAfter(1)

    with Harness(bus, store=any_store_url, raise_errors=False) as test:
        start = test.now
        bus.send(Charge(1))
        test.advance(100)
        assert [each.error for each in test.dead] == ["RetryAfter: the handler asked for a pause of 1 s"]
    assert runs == [0, 1, 2, 3, 4, 5, 6]


def test_a_handler_that_changes_its_transaction_is_told_what_to_do_instead(postgres_url):
    bus = Bus("shop")

    @bus.handler(on="level", retry=Retry(attempts=1))
    def level(paid: Paid, db: sqlalchemy.orm.Session) -> None:
        db.connection(execution_options={"isolation_level": "SERIALIZABLE"})

    @bus.handler(on="in_sql", retry=Retry(attempts=1))
    def in_sql(paid: Paid, db: psycopg.Connection) -> None:
        db.execute("set transaction isolation level serializable")

    @bus.handler(on="read_only", retry=Retry(attempts=1))
    def read_only(paid: Paid, db: psycopg.Connection) -> None:
        db.execute("set transaction read only")

    with Harness(bus, store=postgres_url, raise_errors=False) as test:
        for channel in ("level", "in_sql", "read_only"):
            bus.send(Paid(1), to=channel)
        test.drain()
        errors = [each.error for each in test.dead]
    assert all('isolation="serializable"' in error for error in errors[:2])
    assert "read-only outside a savepoint" in errors[2]


def test_isolation_needs_db():
    bus = Bus("shop")

    @bus.handler(isolation="SERIALIZABLE")
    def take(paid: Paid): ...

    with pytest.raises(DeclarationError, match="take `db`, or leave it out"):
        Harness(bus).__enter__()


def test_serializable_handlers_that_conflict_spend_no_attempt(postgres_url):
    with closing(Bus("shop", postgres_url)) as bus:
        execute(db := psycopg.connect(postgres_url, autocommit=True), "create table seat (number integer)")

        @bus.handler(isolation="serializable", retry=Retry(attempts=1))
        def take_next_seat(paid: Paid, db: psycopg.Connection) -> None:
            [(taken,)] = db.execute("select count(*) from seat")
            db.execute("insert into seat values (%s)", [taken])

        bus.send_many(map(Paid, range(300)))
        drain(bus)
        with db:
            assert execute(db, "select number from seat order by 1") == [(each,) for each in range(300)]


def test_a_signal_counts_from_inside_a_task_group_and_a_time_that_has_passed_is_now():
    bus, attempts = Bus("shop"), []

    async def snooze():
        raise Snooze(timedelta(seconds=-1))

    @bus.handler
    async def take(charge: Charge, ctx: Context) -> None:
        attempts.append(ctx.attempt)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(3 - len(attempts)):
                tasks.create_task(snooze())

    with Harness(bus) as test:
        bus.send(Charge(1))
        test.advance(1)
        assert (attempts, test.waiting) == ([1, 1, 1], [])


def test_a_thread_of_a_run_that_has_timed_out_ends_before_the_retry_and_sends_nothing(sqlite_url):
    events, is_cancelled = [], threading.Event()
    with closing(Bus("shop", sqlite_url)) as bus:

        def call_out():
            events.append("start")
            is_cancelled.wait(30)
            is_cancelled.clear()
            time.sleep(0.2)  # longer than the retry's backoff
            bus.send(Paid(1))
            events.append("end")

        @bus.handler(timeout=0.05, retry=Retry(attempts=2, delay=0))
        async def take(charge: Charge) -> None:
            try:
                await asyncio.to_thread(call_out)
            finally:
                is_cancelled.set()

        bus.send(Charge(1))
        drain(bus)
    assert (events, bodies(sqlite_url, "context.paid")) == (["start", "end"] * 2, [])


def test_a_task_that_outlives_its_run_sends_only_if_that_succeeded_and_keeps_the_tenant():
    bus, go, ended, seen = Bus("shop", propagate=["tenant"]), threading.Event(), queue.SimpleQueue(), []

    async def later(invoice):
        await asyncio.to_thread(go.wait, 30)
        await bus.asend(Paid(invoice))

    @bus.handler(retry=Retry(attempts=1), on_dead="skip")
    async def take(charge: Charge) -> None:
        asyncio.create_task(later(charge.invoice)).add_done_callback(lambda task: ended.put(task.exception()))
        assert charge.invoice == 1

    @bus.handler
    def hear(paid: Paid, ctx: Context) -> None:
        seen.append((paid.invoice, ctx.headers))

    with Harness(bus, raise_errors=False) as test:
        bus.send_many([Charge(1), Charge(2)], headers={"tenant": "a"})
        test.drain()
        go.set()
        [refusal] = filter(None, [ended.get(timeout=30) for _ in range(2)])
        test.drain()
    assert "has failed" in str(refusal)
    assert seen == [(1, {"tenant": "a"})]


def test_a_time_of_day_is_refused_if_it_would_lose_its_zone():
    @event("context.opens")
    @dataclass
    class Opens:
        at: clock_time

    with Harness(bus := Bus("shop")), pytest.raises(InvalidMessage, match=r"\$\.at"):
        bus.send(Opens(clock_time(9, tzinfo=ZoneInfo("Europe/Berlin"))))
