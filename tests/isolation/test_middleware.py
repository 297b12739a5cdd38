"""Middleware, hooks on sending, propagated headers, and resources that are opened for each message."""

import asyncio
import sqlite3
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NewType

import pytest
import sqlalchemy.orm
from hypothesis import given
from hypothesis import strategies as st
from starlette.testclient import TestClient

from postroad import (
    Bus,
    Context,
    DeadLettered,
    DeclarationError,
    Envelope,
    Fault,
    Group,
    Handlers,
    Reject,
    Retry,
    command,
    event,
)
from postroad.endpoints import HttpSource
from postroad.testing import Harness
from postroad.worker import grouping
from tests.support.database import connection_type, execute

ONCE = Retry(attempts=1)
tenant = ContextVar("tenant", default=None)


@command("middleware.order", key="key")
@dataclass
class Order:
    number: int
    key: str | None = None


@event("middleware.line", key="order")
@dataclass
class Line:
    order: int
    number: int


@event("middleware.total")
@dataclass
class Total:
    order: int


@pytest.fixture
def bus():
    return Bus("shop", propagate=["tenant"])


def is_on_loop():
    return threading.current_thread().name == "postroad-loop"


@pytest.mark.parametrize("is_async", [False, True], ids=["sync handler", "async handler"])
@pytest.mark.parametrize("has_db", [False, True], ids=["without db", "with db"])
def test_both_kinds_nest_in_order_in_one_context_and_only_async_code_is_on_the_loop(
    bus, store_url, is_async, has_db
):
    events, Db = [], connection_type(store_url)

    @bus.middleware
    def outer(ctx: Context) -> Iterator[None]:
        token = tenant.set(ctx.headers["tenant"])
        events.append(("outer", ctx.subscription, is_on_loop()))
        yield
        tenant.reset(token)
        events.append(("outer ends", tenant.get(), is_on_loop()))

    @bus.middleware
    async def inner(db: Db | None) -> AsyncIterator[None]:
        events.append(("inner", db is not None, is_on_loop()))
        async with asyncio.timeout(30):
            yield
        events.append(("inner ends", tenant.get(), is_on_loop()))

    def blocking(order: Order) -> None:
        events.append(("handler", tenant.get(), is_on_loop()))
        tenant.set("the handler's")

    async def awaiting(order: Order) -> None:
        blocking(order)

    def blocking_with_db(order: Order, db: Db) -> None:
        blocking(order)

    async def awaiting_with_db(order: Order, db: Db) -> None:
        blocking(order)

    bus.handler([[blocking, blocking_with_db], [awaiting, awaiting_with_db]][is_async][has_db], name="take")
    with Harness(bus, store=store_url) as test:
        bus.send_many([Order(1), Order(2)], headers={"tenant": "a"})
        test.drain()

    assert events == 2 * [
        ("outer", "take", False),
        ("inner", has_db, True),
        ("handler", "a", is_async),
        ("inner ends", "the handler's", True),
        ("outer ends", None, False),
    ]


def test_its_writes_and_sends_commit_with_the_handlers_and_it_cannot_swallow_an_error(bus, store_url):
    caught = []

    @bus.middleware
    def audit(ctx: Context, db: connection_type(store_url)) -> Iterator[None]:
        execute(db, "insert into audit values (?)", ctx.id)
        try:
            yield
        except KeyError as error:
            raise Reject("no such thing") from error
        except ValueError as error:
            caught.append(str(error))
        ctx.send(Total(int(ctx.id)))

    @bus.handler(retry=ONCE)
    async def take(order: Order) -> None:
        if order.number > 1:
            raise (ValueError if order.number == 2 else KeyError)("no")

    with Harness(bus, store=store_url, raise_errors=False) as test:
        test.execute("create table audit (id text)")
        for number in (1, 2, 3):
            bus.send(Order(number), id=str(number))
        test.drain()
        assert (test.execute("select * from audit"), test.sent(Total), caught) == (
            [("1",)],
            [Total(1)],
            ["no"],
        )
        assert [each.error for each in test.dead] == ["ValueError: no", "Reject: no such thing"]


def test_it_sees_a_timeout_as_an_exception(bus):
    seen = []

    @bus.middleware
    @contextmanager
    def watch():
        try:
            yield
        except Exception as error:
            seen.append(type(error).__name__)

    @bus.handler(timeout=0.05, retry=ONCE)
    async def take(order: Order) -> None:
        await asyncio.Event().wait()

    with Harness(bus, raise_errors=False) as test:
        bus.send(Order(1))
        test.drain()
        assert seen == ["HandlerTimeout"] and "past its timeout" in test.dead[0].error


