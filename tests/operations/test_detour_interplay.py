"""Detours where they meet patterns, cancellation, edits, restores and replays."""

from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from postroad import Bus, Envelope, Fault, Group, Reject, command, event, step
from postroad.operations import Operations, Refused, Selection
from postroad.testing import Harness
from tests.support.stepping import Steps


@event("interplay.packed", key="order")
@dataclass
class Packed:
    item: str
    order: str = "7"


@pytest.fixture
def depot(store_url):
    bus = Bus("depot", store_url)
    depot = SimpleNamespace(bus=bus, shipped=[], sold=[], faults=[], refused={"fraud"}, unshippable=set())

    @bus.handler
    def ship(packed: Packed) -> None:
        if packed.item in depot.unshippable:
            raise Reject("unshippable")
        depot.shipped.append(packed.item)

    @bus.process(by="order")
    @dataclass
    class Sale:
        @step(starts=True)
        def add(self, packed: Packed) -> None:
            depot.sold.append(packed.item)

    @bus.handler(on="interplay.answers")
    def hear(fault: Fault) -> None:
        depot.faults.append(fault.reason)

    @bus.handler(on="interplay.unmarked", to="interplay.marked")
    def mark(packed: Packed) -> Packed:
        if packed.item in depot.refused:
            raise Reject("refused")
        return Packed(f"{packed.item}!")

    @bus.handler(on="interplay.uncopied", to="interplay.copied")
    def copy(envelope: Envelope) -> Envelope:
        if envelope.data["item"] in depot.refused:
            raise Reject("refused")
        return envelope

    @bus.filter(on="interplay.open", to="interplay.closed")
    def gate(packed: Packed) -> bool:
        return False

    with closing(bus), closing(Steps(bus)) as depot.steps, closing(Operations(store_url)) as depot.api:
        yield depot


def retry_all(depot):
    depot.api.mending.retry(Selection())
    depot.steps.drain()


def replay(depot):
    depot.api.subscriptions.replay("ship", datetime(2000, 1, 1, tzinfo=UTC))
    assert depot.api.subscriptions.finish(60)


def test_a_patterns_key_keeps_its_order_behind_a_letter_in_the_filter(depot):
    depot.api.control.add_detour("Sale", "copy")
    depot.bus.send_many(map(Packed, ["one", "fraud", "three"]))
    depot.steps.drain()
    with pytest.raises(Refused, match="end that first"):
        depot.api.stuck.abort("7")
    with pytest.raises(Refused, match="in a detour's filter"):
        next(depot.api.mending.paced(Selection(), 10))
    depot.refused.clear()
    retry_all(depot)
    assert depot.sold == ["one", "fraud", "three"]


def test_a_request_that_a_filter_drops_is_answered(depot):
    depot.api.control.add_detour("ship", "gate")
    depot.bus.send(Packed("tea"), reply_to="interplay.answers")
    depot.steps.drain()
    assert depot.faults == ["ignored"]


def test_an_event_that_another_has_handled_is_not_cancelled_after_the_filter(depot):
    depot.api.control.add_detour("ship", "mark")
    id = depot.bus.send(Packed("tea"))
    for name in "Sale", "Sale", "ship", "mark":
        depot.steps.run(name)
    assert depot.bus.cancel(id) == 0
    depot.steps.drain()
    assert depot.shipped == ["tea!"]


@pytest.mark.parametrize("has_passed", [False, True])
def test_what_was_cancelled_in_a_detour_is_not_replayed_and_can_be_sent_again(depot, has_passed):
    depot.api.control.add_detour("ship", "mark")
    depot.bus.send(Packed("tea"), id="m", correlation_id="c")
    for name in ["Sale", "Sale", "ship", *["mark"] * has_passed]:
        depot.steps.run(name)
    depot.bus.cancel(correlation_id="c")
    replay(depot)
    depot.steps.drain()
    assert depot.shipped == []
    depot.bus.send(Packed("tea"), id="m", replace=True)
    depot.steps.drain()
    assert depot.shipped == ["tea!"]


