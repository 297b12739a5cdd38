from dataclasses import dataclass, field

import pytest

from postroad import (
    Bus,
    Context,
    DeclarationError,
    Fault,
    PostroadError,
    Process,
    Reject,
    command,
    document,
    event,
    step,
)
from tests.support.openings import openings
from tests.support.outage import workers_down_for


@event("process.placed")
@dataclass
class Placed:
    order: str


@event("process.noted")
@dataclass
class Noted:
    reference: str
    text: str


@event("process.delivered")
@dataclass
class Delivered:
    order: str


@command("process.charge")
@dataclass
class Charge:
    order: str


@document("process.charged")
@dataclass
class Charged:
    cents: int


@command("process.undo", key="order")
@dataclass
class Undo:
    order: str
    what: str


@event("process.closed")
@dataclass
class Closed:
    notes: list[str]
    cents: int


@dataclass
class Fulfilment:
    notes: list[str] = field(default_factory=list)
    cents: int = 0

    @step(starts=True)
    def placed(self, placed: Placed, process: Process) -> None:
        process.on_abort(Undo(placed.order, "stöck €"))
        process.on_abort(Undo(placed.order, "lorry"))
        process.request(Charge(placed.order))
        process.set_timer(self.unpaid, after=100)

    @step(by="reference")
    async def noted(self, noted: Noted) -> None:
        self.notes.append(noted.text)

    @step(reply=True)
    def charged(self, charged: Charged, process: Process) -> None:
        self.cents = charged.cents
        process.cancel_timer(self.unpaid)

    @step
    def refused(self, fault: Fault, process: Process) -> None:
        process.abort()

    @step(timer=True)
    def unpaid(self, process: Process) -> None:
        process.abort()

    @step(finishes=True)
    def delivered(self, delivered: Delivered) -> Closed:
        return Closed(self.notes, self.cents)


def payments():
    bus = Bus("payments")

    @bus.handler
    def charge(charge: Charge) -> Charged:
        if charge.order == "bad":
            raise Reject("no funds")
        return Charged(len(charge.order))

    return bus


@pytest.fixture
def bus(bus):
    bus.process(by="order")(Fulfilment)
    return bus


def test_early_messages_wait_for_the_instance_and_keep_their_order(bus, start):
    test = start(bus, payments())
    bus.send_many([Noted("a", "1"), Noted("a", "2"), Placed("a"), Noted("a", "3"), Placed("bb")])
    test.advance(1000)
    assert [each["state"] for each in openings(test.url)] == [
        {"notes": ["1", "2", "3"], "cents": 1},
        {"notes": [], "cents": 2},
    ]

    bus.send_many([Delivered("a"), Noted("a", "4"), Placed("a")])
    test.drain()
    assert test.sent(Closed) == [Closed(["1", "2", "3"], 1)]
    assert [each.reason for each in test.dead] == ["late", "late"]
    assert test.sent(Undo) == test.waiting == []


def test_a_message_whose_instance_never_comes_is_unmet(bus, start):
    test = start()
    bus.send_many([Noted("a", "1"), Noted("", "2")])
    test.advance(days=1, minutes=1)

    assert [each.reason for each in test.dead] == ["unmet", "invalid"]
    assert test.dead[0].error == "waited 86400 s for instance a"


def test_a_fault_compensates_in_reverse_and_ends_the_timers(bus, start):
    test = start(bus, payments())
    bus.send(Placed("bad"))
    test.drain()

    assert test.sent(Undo) == [Undo("bad", "lorry"), Undo("bad", "stöck €")]
    assert {each.channel for each in test.waiting} == {"process.undo"}


def test_a_timer_fires_once_after_a_restart_and_its_abort_withdraws_the_request(bus, start):
    test = start()
    bus.send(Placed("a"))
    test.drain()
    [shown] = openings(test.url)
    assert (shown["summary"], list(shown["timers"])) == ("last ran placed", ["unpaid"])
    assert shown["compensations"] == ["process.undo"] * 2

    start().advance(1000)
    test = start(bus, payments())
    test.advance(1000)
    assert (len(test.sent(Undo)), test.sent(Charged), test.dead) == (2, [], [])


def test_a_timer_that_is_already_due_can_still_be_cancelled(bus, start):
    test = start(bus, payments())
    bus.send(Placed("a"))
    while not test.sent(Charged):
        test._run_round(test._consumers_with_work())
    workers_down_for(test, 500)
    test.drain()

    assert test.sent(Undo) == test.waiting == test.dead == []


def test_an_instance_and_its_reply_survive_a_deploy_that_renames_and_changes_it(bus, start):
    test = start()
    bus.send_many([Placed("a"), Noted("a", "1")])
    test.drain()
    deployed = Bus("shop")

    @deployed.process(by="order", was="Fulfilment")
    @dataclass
    class Shipment(Fulfilment):
        fee: int = 10

        @step(finishes=True)
        def delivered(self, delivered: Delivered) -> Closed:
            return Closed(self.notes, self.cents + self.fee)

    test = start(deployed, payments())
    test.drain()
    deployed.send(Delivered("a"))
    test.drain()
    assert test.sent(Closed) == [Closed(["1"], 11)]


@pytest.mark.parametrize(("name", "error"), [("cont", "would not be stored"), ("count", "misfits")])
def test_a_state_that_cannot_be_stored_fails_its_own_step(start, name, error):
    bus = Bus("shop")

    @bus.process(by="order")
    @dataclass
    class Counting:
        count: int = 0

        @step(starts=True)
        def placed(self, placed: Placed) -> None:
            setattr(self, name, "one")

    test = start(bus)
    bus.send(Placed("a"))
    with pytest.raises(PostroadError, match=error):
        test.drain()


def test_wrong_declarations_name_the_remedy():
    @dataclass
    class NoStart:
        @step
        def placed(self, placed: Placed) -> None: ...

    @dataclass
    class NoDefault(Fulfilment):
        extra: int = field(kw_only=True)

    @dataclass
    class Twice(Fulfilment):
        @step
        def again(self, placed: Placed) -> None: ...

    for cls, by, remedy in [
        (NoStart, "order", "starts=True"),
        (NoDefault, "order", "a default"),
        (Twice, "order", "same message"),
        (Fulfilment, "ordre", "no field 'ordre'"),
    ]:
        with pytest.raises(DeclarationError, match=remedy):
            Bus("shop").process(by=by)(cls)


def test_a_compensation_keeps_the_correlation_id_that_it_was_given(bus, start):
    @bus.process(by="order")
    @dataclass
    class Doomed:
        @step(starts=True)
        def placed(self, placed: Placed, process: Process) -> None:
            process.on_abort(Undo(placed.order, "all"), correlation_id="mine")
            process.abort()

    seen = []

    @bus.handler
    def undo(undo: Undo, ctx: Context) -> None:
        seen.append(ctx.correlation_id)

    test = start()
    bus.send(Placed("a"))
    test.drain()
    assert seen == ["mine"]
