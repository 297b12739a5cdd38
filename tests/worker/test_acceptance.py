"""Thousands of payments with duplicates and transient failures, on three workers that are killed 20 times."""

import os
import random
import signal
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.support.database import connect, execute, is_sqlite
from tests.support.records import bodies, failures, unfinished
from tests.support.waiting import eventually

ACCOUNTS, KILLS, BATCH = 200, 20, 100

BUSY_WORKERS = """
    select distinct w.pid from postroad.delivery d join postroad.worker w on w.id = d.worker
    where d.claim is not null
"""


def kill_a_busy_worker(db, service, rng, killed):
    """Kill a worker that holds claimed messages, and return True. It is frozen first, to be sure of that."""

    def busy():
        alive = set(service.workers()) - killed  # A killed one is listed until the supervisor notices.
        return {pid for (pid,) in execute(db, BUSY_WORKERS)} & alive

    with suppress(IndexError, ProcessLookupError):
        victim = rng.choice(sorted(busy()))
        os.kill(victim, signal.SIGSTOP)
        is_busy = victim in busy()
        os.kill(victim, signal.SIGKILL if is_busy else signal.SIGCONT)
        if is_busy:
            killed.add(victim)
        return is_busy
    return False


def by_account(entries):
    numbers = {}
    for account, number in entries:
        numbers.setdefault(account, []).append(number)
    return numbers


@pytest.mark.timeout(600)
def test_the_balances_are_exact_after_duplicates_failures_and_kills(any_project):
    project, rng = any_project, random.Random(2)
    app = project.load("tests.worker.apps.bank")
    project.query("create table account (id integer primary key, cents bigint)")
    project.query(
        "create table entry (id integer primary key autoincrement, account integer, number integer)"
    )
    project.query("insert into account values " + ", ".join(f"({id}, 0)" for id in range(ACCOUNTS)))
    service = project.start("--workers", 3).ready(3)

    payments, killed = [], set()
    with closing(connect(project.url)) as db:
        if not is_sqlite(project.url):
            db.autocommit = True  # an open transaction would keep dead rows in the index that claims scan

        def count(table):
            return execute(db, f"select count(*) from {table}")[0][0]

        def kill_or_finish():
            return kill_a_busy_worker(db, service, rng, killed) or not count("postroad.delivery")

        while len(killed) < KILLS:
            start = len(payments)
            payments += [
                app.ApplyPayment(number, rng.randrange(ACCOUNTS), rng.randint(1, 99_999), number % 50 == 7)
                for number in range(start, start + BATCH)
            ]
            app.bus.send_many(payments[start:] + rng.choices(payments, k=BATCH // 10))
            moment = start + rng.randrange(BATCH // 2)
            eventually(lambda moment=moment: count("entry") >= moment)
            eventually(kill_or_finish)
        eventually(lambda: not count("postroad.delivery"), timeout=180)
    eventually(lambda: service.log.count("ended by signal 9") == KILLS)
    assert service.stop() == 0

    balances = Counter()
    for payment in payments:
        balances[payment.account] += payment.cents
    assert dict(project.query("select id, cents from account")) == balances
    in_order = by_account((payment.account, payment.number) for payment in payments)
    assert by_account(project.query("select account, number from entry order by id")) == in_order
    events = bodies(project, "payments.applied")
    assert by_account((event["account"], event["number"]) for event in events) == in_order
    assert failures(project).count("ConnectionError: a transient failure") == len(payments) // 50
    assert unfinished(project) == []
