import asyncio
import gc
import re
import sqlite3
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

import pytest

from postroad import (
    Bus,
    Context,
    DeclarationError,
    Reject,
    RequestFailed,
    Snooze,
    Workflow,
    command,
)
from postroad.operations import Operations, Selection
from postroad.patterns.workflows import instance
from postroad.testing import Harness, chaos
from tests.time.messages import Booked, Order, Paid, Shipped, Undo, Work, Worked

FAILS, STALLS, SILENT = -1, -2, -3


def service(function, **options):
    """A bus with this workflow, and handlers that list what they get in `bus.seen`."""
    bus = Bus("shop", propagate=["region"])
    bus.seen = []
    bus.workflow(by="order", name="fulfil", **options)(function)

    @bus.handler
    def work(message: Work):
        if message.number == STALLS:
            raise Snooze(3600)
        bus.seen.append(message.number)
        if message.number == FAILS:
            raise Reject("out of stock")
        return None if message.number == SILENT else Worked(message.number * 10)

    @bus.handler
    def undo(message: Undo):
        bus.seen.append(f"undo {message.number}")

    return bus


def retry_all(bus):
    Operations(bus.store).mending.retry(Selection(subscription="fulfil"))


async def fulfil(order: Order, flow: Workflow) -> Shipped:
    began = flow.now
    first = await flow.request(Work(1), Worked)
    flow.send(Booked(first.number))
    rest = await flow.gather([Work(number) for number in range(2, order.lines + 1)], Worked)
    assert [each.number for each in rest] == [10 * number for number in range(2, order.lines + 1)]
    await flow.sleep(timedelta(hours=1))
    assert flow.now - began == timedelta(hours=1)
    paid = await flow.receive(Paid, timeout=timedelta(days=3))
    return Shipped(order.order, first.number + sum(each.number for each in rest) + paid.amount)


@pytest.mark.parametrize("paid", ["before it begins", "while it sleeps", "while it waits"])
def test_a_workflow_runs_to_its_end(start, paid):
    test = start(bus := service(fulfil))
    if paid == "before it begins":
        bus.send(Paid("a", 5))
    bus.send_many([Order("a", 3)])
    test.advance(hours=2 if paid == "while it waits" else 0.5)
    if paid != "before it begins":
        bus.send(Paid("a", 5))
    test.advance(hours=1)
    assert (test.sent(Shipped), test.sent(Booked), sorted(bus.seen)) == (
        [Shipped("a", 65)],
        [Booked(10)],
        [1, 2, 3],
    )
    assert (test.waiting, test.dead, Operations(bus.store).waiting.openings()) == ([], [], [])


def test_a_workflow_is_exact_under_chaos():
    def flow(test):
        bus.send_many([Order("a", 4), Paid("b", 1), Order("b", 1), Paid("a", 2)])
        test.advance(hours=2)
        assert sorted(map(repr, test.sent(Shipped))) == [repr(Shipped("a", 102)), repr(Shipped("b", 11))]
        assert (len(test.sent(Work)), test.sent(Booked), test.dead) == (5, [Booked(10)] * 2, [])

    chaos(flow, bus := service(fulfil), runs=25)


def test_a_long_workflow_is_exact_under_chaos_and_seldom_replayed():
    runs = []

    async def loop(order: Order, flow: Workflow):
        runs.append(order)
        total = 0
        for number in range(order.lines):
            total += (await flow.request(Work(number), Worked)).number
            flow.send(Booked(total))
        return Shipped(order.order, total)

    def flow(test):
        bus.send(Order("a", 60))
        test.drain()
        assert [each.user for each in test.sent(Booked)] == [5 * n * (n + 1) for n in range(60)]
        assert test.sent(Shipped) == [Shipped("a", 17_700)]

    chaos(flow, bus := service(loop), runs=1, seed=0)
    assert len(runs) < 20
    chaos(flow, bus, runs=4)


def test_an_operator_sees_the_line_that_it_waits_at(start):
    test = start(bus := service(fulfil))
    bus.send(Order("a", 1))
    test.advance(hours=2)
    [opening] = Operations(bus.store).waiting.openings()
    assert opening.summary == f"waits at test_workflows.py:{fulfil.__code__.co_firstlineno + 8}: receive Paid"
    assert (opening.label, opening.key, list(opening.timers)) == ("workflow", "a", ["wakes"])
    gc.collect()
    assert not [each for each in gc.get_objects() if type(each) is Workflow]


