"""10,000 payments with repeats and passing failures, on three workers that are killed 20 times."""

import os
import random
import signal
from collections import Counter
from contextlib import closing, suppress

import pytest

from tests.support.database import connect, execute, is_sqlite
from tests.support.records import bodies, failures, unfinished
from tests.support.waiting import eventually

PAYMENTS, ACCOUNTS, KILLS, WAVES = 10_000, 200, 20, 40

BANK = """
@command("payments.apply", key="account", id="number")
@dataclass
class ApplyPayment:
    number: int
    account: int
    cents: int
    fails_once: bool

@event("payments.applied", key="account")
@dataclass
class PaymentApplied:
    number: int
    account: int

bus = Bus("payments")

@bus.handler(retry=Retry(delay=0.01))
def apply(payment: ApplyPayment, db: Db, ctx: Context) -> PaymentApplied:
    execute(db, "update account set cents = cents + ? where id = ?", payment.cents, payment.account)
    execute(db, "insert into entry (account, number) values (?, ?)", payment.account, payment.number)
    if payment.fails_once and ctx.attempt == 1:
        raise ConnectionError("a passing failure")
    return PaymentApplied(payment.number, payment.account)
"""

BUSY_WORKERS = """
    select distinct w.pid from postroad.delivery d join postroad.worker w on w.id = d.worker
    where d.claim is not null
"""


def kill_one_at_work(db, service, chance):
    """Kill a worker, and return True, only if it has messages in hand. It is stopped to make sure."""

    def busy():
        return {pid for (pid,) in execute(db, BUSY_WORKERS)} & set(service.workers())

    with suppress(IndexError, ProcessLookupError):
        victim = chance.choice(sorted(busy()))
        os.kill(victim, signal.SIGSTOP)
        is_at_work = victim in busy()
        os.kill(victim, signal.SIGKILL if is_at_work else signal.SIGCONT)
        return is_at_work
    return False


def by_account(entries):
    numbers = {}
    for account, number in entries:
        numbers.setdefault(account, []).append(number)
    return numbers


@pytest.mark.timeout(600)
def test_the_books_are_exact_after_repeats_failures_and_kills(any_project):
    project, chance = any_project, random.Random(2)
    app = project.write(BANK)
    project.query("create table account (id integer primary key, cents bigint)")
    project.query(
        "create table entry (id integer primary key autoincrement, account integer, number integer)"
    )
    project.query("insert into account values " + ", ".join(f"({id}, 0)" for id in range(ACCOUNTS)))
    payments = [
        app.ApplyPayment(number, chance.randrange(ACCOUNTS), chance.randint(1, 99_999), number % 50 == 7)
        for number in range(PAYMENTS)
    ]
    service = project.start("--workers", 3).ready(3)

    kills, size = 0, PAYMENTS // WAVES
    with closing(connect(project.url)) as db:
        if not is_sqlite(project.url):
            db.autocommit = True  # an open transaction would keep dead rows in the claims' way

        def count(table):
            return execute(db, f"select count(*) from {table}")[0][0]

        for start in range(0, PAYMENTS, size):
            wave = payments[start : start + size]
            app.bus.send_many(wave + chance.choices(payments[: start + size], k=size // 10))
            if kills < KILLS and kills <= start // size * 2 / 3:  # spread out, with waves to spare
                moment = start + chance.randrange(size // 2)
                eventually(lambda moment=moment: count("entry") >= moment)
                while count("postroad.delivery"):
                    if kill_one_at_work(db, service, chance):
                        kills += 1
                        break
        eventually(lambda: not count("postroad.delivery"), timeout=180)
    assert service.stop() == 0

    assert service.log.count("ended by signal 9") == kills == KILLS
    balances = Counter()
    for payment in payments:
        balances[payment.account] += payment.cents
    assert dict(project.query("select id, cents from account")) == balances
    in_order = by_account((payment.account, payment.number) for payment in payments)
    assert by_account(project.query("select account, number from entry order by id")) == in_order
    events = bodies(project, "payments.applied")
    assert by_account((event["account"], event["number"]) for event in events) == in_order
    assert failures(project).count("ConnectionError: a passing failure") == PAYMENTS // 50
    assert unfinished(project) == []
