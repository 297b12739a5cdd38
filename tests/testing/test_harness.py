import asyncio
import os
import select
import socket
import sqlite3
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import psycopg
import pytest

from postroad import Bus, Context, PostroadError, Reject, Retry, StoreError, Wait, command, event
from postroad.testing import Harness
from tests.support.database import connection_type, execute, query


@command("harness.pay", key="account")
@dataclass
class Pay:
    account: str
    cents: int = 1


@event("harness.paid", key="account")
@dataclass
class Paid:
    account: str
    cents: int = 1


@event("harness.opened", key="account")
@dataclass
class Opened:
    account: str


@pytest.fixture
def bus():
    return Bus("bank")


def test_a_flow_runs_through_two_buses_and_writes_tables(bus, store_url):
    audit, seen = Bus("audit"), []

    @bus.handler
    def pay(payment: Pay, db: connection_type(store_url)) -> Paid:
        execute(db, "insert into ledger values (?)", payment.cents)
        return Paid(payment.account, payment.cents)

    @audit.handler
    async def note(paid: Paid) -> None:
        await asyncio.sleep(0)
        seen.append(paid.cents)

    with Harness(bus, audit, store=store_url) as test:
        test.execute("create table ledger (cents integer); insert into ledger values (0)")
        bus.send_many(Pay("a", cents) for cents in (1, 2, 3))
        assert [(each.subscription, each.state) for each in test.waiting] == [("pay", "ready")] * 3
        test.drain()
        assert test.sent(Paid) == [Paid("a", 1), Paid("a", 2), Paid("a", 3)]
        assert test.execute("select sum(cents) from ledger") == [(6,)]
        assert (seen, test.waiting, test.dead) == ([1, 2, 3], [], [])


def test_advance_stops_at_every_timer_in_order(bus, store_url):
    times = []

    @bus.handler
    def pay(payment: Pay, ctx: Context) -> None:
        times.append((payment.account, test.now - began))
        if payment.account == "hourly":
            ctx.send(payment, delay=3600)

    with Harness(bus, store=store_url) as test:
        began = test.now
        bus.send(Pay("once"), delay=timedelta(minutes=90))
        bus.send(Pay("hourly"), delay=3600)
        test.advance(minutes=59, seconds=59)
        assert times == []
        test.advance(hours=1, seconds=1)
        hour = timedelta(hours=1)
        assert times == [("hourly", hour), ("once", 1.5 * hour), ("hourly", 2 * hour)]
        assert [each.due_at - began for each in test.waiting] == [3 * hour]
        with pytest.raises(ValueError, match="between zero"):
            test.advance(hours=-1)
    if store_url.startswith("postgres"):
        assert query(store_url, "select postroad.now()")[0][0] == pytest.approx(time.time(), abs=600)


def test_a_given_store_keeps_its_messages_unless_it_is_emptied(bus, store_url):
    query(store_url, "create table own as select 1 as kept")
    for empty, sent in [(True, 1), (False, 2), (True, 1)]:
        with Harness(bus, store=store_url, empty=empty) as test:
            bus.send(Pay("a"), id=str(empty))
            assert len(test.sent(Pay)) == len(test.waiting) == sent
    assert query(store_url, "select kept from own") == [(1,)]


def test_an_exception_fails_the_test_with_the_handlers_traceback(bus):
    @bus.handler
    def pay(payment: Pay) -> None:
        raise KeyError(payment.account)

    with Harness(bus) as test, pytest.raises(KeyError) as raised:
        bus.send(Pay("a"))
        test.drain()
    assert traceback.extract_tb(raised.tb)[-1].name == "pay"
    assert raised.value.__notes__ == ["while pay handled Pay(account='a', cents=1)"]


def test_failures_can_be_seen_through_and_repeat_exactly(bus, store_url):
    times = []

    @bus.handler(retry=Retry(attempts=4, delay=10))
    def pay(payment: Pay, db: connection_type(store_url)) -> None:
        times.append((test.now - began).total_seconds())
        raise KeyError(payment.account)

    for account in "ab":
        with Harness(bus, store=store_url, raise_errors=False) as test:
            began = test.now
            bus.send_many([Pay(account, 1), Pay(account, 2)])
            test.advance(hours=1)
            dead = test.dead[-1]
            assert (dead.message, dead.reason, dead.attempts) == (Pay(account, 1), "failed", 4)
            assert test.waiting[-1].state == "held"
    assert times[:4] == pytest.approx(times[4:], abs=1e-3)