def test_failures_and_timeouts_are_raised_in_the_function(start):
    async def careful(order: Order, flow: Workflow):
        with pytest.raises(RequestFailed, match="out of stock"):
            await flow.request(Work(FAILS))
        with pytest.raises(TimeoutError):
            await flow.request(Work(STALLS), timeout=10)
        with pytest.raises(TimeoutError):
            await flow.receive(Paid | Shipped, timeout=flow.now - timedelta(1))
        with pytest.raises(RequestFailed):
            await flow.gather([Work(FAILS), Work(1)])
        mixed = [Work(number) for number in (2, FAILS, STALLS, SILENT)]
        answers = await flow.gather(mixed, Worked | None, timeout=10, return_exceptions=True)
        assert [type(each).__name__ for each in answers] == [
            "Worked",
            "RequestFailed",
            "RequestTimeout",
            "NoneType",
        ]
        assert await flow.gather([], timeout=5) == []
        return Worked(7)

    test = start(bus := service(careful))
    assert bus.request(Order("a"), Worked) == Worked(7)
    assert (test.waiting, [each.subscription for each in test.dead]) == ([], ["work"] * 3)


async def saga(order: Order, flow: Workflow):
    try:
        await flow.request(Work(1))
        try:
            await flow.request(Work(order.lines))
        finally:
            flow.send(Undo(2))
    except BaseException:
        await flow.request(Undo(1))
        raise


def test_a_failure_compensates_once_and_reaches_the_requester(start):
    test = start(bus := service(saga), raise_errors=False)
    with pytest.raises(RequestFailed, match=r"time.order is a dead letter .* shop/fulfil.*out of stock"):
        bus.request(Order("a", FAILS))
    retry_all(bus)
    test.drain()
    assert bus.seen == [1, FAILS, "undo 2", "undo 1"]
    assert sorted(each.subscription for each in test.dead) == ["fulfil", "work"]
    assert Operations(bus.store).waiting.openings() == []


def test_a_cancellation_is_raised_once_and_spares_the_compensation(start):
    test = start(bus := service(saga))
    control = Operations(bus.store).control
    control.pause("undo")
    id = bus.send(Order("a", STALLS))
    test.drain()
    assert bus.cancel(correlation_id=id) == 1
    test.drain()
    assert bus.cancel(correlation_id=id) == 0
    control.resume("undo")
    test.advance(days=1)
    assert (bus.seen, test.waiting, test.dead) == ([1, "undo 2", "undo 1"], [], [])
    assert Operations(bus.store).waiting.openings() == []


def test_a_cancellation_waits_for_a_finally_block(start):
    async def release(flow):
        await flow.request(Undo(1))

    async def lease(order: Order, flow: Workflow):
        try:
            await flow.request(Work(1))
        finally:
            await release(flow)
        await flow.request(Work(2))

    test = start(bus := service(lease))
    Operations(bus.store).control.pause("undo")
    id = bus.send(Order("a"))
    test.drain()
    assert bus.cancel(correlation_id=id) == 0
    test.drain()
    Operations(bus.store).control.resume("undo")
    test.drain()
    assert (bus.seen, test.waiting, test.dead) == ([1, "undo 1"], [], [])


def test_a_workflow_can_request_another_and_a_cancellation_stops_both(start):
    @command("time.child")
    @dataclass
    class Child:
        name: str

    async def parent(order: Order, flow: Workflow):
        try:
            return Shipped(order.order, (await flow.request(Child(order.order), Worked)).number)
        except asyncio.CancelledError:
            flow.send(Undo(1))
            raise

    bus = service(parent)

    @bus.workflow(by="name")
    async def child(message: Child, flow: Workflow):
        await flow.sleep(60)
        return await flow.request(Work(4))

    test = start(bus)
    ids = bus.send_many([Order("a"), Order("b")])
    test.drain()
    bus.cancel(correlation_id=ids[1])
    test.advance(60)
    assert (test.sent(Shipped), bus.seen, test.waiting, test.dead) == (
        [Shipped("a", 40)],
        ["undo 1", 4],
        [],
        [],
    )


def test_all_that_it_sends_belongs_to_its_first_message(start):
    async def waits(order: Order, flow: Workflow):
        await flow.receive(Paid)
        return Booked(1)

    bus, seen = service(waits), []

    @bus.handler
    def booked(message: Booked, ctx: Context):
        seen.append((ctx.correlation_id, ctx.tenant, dict(ctx.headers)))

    test = start(bus)
    id = bus.send(Order("a"), tenant="acme", headers={"region": "eu"})
    bus.send(Paid("a"), tenant="other", headers={"region": "us"})
    test.drain()
    assert seen == [(id, "acme", {"region": "eu"})]


async def first_version(order: Order, flow: Workflow):
    await flow.request(Work(1))
    await flow.sleep(60)
    return Shipped(order.order)


async def other_call(order: Order, flow: Workflow):
    await flow.request(Work(1))
    await flow.request(Work(2))


async def other_value(order: Order, flow: Workflow):
    with suppress(BaseException):
        await flow.request(Work(2))
    flow.send(Undo())


async def shorter(order: Order, flow: Workflow):
    await flow.request(Work(1))
    return Shipped(order.order)


async def versioned(order: Order, flow: Workflow):
    await flow.request(Work(1))
    await (flow.request(Work(2)) if flow.version >= 2 else flow.sleep(60))
    return Shipped(order.order)


