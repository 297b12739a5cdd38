"""Cancellations that meet claims and settlements half-way."""

from contextlib import closing

from postroad.core.messages.outgoing import prepare
from tests.stores.rig import Job, Part, numbers
from tests.support.database import connect
from tests.support.records import unfinished


def test_a_cancellation_that_rolls_back_keeps_a_delayed_message_in_its_place(postgres_harness):
    harness = postgres_harness
    harness.append(Job("a", 1), delay=10)
    harness.append(Job("a", 2), delay=11)
    harness.claim()
    with closing(connect(harness.url)) as tx:
        assert harness.bus.cancel("1", tx=tx) == 1
        harness.advance(20)
        assert harness.claim() == []
    assert harness.drain() == [1, 2]


def test_a_cancelled_run_withdraws_only_what_it_sent_itself(harness):
    harness.append(Part("p"), id="first")
    [running] = harness.claim(name="parts")
    harness.store.append([[prepare(Job("a", 1), "test", {}, running)]])  # as another subscriber would
    claimed = harness.claim()
    assert harness.bus.cancel(correlation_id="first") == 0
    settlement = harness.settlement([running])
    settlement.outgoing = [prepare(Job("b", 2), "test", {}, running)]
    settlement.outgoing[0].sender = harness.ids["parts"]
    harness.store.commit([settlement])
    assert ([each.id for each in unfinished(harness)], numbers(claimed)) == (["1"], [1])
    harness.finish(claimed)
