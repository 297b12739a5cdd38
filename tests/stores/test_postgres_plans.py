"""A session caches its query plans, which must stay fast even if they were made for an empty queue."""

from collections import Counter
from contextlib import closing

import psycopg
import pytest

from postroad.core.messages.delivery import Delivery
from postroad.core.runs.settlement import StateWrite
from postroad.core.waits import PatternWait
from postroad.stores.postgres.store import CLAIM, QUERIES
from postroad.stores.postgres.transaction import settle_arguments
from tests.stores.rig import Job
from tests.support.database import connect, rows_read


def rows_read_for_a_batch(harness, session, token):
    """Claims, settles with every kind of effect, and commits."""
    read = Counter()
    with rows_read(session, read):
        claim_and_settle(harness, session, token)
    session.commit()
    return read


def claim_and_settle(harness, session, token):
    rows = session.execute(CLAIM, [harness.ids["jobs"], 1, token, 1, 10, 7.0, True, 10**6, 10**6, 1000])
    *finished, failed = sorted((Delivery(*row) for row in rows), key=lambda each: each.position)
    harness.claimants[token] = (harness.ids["jobs"], 1)
    settlement = harness.settlement(finished, [(failed, harness.failed(failed))])
    settlement.wakes, settlement.cancelled = [PatternWait(1, "nothing", "a")], ["no timer"]
    settlement.writes = [StateWrite("a", "part", b"1")]
    session.execute(QUERIES.settle, settle_arguments(settlement))


@pytest.mark.parametrize("seen", [None, 0, 1, 9], ids="statistics of {} rows".format)
def test_a_batch_reads_no_more_rows_once_there_is_a_backlog(postgres_harness, seen):
    harness = postgres_harness
    harness.append(*(Job(str(number), number) for number in range(10)))
    harness.finish(harness.claim(size=10 - (seen or 0)))
    if seen is not None:
        with psycopg.connect(harness.url, autocommit=True) as vacuumer:
            vacuumer.execute("vacuum analyze")
    with closing(connect(harness.url)) as session:
        harness.append(*(Job(str(number), number) for number in range(10, 20)))
        rows_read_for_a_batch(harness, session, 1)
        harness.append(*(Job("dead", number) for number in range(1000, 2000)))
        harness.append(*(Job(str(number), number) for number in range(2000, 3000)))
        harness.append(*(Job(str(number), number) for number in range(3000, 4000)), delay=100)
        firsts = harness.claim(size=1, batches=2020)
        harness.store.commit([harness.settlement(kept=[(first, harness.dead(first)) for first in firsts])])
        harness.append(*(Job(str(number), number) for number in range(4000, 5000)))
        harness.claim(size=1)  # marks the messages behind the first dead letter as held
        rows_read_for_a_batch(harness, session, 2)  # this also clears dead rows from the indexes
        read = rows_read_for_a_batch(harness, session, 3)
        assert read.total() < 300, read.most_common(3)


@pytest.mark.parametrize("seen", [0, 1, 100, 1000], ids="planned with {} rows".format)
@pytest.mark.parametrize("analyzed", [False, True])
def test_clearing_a_key_reads_no_other_keys_state(postgres_harness, seen, analyzed):
    add = """insert into postroad.state (subscription, key, part, value, created_at)
        select 1, n, '', repeat('x', 300)::bytea, 0 from generate_series(%s::integer, %s::integer) as n"""
    clear = """select postroad.write_state(1, 0, '["1", "2"]', '[]')"""
    with closing(connect(postgres_harness.url)) as session:
        session.execute("set enable_seqscan = off; set enable_bitmapscan = off")  # as `settle` does
        session.execute("set plan_cache_mode = force_generic_plan")
        session.execute(add, [1, seen])
        if analyzed:
            session.execute("analyze postroad.state")
        session.execute(clear)
        session.execute(add, [seen + 1, 3000])
        read = Counter()
        with rows_read(session, read):
            session.execute(clear)
        assert read.total() < 10, read
        assert session.execute("select count(*) from postroad.state").fetchone() == (2998,)
