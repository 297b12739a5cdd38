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

        After a `crash` each is a suspect. It is to blame only if the worker had nothing else in hand.
        """
        self._presence.terminate(worker)
        with self._database.writing() as sql:
            sql(QUERIES.forget, worker=worker)
            sql(QUERIES.forget_health, worker=worker)
            is_to_blame = crash is not None and sql(QUERIES.count_claimed, worker=worker)[0][0] == 1
            claims = [claim for (claim,) in sql(QUERIES.claims, worker=worker)]
            released = sql(
                QUERIES.release,
                worker=worker,
                claims=claims,
                suspicion=int(bool(crash)),
                crashes=int(is_to_blame),
            )
            if is_to_blame:
                for subscription, message, _ in released:
                    sql(QUERIES.record_failure, message=message, subscription=subscription, error=crash)
            request_unblock(sql, [(subscription, key) for subscription, _, key in released])
        return len(released)

    def release_strays(self, worker: int, in_hand: Collection[int]) -> None:
        """Release the claims that a live worker has lost sight of, as when the answer to one never came."""
        with self._database.reading() as sql:
            strays = [claim for (claim,) in sql(QUERIES.claims, worker=worker) if claim not in in_hand]
        if strays:
            with self._database.writing() as sql:
                released = sql(QUERIES.release, worker=worker, claims=strays, suspicion=0, crashes=0)
                request_unblock(sql, [(subscription, key) for subscription, _, key in released])


def register(sql: Session, worker: int, bus: str, pid: int) -> None:
    sql(QUERIES.register, id=worker, bus=bus, host=socket.gethostname(), pid=pid)


def request_unblock(sql: Session, freed: Iterable[tuple[int, str | None]]) -> None:
    """Have each subscription's next claim look at keys that may no longer be held."""
    keys: dict[int, set[str | None]] = {}
    for subscription, key in freed:
        keys.setdefault(subscription, set()).add(key)
    for subscription, noted in keys.items():
        if subscription:
            sql(QUERIES.note, subscription=subscription, keys=json_text(noted))
