"""Compares the application's tables with what the senders, handlers and faults logged.

It imports nothing of Postroad.
"""

from collections.abc import Iterable
from pathlib import Path

from torture.checker import books, logs, runs, ticks
from torture.checker.books import Effect
from torture.checker.logs import Sent
from torture.checker.verdict import FINDINGS, Verdict
from torture.database import is_sqlite, query
from torture.workload import Message

__all__ = ["FINDINGS", "Verdict", "check"]

_UNPLANNED_FAILURES = """
    select error from postroad.failure
    where error not like '%a planned failure' and error not like 'the worker %'
"""
# The schedule never ends, so its current tick is not stuck. `ticks` checks that it has kept up.
UNFINISHED = """
    postroad.delivery d join postroad.message m on m.seq = d.message
    where (m.type <> 'postroad.tick' or d.state = 'dead')
"""
_STATES = f"""
    select m.key, m.channel || ' is ' || d.state || coalesce(': ' || d.error, '')
    from {UNFINISHED} order by m.seq
"""


def check(folder: Path, urls: Iterable[str], bank_url: str, period: tuple[float, float]) -> Verdict:
    """The schedule must have ticked throughout `period`, which is in the bank's store's time."""
    verdict, effects, unfinished = Verdict(), [], []
    for url in urls:
        rows = query(url, f"select {', '.join(Effect._fields)} from effect order by position")
        effects += map(Effect._make, rows)
        unfinished += query(url, _STATES)
        for (error,) in query(url, _UNPLANNED_FAILURES):
            verdict.find("wrong", f"a fault cost a message an attempt: {error}")
    transfers = query(bank_url, "select payer, number, cents, payee from transfer")
    record = [*logs.read_sent(folder), Sent([Message("transfer", *row[:3]) for row in transfers], "accepted")]
    books.verify(verdict, record, effects, unfinished)
    books.verify_balances(
        verdict, effects, transfers, dict(query(bank_url, "select account, cents from balance"))
    )
    for line in logs.read_deadlocks(folder):
        verdict.find("wrong", f"the web application met a deadlock: {line}")

    disturbances = logs.read_disturbances(folder)
    first_runs = runs.verify(verdict, logs.read_runs(folder), disturbances, is_sqlite(bank_url))
    runs.verify_fairness(verdict, record, effects, first_runs, disturbances)
    ticks.verify(verdict, query(bank_url, "select at, count from tick order by position"), *period)
    return verdict
