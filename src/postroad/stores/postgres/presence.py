"""On PostgreSQL a worker is alive while its supervisor's heartbeats keep coming.

The server's clock can step, so the age of a heartbeat proves nothing. What counts is that it stays unchanged.
"""

import math
import time
from typing import NamedTuple

from postroad.core.errors import StoreUnavailable
from postroad.stores.postgres.database import Database, session, transaction_name
from postroad.stores.presence import LEASE, Presence
from postroad.stores.queues import workers

_HEARTBEAT_TIMEOUT = 2.5  # This leaves time to retry on a new connection within the lease.

# For how many seconds we must watch a heartbeat that is old by the server's clock, before we believe it.
_WATCH_TO_REPORT = 1.5
_WATCH_TO_TAKE_OVER = 3.0
_POLL_INTERVAL = 0.1

# A heartbeat from the future is as suspect as an old one. After a restart of the server all are old, so
# the workers get one lease to reconnect.
_HEARTBEATS = f"""
    select known.id, w.seen_at, pg_postmaster_start_time(),
        coalesce(abs(postroad.now() - w.seen_at) > :lease, true)
            and abs(date_part('epoch', now() - pg_postmaster_start_time())) > :lease
    from ({workers.QUERIES.known}) as known left join postroad.worker w on w.id = known.id
"""


class _Observation(NamedTuple):
    worker: int
    unchanged_for: float  # seconds on this process's monotonic clock
    looks_old: bool  # by the server's clock


class Heartbeats(Presence):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_outage = -math.inf
        # When we first saw each worker's latest heartbeat. A restart of the server makes it count as new.
        self._first_seen: dict[tuple[object, ...], float] = {}

    def join(self, worker: int, bus: str, pid: int) -> None:
        self.heartbeat(bus, {worker: pid})

    def heartbeat(self, bus: str, pids: dict[int, int]) -> None:
        try:
            with self._database.connection(_HEARTBEAT_TIMEOUT, is_urgent=True) as connection:
                for worker, pid in pids.items():
                    workers.register(session(connection), worker, bus, pid)
        except StoreUnavailable:
            self._last_outage = time.monotonic()
            raise

    def stalled_workers(self) -> list[int]:
        deadline = time.monotonic() + _WATCH_TO_REPORT
        while True:
            old = [each for each in self._observe() if each.looks_old]
            stalled = [each.worker for each in old if each.unchanged_for >= _WATCH_TO_REPORT]
            if len(stalled) == len(old) or time.monotonic() > deadline + _POLL_INTERVAL:
                return stalled
            time.sleep(_POLL_INTERVAL)

    def lost_workers(self) -> list[int]:
        # The server's clock only shortens the watch, for a supervisor that started after the worker died.
        return [
            each.worker
            for each in self._observe()
            if each.unchanged_for >= (_WATCH_TO_TAKE_OVER if each.looks_old else LEASE)
        ]

    def _observe(self) -> list[_Observation]:
        # After an outage everyone's heartbeat is old, so the other workers get one lease to reconnect.
        if time.monotonic() < self._last_outage + LEASE:
            return []
        asked_at = time.monotonic()
        with self._database.connection() as connection:
            rows = session(connection)(_HEARTBEATS, lease=LEASE)
        # A slow answer must not count as silence, so time runs from one answer to a later question.
        answered_at, before = time.monotonic(), self._first_seen
        self._first_seen = first_seen = {row[:3]: before.get(row[:3], answered_at) for row in rows}
        return [_Observation(row[0], asked_at - first_seen[row[:3]], row[3]) for row in rows]

    def terminate(self, worker: int, claim: int | None = None) -> None:
        self._database.terminate(transaction_name(worker, claim))
