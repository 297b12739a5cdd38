"""Interleavings that only PostgreSQL allows, each paused with an open transaction."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from postroad import Bus, StoreUnavailable, Workflow
from postroad.testing import Harness
from postroad.worker import failure_policy
from tests.stores.rig import Job, numbers
from tests.support.database import connect, query
from tests.support.waiting import eventually
from tests.time.messages import Order, Paid


def someone_awaits_a_lock(url):
    return query(
        url, "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    )


def test_a_wake_up_during_a_claim_lets_nothing_overtake(postgres_harness):
    harness = postgres_harness
    harness.append(Job("a", 1), Job("a", 2))
    [first] = harness.claim(size=1)
    harness.keep(first, harness.waiting(first, "p"))
    [first] = harness.claim(size=1)
    harness.keep(first, failure_policy.released(first))  # queued again, with its wait still recorded
    harness.handle_part("p")

    with closing(connect(harness.url)) as waker, ThreadPoolExecutor() as threads:
        waker.execute("select postroad.wake(%s, '{test.part}', '{p}')", [harness.ids["parts"]])
        claim = threads.submit(harness.claim)
        eventually(lambda: claim.done() or someone_awaits_a_lock(harness.url))
        waker.commit()
        assert numbers(claim.result()) == [1, 2]


def test_a_worker_frozen_in_the_middle_of_settling_is_taken_over(postgres_harness):
    harness = postgres_harness
    harness.append(Job("a", 1), Job("b", 2))
    first, second = (harness.settlement([each]) for each in harness.claim())
    released = []

    class Freezing(list):
        def __iter__(self):
            yield first
            released.append(harness.take_over())
            yield second

    with pytest.raises(StoreUnavailable):
        harness.store.commit(Freezing([first, second]))
    assert released == [2]
    assert numbers(harness.claim(worker=2)) == [1, 2]


def test_a_keys_state_is_cleared_whole_although_a_row_of_it_changes_meanwhile(postgres_harness):
    url, write = postgres_harness.url, "select postroad.write_state(1, 0, ?::json, ?::json)"
    query(url, write, "[]", '[{"key": "a", "part": "cancel", "value": ""}]')
    with closing(connect(url)) as canceller, ThreadPoolExecutor() as threads:
        canceller.execute("update postroad.state set value = '!'")
        clearing = threads.submit(query, url, write, '["a"]', "[]")
        eventually(lambda: someone_awaits_a_lock(url))
        canceller.commit()
        clearing.result()
    assert query(url, "select * from postroad.state") == []


def test_overlapping_batches_keep_their_order(postgres_harness):
    harness = postgres_harness
    with closing(connect(harness.url)) as tx, ThreadPoolExecutor() as threads:
        harness.bus.send(
            Job("z", 1), tx=tx
        )  # stalls the longer batch after it has taken its sequence numbers
        longer = threads.submit(harness.append, Job("a", 2), Job("a", 3), Job("z", 1))
        eventually(lambda: someone_awaits_a_lock(harness.url))
        harness.append(Job("a", 2))
        tx.rollback()
        longer.result()
    assert numbers(harness.claim()) == [2, 3, 1]


def test_a_send_in_a_callers_transaction_notifies_from_outside_it(postgres_harness):
    harness = postgres_harness
    with closing(connect(harness.url)) as listener, closing(connect(harness.url)) as tx:
        listener.autocommit = True
        listener.execute("listen postroad")
        harness.bus.send(Job("a", 1), tx=tx)
        assert len(list(listener.notifies(timeout=30, stop_after=1))) == 1
        assert not harness.has_work()
        tx.commit()
        assert harness.has_work()


def test_a_second_cancellation_during_the_first_leaves_nothing_under_way(postgres_url):
    bus = Bus("shop")

    @bus.workflow(by="order")
    async def fulfil(order: Order, flow: Workflow):
        await flow.receive(Paid)

    def commit_when_awaited(tx):
        eventually(lambda: someone_awaits_a_lock(postgres_url))
        tx.commit()

    with (
        Harness(bus, store=postgres_url) as test,
        closing(test.connect()) as tx,
        ThreadPoolExecutor() as threads,
    ):
        id = bus.send(Order("a"))
        test.drain()
        bus.cancel(correlation_id=id)
        bus.cancel(correlation_id=id, tx=tx)
        committed = threads.submit(commit_when_awaited, tx)
        test.drain()
        committed.result()
        assert [each.value for each in bus.watch(id)] == [Order("a")]
