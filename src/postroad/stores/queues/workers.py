"""The registered workers, and how the claims of one that cannot finish them go back to the queue."""

import socket
from collections.abc import Collection

from postroad.core.limits import storable
from postroad.drivers.protocol import Rows
from postroad.stores.presence import Presence
from postroad.stores.queues.changes import record_changes
from postroad.stores.sql import Answer, Database, Queries, Session, json_text

QUERIES = Queries(__file__)


class Workers:
    def __init__(self, database: Database, presence: Presence) -> None:
        self._database = database
        self._presence = presence

    def any_alive(self) -> bool:
        with self._database.reading() as sql:
            known = {worker for (worker,) in sql(QUERIES.known)}
        return bool(known - set(self._presence.stalled_workers()))

    def record_excluded(self, worker: int, subscriptions: Collection[str]) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.exclude, worker=worker, names=json_text(sorted(subscriptions)))

    def report_health(self, worker: int, source: str, problem: str | None) -> None:
        """Record what is wrong with one of a worker's sources, or that nothing is."""
        with self._database.writing() as sql:
            sql(QUERIES.report_health, worker=worker, name=source, problem=problem and storable(problem))

    def concurrency_overrides(self) -> dict[int, int]:
        with self._database.reading() as sql:
            return dict(map(tuple, sql(QUERIES.concurrency_overrides)))

    def cancelled(self, messages: list[int]) -> set[tuple[int, int]]:
        """The subscription and number of each of these running messages whose conversation is cancelled."""
        with self._database.reading() as sql:
            return {(id, message) for id, message in sql(QUERIES.cancelled, messages=messages)}

    def take_over(self, worker: int, crash: str | None) -> int:
        """Release all that a worker had claimed, and return how many messages that was.

        A `crash` counts against each of them, but is known to be a message's fault only if it was alone.
        """
        self._presence.terminate(worker)
        with self._database.sending() as (sql, _, answer):
            sql(QUERIES.forget, worker=worker)
            sql(QUERIES.forget_health, worker=worker)
            was_alone = crash is not None and sql(QUERIES.count_claimed, worker=worker)[0][0] == 1
            claims = [claim for (claim,) in sql(QUERIES.claims, worker=worker)]
            released = _release(sql, answer, worker, claims, int(bool(crash)), int(was_alone))
            if was_alone:
                for subscription, message, _ in released:
                    sql(QUERIES.record_failure, message=message, subscription=subscription, error=crash)
        return len(released)

    def release_orphans(self, worker: int, tokens: Collection[int]) -> None:
        """Release a live worker's claims except `tokens`. It has others if a claim's answer was lost."""
        with self._database.reading() as sql:
            orphans = [claim for (claim,) in sql(QUERIES.claims, worker=worker) if claim not in tokens]
        if orphans:
            with self._database.sending() as (sql, _, answer):
                _release(sql, answer, worker, orphans)


def register(sql: Session, worker: int, bus: str, pid: int) -> None:
    sql(QUERIES.register, id=worker, bus=bus, host=socket.gethostname(), pid=pid)


def remove_cancelled(sql: Session, messages: list[int]) -> set[int]:
    """Of messages that have just lost their claims, remove those that were cancelled while they ran."""
    removed = sql(QUERIES.remove_cancelled, messages=messages)
    for message, subscription in removed:
        sql(QUERIES.record_cancelled, message=message, subscription=subscription)
    return {message for message, _ in removed}


def record_in_doubt(sql: Session, subscription: int, messages: list[int]) -> None:
    """If it is a relay, record that the broker may have these messages, though it has confirmed none."""
    sql(QUERIES.record_in_doubt, subscription=subscription, messages=messages)


def _release(
    sql: Session,
    answer: Answer,
    worker: int,
    claims: list[int],
    crash_count: int = 0,
    sole_crash_count: int = 0,
) -> Rows:
    counts = {"crash_count": crash_count, "sole_crash_count": sole_crash_count}
    released = sql(QUERIES.release, worker=worker, claims=claims, **counts)
    if cancelled := remove_cancelled(sql, [each for _, each, _ in released]):
        answer(sorted(cancelled))
    for subscription in {id for id, _, _ in released}:
        own = [(message, key) for id, message, key in released if id == subscription]
        record_in_doubt(sql, subscription, [message for message, _ in own])
        record_changes(sql, subscription, own)
    return released