def never():
    return
    yield


async def twice():
    yield
    yield


@pytest.mark.parametrize(
    ("middleware", "complaint"), [(never, "returned without yielding"), (twice, "yielded twice")]
)
def test_one_that_does_not_yield_once_fails_the_run_with_the_remedy(bus, middleware, complaint):
    bus.middleware(middleware)

    @bus.handler
    def take(order: Order) -> Total:
        return Total(1)

    with Harness(bus) as test:
        bus.send(Order(1))
        with pytest.raises(DeclarationError, match=f"{complaint}, and middleware must yield exactly once"):
            test.drain()
        assert test.sent(Total) == []


def test_what_cannot_work_is_refused_before_anything_runs(bus):
    with pytest.raises(DeclarationError, match="has no `yield`"):
        bus.middleware(lambda: None)
    with pytest.raises(DeclarationError, match=r"propagate=\['tenant'\]"):
        Bus("shop", propagate="tenant")

    @bus.middleware
    def scope(db: sqlalchemy.orm.Session):
        yield

    @bus.handler
    def take(order: Order, db: sqlite3.Connection): ...

    with pytest.raises(DeclarationError, match=r"scope takes a sqlalchemy.Session, but take .* use one type"):
        Harness(bus).__enter__()


def test_a_groups_middleware_is_for_its_own_handlers(bus):
    group, empty, seen = Handlers(), Handlers(), []

    def noting(name):
        def middleware(ctx: Context):
            seen.append((ctx.subscription, name))
            yield

        return middleware

    bus.include(group)
    group.middleware(noting("group"))
    bus.middleware(noting("bus"))

    @group.handler
    def inside(order: Order) -> Total:
        return Total(1)

    @bus.handler
    def outside(total: Total): ...

    with Harness(bus) as test:
        bus.send(Order(1))
        test.drain()
    assert seen == [("inside", "bus"), ("inside", "group"), ("outside", "bus")]

    empty.middleware(noting("lost"))
    bus.include(empty)
    with pytest.raises(DeclarationError, match="would never run"):
        bus.application()


Tenant = NewType("Tenant", str)
Repository = NewType("Repository", tuple)