def test_a_restored_letter_is_not_filtered_twice(depot):
    depot.api.control.add_detour("ship", "mark")
    depot.unshippable.add("tea!")
    id = depot.bus.send(Packed("tea"))
    depot.steps.drain()
    depot.api.mending.discard(Selection())
    depot.api.mending.restore(id)
    with pytest.raises(Refused, match="begun or finished"):
        depot.api.stuck.cancel(id)
    depot.unshippable.clear()
    retry_all(depot)
    assert depot.shipped == ["tea!"]


@pytest.mark.parametrize("item", ["fraud", "heavy"], ids=["in the filter", "after it"])
def test_a_replay_honours_an_edit_in_a_detour(depot, item):
    depot.api.control.add_detour("ship", "copy")
    depot.unshippable.add("heavy")
    id = depot.bus.send(Packed(item))
    depot.steps.drain()
    depot.api.mending.edit(id, b'{"item": "fixed", "order": "7"}')
    retry_all(depot)
    depot.api.control.remove_detour("ship")
    depot.unshippable.clear()
    replay(depot)
    depot.steps.drain()
    assert depot.shipped == ["fixed", "fixed"]


@pytest.mark.parametrize("by_operator", [False, True])
def test_cancelling_withdraws_all_that_the_filter_made_of_a_message(store_url, by_operator):
    bus, shipped = Bus("depot", store_url), []

    @bus.handler
    def ship(packed: Packed) -> None:
        shipped.append(packed.item)

    @bus.handler(on="interplay.whole", to="interplay.halves")
    def halve(packed: Packed) -> list[Packed]:
        return [Packed(f"{packed.item} {half}") for half in (1, 2)]

    with closing(bus), closing(Steps(bus)) as steps, closing(Operations(store_url)) as api:
        api.control.add_detour("ship", "halve")
        cancelled, _ = bus.send_many([Packed("cancelled"), Packed("kept")])
        assert steps.run("ship") and steps.run("halve")
        assert api.stuck.cancel(cancelled) if by_operator else bus.cancel(cancelled) == 1
        steps.drain()
    assert shipped == ["kept 1", "kept 2"]


def test_a_timeout_does_not_overtake_a_part_that_is_with_the_filter(store_url):
    bus, groups = Bus("depot"), []

    @bus.aggregator(by="order", size=3, timeout=60)
    def load(group: Group[Packed]) -> None:
        groups.append([each.item for each in group])

    @bus.handler(on="interplay.unchecked", to="interplay.checked")
    def check(packed: Packed) -> Packed:
        return packed

    with Harness(bus, store=store_url) as test, closing(Operations(store_url)) as api:
        bus.send(Packed("early"))
        test.drain()
        api.control.add_detour("load", "check")
        api.control.pause("check")
        bus.send(Packed("in time"))
        test.advance(61)
        bus.send(Packed("late"))
        api.control.resume("check")
        test.drain()
        assert (groups, [each.reason for each in test.dead]) == ([["early", "in time"]], ["late"])


def test_a_conversation_is_cancelled_while_its_first_message_runs_in_the_filter(depot):
    depot.api.control.add_detour("ship", "mark")
    id = depot.bus.send(Packed("tea"))
    depot.steps.run("ship")
    running = depot.steps.claim("mark")
    depot.bus.cancel(correlation_id=id)
    assert depot.steps.run("mark", running)
    depot.steps.drain()
    assert depot.shipped == []


def test_a_cancelled_request_is_answered_when_the_detour_ends_while_its_filter_runs(store_url):
    bus, faults = Bus("depot", store_url), []

    @command("interplay.weigh")
    @dataclass
    class Weigh:
        pass

    @bus.handler
    def weigh(request: Weigh) -> None:
        pass

    @bus.handler(on="interplay.uncopied", to="interplay.copied")
    def copy(envelope: Envelope) -> Envelope:
        return envelope

    @bus.handler(on="interplay.answers")
    def hear(fault: Fault) -> None:
        faults.append(fault.reason)

    with closing(bus), closing(Steps(bus)) as steps, closing(Operations(store_url)) as api:
        api.control.add_detour("weigh", "copy")
        id = bus.send(Weigh(), reply_to="interplay.answers")
        steps.run("weigh")
        assert steps.claim("copy")
        bus.cancel(correlation_id=id)
        api.control.remove_detour("weigh")
        steps.drain()
    assert faults == ["cancelled"]
