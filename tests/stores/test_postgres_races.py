"""Interleavings that only PostgreSQL allows, each held still with an open transaction."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from postroad import StoreUnavailable
from postroad.worker import failure_policy
from tests.stores.rig import Job, numbers
from tests.support.database import connect, query
from tests.support.waiting import eventually


def someone_awaits_a_lock(url):
    return query(
        url, "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    )


def test_a_wake_up_during_a_claim_lets_nothing_overtake(postgres_rig):
    rig = postgres_rig
    rig.append(Job("a", 1), Job("a", 2))
    [first] = rig.claim(size=1)
    rig.keep(first, rig.waiting(first, "p"))
    [first] = rig.claim(size=1)
    rig.keep(first, failure_policy.released(first))  # in line, with its wait on record
    rig.handle_part("p")

    with closing(connect(rig.url)) as waker, ThreadPoolExecutor() as threads:
        waker.execute("select postroad.read_notes(%s, 0)", [rig.ids["parts"]])
        claim = threads.submit(rig.claim)
        eventually(lambda: claim.done() or someone_awaits_a_lock(rig.url))
        waker.commit()
        assert numbers(claim.result()) == [1, 2]


def test_a_worker_frozen_in_the_middle_of_settling_is_taken_over(postgres_rig):
    rig = postgres_rig
    rig.append(Job("a", 1), Job("b", 2))
    first, second = (rig.settlement([each]) for each in rig.claim())
    released = []

    class Freezing(list):
        def __iter__(self):
            yield first
            released.append(rig.take_over())
            yield second

    with pytest.raises(StoreUnavailable):
        rig.store.commit(Freezing([first, second]))
    assert released == [2]
    assert numbers(rig.claim(worker=2)) == [1, 2]


def test_overlapping_batches_keep_their_order(postgres_rig):
    rig = postgres_rig
    with closing(connect(rig.url)) as tx, ThreadPoolExecutor() as threads:
        rig.bus.send(Job("z", 1), tx=tx)  # stalls the longer batch once it has its numbers
        longer = threads.submit(rig.append, Job("a", 2), Job("a", 3), Job("z", 1))
        eventually(lambda: someone_awaits_a_lock(rig.url))
        rig.append(Job("a", 2))
        tx.rollback()
        longer.result()
    assert numbers(rig.claim()) == [2, 3, 1]


def test_a_send_in_a_callers_transaction_hints_from_outside_it(postgres_rig):
    rig = postgres_rig
    with closing(connect(rig.url)) as listener, closing(connect(rig.url)) as tx:
        listener.autocommit = True
        listener.execute("listen postroad")
        rig.bus.send(Job("a", 1), tx=tx)
        assert len(list(listener.notifies(timeout=30, stop_after=1))) == 1
        assert not rig.has_work()
        tx.commit()
        assert rig.has_work()