def test_a_resource_that_takes_the_context_or_db_is_opened_for_each_message_that_needs_it(bus):
    events = []

    @bus.resource
    async def tenant_of(ctx: Context) -> Tenant:
        return ctx.headers["tenant"]

    @bus.resource
    @contextmanager
    def repository(tenant: Tenant, db: sqlite3.Connection) -> Iterator[Repository]:
        events.append(f"open {tenant}")
        try:
            yield (tenant, db)
        finally:
            events.append(f"close {tenant}")

    @bus.handler(retry=ONCE)
    def take(order: Order, repository: Repository) -> Total:
        repository[1].execute("insert into effect values (?)", [repository[0]])
        return Total(1 // order.number)

    @bus.handler
    def needs_none(total: Total): ...

    with Harness(bus, raise_errors=False) as test:
        test.execute("create table effect (tenant)")
        for number, name in enumerate("ab"):
            bus.send(Order(number), headers={"tenant": name})
        test.drain()
        assert test.execute("select * from effect") == [("b",)]
    assert events == ["open a", "close a", "open b", "close b"]


def test_a_propagated_header_reaches_all_that_a_message_causes(bus):
    seen = set()

    @bus.middleware
    def note(ctx: Context):
        seen.add((ctx.subscription, ctx.headers["tenant"], "private" in ctx.headers))
        yield

    @bus.splitter
    def split(order: Order) -> list[Line]:
        return [Line(order.number, number) for number in range(3)]

    @bus.aggregator(by="order", size=4, timeout=60)  # only three lines come, so the timeout closes the group
    def gather(group: Group[Line], ctx: Context) -> Total:
        assert ctx.headers["tenant"]
        return Total(int(group.key))

    @bus.handler
    def in_lists(totals: list[Total], ctx: Context) -> None:
        assert len({each.headers["tenant"] for each in ctx.each}) == 1
        bus.send(Order(0), to="doomed", reply_to="faults")

    @bus.handler(on="doomed")
    def doomed(order: Order) -> None:
        raise Reject("no")

    @bus.handler(on="faults")
    def hears_the_fault(fault: Fault): ...

    @bus.handler
    def hears_of_the_letter(letter: DeadLettered): ...

    with Harness(bus) as test:
        for number, name in enumerate("abab"):
            bus.send(Order(number), headers={"tenant": name, "private": 1})
        test.advance(61)
        assert len(test.sent(Total)) == 4
    assert seen == {(name, value, name == "split") for name in bus.subscriptions for value in "ab"}


def test_a_list_never_gives_one_value_for_a_header_on_which_its_messages_differ(store_url):
    bus, seen = Bus("shop"), []

    @bus.middleware
    def scope(ctx: Context):
        tenant.set(ctx.headers.get("tenant"))
        yield

    @bus.handler
    def take(orders: list[Order]) -> None:
        seen.extend((order.number, tenant.get()) for order in orders)

    with Harness(bus, store=store_url) as test:
        for number, headers in enumerate([{"tenant": "a"}, {"tenant": "b"}, None]):
            bus.send(Order(number), headers=headers)
        test.drain()
    assert seen == [(0, "a"), (1, "b"), (2, None)]


def test_lists_and_shared_transactions_keep_to_one_tenant_and_to_batch(bus, postgres_url):
    lists = []

    @bus.handler(on="lists", batch=4)
    def in_lists(orders: list[Order], ctx: Context) -> None:
        lists.append((ctx.headers["tenant"], [order.number for order in orders]))

    @bus.handler(batch=100)
    def shared(order: Order, ctx: Context, db: connection_type(postgres_url)) -> None:
        execute(db, "insert into effect values (txid_current(), ?)", ctx.headers["tenant"])

    with Harness(bus, store=postgres_url) as test:
        test.execute("create table effect (transaction bigint, tenant text)")
        for number in range(10):
            for channel in ("lists", None):
                bus.send(Order(number), to=channel, headers={"tenant": "ab"[number % 2]})
        test.drain()
        assert test.execute(
            "select tenant, count(*) from effect group by transaction, tenant order by 1"
        ) == [
            ("a", 5),
            ("b", 5),
        ]
        assert test.execute("select count(distinct transaction) from effect") == [(2,)]
    assert lists == [("a", [0, 2, 4, 6]), ("a", [8]), ("b", [1, 3, 5, 7]), ("b", [9])]


@dataclass
class Stub:
    number: int
    key: str | None
    headers: dict
    tenant: str | None


@given(
    st.lists(
        st.tuples(
            st.sampled_from([None, "k", "l", "m"]),
            st.sampled_from([{}, {"t": 1}, {"t": 2}]),
            st.sampled_from([None, "a"]),
        )
    )
)
def test_grouping_by_headers_keeps_every_message_and_each_keys_order(drawn):
    messages = [Stub(number, *each) for number, each in enumerate(drawn)]
    grouped = grouping.grouped(messages, ["t"])
    assert sorted(each.number for each in grouped) == list(range(len(drawn)))
    for key in "klm":
        assert [each for each in grouped if each.key == key] == [each for each in messages if each.key == key]


def test_on_send_stamps_in_the_senders_context_and_yields_to_given_and_propagated_headers(bus):
    seen = {}

    @bus.on_send
    def stamp(envelope: Envelope) -> dict:
        return {"tenant": tenant.get() or "nobody", "type": envelope.type, "unset": None}

    @bus.handler
    def take(order: Order, ctx: Context) -> Total:
        seen[order.number] = ctx.headers["tenant"]
        return Total(order.number)

    @bus.handler
    def hear(total: Total, ctx: Context) -> None:
        assert ctx.headers == {"tenant": seen[total.order], "type": "middleware.total"}

    with Harness(bus) as test, tenant_is("a"):
        bus.send(Order(1))
        asyncio.run(bus.asend(Order(2)))
        bus.send(Order(3), headers={"tenant": "b"})
        bus.request(Order(4))
        test.drain()
    assert seen == {1: "a", 2: "a", 3: "b", 4: "a"}


@contextmanager
def tenant_is(name):
    token = tenant.set(name)
    yield
    tenant.reset(token)


def test_a_partner_cannot_choose_a_header_that_on_send_gives(bus):
    seen = []
    bus.on_send(lambda envelope: {"tenant": envelope.headers["postroadcaller"]})

    @bus.handler
    def take(order: Order, ctx: Context) -> None:
        seen.append(ctx.headers["tenant"])

    with Harness(bus) as test:
        client = TestClient(HttpSource(bus, Order, token={"acme": "t" * 32}))
        event = {
            "specversion": "1.0",
            "id": "1",
            "source": "x",
            "type": "middleware.order",
            "tenant": "rival",
        }
        headers = {
            "authorization": f"Bearer {'t' * 32}",
            **{f"ce-{name}": each for name, each in event.items()},
        }
        assert client.post("/middleware.order", json={"number": 1}, headers=headers).status_code == 202
        test.drain()
    assert seen == ["acme"]
