import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from postroad import Bus, DeclarationError, Envelope
from postroad.operations import Refused
from postroad.stores.queues import backlog_jobs
from postroad.stores.queues.backlog_jobs import BacklogJobs
from postroad.testing import Harness
from tests.subscriptions.messages import Bill, Closed, Opened, collect, numbers
from tests.support import database
from tests.support.waiting import eventually


def test_a_subscription_starts_now_at_the_earliest_or_at_a_time(new_bus, drain):
    early = new_bus("early")
    early.send_many([Opened("a", 1), Closed("a", 2), Bill("a")])
    early.send(Opened("a", 9), id="x", expires=datetime(2001, 1, 1, tzinfo=UTC))
    early.send(Opened("a", 8), id="x")  # a conflict
    middle = datetime.now(UTC)
    early.send(Opened("a", 3))
    early.send(Opened("a", 7), delay=3600)

    bus = new_bus()
    now = collect(bus, "now", Opened)
    earliest = collect(bus, "earliest", Opened | Closed, start="earliest")
    timed = collect(bus, "timed", Envelope, on="job.#", start=middle)
    bus.send(Opened("a", 4))
    left = drain(bus)
    drain(bus)

    assert (numbers(now), numbers(earliest)) == ([4], [1, 2, 3, 4])
    assert [each.data["n"] for each in timed] == [3, 4]
    assert {each.subscription for each in left if each.state == "scheduled"} == {"earliest", "timed"}


def test_a_start_in_the_future_is_refused(new_bus):
    bus = new_bus()
    collect(bus, "later", Opened, start=datetime.now(UTC) + timedelta(days=1))
    with pytest.raises(DeclarationError, match="future"):
        bus.register()


def test_a_replay_survives_interruptions_and_pruning(new_bus, monkeypatch):
    monkeypatch.setattr(backlog_jobs, "STEP", 7)
    early = new_bus("early", retention=0)
    early.send_many(Opened("a", n) for n in range(30))
    bus = new_bus(retention=0)
    collect(bus, "late", Opened, start="earliest")
    [id] = bus.application().start().values()
    bus.store.presence.join(1, "shop", 1)

    sent = 30
    while jobs := (fresh := BacklogJobs(bus.store.database, bus.store.notify))._pending():
        assert bus.store.claim(id, 1, 1, 1, 10) == []
        bus.send(Opened("a", sent))
        sent += 1
        list(bus.store.pruning.prune())
        fresh._step(jobs[0])
        fresh._step(jobs[0])  # as a second supervisor would

    assert [each.envelope().data["n"] for each in bus.store.claim(id, 1, 1, 1, 500)] == [*range(sent)]
    assert sent > 35


@pytest.mark.parametrize("has_sent", [True, False])
def test_a_replay_waits_for_transactions_that_cannot_see_the_subscription(postgres_url, has_sent):
    with closing(Bus("early", postgres_url)) as early, closing(Bus("shop", postgres_url)) as bus:
        seen = collect(bus, "late", Opened, start="earliest")
        early.send(Opened("a", 1))
        with database.connect(postgres_url) as tx:
            if has_sent:
                early.send(Opened("a", 2), tx=tx)
            else:
                tx.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                tx.execute("select 1")
            bus.register()
            assert not bus.store.backlog_jobs.work(0.2)
            if not has_sent:
                early.send(Opened("a", 2), tx=tx)
        early.send(Opened("a", 3))
        with Harness(bus, store=postgres_url) as test:
            test.drain()
    assert numbers(seen) == [1, 2, 3]


def test_the_replay_meets_live_messages_without_a_gap_a_duplicate_or_reordering(project, new_bus):
    early = new_bus("early")
    early.send_many(Opened("old", n) for n in range(6000))
    project.query("create table seen (place integer primary key autoincrement, job text, n integer)")
    project.load("tests.subscriptions.apps.late")
    stop, sent = threading.Event(), {"old": 6000}

    def produce(job):
        sent[job] = 0
        with closing(database.connect(project.url)) as tx:
            while not stop.wait(0.005):
                early.send(Opened(job, sent[job]), tx=tx)
                stop.wait(0.001)
                tx.commit()
                sent[job] += 1

    producers = [threading.Thread(target=produce, args=[job]) for job in "ab"]
    for producer in producers:
        producer.start()
    try:
        first = project.start()
        eventually(lambda: project.query("select 1 from postroad.delivery limit 1"))
        first.kill()
        service = project.start("--workers", 2)
        eventually(lambda: project.query("select count(*) from seen")[0][0] > 6000)
    finally:
        stop.set()
        for producer in producers:
            producer.join()
    eventually(lambda: not project.query("select 1 from postroad.delivery limit 1"))
    service.stop()

    for job, count in sent.items():
        assert project.query("select n from seen where job = ? order by place", job) == [
            (n,) for n in range(count)
        ]


def test_a_time_range_is_replayed_to_one_subscription(new_bus, drain, ops):
    bus = new_bus()
    seen, other = collect(bus, "report", Opened), collect(bus, "other", Opened)
    collect(bus, "biller", Bill)
    times = []
    for n in range(4):
        times.append(datetime.now(UTC))
        bus.send(Opened("a", n))
    drain(bus)
    bus.send(Opened("a", 4))

    ops.subscriptions.replay("report", times[1], times[3])
    assert [each.name for each in ops.status().subscriptions if each.catching_up] == ["report"]
    drain(bus)

    assert (numbers(seen), numbers(other)) == ([0, 1, 2, 3, 1, 2, 4], [0, 1, 2, 3, 4])
    with pytest.raises(Refused, match="never replayed"):
        ops.subscriptions.replay("biller", times[0])
    with pytest.raises(Refused, match="empty"):
        ops.subscriptions.replay("report", times[2], times[1])
