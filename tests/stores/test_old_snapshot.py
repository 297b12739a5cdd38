"""An open snapshot, as of `pg_dump`, keeps every dead row. No hot query may read more for that."""

from collections import Counter
from contextlib import closing

import pytest

from postroad.core.messages.outgoing import prepare
from postroad.stores.postgres.database import session
from postroad.stores.postgres.store import CLAIM
from postroad.stores.queues import lag, workers
from tests.stores.rig import RETRY_DELAY, Job
from tests.support.database import connect, rows_read

HISTORY = 2000


@pytest.fixture
def harness(postgres_harness):
    with closing(connect(postgres_harness.url)) as dump:
        dump.execute("set transaction isolation level repeatable read")
        dump.execute("select")
        yield postgres_harness


def one_at_a_time(harness):
    for number in range(HISTORY // 4):
        harness.append(Job(str(number % 3), number))
        harness.finish(harness.claim())


def a_backlog(harness):
    harness.append(*(Job(str(number), number) for number in range(HISTORY)))
    assert len(harness.drain(size=100)) == HISTORY


def a_hot_key(harness):
    harness.append(*(Job("0", number) for number in range(HISTORY)))
    assert len(harness.drain(size=100)) == HISTORY


def tenants_and_priorities(harness):
    options = [{"tenant": str(number % 500), "priority": number % 3} for number in range(HISTORY)]
    harness.store.append([[prepare(Job(str(n), n), "test", each) for n, each in enumerate(options)]])
    assert len(harness.drain(size=100)) == HISTORY


def timers(harness):
    harness.append(*(Job(str(number), number) for number in range(HISTORY)), delay=5)
    harness.advance(6)
    assert len(harness.drain(size=1000)) == HISTORY


def retries_and_waits(harness):
    harness.append(*(Job(str(number), number) for number in range(HISTORY)))
    claimed = harness.claim(size=HISTORY)
    kept = [
        (each, harness.failed(each) if each.message % 2 else harness.waiting(each, "p")) for each in claimed
    ]
    harness.store.commit([harness.settlement(kept=kept)])
    harness.advance(RETRY_DELAY + 1)
    assert len(harness.drain(size=1000)) == HISTORY


@pytest.mark.parametrize(
    "history", [one_at_a_time, a_backlog, a_hot_key, tenants_and_priorities, timers, retries_and_waits]
)
def test_finished_messages_are_not_read_again(harness, history):
    history(harness)
    for number in range(-17, 0):  # The lowest position is brought up to date only now and then.
        harness.advance(1)
        harness.append(Job(None, number))
        harness.finish(harness.claim())
    harness.append(Job("0", 9000), Job("1", 9001), tenant="1")
    harness.append(Job("2", 9002))

    id, read = harness.ids["jobs"], Counter()
    with closing(connect(harness.url)) as db, rows_read(db, read):
        assert db.execute("select postroad.with_work(%s::integer[])", [[id]]).fetchall()
        assert len(db.execute(CLAIM, [id, 1, 7, 1, 100, 7.0, True, 10**6, 10**6, 1000]).fetchall()) == 3
        session(db)("set local enable_seqscan = off")
        session(db)(lag.QUERIES.lag, id=id)
        session(db)(workers.QUERIES.known)
    assert read.total() < 300, read.most_common(3)