def test_reject_and_wait_are_outcomes_and_not_errors(bus, store_url):
    opened = set()

    @bus.handler
    def pay(payment: Pay) -> Paid:
        if payment.cents < 0:
            raise Reject("negative")
        if payment.account not in opened:
            raise Wait(Opened, payment.account, timeout=3600)
        return Paid(payment.account)

    @bus.handler
    def open_account(event: Opened) -> None:
        opened.add(event.account)

    with Harness(bus, store=store_url) as test:
        bus.send_many([Pay("a"), Pay("b"), Pay("c", -1)])
        test.drain()
        assert [each.state for each in test.waiting] == ["waiting", "waiting"]
        bus.send(Opened("a"))
        test.drain()
        assert test.sent(Paid) == [Paid("a")]
        test.advance(hours=1)
        assert [(each.message.account, each.reason) for each in test.dead] == [
            ("b", "unmet"),
            ("c", "failed"),
        ]


def test_a_rate_limit_follows_the_stopped_clock(bus, store_url):
    @bus.handler(rate=1)
    def pay(payment: Pay) -> Paid:
        return Paid(payment.account)

    with Harness(bus, store=store_url) as test:
        bus.send_many(Pay(str(number)) for number in range(10))
        test.drain()
        assert len(test.sent(Paid)) == 1
        test.advance(4)
        assert len(test.sent(Paid)) == 5


def test_a_batch_handler_gets_all_that_is_ready(bus):
    sizes = []

    @bus.handler
    def pay(payments: list[Pay]) -> None:
        sizes.append(len(payments))

    with Harness(bus) as test:
        bus.send_many(Pay("a") for _ in range(50))
        test.drain()
    assert sizes == [50]


def test_resources_are_replaced_or_opened_and_closed(bus):
    log = []

    @bus.resource
    def gateway() -> dict:
        raise AssertionError("the real one")

    @bus.resource
    def journal() -> Iterator[list]:
        yield log
        log.append("closed")

    @bus.handler
    def pay(payment: Pay, rates: dict, lines: list) -> None:
        lines.append(rates[payment.account])

    with Harness(bus, resources={dict: {"a": 7}}) as test:
        bus.send(Pay("a"))
        test.drain()
    assert log == [7, "closed"]


def test_the_real_store_is_left_alone_and_comes_back(tmp_path, monkeypatch):
    real = f"sqlite:///{tmp_path}/real.db"
    monkeypatch.setenv("POSTROAD_STORE", real)
    for bus in Bus("bank"), Bus("bank", real):
        with Harness(bus) as test:
            bus.send(Pay("a"))
            Bus("forgotten").send(Pay("b"))
            assert [each.subscription for each in test.waiting] == [None, None]
        assert bus.store.address.url == os.environ["POSTROAD_STORE"] == real
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(PostroadError, match="not open"):
        test.drain()


@pytest.mark.parametrize("named_by", ["argument", "variable", "binding"])
def test_the_real_broker_is_left_alone_and_comes_back(named_by, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as broker:
        url = f"amqp://127.0.0.1:{broker.getsockname()[1]}"
        monkeypatch.setenv("POSTROAD_BROKER", url if named_by == "variable" else "")
        bus = Bus("bank", broker=url if named_by == "argument" else None)
        if named_by == "binding":
            bus.bind(Paid, broker=url)
        with Harness(bus) as test:
            bus.send(Paid("a"))
            test.drain()
            assert test.sent(Paid) == [Paid("a")] and not test.waiting
        assert select.select([broker], [], [], 0)[0] == []
    assert bus.application().sources


def test_a_store_with_live_workers_is_refused(bus, store_url):
    served = Bus("served", store_url)
    served.register()
    served.store.presence.join(1, "served", os.getpid())
    with pytest.raises(StoreError, match="workers are running"), Harness(bus, store=store_url):
        pass
    served.store.presence.terminate(1)
    served.close()


def test_a_killed_test_does_not_leave_the_clock_stopped(bus, postgres_url):
    with pytest.raises(StoreError), Harness(bus, store=postgres_url) as test:
        test.advance(days=400)
        test.execute(
            "select pg_terminate_backend(pid, 30000) from pg_locks where locktype = 'advisory' "
            "and database = (select oid from pg_database where datname = current_database())"
        )
        now = query(postgres_url, "select postroad.now()")[0][0]
    assert now == pytest.approx(time.time(), abs=600)


def test_an_async_connection_and_an_async_test(bus, postgres_url):
    @bus.handler
    async def pay(payment: Pay, db: psycopg.AsyncConnection) -> Paid:
        await db.execute("select 1")
        return Paid(payment.account)

    async def scenario():
        with Harness(bus, store=postgres_url) as test:
            await bus.asend(Pay("a"))
            test.drain()
            return test.sent(Paid)

    assert asyncio.run(scenario()) == [Paid("a")]


def test_a_rolled_back_send_never_existed(bus):
    with Harness(bus) as test:
        db = test.connect()
        assert isinstance(db, sqlite3.Connection)
        bus.send(Pay("a"), tx=db)
        db.rollback()
        db.close()
        assert test.sent(Pay) == []
