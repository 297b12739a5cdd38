"""Retries and dead letters after a handler raises."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import psycopg
import pytest

from postroad import Bus, Context, Reject, Retry, event
from tests.support.database import connection_type, execute, query
from tests.support.records import bodies, dead_letters, failures, unfinished
from tests.worker.inline import drain

ONCE = Retry(attempts=1)


@event("retries.job", key="key")
@dataclass
class Job:
    number: int
    key: str | None = "a"


@event("retries.done")
@dataclass
class Done:
    number: int


def test_a_traceback_begins_at_the_handler(any_bus):
    @any_bus.handler(retry=ONCE)
    def blocking(job: Job) -> None:
        raise ValueError

    @any_bus.handler(retry=ONCE)
    async def awaited(job: Job, ctx: Context) -> None:
        ctx.send("no message")

    any_bus.send(Job(1))
    drain(any_bus)

    kept = query(any_bus.store.address.url, "select traceback from postroad.failure")
    assert {text.splitlines()[1].rpartition(" in ")[2] for (text,) in kept} == {"blocking", "awaited"}


def test_a_failure_is_retried_after_a_backoff_and_its_key_waits_for_it(any_bus):
    bus, runs = any_bus, []

    @bus.handler(retry=Retry(attempts=3, delay=0.05))
    def take(job: Job, ctx: Context) -> None:
        runs.append((job.number, ctx.attempt, ctx.id, time.time()))
        ctx.send(Done(job.number))
        if job.number == 1 and ctx.attempt < 3:
            raise ValueError(f"attempt {ctx.attempt}")

    ids = bus.send_many([Job(1), Job(2)])
    drain(bus)

    assert [run[:3] for run in runs] == [(1, 1, ids[0]), (1, 2, ids[0]), (1, 3, ids[0]), (2, 1, ids[1])]
    assert runs[2][3] - runs[0][3] >= 0.05 + 0.075
    assert bodies(bus.store.address, "retries.done") == [{"number": 1}, {"number": 2}]
    assert failures(bus.store.address) == ["ValueError: attempt 1", "ValueError: attempt 2"]


def test_a_dead_letter_holds_its_own_key_unless_it_is_skipped(bus):
    def take(job: Job) -> None:
        if job.number == 1:
            raise ValueError("always")
        if job.number == 4:
            raise Reject("never")

    for on_dead in ("hold", "skip"):
        bus.handler(take, name=on_dead, on_dead=on_dead, retry=Retry(attempts=2, delay=0))
    bus.send_many([Job(1), Job(2), Job(3, "b"), Job(4, None), Job(5, None)])
    drain(bus)

    left = [(each.body["number"], *each[:1], *each[3:6]) for each in unfinished(bus.store.address)]
    assert left == [
        (1, "hold", "failed", "ValueError: always", 2),
        (1, "skip", "failed", "ValueError: always", 2),
        (2, "hold", None, None, 0),
        (4, "hold", "failed", "Reject: never", 1),
        (4, "skip", "failed", "Reject: never", 1),
    ]


@pytest.mark.parametrize("has_db", [False, True])
def test_only_the_bad_message_in_a_batch_handlers_list_fails(bus, has_db):
    url = bus.store.address.url
    query(url, "create table effect (number integer)")

    def without_db(jobs: list[Job]) -> list[Done]:
        if any(job.number == 50 for job in jobs):
            raise ValueError("fifty")
        return [Done(job.number) for job in jobs]

    def with_db(jobs: list[Job], db: connection_type(url)) -> list[Done]:
        for job in jobs:
            execute(db, "insert into effect values (?)", job.number)
        return without_db(jobs)

    bus.handler(with_db if has_db else without_db, retry=ONCE)
    bus.send_many(Job(number, f"k{number % 10}") for number in range(100))
    drain(bus)

    held = [60, 70, 80, 90]
    handled = [number for number in range(100) if number not in [50, *held]]
    assert [(each.body["number"], each.attempts) for each in unfinished(url)] == [
        (50, 1),
        *((n, 0) for n in held),
    ]
    assert sorted(done["number"] for done in bodies(url, "retries.done")) == handled
    assert query(url, "select number from effect order by 1") == [(n,) for n in handled if has_db]


class BrokenStr(Exception):
    def __str__(self):
        raise SystemExit


class BrokenGetattr(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


def unusual_errors():
    return [
        SystemExit(3),
        KeyboardInterrupt(),
        GeneratorExit(),
        StopIteration(),
        asyncio.CancelledError(),
        MemoryError(),
        TimeoutError(),
        BaseExceptionGroup("several", [SystemExit(), ValueError()]),
        ValueError("NUL \0 and a lone surrogate \ud800"),
        SyntaxError("odd", (1, 2, 3, 4)),
        BrokenStr(),
        BrokenGetattr(),
    ]


def test_whatever_a_handler_raises_makes_one_dead_letter_and_stops_nothing(bus, caplog):
    url, count = bus.store.address.url, len(unusual_errors())

    def blocking(job: Job) -> Done:
        if job.number < count:
            raise unusual_errors()[job.number]
        return Done(job.number)

    async def awaiting(job: Job) -> Done:
        return blocking(job)

    def with_db(job: Job, db: connection_type(url)) -> Done:
        return blocking(job)

    async def awaiting_with_db(job: Job, db: connection_type(url)) -> Done:
        return blocking(job)

    for function in (blocking, awaiting, with_db, awaiting_with_db):
        bus.handler(function, retry=ONCE, on_dead="skip")
    bus.send_many(map(Job, range(count + 1)))
    drain(bus)

    assert Counter(letter.subscription for letter in dead_letters(url)) == dict.fromkeys(
        bus.subscriptions, count
    )
    assert bodies(url, "retries.done") == [{"number": count}] * 4
    assert b"ValueError: NUL \\x00 and a lone surrogate \\ud800" in caplog.text.encode()


def test_an_exception_with_a_megabyte_of_text_is_one_dead_letter_with_the_text_cut(bus):
    @bus.handler(retry=ONCE)
    def take(job: Job) -> None:
        raise ValueError("start" + "x" * 1_000_000 + "end")

    bus.send(Job(1))
    drain(bus)

    [letter] = dead_letters(bus.store.address)
    assert letter.error.startswith("ValueError: startx") and letter.error.endswith("xend")
    assert "characters cut" in letter.error
    [lengths] = query(bus.store.address.url, "select length(error), length(traceback) from postroad.failure")
    assert max(lengths) < 10_000


def test_a_handler_that_returns_no_message_fails_with_the_remedy(sqlite_bus):
    @sqlite_bus.handler(retry=ONCE)
    def take(job: Job):
        return True

    sqlite_bus.send(Job(1))
    drain(sqlite_bus)
    assert "bool is not a message: mark its class" in dead_letters(sqlite_bus.store.address)[0].error


def test_a_deferred_constraint_fails_only_the_message_that_broke_it(any_bus):
    bus, url = any_bus, any_bus.store.address.url
    query(url, "create table parent (id integer primary key)")
    query(
        url, "create table child (number integer, id integer references parent deferrable initially deferred)"
    )

    @bus.handler(retry=Retry(attempts=2, delay=0), on_dead="skip")
    def take(job: Job, db: connection_type(url)) -> None:
        execute(db, "insert into child values (?, ?)", job.number, 7 if job.number == 77 else None)

    bus.send_many(map(Job, range(150)))
    drain(bus)

    assert [(each.body["number"], each.attempts) for each in unfinished(url)] == [(77, 2)]
    assert len(failures(url)) == 2
    assert query(url, "select number from child order by 1") == [(n,) for n in range(150) if n != 77]


def test_a_deadlock_spends_no_attempt(postgres_url):
    query(postgres_url, "create table account as select generate_series(0, 1) as id, 0 as cents")
    both_hold_one, runs = threading.Barrier(2, timeout=30), []

    def transfer(first):
        def take(job: Job, db: psycopg.Connection) -> None:
            runs.append(first)
            db.execute("set local deadlock_timeout = '20ms'")
            db.execute("update account set cents = cents + 1 where id = %s", [first])
            if runs.count(first) == 1:
                both_hold_one.wait()
            db.execute("update account set cents = cents + 1 where id = %s", [1 - first])

        return take

    with closing(Bus("bank", postgres_url)) as bus:
        for first in (0, 1):
            bus.handler(transfer(first), name=f"from{first}", retry=ONCE)
        bus.send(Job(1))
        drain(bus)

    assert len(runs) > 2
    assert (unfinished(postgres_url), failures(postgres_url)) == ([], [])
    assert query(postgres_url, "select cents from account") == [(2,), (2,)]


def test_an_async_handler_is_cancelled_at_its_timeout(bus):
    unwound = []

    @bus.handler(timeout=0.1, retry=Retry(attempts=2, delay=0))
    async def take(job: Job, ctx: Context) -> None:
        ctx.send(Done(job.number))
        try:
            await asyncio.sleep(600)
        finally:
            unwound.append(ctx.attempt)

    bus.send(Job(1))
    drain(bus)

    assert unwound == [1, 2]
    assert failures(bus.store.address) == ["HandlerTimeout: the handler ran past its timeout of 0.1 s"] * 2
    assert bodies(bus.store.address, "retries.done") == []