@pytest.mark.parametrize(
    ("changed", "error"),
    [
        (
            other_call,
            r"step 2 of fulfil, at \w+.py:\d+: the code has `request Work`, and the record has `sleep`",
        ),
        (other_value, r"step 1 of fulfil, at .*: the code has `request Work` with another `number`"),
        (shorter, r"step 2 of fulfil: the code returns, and the record has `sleep`"),
    ],
)
def test_code_that_strays_from_its_record_has_no_effect_until_it_is_fixed(start, changed, error):
    test = start(bus := service(first_version))
    bus.send(Order("old"))
    test.drain()
    test = start(service(changed), now=test.now)
    test.advance(60)
    [letter] = test.dead
    assert re.search(error, letter.error)
    assert (test.sent(Work), test.sent(Shipped), test.sent(Undo)) == ([Work(1)], [], [])

    test = start(bus := service(versioned, version=2), now=test.now)
    retry_all(bus)
    bus.send(Order("new"))
    test.drain()
    assert (test.sent(Shipped), bus.seen, test.dead) == ([Shipped("old"), Shipped("new")], [1, 2], [])


def test_a_workflow_that_a_bug_ended_goes_on_after_the_fix(start):
    async def buggy(order: Order, flow: Workflow):
        await flow.request(Work(1))
        return order.typo

    test = start(bus := service(buggy))
    bus.send(Order("a"))
    with pytest.raises(AttributeError):
        test.drain()
    test = start(bus := service(first_version), now=test.now)
    retry_all(bus)
    test.advance(60)
    assert (test.sent(Work), test.sent(Shipped), test.dead) == ([Work(1)], [Shipped("a")], [])


MISTAKES = {
    "asyncio.sleep": (lambda flow, bus: asyncio.sleep(1), "can await only"),
    "a bare yield": (lambda flow, bus: asyncio.sleep(0), "can await only"),
    "a thread": (lambda flow, bus: asyncio.to_thread(print), "can await only"),
    "bus.send": (lambda flow, bus: bus.send(Undo()), "sends with flow.send"),
    "bus.arequest": (lambda flow, bus: bus.arequest(Undo()), "sends with flow.send"),
    "chance": (lambda flow, bus: flow.request(Work(uuid.uuid4().int % 2**60)), "the clock or chance"),
    "an event": (lambda flow, bus: flow.request(Booked(1)), "use flow.send"),
    "an invalid message": (lambda flow, bus: flow.request(Work("x")), "not a valid Work"),
    "another reply": (lambda flow, bus: flow.request(Work(1), Shipped), "the code expects Shipped"),
    "an unknown class": (lambda flow, bus: flow.receive(Paid), r"add that class to its receives="),
    "a naive time": (lambda flow, bus: flow.sleep(flow.now.replace(tzinfo=None)), "has no time zone"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_a_dead_letter_that_the_function_cannot_catch(sqlite_url, name):
    mistake, remedy = MISTAKES[name]

    async def wrong(order: Order, flow: Workflow):
        try:
            await mistake(flow, bus)
        except Exception:
            flow.send(Undo())

    with Harness(bus := service(wrong), store=sqlite_url) as test:
        bus.send(Order("a"))
        test.drain()
        [letter] = test.dead
        assert remedy in letter.error
        assert test.sent(Undo) == []


def test_the_record_has_a_limit_and_a_workflow_at_it_can_be_cancelled(start, monkeypatch):
    async def endless(order: Order, flow: Workflow):
        try:
            while True:
                await flow.sleep(1)
        finally:
            flow.send(Undo())

    monkeypatch.setattr(instance, "MAX_STEPS", 30)
    test = start(bus := service(endless))
    id = bus.send(Order("a"))
    test.advance(100)
    [letter] = test.dead
    assert "its record is at the limit" in letter.error
    bus.cancel(correlation_id=id)
    test.drain()
    assert (bus.seen, test.dead) == (["undo 0"], [])


def test_a_second_start_and_a_late_message(start):
    async def once(order: Order, flow: Workflow):
        return Shipped(order.order, (await flow.receive(Paid)).amount)

    test = start(bus := service(once, on_late="restart"))
    bus.send_many([Order("a"), Order("a"), Paid("a", 1), Paid("a", 2), Order("a"), Paid("a", 3)])
    test.drain()
    assert [each.total for each in test.sent(Shipped)] == [1, 3]
    assert [each.reason for each in test.dead] == ["conflict", "late"]


def test_a_bad_signature_is_refused():
    def plain(order: Order, flow: Workflow): ...

    async def with_db(order: Order, flow: Workflow, db: sqlite3.Connection): ...

    async def keyless(order: Order, flow: Workflow):
        await flow.receive(Booked)

    for function, remedy in [
        (plain, "async def"),
        (with_db, "use those in a handler"),
        (keyless, "has no field"),
    ]:
        with pytest.raises(DeclarationError, match=remedy):
            service(function)
