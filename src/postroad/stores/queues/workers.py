"""The registered workers, and how the claims of one that cannot finish them go back to the queue."""

import socket
from collections.abc import Collection, Iterable

from postroad.core.limits import storable
from postroad.stores.presence import Presence
from postroad.stores.sql import Database, Queries, Session, json_text

QUERIES = Queries(__file__)


class Workers:
    def __init__(self, database: Database, presence: Presence) -> None:
        self._database = database
        self._presence = presence

    def any_alive(self) -> bool:
        with self._database.reading() as sql:
            known = {worker for (worker,) in sql(QUERIES.known)}
        return bool(known - set(self._presence.stalled_workers()))

    def report_health(self, worker: int, source: str, problem: str | None) -> None:
        """Record what is wrong with one of a worker's sources, or that nothing is."""
        with self._database.writing() as sql:
            sql(QUERIES.report_health, worker=worker, name=source, problem=problem and storable(problem))

    def concurrency_overrides(self) -> dict[int, int]:
        with self._database.reading() as sql:
            return dict(map(tuple, sql(QUERIES.concurrency_overrides)))

    def take_over(self, worker: int, crash: str | None) -> int:
        """Release all that a worker had claimed, and return how many messages that was.

        A `crash` counts against each of them, but is known to be a message's fault only if it was alone.
        """
        self._presence.terminate(worker)
        with self._database.writing() as sql:
            sql(QUERIES.forget, worker=worker)
            sql(QUERIES.forget_health, worker=worker)
            was_alone = crash is not None and sql(QUERIES.count_claimed, worker=worker)[0][0] == 1
            claims = [claim for (claim,) in sql(QUERIES.claims, worker=worker)]
            released = sql(
                QUERIES.release,
                worker=worker,
                claims=claims,
                crash_count=int(bool(crash)),
                sole_crash_count=int(was_alone),
            )
            if was_alone:
                for subscription, message, _ in released:
                    sql(QUERIES.record_failure, message=message, subscription=subscription, error=crash)
            request_unblock(sql, [(subscription, key) for subscription, _, key in released])
        return len(released)

    def release_orphans(self, worker: int, tokens: Collection[int]) -> None:
        """Release a live worker's claims except `tokens`. It has others if a claim's answer was lost."""
        with self._database.reading() as sql:
            orphans = [claim for (claim,) in sql(QUERIES.claims, worker=worker) if claim not in tokens]
        if orphans:
            with self._database.writing() as sql:
                released = sql(
                    QUERIES.release, worker=worker, claims=orphans, crash_count=0, sole_crash_count=0
                )
                request_unblock(sql, [(subscription, key) for subscription, _, key in released])


def register(sql: Session, worker: int, bus: str, pid: int) -> None:
    sql(QUERIES.register, id=worker, bus=bus, host=socket.gethostname(), pid=pid)


def request_unblock(sql: Session, freed: Iterable[tuple[int, str | None]]) -> None:
    """Record a pending unblock, so that each subscription's next claim checks whether these keys are free."""
    keys: dict[int, set[str | None]] = {}
    for subscription, key in freed:
        keys.setdefault(subscription, set()).add(key)
    for subscription, freed_keys in keys.items():
        if subscription:
            sql(QUERIES.request_unblock, subscription=subscription, keys=json_text(freed_keys))
