import asyncio
import gc
import re
import sqlite3
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from postroad import (
    Bus,
    Context,
    DeclarationError,
    Envelope,
    InvalidMessage,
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
        with pytest.raises(InvalidMessage, match="the reply is nothing, and the code expects Worked"):
            await flow.request(Work(SILENT), Worked)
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
    assert [each.channel for each in Operations(bus.store).trace(id).messages].count("time.undo") == 2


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
    bus.send(Paid("a"), tenant="other")
    bus.send(Paid("a"), headers={"region": "us"})
    test.drain()
    assert [each.reason for each in test.dead] == ["conflict"]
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
    "bus.send": (lambda flow, bus: bus.send(Undo()), "use flow.send"),
    "bus.arequest": (lambda flow, bus: bus.arequest(Undo()), "use flow.send"),
    "chance": (lambda flow, bus: flow.request(Work(uuid.uuid4().int % 2**60)), "the clock, chance"),
    "an event": (lambda flow, bus: flow.request(Booked(1)), "use flow.send"),
    "an invalid message": (lambda flow, bus: flow.request(Work("x")), "not a valid Work"),
    "no await": (lambda flow, bus: (flow.sleep(1), flow.sleep(2))[1], "add `await`"),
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


@command("time.pay", id="order")
@dataclass
class Pay:
    order: str


@command("time.refund", id="order")
@dataclass
class Refund:
    order: str


def test_a_timeout_withdraws_only_its_own_request(start):
    async def pays(order: Order, flow: Workflow):
        try:
            await flow.request(Pay("1"), timeout=order.lines)
        except RequestFailed:
            await flow.request(Refund("1"))
        except TimeoutError:
            pass

    test = start(bus := service(pays))
    bus.send_many([Order("a", 20), Order("duplicate", 10)])
    test.advance(10)
    assert {each.channel for each in test.waiting} >= {"time.pay", "time.refund"}
    test.advance(10)
    assert [each.channel for each in test.waiting] == ["time.refund"]


def test_a_compensation_that_is_a_workflow_is_not_cancelled(start):
    async def sleeps(order: Order, flow: Workflow):
        try:
            await flow.sleep(10)
        finally:
            flow.send(Refund(order.order))
            await flow.sleep(5)
            flow.send(Undo(1))

    bus = service(sleeps)

    @bus.workflow(by="order")
    async def refund(message: Refund, flow: Workflow):
        await flow.sleep(60)
        flow.send(Undo(2))

    test = start(bus)
    id = bus.send(Order("a"))
    test.advance(11)
    bus.cancel(correlation_id=id)
    test.advance(60)
    assert bus.seen == ["undo 1", "undo 2"]


@pytest.mark.parametrize("waker", ["timer", "message"])
@pytest.mark.parametrize("when", ["before the step", "during the step"])
def test_a_cancellation_overtakes_what_would_wake_the_workflow(start, waker, when):
    async def waits(order: Order, flow: Workflow):
        try:
            await (flow.sleep(60) if waker == "timer" else flow.receive(Paid))
        except asyncio.CancelledError:
            return Undo()
        return Work(1)

    bus, to_cancel = service(waits), []

    @bus.middleware
    def cancel_meanwhile():
        yield
        if to_cancel:
            Operations(bus.store).control.cancel(correlation_id=to_cancel.pop())

    test, control = start(bus), Operations(bus.store).control
    id = bus.send(Order("a"))
    test.drain()
    control.pause("fulfil")
    if waker == "message":
        bus.send(Paid("a"))
    test.advance(120)
    if when == "before the step":
        bus.cancel(correlation_id=id)
    else:
        to_cancel.append(id)
    control.resume("fulfil")
    test.drain()
    assert (bus.seen, test.waiting) == (["undo 0"], [])


def test_a_requester_outside_a_cancelled_conversation_is_told(start):
    async def delegates(order: Order, flow: Workflow):
        with pytest.raises(RequestFailed, match="was cancelled"):
            await flow.request(Work(STALLS), correlation_id="job")
        return Shipped(order.order)

    test = start(bus := service(delegates))
    bus.send(Order("a"))
    test.drain()
    assert bus.cancel(correlation_id="job") == 1
    test.drain()
    assert test.sent(Shipped) == [Shipped("a")]


def test_a_workflow_that_begins_again_keeps_its_messages(start):
    async def chat(order: Order, flow: Workflow):
        await flow.sleep(1)
        for _ in range(2):
            flow.send(Booked((await flow.receive(Paid)).amount))
        return Order(order.order, order.lines - 1) if order.lines else None

    bus = service(chat)
    bus.max_hops = 3
    test = start(bus)
    bus.send_many([Order("a", 4), *(Paid("a", amount) for amount in range(11))])
    test.advance(10)
    assert [each.user for each in test.sent(Booked)] == list(range(10))
    assert [(each.reason, each.message) for each in test.dead] == [("late", Paid("a", 10))]


@pytest.mark.parametrize(
    ("ends_in_raise", "seen"), [(True, [FAILS, "undo 1", "undo 2"]), (False, [FAILS, "undo 1"])]
)
def test_a_cancellation_interrupts_a_fallback_and_not_a_compensation(start, ends_in_raise, seen):
    async def undo_slowly(flow):
        await flow.request(Undo(1))
        await flow.sleep(60)
        await flow.request(Undo(2))

    async def compensates(order: Order, flow: Workflow):
        try:
            await flow.request(Work(FAILS))
        except RequestFailed:
            await undo_slowly(flow)
            raise

    async def falls_back(order: Order, flow: Workflow):
        try:
            await flow.request(Work(FAILS))
        except RequestFailed:
            await undo_slowly(flow)
        return Shipped(order.order)

    test = start(bus := service(compensates if ends_in_raise else falls_back), raise_errors=False)
    Operations(bus.store).control.pause("undo")
    id = bus.send(Order("a"))
    test.drain()
    bus.cancel(correlation_id=id)
    test.drain()
    Operations(bus.store).control.resume("undo")
    test.advance(60)
    assert (bus.seen, test.sent(Shipped), test.waiting) == (seen, [], [])


def test_a_workflow_that_goes_on_can_be_cancelled_again(start):
    async def stubborn(order: Order, flow: Workflow):
        for number in range(2):
            with suppress(asyncio.CancelledError):
                await flow.receive(Paid)
            flow.send(Undo(number))

    test = start(bus := service(stubborn))
    id = bus.send(Order("a"))
    for _ in range(3):
        test.drain()
        bus.cancel(correlation_id=id)
    assert (bus.seen, test.waiting, test.dead) == (["undo 0", "undo 1"], [], [])


def test_a_workflow_that_strays_can_be_given_up(start):
    test = start(bus := service(first_version))
    id = bus.send(Order("a"))
    test.drain()
    test = start(bus := service(other_call), now=test.now)
    test.advance(60)
    bus.cancel(correlation_id=id)
    test.drain()
    assert ([each.reason for each in test.dead], Operations(bus.store).waiting.openings()) == (["failed"], [])
    test = start(bus := service(first_version), now=test.now)
    retry_all(bus)
    test.drain()
    assert (test.dead, test.waiting, test.sent(Shipped)) == ([], [], [])


def test_a_request_that_is_ignored_gets_a_fault(start):
    start(bus := service(first_version, on_late="ignore"))
    bus.send(Order("a"))
    with pytest.raises(RequestFailed, match="was ignored"):
        bus.request(Order("a"))


def test_a_default_from_a_factory_is_the_same_in_every_replay(start):
    @command("time.numbered")
    @dataclass
    class Numbered:
        order: str
        number: int = field(default_factory=lambda: uuid.uuid4().int % 2**50)

    async def echoes(message: Numbered, flow: Workflow):
        assert (await flow.request(Work(message.number))).number == 10 * message.number

    test = start(bus := service(echoes))
    bus.send(
        Envelope(id="1", channel="time.numbered", type="time.numbered", source="sql", body=b'{"order":"a"}')
    )
    test.drain()
    assert (len(bus.seen), test.dead) == (1, [])


def test_a_cancellation_after_a_bad_deploy_compensates_once_the_code_is_fixed(start):
    async def reserves(order: Order, flow: Workflow):
        try:
            await flow.request(Work(1))
            await flow.receive(Paid)
        finally:
            flow.send(Undo())

    test = start(bus := service(reserves))
    id = bus.send(Order("a"))
    test.drain()
    test = start(bus := service(other_call), now=test.now)
    bus.cancel(correlation_id=id)
    test.drain()
    assert (bus.seen, len(test.dead)) == ([], 1)
    test = start(bus := service(reserves), now=test.now)
    retry_all(bus)
    test.drain()
    assert (bus.seen, test.dead) == (["undo 0"], [])
