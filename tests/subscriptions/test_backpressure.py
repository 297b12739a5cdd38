import asyncio
import os
import subprocess
import threading
import time
from contextlib import closing

import pytest

from postroad import Bus, Overloaded, Reject
from postroad.core.messages.outgoing import prepare
from postroad.sending.intake import Intake
from tests.subscriptions.messages import Bill, Closed, Opened, collect, numbers
from tests.support import database
from tests.support.markers import notes
from tests.support.waiting import eventually

SOAK_SECONDS = float(os.environ.get("POSTROAD_SOAK_SECONDS", "2"))


def test_a_send_at_the_limit_raises_and_stores_nothing(new_bus, drain, store_url):
    seen = collect(bus := new_bus(), "slow", Opened, max_pending=3)
    bus.register()
    producer = new_bus("producer", send_timeout=0.02)
    for n in range(3):
        producer.send(Opened("a", n))

    with pytest.raises(Overloaded, match="slow is at its max_pending of 3"):
        producer.send(Opened("a", 9))
    with pytest.raises(Overloaded):
        asyncio.run(producer.asend_many([Closed("a"), Opened("a", 9)]))
    with closing(database.connect(store_url)) as tx:
        with pytest.raises(Overloaded):
            producer.send(Opened("a", 9), tx=tx)
        producer.send(Closed("a"), tx=tx)  # other channels are open, and the transaction is usable
        tx.commit()

    drain(bus)
    producer.send(Opened("a", 3))
    drain(bus)
    assert numbers(seen) == [0, 1, 2, 3]


def test_a_send_waits_for_room_and_one_that_is_cancelled_is_not_made(new_bus, drain):
    seen = collect(worker := new_bus(), "slow", Opened, max_pending=1)
    worker.send(Opened("a", 0))
    producer = new_bus("producer", send_timeout=120)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(producer.asend(Opened("a", 9)), 0.1))

    waiting = threading.Thread(target=producer.send, args=[Opened("a", 1)])
    waiting.start()
    waiting.join(0.1)
    assert waiting.is_alive()
    drain(worker)
    waiting.join()
    drain(worker)
    assert numbers(seen) == [0, 1]


def test_intake_and_a_sqlite_transaction_never_wait(sqlite_url):
    with closing(Bus("shop", sqlite_url, send_timeout=3600)) as bus:
        collect(bus, "slow", Opened, max_pending=1)
        with closing(database.connect(sqlite_url)) as tx:
            bus.send(Opened("a"), tx=tx)  # the store's first use
            tx.commit()
            tx.execute("begin immediate")
            with pytest.raises(Overloaded):
                bus.send(Opened("a"), tx=tx)
        intake = Intake(bus.application(), 1, "source", threading.Event(), lambda: None)
        with pytest.raises(Overloaded):
            intake.accept([prepare(Opened("a"), "source", {})])


def test_without_a_limit_a_send_asks_nothing_more_and_still_learns_of_one(new_bus, monkeypatch):
    producer = new_bus("producer", send_timeout=0)
    producer.send(Opened("a"))
    with monkeypatch.context() as patch:
        patch.setattr(producer.store.database, "reading", None)
        producer.send(Opened("a"))

    collect(bus := new_bus(), "slow", Opened, max_pending=1)
    bus.register()
    producer.send(Opened("a"))
    with pytest.raises(Overloaded):
        producer.send(Opened("a"))


def test_a_retrying_key_fills_the_backlog_and_a_dead_one_does_not(new_bus, harness):
    bus = new_bus(send_timeout=0)

    @bus.handler(max_pending=3)
    def bill(message: Bill) -> None:
        raise Reject("no") if message.job == "dead" else ConnectionError()

    with harness(bus) as test:
        for job in ["dead"] * 5 + ["retrying"] * 3:
            bus.send(Bill(job))
            test.drain()
        with pytest.raises(Overloaded):
            bus.send(Bill("another"))


def test_in_a_harness_a_waiting_send_does_the_workers_part(new_bus, harness):
    seen = collect(bus := new_bus(), "slow", Opened, max_pending=2, rate=1)
    with harness(bus) as test:
        for n in range(6):
            bus.send(Opened("a", n))
        assert (numbers(seen), len(test.waiting)) == ([0, 1, 2, 3], 2)


def pending(project, name):
    return project.query(
        "select count(*) from postroad.delivery d join postroad.subscription s on s.id = d.subscription "
        "where s.name = ?",
        name,
    )[0][0]


def test_upstream_pauses_while_others_go_on_and_a_full_cycle_does_not_deadlock(project):
    app = project.load("tests.subscriptions.apps.chain")
    app.bus.send_many(Opened("a", n) for n in range(200))
    app.bus.send_many(Bill(job, 2) for job in "abcd")
    project.start()

    eventually(lambda: len(notes(project, "bystander")) == 200 and len(notes(project, "pong")) == 4 * 14)
    eventually(lambda: pending(project, "downstream") >= 10)
    assert (pending(project, "downstream"), pending(project, "upstream")) == (10, 190)

    (project.folder / "go").touch()
    eventually(lambda: notes(project, "downstream") == [str(n) for n in range(200)])


def test_concurrency_and_rate_hold_across_workers(project):
    app = project.load("tests.subscriptions.apps.limits")
    project.start("--workers", 2).ready(2)
    began = time.time()
    app.bus.send_many(Opened(str(n)) for n in range(40))
    eventually(lambda: len(notes(project, "narrow")) == 80 and len(notes(project, "rate_limited")) == 40)

    changes = list(map(int, notes(project, "narrow")))
    assert 2 <= max(sum(changes[:end]) for end in range(80)) <= 3
    for count, at in enumerate(sorted(map(float, notes(project, "rate_limited"))), 1):
        assert count <= 3 + (at - began) * 40


def resident_kib(pids):
    return sum(
        map(int, subprocess.check_output(["ps", "-o", "rss=", "-p", ",".join(map(str, pids))]).split())
    )


def test_a_producer_ten_times_faster_than_its_consumer(project):
    """POSTROAD_SOAK_SECONDS sets how long it runs."""
    app = project.load("tests.subscriptions.apps.slow_consumer")
    service = project.start().ready()
    processes = [os.getpid(), service.process.pid, *service.workers()]
    sent, backlogs, memory = [], [], []
    end = time.monotonic() + SOAK_SECONDS
    while time.monotonic() < end or len(memory) < 2 or max(backlogs) < 25:
        message = Opened("hot" if len(sent) % 3 else str(len(sent)), len(sent))
        app.bus.send(message)
        sent.append(f"{message.job}:{message.n}")
        time.sleep(0.002)  # the producer offers 500 a second, and the consumer takes 50
        if len(sent) % 10 == 0:
            backlogs.append(pending(project, "consume"))
        if len(sent) % 50 == 0:
            memory.append(resident_kib(processes))
    eventually(lambda: len(notes(project, "consumed")) >= len(sent))

    consumed = notes(project, "consumed")
    print(f"sent {len(sent)}, backlog at most {max(backlogs)}, memory {memory[0]} to {max(memory)} KiB")
    assert sorted(consumed) == sorted(sent)
    assert [each for each in consumed if "hot" in each] == [each for each in sent if "hot" in each]
    assert 25 <= max(backlogs) <= 50
    assert max(memory) - memory[0] < 20 * 1024
